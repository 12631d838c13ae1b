"""Worker processes as the local executor sees them: starting, watching and ending one.

Workers are plain subprocesses. Unlike a process pool, one that dies takes only its own runs with it, and a
user's script needs no `__main__` guard.
"""

import contextlib
import json
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass

import psutil

from complab.config.runtime import Runtime
from complab.storage.runs import Failure, RunFolder
from complab.sweep.executors.base import BROKEN_GPU, Ended

_KILL_SECONDS = 10


@dataclass(frozen=True)
class Rendezvous:
    """Where the ranks of a DDP run find each other, and which of its nodes this is."""

    address: str
    port: int
    node: int = 0


class WorkerProcess(subprocess.Popen[str]):
    """A running `worker.py`. Its replies go on a queue, and then None once it has died."""

    def __init__(self, environment: dict[str, str], replies: "Replies") -> None:
        super().__init__(
            [sys.executable, "-P", "-u", "-m", "complab.sweep.executors.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
            start_new_session=True,  # Ctrl-C then reaches only the sweep, which stops its workers in order
        )
        threading.Thread(target=self._read, args=(replies,), daemon=True).start()

    def _read(self, replies: "Replies") -> None:
        assert self.stdout is not None
        with self.stdout:
            for line in self.stdout:
                with contextlib.suppress(ValueError):  # half a line, if it was killed just then
                    replies.put((self, Ended.model_validate_json(line)))
        replies.put((self, None))

    def send(self, request: dict[str, object]) -> None:
        with contextlib.suppress(OSError):  # the reading thread reports a worker that has died
            print(json.dumps(request), file=self.stdin, flush=True)

    def ask_to_stop(self) -> None:
        assert self.stdin is not None
        with contextlib.suppress(OSError):
            self.stdin.close()

    def kill_with_children(self) -> None:
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self.pid).children(recursive=True) if self.poll() is None else []:
                child.kill()
        self.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):  # a process can be stuck in a GPU's driver
            self.wait(_KILL_SECONDS)
        self.ask_to_stop()

    def cause_of_death(self, folder: RunFolder) -> Failure:
        if (status := self.wait()) == BROKEN_GPU:
            return Failure(kind="crashed", message=f"CUDA failed in its worker. See {folder.log}.")
        how = (
            f"was killed by {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
        )
        hint = ", which is how the system ends a process when memory runs out" if status == -9 else ""
        return Failure(kind="crashed", message=f"the worker {how}{hint}. See {folder.log}.")


Replies = queue.SimpleQueue[tuple[WorkerProcess, Ended | None]]


class Watchdog:
    """Times a worker's last heartbeat by our own clock, since a file server's may differ."""

    def __init__(self) -> None:
        self._heartbeat, self._seen = 0.0, time.monotonic()

    def minutes_silent(self, folders: Iterable[RunFolder]) -> float:
        heartbeats = []
        for folder in folders:
            with contextlib.suppress(OSError):
                heartbeats.append(folder.progress.stat().st_mtime)
        if heartbeats and max(heartbeats) != self._heartbeat:
            self._heartbeat, self._seen = max(heartbeats), time.monotonic()
        return (time.monotonic() - self._seen) / 60


def rank_variables(runtime: Runtime, rendezvous: Rendezvous | None) -> list[dict[str, str]]:
    """The environment variables of `torch.distributed`, for each of a run's processes on this node."""
    if runtime.processes == 1:
        return [{}]
    if not rendezvous:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            rendezvous = Rendezvous(*probe.getsockname())
    per_node = runtime.processes // runtime.nodes
    return [
        {
            "MASTER_ADDR": rendezvous.address,
            "MASTER_PORT": str(rendezvous.port),
            "WORLD_SIZE": str(runtime.processes),
            "RANK": str(rendezvous.node * per_node + local_rank),
            "LOCAL_RANK": str(local_rank),
        }
        for local_rank in range(per_node)
    ]
