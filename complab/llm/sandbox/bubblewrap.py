"""The walls around a program: no network, and only the files that Python needs."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from functools import cache
from pathlib import Path

# The interpreter behind any virtual environment, with the standard library alone.
PYTHON = [str(Path(sys.executable).resolve()), "-S", "-P", "-B", "-X", "utf8"]

_SYSTEM_LIBRARIES = ("/usr/lib", "/usr/lib64", "/usr/local/lib", "/lib", "/lib64", "/etc/ld.so.cache")
_SCRATCH = "/tmp"
_asking = threading.Lock()


def walls(scratch: Path, scratch_bytes: int) -> list[str]:
    """What goes before a command to run it under bubblewrap. Nothing, where that cannot be done."""
    with _asking:
        program = _working_program()
    return _arguments(program, scratch, scratch_bytes) if program else []


def _arguments(program: str, scratch: Path, scratch_bytes: int) -> list[str]:
    arguments = [program, "--unshare-all", "--die-with-parent", "--cap-drop", "ALL", "--dev", "/dev"]
    if _can_size_folders(program):
        arguments += ["--size", str(scratch_bytes), "--tmpfs", _SCRATCH]
    else:
        arguments += ["--bind", str(scratch), _SCRATCH]
    for path in _needed_paths():
        arguments += ["--ro-bind-try", path, path]
    return [*arguments, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", _SCRATCH, "--"]


def _needed_paths() -> list[str]:
    # Not the whole prefix: for a Python installed with `--prefix=$HOME`, that is the user's home.
    own = [Path(sysconfig.get_path("stdlib")), Path(sys.base_prefix, sys.platlibdir)]
    return sorted({*_SYSTEM_LIBRARIES, PYTHON[0], *(str(path.resolve()) for path in own)})


@cache
def _can_size_folders(program: str) -> bool:
    """Older releases, such as Ubuntu 22.04's, cannot."""
    return b"--size" in subprocess.run([program, "--help"], capture_output=True, check=False).stdout


@cache
def _working_program() -> str | None:
    """Containers and some distributions forbid the namespaces that an installed bubblewrap needs."""
    problem = "is not installed"
    if program := shutil.which("bwrap"):
        with tempfile.TemporaryDirectory() as scratch:
            command = [*_arguments(program, Path(scratch), 2**20), *PYTHON, "-c", "import math"]
            trial = subprocess.run(command, env={}, capture_output=True, text=True, check=False)
        if trial.returncode == 0:
            return program
        problem = f"does not work here ({' '.join(trial.stderr.split())[:200]})"
    print(
        f"warning: bubblewrap {problem}, so programs can reach your files and the network. "
        "Only their time, memory and output are limited.",
        file=sys.stderr,
    )
    return None
