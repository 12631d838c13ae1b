"""Writing files that are never half there, and reading back the JSON ones."""

import json
import os
import tempfile
import uuid
from pathlib import Path
from typing import Any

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
