"""A worker process: it claims each run's folder, trains the run, and leaves a result or a failure there.

It takes run after run from its standard input, so torch is imported only once. When its input closes, because
the sweep was stopped or killed, it saves a checkpoint and exits.
"""

import contextlib
import errno
import json
import os
import queue
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from complab.config.named_tests import columns_of
from complab.config.run import RunSpec
from complab.config.runtime import Runtime
from complab.data.named_tests import count_correct
from complab.data.run_data import check_unchanged
from complab.errors import DamagedError, InputError
from complab.files import load_arrays
from complab.jobs import SAVING, Attempt, Job, implementation_of, own_rank
from complab.storage.claims import ClaimedError, claim
from complab.storage.runs import Failure, Result, RunFolder
from complab.sweep.executors.base import BROKEN_GPU, STOP_SECONDS, Ended
from complab.sweep.fingerprints import fingerprint
from complab.tracking.client import RunLogger

INTERRUPTED = 75
"""EX_TEMPFAIL: the exit status of a worker that stopped with its run unfinished."""
_GRACE_SECONDS = 20
"""How long a stopped worker's runs have to begin their checkpoints."""
_CLAIM_RETRY_SECONDS = 1.0


class _BrokenGpuError(BaseException):
    """The CUDA context is lost for good, so no handler of a single run's errors may catch this."""


class _RunStop(threading.Event):
    """A run's stop event, which follows a condition."""

    def __init__(self, condition: Callable[[], bool]) -> None:
        super().__init__()
        self._condition = condition

    def is_set(self) -> bool:
        return self._condition()


@dataclass(eq=False)
class _AssignedRun:
    """A run that a worker was given, with the claim and the W&B run that it holds for it."""

    folder: RunFolder
    runtime: Runtime
    claim: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    logger: RunLogger | None = None

    @property
    def id(self) -> str:
        return self.folder.path.name

    @property
    def is_rank_zero(self) -> bool:
        return own_rank(self.runtime) == 0

    def close(self, crashed: bool) -> None:
        """The claim outlasts the logger, so that no other worker resumes the W&B run while it is open."""
        with self.claim:
            if self.logger:
                self.logger.close(crashed)


