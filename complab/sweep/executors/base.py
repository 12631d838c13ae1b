"""What the sweep asks of an executor. Executors only place runs; they never choose them."""

import os
import socket
from dataclasses import dataclass
from typing import Protocol

from complab.config.runtime import Runtime
from complab.inputs.user_code import import_path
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

    def submit(self, folder: RunFolder, runtime: Runtime, after: str | None = None) -> None: ...

    def hand_over(self) -> None:
        """Put every submitted run where it needs nothing more from this process."""

    def wait(self, seconds: float) -> list[Ended]:
        """The runs that have ended, waiting up to `seconds` for one."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Meeting:
    """Where the ranks of a run find each other, and which of its nodes this is."""

    address: str
    port: int
    node: int = 0


def worker_environment(threads: int, gpus: tuple[str, ...]) -> dict[str, str]:
    environment = dict(os.environ)
    environment |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    # Threads that spin while they wait make training twenty times slower once anything else wants a core.
    environment.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # glibc would hand each step's activations back to the system, and fault them in again at the next.
    environment.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**25))
    environment.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**30))
    if gpus:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    return environment | import_path()


def rank_variables(runtime: Runtime, meeting: Meeting | None) -> list[dict[str, str]]:
    if runtime.processes == 1:
        return [{}]
    if not meeting:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            meeting = Meeting(*probe.getsockname())
    shared = {"MASTER_ADDR": meeting.address, "MASTER_PORT": meeting.port, "WORLD_SIZE": runtime.processes}
    here = runtime.processes // runtime.nodes
    ranks = [shared | {"RANK": meeting.node * here + local, "LOCAL_RANK": local} for local in range(here)]
    return [{name: str(value) for name, value in rank.items()} for rank in ranks]
