"""What the sweep asks of an executor. Executors only place runs; they never choose them."""

from dataclasses import dataclass
from typing import Protocol

from complab.config.placement import Placement
from complab.runs import Failure, RunFolder


@dataclass(frozen=True)
class Ended:
    run_id: str
    failure: Failure | None
    """What went wrong, where the executor knows. A result in the run's folder overrules it."""


class Executor(Protocol):
    def room(self) -> int:
        """How many more runs it takes now."""

    def submit(self, folder: RunFolder, placement: Placement) -> None: ...

    def wait(self, seconds: float) -> list[Ended]:
        """The runs that have ended, waiting up to `seconds` for one."""

    def close(self) -> None: ...
