"""Starting, watching and ending workers.

They are plain subprocesses. Unlike a process pool, one that dies takes only its own runs with it, and a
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
from collections.abc import Iterable

import psutil
from pydantic import BaseModel

from complab.config.runtime import Runtime
from complab.storage.runs import Failure, RunFolder

Process = subprocess.Popen[str]
_STOP_SECONDS = 25


class Reply(BaseModel):
    """A worker has done with a run."""

    run_id: str
    failure: Failure | None
    """For when it could not be written to the run's folder."""


def start_worker(
    environment: dict[str, str], replies: queue.SimpleQueue[tuple[Process, Reply | None]]
) -> Process:
    """Its replies go on the queue, and then None once it has died."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-u", "-m", "complab.sweep.worker"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        env=environment,
        # Ctrl-C then reaches only the sweep, which stops its workers in order.
        start_new_session=True,
    )

    def read() -> None:
        assert process.stdout is not None
        with process.stdout:
            for line in process.stdout:
                with contextlib.suppress(ValueError):  # half a line, if it was killed just then
                    replies.put((process, Reply.model_validate_json(line)))
        replies.put((process, None))

    threading.Thread(target=read, daemon=True).start()
    return process


def send(process: Process, folder: RunFolder, runtime: Runtime) -> None:
    job = json.dumps({"folder": str(folder.path.resolve()), "runtime": runtime.model_dump()})
    with contextlib.suppress(OSError):  # its reader reports a worker that has died
        print(job, file=process.stdin, flush=True)


def kill(process: Process) -> None:
    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []:
            child.kill()
    process.kill()
    process.wait()
    _close_input(process)


def stop_all(processes: list[Process]) -> None:
    """Ask every worker to save and leave, and kill those that do not."""
    try:
        for process in processes:
            _close_input(process)
        deadline = time.monotonic() + _STOP_SECONDS
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
    finally:
        for process in processes:
            kill(process)


def _close_input(process: Process) -> None:
    with contextlib.suppress(OSError):
        assert process.stdin is not None
        process.stdin.close()


def death(process: Process, folder: RunFolder) -> Failure:
    status = process.wait()
    cause = f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
    hint = ", which is how the system ends a process when memory runs out" if status == -9 else ""
    return Failure(kind="crashed", message=f"the worker {cause}{hint}. See {folder.log}.")


class Pulse:
    """When a worker last showed progress, by our own clock: a file server's may differ."""

    def __init__(self) -> None:
        self._stamp, self._seen = 0.0, time.monotonic()

    def hang(self, folders: Iterable[RunFolder], minutes: float) -> Failure | None:
        stamps = []
        for folder in folders:
            with contextlib.suppress(OSError):
                stamps.append(folder.progress.stat().st_mtime)
        if stamps and max(stamps) != self._stamp:
            self._stamp, self._seen = max(stamps), time.monotonic()
        if time.monotonic() - self._seen <= 60 * minutes:
            return None
        message = f"no step for {minutes:g} minutes. If that is normal, raise `--hang-minutes`."
        return Failure(kind="hung", message=message)
