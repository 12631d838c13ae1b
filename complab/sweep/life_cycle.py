"""A run's life in a worker, whatever its learner: claim the folder, train, and leave a result or failure."""

import contextlib
import errno
import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from complab.config.named_tests import columns_of
from complab.config.run import RunSpec
from complab.config.runtime import Runtime
from complab.data.digests import check_unchanged
from complab.data.named_tests import count_correct
from complab.errors import DamagedError, InputError
from complab.jobs import Attempt, Job, implementation_of, own_rank
from complab.storage.claims import ClaimedError, claim
from complab.storage.runs import Failure, Result, RunFolder
from complab.storage.tensors import load_arrays
from complab.sweep.planning.reuse import fingerprint

if TYPE_CHECKING:
    from complab.tracking.logger import RunLogger

_CLAIM_RETRY_SECONDS = 1.0


@dataclass(eq=False)
class _Member:
    folder: RunFolder
    runtime: Runtime
    claim: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    tracking: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    logger: "RunLogger | None" = None

    @property
    def is_rank_zero(self) -> bool:
        return own_rank(self.runtime) == 0


class Stack:
    """The runs that one worker has in hand: one, or a stack of many of one learner."""

    def __init__(self, stop: threading.Event, answer: Callable[[RunFolder, Failure | None], None]) -> None:
        """`answer` is called once for each run, when its folder holds all that it will."""
        self._stop, self._answer = stop, answer
        self._joining: list[_Member] = []
        self._started: dict[_Member, tuple[Job, Attempt]] = {}

    @property
    def busy(self) -> bool:
        return bool(self._started or self._joining)

    def add(self, folder: RunFolder, runtime: Runtime) -> None:
        self._joining.append(_Member(folder, runtime))

    def advance(self) -> None:
        """Let new runs join, take all further, and see off those that have ended."""
        self._joining = [
            member for member in self._joining if not self._stop.is_set() and not self._join(member)
        ]
        if not self._started:
            self._stop.wait(_CLAIM_RETRY_SECONDS if self._joining else 0)
            return
        jobs, attempts = zip(*self._started.values(), strict=True)
        try:
            implementation_of(jobs[0].spec).advance(attempts)
        except Exception as error:
            for member in list(self._started):
                self._leave(member, error)
        for member, (job, attempt) in list(self._started.items()):
            if attempt.ended:
                self._finish(member, job, attempt.finish)

    def _join(self, member: _Member) -> bool:
        """False while another process holds the folder, such as a worker of a killed sweep, still saving."""
        try:
            if member.is_rank_zero:
                member.claim.enter_context(claim(member.folder.path))
            stored = _stored(member.folder)
            if not (spec := _to_do(member.folder, stored, member.is_rank_zero)):
                self._leave(member)
                return True
            job = Job(spec, member.folder, member.runtime, self._stop)
            if member.runtime.tracking and member.is_rank_zero:
                from complab.tracking.logger import RunLogger  # slow to import

                member.logger = member.tracking.enter_context(
                    RunLogger(spec, member.folder, member.runtime.tracking)
                )
                job = replace(job, log=member.logger.log_metrics)
            if stored:
                for row in member.folder.read_history():
                    job.log(row)
                self._finish(member, job, lambda: stored)
            else:
                is_fresh, attempt = (
                    not job.folder.checkpoint.exists(),
                    implementation_of(spec).start(job),
                )
                if is_fresh and member.is_rank_zero:
                    job.folder.write_fingerprint(fingerprint(spec, attempt.data))
                self._started[member] = job, attempt
        except ClaimedError:
            return False
        except Exception as error:
            self._leave(member, error)
        return True

    def _finish(self, member: _Member, job: Job, finish: Callable[[], Result | None]) -> None:
        try:
            if (result := finish()) and member.is_rank_zero:
                _conclude(member, job, result)
        except Exception as error:
            self._leave(member, error)
        else:
            self._leave(member)

    def _leave(self, member: _Member, error: Exception | None = None) -> None:
        self._started.pop(member, None)
        member.tracking.__exit__(type(error) if error else None, error, None)
        if error:
            with contextlib.suppress(OSError):  # the disk may be full, and the answer says it too
                _record_failure(member.folder, error, self._stop)
        member.claim.close()
        self._answer(member.folder, diagnose(error) if error else None)


