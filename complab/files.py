"""Reading text as people save it, and writing files that are never half there."""

import codecs
import json
import os
import tempfile
import uuid
from pathlib import Path
from typing import Any

from complab.errors import InputError

# UTF-32's little-endian mark begins with UTF-16's, so it has to be tried first.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, max_megabytes: int) -> str:
    """A user's text file, without its byte-order mark and with `\\n` line ends."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_megabytes * 2**20 + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Give a readable file.") from None
    return decode_text(raw, str(path), max_megabytes)


def decode_text(raw: bytes, source: str, max_megabytes: int) -> str:
    """`read_text` for bytes that did not come from a file."""
    if len(raw) > max_megabytes * 2**20:
        raise InputError(f"{source}: larger than the limit of {max_megabytes} MB. Split it or shorten it.")
    marked = [encoding for mark, encoding in _BYTE_ORDER_MARKS if raw.startswith(mark)]
    # Spreadsheets on Windows save "CSV" as cp1252.
    for encoding in marked[:1] or ["utf-8-sig", "cp1252"]:
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.replace("\r\n", "\n").replace("\r", "\n")
    raise InputError(f"{source}: not a text file. Save it as UTF-8 text, or a workbook as CSV.")


def check_version(values: Any, path: Path, supported: int) -> None:
    version = values.get("format_version") if isinstance(values, dict) else None
    if isinstance(version, int) and version > supported:
        raise InputError(
            f"{path}: written by a newer complab (format {version}). Upgrade complab to read it."
        )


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
