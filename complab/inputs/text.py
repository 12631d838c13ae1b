"""Reading text as people save it."""

import math
from pathlib import Path

from charset_normalizer import from_bytes

from complab.errors import InputError

# Left to choose among all code pages, the library takes a short Windows file for Baltic or Chinese text.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: Path, max_megabytes: int) -> str:
    """A user's text file, without its byte-order mark and with `\\n` line ends."""
    try:
        with path.open("rb") as file:
            raw = file.read(max_megabytes * 2**20 + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. Check the path.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}). Give a readable file.") from None
    if len(raw) > max_megabytes * 2**20:
        raise InputError(f"{path}: larger than the limit of {max_megabytes} MB. Split it or shorten it.")
    # Samples are often strings of symbols, so a reading is not judged by how much it looks like prose.
    # Where bytes are valid both as UTF-8 and as Windows-1252, the UTF-8 reading is the shorter one.
    readings = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    text = min(map(str, readings), key=len, default="\0")
    del raw, readings  # each is as large as the file
    if "\0" in text:
        raise InputError(f"{path}: not a text file. Save it as UTF-8 text, or a workbook as CSV.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
