"""Progress lines for commands that have no live display."""

import time
from collections.abc import Callable

import typer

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
