"""Vectorised string building, for the tasks that draw whole batches with NumPy.

Text is a grid of ASCII codes with a row per sample. Zeros are padding, so rows of different lengths
share one grid, and the padding is removed only by `render`.
"""

import math
import string
from collections.abc import Iterable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from complab.inputs.fields import Count

Chars = NDArray[np.uint8]
Ints = NDArray[np.integer[Any]]

ALL_KEYS = 26 * 26
KeyCount = Annotated[Count, Field(le=ALL_KEYS)]
KEY_PIECE = r"[a-z]{2}|\S"


def numbered(unit: str, parts: Iterable[str], first: int = 1) -> dict[str, str]:
    return {f"{unit} {number}": part for number, part in enumerate(parts, first)}


def draw_sizes(rng: np.random.Generator, span: tuple[int, int], count: int) -> Ints:
    return rng.integers(span[0], span[1] + 1, count)


def shuffled_range(rng: np.random.Generator, lengths: Ints, width: int) -> Ints:
    """Per row: 0..length-1 in random order, then length..width-1 in order."""
    order = rng.permuted(np.tile(np.arange(width), (len(lengths), 1)), axis=1)
    rank = np.where(order < lengths[:, None], 0, order + 1)
    return np.take_along_axis(order, np.argsort(rank, axis=1, kind="stable"), axis=1)


def distinct_keys(rng: np.random.Generator, keys: int, count: int, needed: int) -> Ints:
    """Per row, `needed` different key numbers. A partial shuffle, since most keys go unused."""
    deck = np.tile(np.arange(keys, dtype=np.int16), (count, 1))
    rows = np.arange(count)
    for place in range(needed):
        other = rng.integers(place, keys, count)
        deck[rows, other], deck[:, place] = deck[:, place].copy(), deck[rows, other]
    return deck[:, :needed]


def pick(values: NDArray[Any], places: Ints) -> NDArray[Any]:
    """`values[row, places[row]]`. Places past the end belong to absent words, so any value will do."""
    return values[np.arange(len(values))[:, None], np.clip(places, 0, values.shape[1] - 1)]


def key_names(keys: int) -> list[str]:
    """`keys` two-letter keys over as few letters as will do."""
    letters = string.ascii_lowercase[: math.isqrt(keys - 1) + 1]
    return [first + second for first in letters for second in letters][:keys]


def key_chars(numbers: Ints, keys: int) -> Chars:
    """The two letters of each key number, on a new last axis."""
    table = np.frombuffer("".join(key_names(keys)).encode(), np.uint16)
    return np.ascontiguousarray(table[numbers])[..., None].view(np.uint8)


def digit_chars(digits: Ints) -> Chars:
    return (digits + ord("0")).astype(np.uint8)


def without_leading_zeros(digits: Ints) -> Chars:
    """The number whose digits lie along the last axis, most significant first."""
    shown = np.logical_or.accumulate(digits != 0, axis=-1)
    shown[..., -1] = True
    return digit_chars(digits) * shown


def number_chars(values: Ints) -> Chars:
    """The decimal digits of each value, on a new last axis."""
    powers = 10 ** np.arange(len(str(values.max(initial=0))))[::-1]
    return without_leading_zeros(values[..., None] // powers % 10)


def constant(text: str, shape: tuple[int, ...]) -> Chars:
    return np.broadcast_to(np.frombuffer(text.encode(), np.uint8), (*shape, len(text)))


def join_words(words: Chars, lengths: Ints, separator: str = " ") -> Chars:
    """(rows, words, characters) to (rows, characters), keeping the first `lengths` words of each row."""
    cells = np.concatenate([constant(separator, words.shape[:2]), words], axis=2)
    cells[:, 0, : len(separator)] = 0
    cells[np.arange(words.shape[1]) >= lengths[:, None]] = 0
    return cells.reshape(len(words), -1)


def render(*parts: Chars | str) -> list[str]:
    """One string per row, from grids and constant text side by side."""
    rows = next(len(part) for part in parts if not isinstance(part, str))
    grids = [constant(part, (rows,)) if isinstance(part, str) else part for part in (*parts, "\n")]
    return np.concatenate(grids, axis=1).tobytes().translate(None, b"\0").decode().split("\n")[:-1]
