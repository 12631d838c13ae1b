"""Calling the `complab` command."""

import contextlib
import io
import subprocess
import sys
from dataclasses import dataclass
from unittest import mock

from complab.cli import main


@dataclass
class Called:
    returncode: int
    stdout: str
    stderr: str


def call(*arguments):
    """In this process, which spares the imports. `run` installs signal handlers, so use `spawn` to train."""
    out, err, status = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["complab", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as exit_:
            status = exit_.code or 0
    return Called(status, out.getvalue(), err.getvalue())


def spawn(*arguments, **options):
    command = [sys.executable, "-m", "complab", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, **options)


def refusal(called):
    """The one message of a command that refused its input."""
    assert called.returncode == 2, called.stderr
    assert called.stdout == ""
    (message,) = called.stderr.splitlines()
    return message
