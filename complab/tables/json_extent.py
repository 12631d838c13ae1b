"""How large a JSON file would be once parsed, from its punctuation alone.

Parsing takes some 50 bytes for each value, so a file has to be measured first.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_OTHER_BYTES = bytes(set(range(256)) - set(b'{}[],:"'))
_CHUNK = 2**20


class Extent(NamedTuple):
    records: int
    keys: int
    depth: int
    largest: int
    """The brackets, commas and colons in the largest record: about one for each value."""


def growing_extent(text: str) -> Iterator[Extent]:
    """The extent of ever more of the text, so that the caller can stop as soon as it is too large."""
    punctuation = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _OTHER_BYTES)
    in_string, records, keys, open_objects, open_arrays, since_end = False, 0, 0, 0, 0, 0
    for start in range(0, len(punctuation), _CHUNK):
        codes = np.frombuffer(punctuation[start : start + _CHUNK], np.uint8)
        is_quote = codes == ord('"')
        quoted = np.logical_xor.accumulate(is_quote) ^ in_string
        marks, in_string = codes[~(quoted | is_quote)], bool(quoted[-1])
        if not len(marks):
            continue
        objects = open_objects + np.cumsum(marks == ord("{")) - np.cumsum(marks == ord("}"))
        arrays = open_arrays + np.cumsum(marks == ord("[")) - np.cumsum(marks == ord("]"))
        ends = np.flatnonzero((objects == 0) & (marks == ord("}")))
        sizes = np.diff(ends, prepend=-since_end, append=len(marks))
        open_objects, open_arrays, since_end = objects[-1], arrays[-1], sizes[-1]
        records, keys = records + len(ends), keys + int(np.count_nonzero(marks == ord(":")))
        yield Extent(records, keys, int((objects + arrays).max()), int(sizes.max()))
