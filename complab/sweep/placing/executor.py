"""What the sweep asks of an executor. Executors only place runs; they never choose them."""

from dataclasses import dataclass
from typing import Protocol

from complab.config.placement import Placement
from complab.storage.runs import Failure, RunFolder


@dataclass(frozen=True)
class Ended:
    run_id: str
    failure: Failure | None
    """What went wrong, where the executor knows. A result in the run's folder overrules it."""


class Executor(Protocol):
    queues: bool
    """Whether it has a queue that outlives the sweep, in which a run can wait for its first stage."""

    def room(self) -> int:
        """How many more runs it takes now."""

    def spare_room(self) -> int:
        """How many more runs its stacks could take along at next to no cost."""

    def active(self) -> list[str]:
        """The runs that have hardware now."""

    def holds(self, run_id: str) -> bool:
        """Whether the run is in flight, perhaps since an earlier command. `submit` then only watches it."""

    def submit(self, folder: RunFolder, placement: Placement, after: str | None = None) -> None: ...

    def hand_over(self) -> None:
        """Put every submitted run where it needs nothing more from this process."""

    def wait(self, seconds: float) -> list[Ended]:
        """The runs that have ended, waiting up to `seconds` for one."""

    def close(self) -> None: ...
