"""One program in a process of its own, watched until it ends or passes a limit."""

import contextlib
import math
import os
import selectors
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import psutil

from complab.llm.sandbox import bubblewrap, launcher

Status = Literal["ok", "error", "time", "memory", "output"]

_LAUNCHER = Path(launcher.__file__).read_text()
_LOOK_EVERY = 0.1
_STATUS_OF_EXIT: dict[int, Status] = {
    0: "ok",
    launcher.OUT_OF_MEMORY: "memory",
    launcher.OUT_OF_SPACE: "output",
    -signal.SIGXCPU: "time",
    128 + signal.SIGXCPU: "time",  # as bubblewrap passes it on
}


@dataclass(frozen=True)
class Limits:
    seconds: float = 10.0
    """On the clock, the interpreter's start included."""
    memory_bytes: int = 512 * 2**20
    """For the program and its children together."""
    output_bytes: int = 2**20
    """For stdout and stderr together."""
    file_bytes: int = 16 * 2**20
    """For each file, and under bubblewrap for the whole scratch folder."""
    sandboxed: bool = True
    """If not, the program can reach the user's files and the network."""


@dataclass(frozen=True)
class Outcome:
    status: Status
    """`error` is an exception or a failing exit status. The last three name the limit that was passed."""
    stdout: str
    stderr: str


def run_program(source: str, limits: Limits = Limits()) -> Outcome:
    """Run Python source, which can import the standard library. Safe to call from several threads."""
    with (
        tempfile.TemporaryDirectory(prefix="complab-", ignore_cleanup_errors=True) as scratch,
        tempfile.TemporaryFile() as stdin,
    ):
        stdin.write(source.encode(errors="replace"))
        stdin.seek(0)
        amounts = (math.ceil(limits.seconds) + 1, limits.memory_bytes, limits.file_bytes)
        prefix = bubblewrap.command_prefix(Path(scratch), limits.file_bytes) if limits.sandboxed else []
        with subprocess.Popen(
            [*prefix, *bubblewrap.PYTHON, "-u", "-c", _LAUNCHER, *map(str, amounts)],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=scratch,
            env={"PYTHONHASHSEED": "0"},  # the launcher removes it
            start_new_session=True,
        ) as process:
            return _Watch(process, limits).outcome()


class _Watch:
    def __init__(self, process: subprocess.Popen[bytes], limits: Limits) -> None:
        assert process.stdout and process.stderr
        self.process, self.limits = process, limits
        self.descendants: set[psutil.Process] = set()
        self.stdout, self.stderr = bytearray(), bytearray()
        self.pipes = selectors.PollSelector()
        self.pipes.register(process.stdout, selectors.EVENT_READ, self.stdout)
        self.pipes.register(process.stderr, selectors.EVENT_READ, self.stderr)

    def outcome(self) -> Outcome:
        try:
            status = self._until_done()
        finally:
            self._end_all()
        # The pipes close with the last process, unless one got away.
        deadline = time.monotonic() + 1
        while self.pipes.get_map() and not self._said_too_much() and time.monotonic() < deadline:
            self._read()
        most = self.limits.output_bytes
        return Outcome(
            "output" if self._said_too_much() else status,
            self.stdout[:most].decode(errors="replace"),
            self.stderr[:most].decode(errors="replace"),
        )

    def _until_done(self) -> Status:
        started = looked = time.monotonic()
        while self.process.poll() is None:
            if self._said_too_much():
                return "output"
            if (now := time.monotonic()) - started > self.limits.seconds:
                return "time"
            if now - looked > _LOOK_EVERY:
                looked = now
                if self._memory_in_use() > self.limits.memory_bytes:
                    return "memory"
            self._read()
        return _STATUS_OF_EXIT.get(self.process.returncode, "error")

    def _read(self) -> None:
        if not self.pipes.get_map():
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(_LOOK_EVERY)
            return
        for pipe, _ in self.pipes.select(_LOOK_EVERY):
            if block := os.read(pipe.fd, 2**16):
                pipe.data.extend(block)
            else:
                self.pipes.unregister(pipe.fd)

    def _said_too_much(self) -> bool:
        return len(self.stdout) + len(self.stderr) > self.limits.output_bytes

    def _memory_in_use(self) -> int:
        """The kernel limits each process alone, and on macOS not at all."""
        total = 0
        with contextlib.suppress(psutil.Error):
            top = psutil.Process(self.process.pid)
            self.descendants.update(top.children(recursive=True))
            for member in (top, *self.descendants):
                with contextlib.suppress(psutil.Error):
                    total += member.memory_info().rss if member.is_running() else 0
        return total

    def _end_all(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        # Without bubblewrap's namespace, a child that has left the group outlives it.
        for member in self.descendants:
            with contextlib.suppress(psutil.Error):
                member.kill()
