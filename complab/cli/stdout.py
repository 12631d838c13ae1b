"""Keeping stdout for a command's own output, so that a `print` in a user's model cannot corrupt `--json`."""

import contextlib
import os
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, TextIO, cast

_WRITERS = {"click", "contextlib", "rich", "typer"}
"""Packages that write on their caller's behalf."""


class _OwnOutput:
    """A stream that passes on what complab writes, and sends what any other code writes to stderr.

    Users' code runs between a command's own prints, so only the caller tells the two apart.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        frame = sys._getframe(1)
        while _package_of(frame) in _WRITERS and frame.f_back:
            frame = frame.f_back
        return (self._stream if _package_of(frame) == "complab" else sys.stderr).write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def emit(text: str = "") -> None:
    """Write a line of a command's data to stdout."""
    print(text)


@contextlib.contextmanager
def reserved_stdout() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stream: TextIO = sys.stdout
        if stream and sys.stderr and stream is sys.__stdout__:
            # Native code and child processes write to descriptor 1, which stays diverted until exit.
            # `errors` is for a console that lacks a name's characters.
            stream = stack.enter_context(
                os.fdopen(os.dup(1), "w", buffering=1, encoding=stream.encoding, errors="backslashreplace")
            )
            os.dup2(2, 1)
        with contextlib.redirect_stdout(stream and cast(TextIO, _OwnOutput(stream))):
            yield
