"""The local executor: warm worker processes on this machine.

They are plain subprocesses. Unlike a process pool, one that dies takes only its own run with it, and a
user's script needs no `__main__` guard.
"""

import contextlib
import json
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import psutil

from complab.config.placement import Placement
from complab.runs import Failure, RunFolder
from complab.sweep.environment import Meeting, rank_variables, worker_environment
from complab.sweep.executor import Ended
from complab.sweep.fitting import Fit

_STOP_SECONDS = 25


@dataclass(eq=False)
class _Slot:
    gpus: tuple[str, ...]
    processes: list[subprocess.Popen[str]] = field(default_factory=list)
    """One, kept warm; or this node's ranks of the current run."""
    folder: RunFolder | None = None
    placement: Placement = field(default_factory=Placement)
    stamp: float = 0.0
    stamp_seen: float = 0.0
    """When the progress file last changed, by our own clock: a file server's may differ."""


class LocalExecutor:
    queues = False

    def __init__(self, fit: Fit, note: Callable[[str], None], meeting: Meeting | None = None) -> None:
        self._fit, self._note, self._meeting = fit, note, meeting
        self._slots = [_Slot(gpus) for gpus in fit.slots]
        self._replies = queue.SimpleQueue[tuple[_Slot, subprocess.Popen[str], str | None]]()

    def room(self) -> int:
        return sum(slot.folder is None for slot in self._slots)

    def active(self) -> list[str]:
        return [slot.folder.path.name for slot in self._slots if slot.folder]

    def holds(self, run_id: str) -> bool:
        return False

    def submit(self, folder: RunFolder, placement: Placement, after: str | None = None) -> None:
        slot = next(slot for slot in self._slots if slot.folder is None)
        if placement.processes > 1 or not slot.processes or slot.processes[0].poll() is not None:
            self._kill(slot)
            slot.processes = [self._start(slot, extra) for extra in rank_variables(placement, self._meeting)]
        slot.folder, slot.placement, slot.stamp_seen = folder, placement, time.monotonic()
        job = json.dumps({"folder": str(folder.path.resolve()), "placement": placement.model_dump()})
        for process in slot.processes:
            with contextlib.suppress(OSError):  # its reader reports a worker that has died
                print(job, file=process.stdin, flush=True)

    def hand_over(self) -> None:
        """Workers live only as long as the sweep."""

    def wait(self, seconds: float) -> list[Ended]:
        ended = []
        with contextlib.suppress(queue.Empty):
            slot, process, reply = self._replies.get(timeout=seconds)
            if slot.folder and process in slot.processes:
                failure = _death(process, slot.folder) if reply is None else None
                if reply and reply.strip():
                    failure = Failure.model_validate_json(reply)
                failure = _killed_rank(slot) or slot.folder.read_failure() or failure
                if failure or process is slot.processes[0]:  # the first rank writes the result
                    ended += self._end(slot, failure)
        minutes = self._fit.resources.hang_minutes
        for slot in self._slots:
            if slot.folder and _silent_seconds(slot, slot.folder) > 60 * minutes:
                message = f"no step for {minutes:g} minutes. If that is normal, raise `--hang-minutes`."
                ended += self._end(slot, Failure(kind="hung", message=message))
        return ended

    def close(self) -> None:
        """Ask every worker to save and leave, and kill those that do not."""
        processes = [process for slot in self._slots for process in slot.processes]
        try:
            for process in processes:
                with contextlib.suppress(OSError):
                    assert process.stdin is not None
                    process.stdin.close()
            deadline = time.monotonic() + _STOP_SECONDS
            for process in processes:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(max(0, deadline - time.monotonic()))
        finally:
            for slot in self._slots:
                self._kill(slot)

    def _end(self, slot: _Slot, failure: Failure | None) -> list[Ended]:
        """Nothing if the run gets another try."""
        assert slot.folder is not None
        folder, placement, slot.folder = slot.folder, slot.placement, None
        # A failure may have left the device in any state, and a process group cannot be used twice.
        if failure or placement.processes > 1:
            self._kill(slot)
        # The nodes of a larger run have no way to agree on a new start.
        if failure and failure.kind == "out of memory" and placement.micro_batch > 1 and placement.nodes == 1:
            smaller = (placement.micro_batch + 1) // 2
            self._note(f"Run {folder.path.name} ran out of memory; trying micro-batches of {smaller}.")
            folder.failure.unlink(missing_ok=True)
            self.submit(folder, placement.model_copy(update={"micro_batch": smaller}))
            return []
        return [Ended(folder.path.name, failure)]

    def _start(self, slot: _Slot, extra: dict[str, str]) -> subprocess.Popen[str]:
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "complab.sweep.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=worker_environment(self._fit.threads, slot.gpus) | extra,
            # Ctrl-C then reaches only the sweep, which stops its workers in order.
            start_new_session=True,
        )

        def read() -> None:
            assert process.stdout is not None
            with process.stdout:
                for line in process.stdout:
                    self._replies.put((slot, process, line))
            self._replies.put((slot, process, None))

        threading.Thread(target=read, daemon=True).start()
        return process

    @staticmethod
    def _kill(slot: _Slot) -> None:
        for process in slot.processes:
            with contextlib.suppress(psutil.Error):
                for child in (
                    psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
                ):
                    child.kill()
            process.kill()
            process.wait()
            with contextlib.suppress(OSError):
                assert process.stdin is not None
                process.stdin.close()
        slot.processes = []


def _killed_rank(slot: _Slot) -> Failure | None:
    """Its peers then complain of a lost connection, which is only the symptom."""
    killed = [process for process in slot.processes if (process.poll() or 0) < 0]
    return _death(killed[0], slot.folder) if killed and slot.folder else None


def _death(process: subprocess.Popen[str], folder: RunFolder) -> Failure:
    status = process.wait()
    cause = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
    hint = ", which is how the system ends a process when memory runs out" if status == -9 else ""
    return Failure(kind="crashed", message=f"the worker {cause}{hint}. See {folder.log}.")


def _silent_seconds(slot: _Slot, folder: RunFolder) -> float:
    with contextlib.suppress(OSError):
        if (stamp := folder.progress.stat().st_mtime) != slot.stamp:
            slot.stamp, slot.stamp_seen = stamp, time.monotonic()
    return time.monotonic() - slot.stamp_seen
