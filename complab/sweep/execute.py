"""The run function. Every executor ends up here, once for each rank of a run."""

import contextlib
import errno
import os
import threading
import traceback

from complab.claims import ClaimedError, claim
from complab.climber.learner import learn
from complab.config.placement import Placement
from complab.errors import DamagedError, InputError
from complab.runs import Failure, RunFolder

_CLAIM_RETRY_SECONDS = 1.0


def execute(folder: RunFolder, placement: Placement, stop: threading.Event) -> None:
    """Leave a result, a failure or, if `stop` is set meanwhile, a checkpoint."""
    leads = placement.processes == 1 or os.environ["RANK"] == "0"
    while not stop.is_set():
        try:
            with claim(folder.path) if leads else contextlib.nullcontext():
                _attempt(folder, placement, stop, leads)
            return
        except ClaimedError:
            stop.wait(_CLAIM_RETRY_SECONDS)  # such as a worker of a killed sweep, still saving
        except Exception as error:
            with contextlib.suppress(OSError):
                traceback.print_exc()
            # A rank that fails takes its peers down, and the first cause is the one that matters.
            if not folder.read_failure():
                folder.write_failure(diagnose(error))
            return


def _attempt(folder: RunFolder, placement: Placement, stop: threading.Event, leads: bool) -> None:
    with contextlib.suppress(DamagedError):
        if folder.read_result():
            return
    spec = folder.read_spec()
    if spec.learner == "climber":
        result = learn(spec, folder)
    else:
        from complab.training.run import train  # torch takes seconds to import, and the climber needs none

        result = train(spec, folder, placement, stop)
    if result and leads:
        folder.finish(result)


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