class Worker:
    """Trains the runs that it is given: one at a time, or an ensemble of one learner's side by side."""

    def __init__(self, stop: threading.Event, reply: Callable[[Ended], None]) -> None:
        """`reply` is called once for each run, when its folder holds its result, failure or checkpoint."""
        self._stop, self._reply = stop, reply
        self._queued: list[_AssignedRun] = []
        self._training: dict[_AssignedRun, tuple[Job, Attempt]] = {}
        self._closing: list[threading.Thread] = []
        self.interrupted: set[str] = set()
        """The ids of the runs that are to save a checkpoint and end. Any thread may add one."""

    @property
    def busy(self) -> bool:
        return bool(self._training or self._queued)

    def add(self, folder: RunFolder, runtime: Runtime) -> None:
        self._queued.append(_AssignedRun(folder, runtime))

    def withdraw(self, run_id: str) -> None:
        """Drop a run, unless it has ended already. Any checkpoint that it has is kept."""
        dropped = [run for run in (*self._queued, *self._training) if run.id == run_id]
        self._queued = [run for run in self._queued if run not in dropped]
        for run in dropped:
            self._release(run)

    def wait_for_loggers(self) -> None:
        while self._closing:
            self._closing.pop().join()

    def advance(self) -> None:
        """Start queued runs, train one chunk of steps, and finalise finished runs."""
        queued, self._queued = self._queued, []
        for run in queued:
            try:
                if run.id in self.interrupted:
                    self._release(run)
                elif any(other.id in self.interrupted for other in self._training):
                    self._queued.append(run)  # starting a whole ensemble would keep that one waiting
                elif not self._stop.is_set():
                    self._start(run)
            except ClaimedError:  # such as by a worker of a killed sweep, which is still saving
                self._queued.append(run)
            except Exception as error:
                self._release(run, error)
        if not self._training:
            self._stop.wait(_CLAIM_RETRY_SECONDS if self._queued else 0)
            return
        jobs, attempts = zip(*self._training.values(), strict=True)
        try:
            implementation_of(jobs[0].spec).advance(attempts)
        except Exception as error:
            for run in list(self._training):
                self._release(run, error)
        for run, (job, attempt) in list(self._training.items()):
            if attempt.ended:
                self._finish(run, job, attempt.finish)

    def _start(self, run: _AssignedRun) -> None:
        folder = run.folder
        if run.is_rank_zero:
            run.claim.enter_context(claim(folder.path))
        stored = folder.sound_result()
        if stored and (folder.is_complete() or not run.is_rank_zero):
            self._release(run)
            return
        spec = folder.read_spec()
        if not stored and _is_settled_by_first_stage(spec, folder, run.is_rank_zero):
            self._release(run)
            return
        check_unchanged(spec)
        if run.is_rank_zero and not stored:
            _clear_leftovers(folder)
        stop = _RunStop(lambda: self._stop.is_set() or run.id in self.interrupted)
        job = Job(spec, folder, run.runtime, stop)
        if run.runtime.tracking and run.is_rank_zero:
            run.logger = RunLogger(spec, folder, run.runtime.tracking)
            job = replace(job, log=run.logger.log_row)
        if stored:  # only its named test sets are missing
            for row in folder.read_history():
                job.log(row)
            self._finish(run, job, lambda: stored)
            return
        is_fresh = not folder.checkpoint.exists()
        attempt = implementation_of(spec).start(job)
        if is_fresh and run.is_rank_zero:
            folder.write_fingerprint(fingerprint(spec, attempt.data))
        self._training[run] = job, attempt

    def _finish(self, run: _AssignedRun, job: Job, test: Callable[[], Result | None]) -> None:
        try:
            if (result := test()) and run.is_rank_zero:
                _evaluate_and_store(job, result, run.logger)
        except Exception as error:
            self._release(run, error)
        else:
            self._release(run)

    def _release(self, run: _AssignedRun, error: Exception | None = None) -> None:
        self._training.pop(run, None)
        if error:
            with contextlib.suppress(OSError):  # the disk may be full, and the reply says it too
                _record_failure(run.folder, error, self._stop)
            if run.runtime.device == "cuda":
                from complab.training.devices import cuda_is_broken  # other workers need no torch

                if cuda_is_broken():
                    raise _BrokenGpuError from error
        if run.logger:  # W&B may take a minute to answer
            self._closing.append(threading.Thread(target=run.close, args=(error is not None,), daemon=True))
            self._closing[-1].start()
        else:
            run.claim.close()
        # After a failure or a DDP run, the executor kills a worker that has no other runs.
        if (error or run.runtime.processes > 1) and not self.busy:
            self.wait_for_loggers()
        self._reply(Ended(run_id=run.id, failure=diagnose(error) if error else None))


def _evaluate_and_store(job: Job, result: Result, logger: RunLogger | None) -> None:
    """Score a trained run on the named test sets that it lacks, and store its result and their counts."""
    spec, folder = job.spec, job.folder
    test_counts, unscored = folder.read_test_counts(), folder.unscored(spec, result)
    if logger:
        logger.log_summary({**result.columns, "accuracy": result.accuracy, "stopped": result.stopped})
    if unscored:
        folder.finish(result)  # longer inputs may not fit in memory, and that must not lose the training
        test_counts |= count_correct(spec, unscored, implementation_of(spec).judge(job))
        folder.write_test_counts(test_counts)
    folder.finish(result)
    if logger:
        logger.log_summary(columns_of(spec.tests, test_counts, result.stopped == "diverged"))


def blocked(spec: RunSpec, folder: RunFolder) -> Failure | None:
    """Why a run cannot start although its first stage has ended."""
    if not spec.start_from:
        return None
    stage = folder.sibling(spec.start_from.id)
    if stage.result.exists() and (stage.weights.exists() or _diverged(stage)):
        return None
    return Failure(kind="blocked", message=f"its first stage, {spec.start_from.id}, left no weights")


