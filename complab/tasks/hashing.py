"""The hash that assigns problems to the train, validation and test splits."""

import hashlib
from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
SHARES: dict[Split, float] = {"train": 0.8, "validation": 0.1, "test": 0.1}
_SPLIT_OF_TENTH = np.array([0] * 8 + [1, 2])


def fingerprints(texts: Iterable[str]) -> NDArray[np.uint64]:
    """64-bit hashes that, unlike `hash`, are the same in every process."""
    digests = b"".join([hashlib.sha256(text.encode()).digest()[:8] for text in texts])
    return np.frombuffer(digests, "<u8")


def split_numbers(problems: Iterable[str]) -> NDArray[np.int64]:
    """Each problem's index in SPLITS. It depends on the text alone, so it holds across a family."""
    return _SPLIT_OF_TENTH[fingerprints(problems) % 10]
