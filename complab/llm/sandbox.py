"""Running untrusted Python programs, with limits on time, memory and output.

Under bubblewrap a program has no network, and sees only the files that Python needs.
"""

import contextlib
import math
import os
import selectors
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import threading
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import psutil

from complab.errors import InputError
from complab.llm import launcher

# The interpreter behind any virtual environment, with the standard library alone.
_PYTHON = [str(Path(sys.executable).resolve()), "-S", "-P", "-B", "-X", "utf8"]

_SYSTEM_LIBRARIES = ("/usr/lib", "/usr/lib64", "/usr/local/lib", "/lib", "/lib64", "/etc/ld.so.cache")
_SCRATCH = "/tmp"
_probe_lock = threading.Lock()


ExitStatus = Literal["ok", "error", "time", "memory", "output"]
_LAUNCHER = Path(launcher.__file__).read_text()
_POLL_SECONDS = 0.1
_STATUS_OF_EXIT: dict[int, ExitStatus] = {
    0: "ok",
    launcher.OUT_OF_MEMORY: "memory",
    launcher.OUT_OF_SPACE: "output",
    -signal.SIGXCPU: "time",
    128 + signal.SIGXCPU: "time",  # as bubblewrap passes it on
}


@dataclass(frozen=True)
class Limits:
    """The resources that one program may use."""

    seconds: float = 10.0
    """Wall-clock time, the interpreter's start included."""
    memory_bytes: int = 512 * 2**20
    """Memory of the program and its children together."""
    output_bytes: int = 2**20
    """Size of stdout and stderr together."""
    file_bytes: int = 16 * 2**20
    """Size of each file, and under bubblewrap of the whole scratch folder."""
    sandboxed: bool = True
    """Whether to use bubblewrap. Without it, the program can reach the user's files and the network."""


@dataclass(frozen=True)
class Execution:
    """How a program ended, and what it printed."""

    status: ExitStatus
    """`error` is an exception or a failing exit status. The last three name the limit that was passed."""
    stdout: str
    stderr: str


def choose_sandbox(allow_unconfined: bool) -> bool:
    """Whether programs will be sandboxed. InputError if they cannot be, unless the user allows that."""
    if allow_unconfined and (problem := _why_unusable()):
        print(
            f"warning: bubblewrap {problem}, so programs can reach your files and the network. "
            "Only their time, memory and output are limited.",
            file=sys.stderr,
        )
        return False
    _require_bubblewrap()
    return True


def run_program(source: str, limits: Limits = Limits()) -> Execution:
    """Run Python source, which can import the standard library. Safe to call from several threads."""
    with (
        tempfile.TemporaryDirectory(prefix="complab-", ignore_cleanup_errors=True) as scratch,
        tempfile.TemporaryFile() as stdin,
    ):
        stdin.write(source.encode(errors="replace"))
        stdin.seek(0)
        amounts = (math.ceil(limits.seconds) + 1, limits.memory_bytes, limits.file_bytes)
        prefix = []
        if limits.sandboxed:
            prefix = _bubblewrap_arguments(_require_bubblewrap(), Path(scratch), limits.file_bytes)
        with subprocess.Popen(
            [*prefix, *_PYTHON, "-u", "-c", _LAUNCHER, *map(str, amounts)],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=scratch,
            env={"PYTHONHASHSEED": "0"},  # the launcher removes it
            start_new_session=True,
        ) as process:
            return _Watchdog(process, limits).execution()


def _require_bubblewrap() -> str:
    """The path of `bwrap`. InputError if it is unusable."""
    with _probe_lock:
        problem = _why_unusable()
    if problem:
        raise InputError(
            f"--run-code: programs need a sandbox, and bubblewrap {problem}. Install it (`apt install "
            "bubblewrap`) on a Linux machine that allows user namespaces. Inside a virtual machine or "
            "container with nothing to lose, add `--allow-unconfined` instead."
        )
    return str(shutil.which("bwrap"))