def _is_settled_by_first_stage(spec: RunSpec, folder: RunFolder, is_rank_zero: bool) -> bool:
    """Store the outcome of a run whose first stage failed or diverged. Returns whether it did."""
    if failure := blocked(spec, folder):
        folder.write_failure(failure)
        return True
    if spec.start_from and _diverged(folder.sibling(spec.start_from.id)):
        # Counted as missing, the run would flatter its arm.
        if is_rank_zero:
            folder.finish(Result(run_id=spec.id, accuracy=0.0, stopped="diverged"))
        return True
    return False


def _diverged(folder: RunFolder) -> bool:
    result = folder.sound_result()
    return result is not None and result.stopped == "diverged"


def _clear_leftovers(folder: RunFolder) -> None:
    """Remove what an earlier attempt left that training must not build on."""
    folder.remove_drafts()
    folder.test_counts.unlink(missing_ok=True)  # they are of the weights that this training replaces
    try:
        if folder.checkpoint.exists():
            load_arrays(folder.checkpoint)
    except DamagedError as error:
        folder.notify(f"{error}, so the run started again.")
        folder.checkpoint.unlink()


def _record_failure(folder: RunFolder, error: Exception, stop: threading.Event) -> None:
    with contextlib.suppress(OSError), folder.log.open("a") as log:
        traceback.print_exception(error, file=log)
    # A rank that fails takes its peers down, and the first cause is the one that matters.
    # During a stop it is no failure that a peer has left first.
    if not folder.read_failure() and (not stop.is_set() or diagnose(error).kind == "disk"):
        folder.write_failure(diagnose(error))


def diagnose(error: Exception) -> Failure:
    """The failure to record for an exception. Its kind decides whether the run is retried."""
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


def main() -> int:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", buffering=1)
    stop, requests = threading.Event(), queue.SimpleQueue[dict[str, Any] | None]()

    def reply(ended: Ended) -> None:
        if not stop.is_set():
            print(json.dumps(ended.model_dump()), file=replies)

    def listen() -> None:
        # A sweep that is killed may leave half a line.
        with os.fdopen(os.dup(sys.stdin.fileno())) as lines, contextlib.suppress(ValueError):
            for request in map(json.loads, lines):
                if "interrupt" in request:  # at once, since a lone run holds the main thread to its end
                    worker.interrupted.add(request["interrupt"])
                else:
                    worker.interrupted.discard(Path(request.get("folder", "")).name)
                    requests.put(request)
        stop.set()

    def exit_after_grace() -> None:
        stop.wait()
        requests.put(None)
        time.sleep(_GRACE_SECONDS)
        SAVING.acquire(timeout=STOP_SECONDS - _GRACE_SECONDS)
        os._exit(INTERRUPTED)

    worker = Worker(stop, reply)
    for task in (listen, exit_after_grace):
        threading.Thread(target=task, daemon=True).start()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    # Slurm warns every process of a job, and by default that kills. The job closes our input in answer.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)

    while not stop.is_set() or worker.busy:
        try:
            # Runs join an ensemble between chunks of steps. Only an idle worker waits for a request.
            while not (stop.is_set() or (worker.busy and requests.empty())) and (request := requests.get()):
                _take(request, worker, reply)
            worker.advance()
        except _BrokenGpuError:
            return BROKEN_GPU
    with SAVING:  # which extends the grace period
        worker.wait_for_loggers()
    return INTERRUPTED


def _take(request: dict[str, Any], worker: Worker, reply: Callable[[Ended], None]) -> None:
    """Withdraw a run, or add one and send the process's output to its log."""
    if "withdraw" in request:
        worker.withdraw(request["withdraw"])
        return
    folder = RunFolder(Path(request["folder"]))
    try:
        with folder.log.open("a") as log:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(log.fileno(), stream.fileno())
    except OSError as error:
        reply(Ended(run_id=folder.path.name, failure=diagnose(error)))
    else:
        worker.add(folder, Runtime.model_validate(request["runtime"]))


if __name__ == "__main__":
    # Everything is on disk by now, and tearing torch down takes longer than a small run's start.
    os._exit(main())
