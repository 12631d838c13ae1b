"""`execute` for the runs that a worker trains side by side."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from complab.config.placement import Placement
from complab.storage.claims import ClaimedError, claim
from complab.storage.runs import Failure, RunFolder
from complab.sweep.execute import CLAIM_RETRY_SECONDS, diagnose, record_failure, to_train, tracked

if TYPE_CHECKING:
    from complab.tracking.logger import RunLogger
    from complab.training.stacked_runs import StackedRun


@dataclass(frozen=True)
class _Member:
    run: "StackedRun"
    logger: "RunLogger | None"
    held: contextlib.ExitStack
    """Its claim on its folder, and its W&B run."""


class Stack:
    def __init__(self, stop: threading.Event, answer: Callable[[RunFolder, Failure | None], None]) -> None:
        """`answer` is called once for each run, when its folder holds all that it will."""
        self._stop, self._answer = stop, answer
        self._joining: list[tuple[RunFolder, Placement]] = []
        self._members: list[_Member] = []

    @property
    def busy(self) -> bool:
        return bool(self._members or self._joining)

    def add(self, folder: RunFolder, placement: Placement) -> None:
        self._joining.append((folder, placement))

    def advance(self) -> bool:
        """One stretch of steps. False if it failed, which may have left the device in any state."""
        self._joining = [job for job in self._joining if not self._stop.is_set() and not self._join(*job)]
        if not self._members:
            self._stop.wait(CLAIM_RETRY_SECONDS if self._joining else 0)
            return True
        # torch takes seconds to import, and the climber needs none.
        from complab.training.stacked_runs import advance

        try:
            advance([member.run for member in self._members])
        except Exception as error:
            if diagnose(error).kind == "out of memory":
                error = MemoryError(f"{len(self._members)} stacked runs did not fit. Lower `--stack`.")
            for member in self._members:
                with self._ending(member.run.folder), member.held:
                    raise error from error.__cause__
            return False
        for member in [member for member in self._members if member.run.ended]:
            self._members.remove(member)
            with self._ending(member.run.folder), member.held:
                if result := member.run.conclude():
                    if member.logger:
                        member.logger.log_result(result)
                    member.run.folder.finish(result)
        return True

    def _join(self, folder: RunFolder, placement: Placement) -> bool:
        """False while another process holds the folder, such as a worker of a killed sweep, still saving."""
        from complab.training.stacked_runs import StackedRun

        try:
            with contextlib.ExitStack() as held:
                held.enter_context(claim(folder.path))
                if spec := to_train(folder, leads=True):
                    logger = held.enter_context(tracked(spec, folder, placement, leads=True))
                    run = StackedRun(spec, folder, placement, self._stop, logger)
                    self._members.append(_Member(run, logger, held.pop_all()))
                    return True
        except ClaimedError:
            return False
        except Exception as error:
            self._fail(folder, error)
        else:
            self._answer(folder, None)
        return True

    @contextlib.contextmanager
    def _ending(self, folder: RunFolder) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._fail(folder, error)
        else:
            self._answer(folder, None)

    def _fail(self, folder: RunFolder, error: Exception) -> None:
        with contextlib.suppress(OSError):  # the answer says it too
            record_failure(folder, error, self._stop)
        self._answer(folder, diagnose(error))
