"""What the commands share: reading options, and writing data to stdout and progress to stderr."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TextIO

import typer

from complab.errors import InputError


def count_of(text: str, option: str) -> int:
    """An option's value, such as `10k`, as a positive number."""
    from complab.inputs.fields import parse_count

    try:
        count = parse_count(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}.") from None
    if count < 1:
        raise InputError(f"{option}: must be at least 1.")
    return count


def sizes_of(settings: list[str] | None) -> dict[str, Any]:
    """The values of `--set SIZE=VALUE`, by size."""
    from complab.config.document import parse_setting

    return {path.removeprefix("sizes."): value for path, value in map(parse_setting, settings or [])}


_data_stream: ContextVar[TextIO] = ContextVar("data_stream")


@contextlib.contextmanager
def reserved_stdout() -> Iterator[None]:
    """Send all output to stderr, except what is written to `data_stream()`."""
    with contextlib.ExitStack() as stack:
        stream: TextIO = sys.stdout
        if stream and sys.stderr and stream is sys.__stdout__:
            # Native code and child processes write to descriptor 1, which stays diverted until exit.
            # `errors` is for a console that lacks a name's characters.
            stream = stack.enter_context(
                os.fdopen(os.dup(1), "w", buffering=1, encoding=stream.encoding, errors="backslashreplace")
            )
            os.dup2(2, 1)
        stack.callback(_data_stream.reset, _data_stream.set(stream))
        with contextlib.redirect_stdout(sys.stderr):
            yield


def data_stream() -> TextIO:
    """The real stdout."""
    return _data_stream.get(sys.stdout)


def emit(text: str = "") -> None:
    """Write a line of a command's data to stdout."""
    print(text, file=data_stream())


_QUIET_SECONDS = 15


def occasional_lines() -> Callable[[str], None]:
    """A function that prints a line to stderr, at most once in `_QUIET_SECONDS`."""
    shown = time.monotonic()

    def show(line: str) -> None:
        nonlocal shown
        if time.monotonic() - shown > _QUIET_SECONDS:
            shown = time.monotonic()
            typer.echo(line, err=True)

    return show
