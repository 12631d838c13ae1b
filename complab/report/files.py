"""Telling our own files from the user's, in a folder that may hold both."""

from collections.abc import Iterable
from pathlib import Path

SIGNATURE = "Written by complab"
"""In the metadata of every figure and the first line of every table."""


def remove_ours(paths: Iterable[Path]) -> None:
    """Delete those of `paths` that an earlier report wrote."""
    for path in paths:
        if path.is_file() and SIGNATURE.encode() in path.read_bytes():
            path.unlink()