def _bubblewrap_arguments(program: str, scratch: Path, scratch_bytes: int) -> list[str]:
    """What goes before a command to run it under bubblewrap."""
    arguments = [program, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--dev", "/dev"]
    if _can_size_tmpfs(program):
        arguments += ["--size", str(scratch_bytes), "--tmpfs", _SCRATCH]
    else:
        arguments += ["--bind", str(scratch), _SCRATCH]
    for path in _needed_paths():
        arguments += ["--ro-bind-try", path, path]
    return [*arguments, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", _SCRATCH, "--"]


def _needed_paths() -> list[str]:
    # Not the whole prefix: for a Python installed with `--prefix=$HOME`, that is the user's home.
    own = [Path(sysconfig.get_path("stdlib")), Path(sys.base_prefix, sys.platlibdir)]
    return sorted({*_SYSTEM_LIBRARIES, _PYTHON[0], *(str(path.resolve()) for path in own)})


@cache
def _can_size_tmpfs(program: str) -> bool:
    """Whether bubblewrap has `--size`. Older releases, such as Ubuntu 22.04's, do not."""
    return b"--size" in subprocess.run([program, "--help"], capture_output=True, check=False).stdout


@cache
def _why_unusable() -> str:
    """Why bubblewrap is unusable, if it is. Containers and some distributions forbid its namespaces."""
    if not (program := shutil.which("bwrap")):
        return "is not installed"
    with tempfile.TemporaryDirectory() as scratch:
        command = [*_bubblewrap_arguments(program, Path(scratch), 2**20), *_PYTHON, "-c", "import math"]
        trial = subprocess.run(command, env={}, capture_output=True, text=True, check=False)
    return f"does not work here ({' '.join(trial.stderr.split())[:200]})" if trial.returncode else ""


class _Watchdog:
    """Collects a process's output, and kills it and its descendants when it passes a limit."""

    def __init__(self, process: subprocess.Popen[bytes], limits: Limits) -> None:
        assert process.stdout and process.stderr
        self.process, self.limits = process, limits
        self.descendants: set[psutil.Process] = set()
        self.stdout, self.stderr = bytearray(), bytearray()
        self.pipes = selectors.PollSelector()
        self.pipes.register(process.stdout, selectors.EVENT_READ, self.stdout)
        self.pipes.register(process.stderr, selectors.EVENT_READ, self.stderr)

    def execution(self) -> Execution:
        try:
            status = self._until_done()
        finally:
            self._kill_all()
        # The pipes close with the last process, unless one got away.
        deadline = time.monotonic() + 1
        while self.pipes.get_map() and not self._is_over_output_limit() and time.monotonic() < deadline:
            self._read()
        most = self.limits.output_bytes
        return Execution(
            "output" if self._is_over_output_limit() else status,
            self.stdout[:most].decode(errors="replace"),
            self.stderr[:most].decode(errors="replace"),
        )

    def _until_done(self) -> ExitStatus:
        started = polled = time.monotonic()
        while self.process.poll() is None:
            if self._is_over_output_limit():
                return "output"
            if (now := time.monotonic()) - started > self.limits.seconds:
                return "time"
            if now - polled > _POLL_SECONDS:
                polled = now
                if self._memory_in_use() > self.limits.memory_bytes:
                    return "memory"
            self._read()
        return _STATUS_OF_EXIT.get(self.process.returncode, "error")

    def _read(self) -> None:
        if not self.pipes.get_map():
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(_POLL_SECONDS)
            return
        for pipe, _ in self.pipes.select(_POLL_SECONDS):
            if block := os.read(pipe.fd, 2**16):
                pipe.data.extend(block)
            else:
                self.pipes.unregister(pipe.fd)

    def _is_over_output_limit(self) -> bool:
        return len(self.stdout) + len(self.stderr) > self.limits.output_bytes

    def _memory_in_use(self) -> int:
        """The resident memory of the process tree. Linux limits single processes only, and macOS none."""
        total = 0
        with contextlib.suppress(psutil.Error):
            top = psutil.Process(self.process.pid)
            self.descendants.update(top.children(recursive=True))
            for member in (top, *self.descendants):
                with contextlib.suppress(psutil.Error):
                    total += member.memory_info().rss if member.is_running() else 0
        return total

    def _kill_all(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        # Without bubblewrap's namespace, a child that has left the group outlives it.
        for member in self.descendants:
            with contextlib.suppress(psutil.Error):
                member.kill()
