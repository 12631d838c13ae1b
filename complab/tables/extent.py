"""How large a file would be once parsed, from its punctuation alone.

Parsing takes some 50 bytes for each cell, so a file has to be measured first. A stray quote upsets these
counts, which is why the readers also count as they go.
"""

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


def csv_extent(text: str, delimiter: str) -> tuple[int, int]:
    """The number of rows that are not blank, and the cells in the widest."""
    codes = _unquoted(text.encode() + b"\n")
    separator = delimiter.encode()[-1:]
    is_end = codes[~_among(codes, separator + b" \t")] == ord("\n")
    rows = np.count_nonzero(is_end[1:] & ~is_end[:-1])
    return int(rows), _longest_gap(codes[_among(codes, separator + b"\n")] == ord("\n"))


def json_extent(text: str) -> tuple[int, int, int, int]:
    """The number of records and of keys, the deepest nesting, and about how many values the largest holds."""
    codes = _unquoted(text.encode().replace(b"\\\\", b"").replace(b'\\"', b""))
    marks = codes[_among(codes, b"{}[],:")]
    objects, arrays = _depths(marks, "{", "}"), _depths(marks, "[", "]")
    depth = max(objects.max(initial=0), arrays.max(initial=0))
    is_end = (objects == 0) & (marks == ord("}"))
    records, keys = int(np.count_nonzero(is_end)), int(np.count_nonzero(marks == ord(":")))
    # With more records than that, the list of their ends would itself be too large to hold.
    return records, keys, int(depth), _longest_gap(is_end) if records < 10**7 else 0


def _unquoted(data: bytes) -> Bytes:
    """Only its closing quote is left of a quoted text."""
    codes = np.frombuffer(data, np.uint8)
    return codes[~np.logical_xor.accumulate(codes == ord('"'))]


def _among(codes: Bytes, wanted: bytes) -> NDArray[np.bool_]:
    found = np.zeros(len(codes), bool)
    for code in wanted:
        found |= codes == code
    return found


def _depths(marks: Bytes, opening: str, closing: str) -> NDArray[np.int8]:
    """One byte each, to save memory. A depth that overflows has passed through 127, which is too deep."""
    steps = (marks == ord(opening)).view(np.int8) - (marks == ord(closing)).view(np.int8)
    return np.cumsum(steps, dtype=np.int8)


def _longest_gap(is_end: NDArray[np.bool_]) -> int:
    return int(np.diff(np.flatnonzero(is_end), prepend=-1, append=len(is_end)).max())
