"""Storing files so that none is ever half there, silently damaged or overwritten by mistake.

A file that complab did not write is never touched. One that it did write may have been edited since,
so it is copied to `earlier/N` before it is replaced or removed.
"""

import itertools
import json
import os
import re
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from complab.errors import DamagedError, InputError


def check_version(values: Any, path: Path, supported: int) -> None:
    version = values.get("format_version") if isinstance(values, dict) else None
    if isinstance(version, int) and version > supported:
        raise InputError(
            f"{path}: written by a newer complab (format {version}). Upgrade complab to read it."
        )


def read_json(path: Path, supported: int) -> dict[str, Any]:
    """A JSON object that complab stored, in a format version of at most `supported`."""
    try:
        values = json.loads(path.read_bytes())
    except ValueError:
        values = None
    if not isinstance(values, dict):
        raise DamagedError(f"{path} is damaged")
    check_version(values, path, supported)
    return values


def write_atomically(path: Path, content: str | bytes, durable: bool = True) -> None:
    """Replace `path` in one step. The draft lies beside it, since a rename cannot cross file systems."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def make_folder(path: Path) -> None:
    """Make sure now that results can be written to `path` later."""
    try:
        path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=path) as probe:
            probe.write(b"probe")
    except OSError as error:
        raise InputError(
            f"{path}: cannot write to this folder ({error.strerror}). Choose another `--out`."
        ) from None


def write_json(path: Path, value: Any) -> None:
    write_atomically(path, json.dumps(value, indent=2, allow_nan=False) + "\n")


SIGNATURE = "Written by complab"
"""In the metadata of every figure, and the first line of every LaTeX or Markdown table."""

_MARKS = {
    ".json": rb'\A\{\s*"format_version"',
    ".csv": rb"\A[^\n]*\bformat_version\b",
    ".html": rb"complab report</title>",
}


def is_ours(path: Path) -> bool:
    """Whether the file bears the mark that complab gives files of its type."""
    if path.is_symlink() or not path.is_file():
        return False
    return bool(re.search(_MARKS.get(path.suffix, SIGNATURE.encode()), path.read_bytes()))


def check_free(paths: Iterable[Path]) -> None:
    """Refuse unless complab may write each of `paths`. Call it before long work, too."""
    for path in paths:
        if os.path.lexists(path) and not is_ours(path):
            raise InputError(
                f"{path}: complab did not write this file, and will not replace it. "
                "Move it, or choose another `--out`."
            )


def replace_outputs(out: Path, contents: Mapping[str, bytes], others: Iterable[str] = ()) -> None:
    """Write `contents` by their paths under `out`, all or nothing.

    If they differ from complab's earlier files of those names and of `others`, these move to `earlier/N`.
    """
    make_folder(out)
    check_free(out / name for name in contents)
    present = [name for name in dict.fromkeys([*contents, *others]) if is_ours(out / name)]
    try:
        with tempfile.TemporaryDirectory(prefix=".drafts-", dir=out) as drafts, ExitStack() as undo:
            moves = []
            if any((out / name).read_bytes() != contents.get(name) for name in present):
                earlier = next(
                    path for n in itertools.count(1) if not (path := out / f"earlier/{n}").exists()
                )
                moves, present = [(out / name, earlier / name) for name in present], []
            for number, name in enumerate(name for name in contents if name not in present):
                write_atomically(draft := Path(drafts, str(number)), contents[name])
                moves.append((draft, out / name))
            # A rename needs room only in its directory. If even that fails, the renames so far are undone.
            for source, target in moves:
                target.parent.mkdir(parents=True, exist_ok=True)
                source.replace(target)
                undo.callback(target.replace, source)
            undo.pop_all()
    except OSError as error:
        raise InputError(f"{out}: cannot be written ({error.strerror}). Choose another `--out`.") from None


FORMAT_VERSION = 1

Arrays = dict[str, NDArray[Any]]


def save_arrays(path: Path, arrays: Arrays, notes: dict[str, Any]) -> None:
    notes = {"format_version": FORMAT_VERSION, "checksum": _checksum(arrays), **notes}
    write_atomically(path, safetensors.numpy.save(arrays, {"complab": json.dumps(notes)}))


def load_arrays(path: Path) -> tuple[Arrays, dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            notes = json.loads(file.metadata()["complab"])
            check_version(notes, path, FORMAT_VERSION)
            arrays = {name: np.array(file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
    except FileNotFoundError:
        raise DamagedError(f"{path} is missing") from None
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError):
        raise DamagedError(f"{path} is damaged") from None
    if notes.get("checksum") != _checksum(arrays):
        raise DamagedError(f"{path} is damaged")
    return arrays, notes


def _checksum(arrays: Mapping[str, NDArray[Any]]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name].reshape(-1).data, checksum)
    return checksum
