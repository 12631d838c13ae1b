"""The interface between the sweep, an executor and its workers. Executors place runs; they choose none."""

import os
from typing import Protocol

from pydantic import BaseModel

from complab.config.runtime import Runtime
from complab.inputs.user_code import import_path
from complab.storage.runs import Failure, RunFolder

BROKEN_GPU = 69
"""EX_UNAVAILABLE: the exit status of a worker whose CUDA context is broken."""
STOP_SECONDS = 110
"""The longest that a worker may take to save and exit. Slurm gives 120 seconds' warning."""


class Ended(BaseModel):
    """A run that a worker or an executor has done with."""

    run_id: str
    failure: Failure | None = None
    """The cause of a failure, which may be missing from the run's folder. A result there overrules it."""


class Executor(Protocol):
    queues: bool
    """Whether it has a queue that outlives the sweep, in which a run can wait for its first stage."""

    def room(self) -> int:
        """How many more runs the executor takes now."""

    def speculative_room(self) -> int:
        """How many more runs its ensembles could take along at next to no cost."""

    def active(self) -> list[str]:
        """The runs that have hardware now."""

    def holds(self, run_id: str) -> bool:
        """Whether the run is in flight, perhaps since an earlier command. `submit` then only watches it."""

    def submit(self, folder: RunFolder, runtime: Runtime, after: str | None = None) -> None:
        """Take a run whose folder is prepared. An executor that `queues` starts it `after` that run."""

    def speculate(self, folder: RunFolder, runtime: Runtime) -> None:
        """Take a speculative run into an ensemble."""

    def confirm(self, run_id: str) -> None:
        """Treat a speculative run as a submitted one from now on."""

    def withdraw(self, run_id: str) -> None:
        """Drop a speculative run. `wait` then reports it as ended, whether or not it has a result."""

    def hand_over(self) -> None:
        """Put every submitted run where it needs nothing more from this process."""

    def wait(self, seconds: float) -> list[Ended]:
        """The runs that have ended, waiting up to `seconds` for one."""

    def close(self) -> None: ...


def ensemble_key(folder: RunFolder, runtime: Runtime) -> str | None:
    """A key that is equal for runs that can be trained as one ensemble. None for a run that goes alone."""
    return folder.read_spec().ensemble_key if runtime.stack > 1 else None


def worker_environment(threads: int, gpus: tuple[str, ...]) -> dict[str, str]:
    # Even on a CPU, Lightning starts CUDA on every GPU that it sees, and one of those may be broken.
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}
    environment |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    # Threads that spin while they wait make training twenty times slower once anything else wants a core.
    environment.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # glibc would hand each step's activations back to the system, and fault them in again at the next.
    environment.setdefault("MALLOC_MMAP_THRESHOLD_", str(2**25))
    environment.setdefault("MALLOC_TRIM_THRESHOLD_", str(2**30))
    return environment | import_path()
