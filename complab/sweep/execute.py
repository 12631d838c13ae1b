"""The run function. Every executor ends up here, once for each rank of a run."""

import contextlib
import errno
import os
import threading
import traceback
from collections.abc import Iterator
from typing import TYPE_CHECKING

from complab.climber.learner import learn
from complab.config.placement import Placement
from complab.config.run import RunSpec
from complab.data.digests import check_unchanged
from complab.errors import DamagedError, InputError
from complab.storage.claims import ClaimedError, claim
from complab.storage.runs import Failure, Result, RunFolder
from complab.storage.tensors import load_arrays

if TYPE_CHECKING:
    from complab.tracking.logger import RunLogger

CLAIM_RETRY_SECONDS = 1.0


def execute(folder: RunFolder, placement: Placement, stop: threading.Event) -> None:
    """Leave a result, a failure or, if `stop` is set meanwhile, a checkpoint."""
    leads = placement.processes == 1 or os.environ["RANK"] == "0"
    while not stop.is_set():
        try:
            with claim(folder.path) if leads else contextlib.nullcontext():
                _attempt(folder, placement, stop, leads)
            return
        except ClaimedError:
            stop.wait(CLAIM_RETRY_SECONDS)  # such as a worker of a killed sweep, still saving
        except Exception as error:
            record_failure(folder, error, stop)
            return


def record_failure(folder: RunFolder, error: Exception, stop: threading.Event) -> None:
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


def _diverged(folder: RunFolder) -> bool:
    with contextlib.suppress(DamagedError):
        result = folder.read_result()
        return result is not None and result.stopped == "diverged"
    return False


def to_train(folder: RunFolder, leads: bool) -> RunSpec | None:
    """The run's spec, or None once its result or its failure has been settled without training."""
    with contextlib.suppress(DamagedError):
        if folder.read_result():
            return None
    spec = folder.read_spec()
    if failure := blocked(spec, folder):
        folder.write_failure(failure)
        return None
    if spec.start_from and _diverged(folder.sibling(spec.start_from.id)):
        # Counted as missing, it would flatter the arm.
        if leads:
            folder.finish(Result(run_id=spec.id, accuracy=0.0, stopped="diverged"))
        return None
    check_unchanged(spec)
    if leads:
        _clear_wreckage(folder)
    return spec


def _attempt(folder: RunFolder, placement: Placement, stop: threading.Event, leads: bool) -> None:
    if not (spec := to_train(folder, leads)):
        return
    with tracked(spec, folder, placement, leads) as logger:
        result: Result | None
        if spec.learner == "climber":
            with _ticking(folder):
                result = learn(spec, folder)
        else:
            # torch takes seconds to import, and the climber needs none.
            from complab.training.run import train
            from complab.training.trainer import join_ranks

            join_ranks(placement)
            result = train(spec, folder, placement, stop, logger)
        if result and logger:
            logger.log_result(result)
    if result and leads:
        folder.finish(result)


def _clear_wreckage(folder: RunFolder) -> None:
    folder.remove_drafts()
    try:
        if folder.checkpoint.exists():
            load_arrays(folder.checkpoint)
    except DamagedError as error:
        folder.notify(f"{error}, so the run started again.")
        folder.checkpoint.unlink()


def tracked(
    spec: RunSpec, folder: RunFolder, placement: Placement, leads: bool
) -> "contextlib.AbstractContextManager[RunLogger | None]":
    if not (placement.tracking and leads):
        return contextlib.nullcontext()
    from complab.tracking.logger import RunLogger

    return RunLogger(spec, folder, placement.tracking)


@contextlib.contextmanager
def _ticking(folder: RunFolder) -> Iterator[None]:
    """The climber takes no steps, and its own limit on evaluations ends it. It must not count as hung."""
    done = threading.Event()

    def tick() -> None:
        while not done.wait(1):
            with contextlib.suppress(OSError):
                folder.write_progress(0)

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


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
