"""Reading text as people save it."""

import codecs
from pathlib import Path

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