def _conclude(member: _Member, job: Job, result: Result) -> None:
    """Score a finished run on the named test sets that it lacks, and store everything."""
    spec, folder = job.spec, job.folder
    test_counts, unscored = folder.read_test_counts(), folder.unscored(spec, result)
    if unscored:
        # Longer inputs may not fit in memory, and that must not lose the training.
        if not _stored(folder):
            folder.finish(result)
        if member.logger:
            member.logger.log_result(result)
        test_counts |= count_correct(spec, unscored, implementation_of(spec).judge(job))
    if member.logger:
        named = columns_of(spec.tests, test_counts, result.stopped == "diverged")
        member.logger.log_result(result.model_copy(update={"columns": result.columns | named}))
    member.tracking.close()  # before the last file, which marks the whole folder as complete
    if unscored:
        folder.write_test_counts(test_counts)
    folder.finish(result)


def _record_failure(folder: RunFolder, error: Exception, stop: threading.Event) -> None:
    with contextlib.suppress(OSError), folder.log.open("a") as log:
        traceback.print_exception(error, file=log)
    # A rank that fails takes its peers down, and the first cause is the one that matters.
    # During a stop it is no failure that a peer has left first.
    if not folder.read_failure() and (not stop.is_set() or diagnose(error).kind == "disk"):
        folder.write_failure(diagnose(error))


def blocked(spec: RunSpec, folder: RunFolder) -> Failure | None:
    """Why a run cannot start although its first stage has ended."""
    if not spec.start_from:
        return None
    stage = folder.sibling(spec.start_from.id)
    if stage.result.exists() and (stage.weights.exists() or _diverged(stage)):
        return None
    return Failure(kind="blocked", message=f"its first stage, {spec.start_from.id}, left no weights")


def _stored(folder: RunFolder) -> Result | None:
    with contextlib.suppress(DamagedError):
        return folder.read_result()
    return None


def _diverged(folder: RunFolder) -> bool:
    result = _stored(folder)
    return result is not None and result.stopped == "diverged"


def _to_do(folder: RunFolder, stored: Result | None, is_rank_zero: bool) -> RunSpec | None:
    """The run's spec, or None once its result or its failure has been settled with no further work."""
    if stored and (not is_rank_zero or folder.is_complete()):
        return None
    spec = folder.read_spec()
    if stored:
        check_unchanged(spec)
        return spec
    if failure := blocked(spec, folder):
        folder.write_failure(failure)
        return None
    if spec.start_from and _diverged(folder.sibling(spec.start_from.id)):
        # Counted as missing, it would flatter the arm.
        if is_rank_zero:
            folder.finish(Result(run_id=spec.id, accuracy=0.0, stopped="diverged"))
        return None
    check_unchanged(spec)
    if is_rank_zero:
        _clear_wreckage(folder)
    return spec


def _clear_wreckage(folder: RunFolder) -> None:
    folder.remove_drafts()
    folder.test_counts.unlink(missing_ok=True)  # they are of the weights that this training replaces
    try:
        if folder.checkpoint.exists():
            load_arrays(folder.checkpoint)
    except DamagedError as error:
        folder.notify(f"{error}, so the run started again.")
        folder.checkpoint.unlink()


def diagnose(error: Exception) -> Failure:
    message = (str(error).strip().splitlines() or [""])[0][:500]
    if isinstance(error, InputError):
        return Failure(kind="input", message=message)
    if isinstance(error, MemoryError) or any(
        sign in message.lower() for sign in ("out of memory", "can't allocate")
    ):
        return Failure(kind="out of memory", message=message)
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS):
        return Failure(kind="disk", message=f"{error.strerror}. Free some space and run it again.")
    return Failure(kind="crashed", message=f"{type(error).__name__}: {message}")
