"""The local executor: warm worker processes on this machine.

They are plain subprocesses. Unlike a process pool, one that dies takes only its own run with it, and a
user's script needs no `__main__` guard.
"""

import contextlib
import json
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from complab.config.placement import Placement
from complab.runs import Failure, RunFolder
from complab.sweep.executor import Ended
from complab.sweep.fitting import Fit

_STOP_SECONDS = 25


@dataclass(eq=False)
class _Slot:
    gpus: tuple[str, ...]
    processes: list[subprocess.Popen[str]] = field(default_factory=list)
    """One, kept warm; or the ranks of the current run."""
    folder: RunFolder | None = None
    started: float = 0.0
    replies_due: int = 0


class LocalExecutor:
    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        self._slots = [_Slot(gpus) for gpus in fit.slots]
        self._replies = queue.SimpleQueue[tuple[_Slot, subprocess.Popen[str], str | None]]()

    def room(self) -> int:
        return sum(slot.folder is None for slot in self._slots)

    def submit(self, folder: RunFolder, placement: Placement) -> None:
        slot = next(slot for slot in self._slots if slot.folder is None)
        if len(slot.processes) != placement.processes or slot.processes[0].poll() is not None:
            self._kill(slot)
            slot.processes = [self._start(slot, extra) for extra in _rank_variables(placement.processes)]
        slot.folder, slot.started, slot.replies_due = folder, time.time(), len(slot.processes)
        job = json.dumps({"folder": str(folder.path.resolve()), "placement": placement.model_dump()})
        for process in slot.processes:
            with contextlib.suppress(OSError):  # its reader reports a worker that has died
                print(job, file=process.stdin, flush=True)

    def wait(self, seconds: float) -> list[Ended]:
        ended = []
        with contextlib.suppress(queue.Empty):
            slot, process, reply = self._replies.get(timeout=seconds)
            if slot.folder and process in slot.processes:
                slot.replies_due -= 1
                failure = _death(process, slot.folder) if reply is None else None
                if reply and reply.strip():
                    failure = Failure.model_validate_json(reply)
                if failure := slot.folder.read_failure() or failure:
                    ended.append(self._end(slot, failure))
                elif not slot.replies_due:
                    ended.append(self._end(slot, None))
        minutes = self._fit.resources.hang_minutes
        for slot in self._slots:
            if (
                slot.folder
                and time.time() - max(slot.started, _modified(slot.folder.progress)) > 60 * minutes
            ):
                message = f"no step for {minutes:g} minutes. If that is normal, raise `--hang-minutes`."
                ended.append(self._end(slot, Failure(kind="hung", message=message)))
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

    def _end(self, slot: _Slot, failure: Failure | None) -> Ended:
        assert slot.folder is not None
        # A failure may have left the device in any state, and a process group cannot be used twice.
        if failure or len(slot.processes) > 1:
            self._kill(slot)
        folder, slot.folder = slot.folder, None
        return Ended(folder.path.name, failure)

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


def worker_environment(threads: int, gpus: tuple[str, ...]) -> dict[str, str]:
    environment = dict(os.environ)
    environment |= dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(threads))
    if gpus:
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    # A worker must import this very complab, even if a script put it on the path by hand.
    home = Path(__file__).parents[2]
    if home.name not in ("site-packages", "dist-packages"):
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(home), environment.get("PYTHONPATH")]))
    return environment


def _rank_variables(processes: int) -> list[dict[str, str]]:
    if processes == 1:
        return [{}]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    return [{**meeting, "RANK": str(rank), "WORLD_SIZE": str(processes)} for rank in range(processes)]


def _death(process: subprocess.Popen[str], folder: RunFolder) -> Failure:
    status = process.wait()
    cause = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
    hint = ", which is how the system ends a process when memory runs out" if status == -9 else ""
    return Failure(kind="crashed", message=f"the worker {cause}{hint}. See {folder.log}.")


def _modified(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except OSError:
        return 0.0
