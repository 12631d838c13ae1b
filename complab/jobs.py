"""The interface between a worker and a learner: a job, and the functions that train it."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Protocol, cast

from complab.config.run import RunSpec
from complab.config.runtime import Runtime
from complab.data.named_tests import Judge
from complab.data.run_data import RunData
from complab.storage.runs import Result, RunFolder

SAVING = threading.RLock()
"""Held while this process writes a checkpoint. A worker that is told to stop waits for it."""


def own_rank(runtime: Runtime) -> int:
    """Our executors start every rank themselves and set RANK. A lone run ignores what it inherits."""
    return int(os.environ["RANK"]) if runtime.processes > 1 else 0


@dataclass(frozen=True)
class Job:
    spec: RunSpec
    folder: RunFolder
    runtime: Runtime
    stop: threading.Event = field(default_factory=threading.Event)
    """Set when the run should save a checkpoint and end."""
    log: Callable[[dict[str, Any]], None] = lambda row: None
    """Takes each row of the run's history, from the first."""

    @property
    def is_rank_zero(self) -> bool:
        """Only the first rank writes to the folder."""
        return own_rank(self.runtime) == 0


class Attempt(Protocol):
    """A run in a worker's hands."""

    ended: bool
    """Whether the run has finished, or has saved a checkpoint because it was told to stop."""

    @property
    def data(self) -> RunData | None:
        """The run's samples as tokens. None for a learner that reads text."""

    def finish(self) -> Result | None:
        """Test it. None if it was stopped before its end."""


class Implementation(Protocol):
    """The functions of a learner's module, which must import without torch."""

    def check(self, spec: RunSpec, longest: int) -> None:
        """Raise an InputError if it could not learn from samples of up to `longest` tokens."""

    def start(self, job: Job) -> Attempt: ...

    def advance(self, attempts: Sequence[Attempt]) -> None:
        """Take them further, side by side. It may return before any has ended."""

    def judge(self, job: Job) -> Judge:
        """What a finished run has learned, read from its folder."""


def implementation_of(spec: RunSpec) -> Implementation:
    return cast(Implementation, import_module(spec.learning.module))


@contextlib.contextmanager
def heartbeat(folder: RunFolder) -> Iterator[None]:
    """Report progress, so that the watchdog does not take a search, which has no steps, for a hung run."""
    done = threading.Event()

    def beat() -> None:
        while not done.wait(1):
            with contextlib.suppress(OSError):
                folder.write_progress(0)

    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
