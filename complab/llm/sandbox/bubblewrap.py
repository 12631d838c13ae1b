"""The sandbox around a program: no network, and only the files that Python needs."""

import shutil
import subprocess
import sys
import sysconfig
import tempfile
import threading
from functools import cache
from pathlib import Path

from complab.errors import InputError

# The interpreter behind any virtual environment, with the standard library alone.
PYTHON = [str(Path(sys.executable).resolve()), "-S", "-P", "-B", "-X", "utf8"]

_SYSTEM_LIBRARIES = ("/usr/lib", "/usr/lib64", "/usr/local/lib", "/lib", "/lib64", "/etc/ld.so.cache")
_SCRATCH = "/tmp"
_asking = threading.Lock()


def choose_sandbox(allow_unconfined: bool) -> bool:
    """Whether programs will be sandboxed. InputError if they cannot be, unless the user allows that."""
    if allow_unconfined and (problem := _problem()):
        print(
            f"warning: bubblewrap {problem}, so programs can reach your files and the network. "
            "Only their time, memory and output are limited.",
            file=sys.stderr,
        )
        return False
    _require()
    return True


def command_prefix(scratch: Path, scratch_bytes: int) -> list[str]:
    """What goes before a command to run it under bubblewrap."""
    return _arguments(_require(), scratch, scratch_bytes)


def _require() -> str:
    with _asking:
        problem = _problem()
    if problem:
        raise InputError(
            f"--run-code: programs need a sandbox, and bubblewrap {problem}. Install it (`apt install "
            "bubblewrap`) on a Linux machine that allows user namespaces. Inside a virtual machine or "
            "container with nothing to lose, add `--allow-unconfined` instead."
        )
    return str(shutil.which("bwrap"))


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
def _problem() -> str:
    """Why bubblewrap is unusable, if it is. Containers and some distributions forbid its namespaces."""
    if not (program := shutil.which("bwrap")):
        return "is not installed"
    with tempfile.TemporaryDirectory() as scratch:
        command = [*_arguments(program, Path(scratch), 2**20), *PYTHON, "-c", "import math"]
        trial = subprocess.run(command, env={}, capture_output=True, text=True, check=False)
    return f"does not work here ({' '.join(trial.stderr.split())[:200]})" if trial.returncode else ""
