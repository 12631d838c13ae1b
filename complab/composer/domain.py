"""What a sub-task's training bodies look like: how to write one, and which bodies are unlike them."""

import re
from collections import Counter
from collections.abc import Sequence

_SLACK = 1.5
_DIGIT, _LETTER = re.compile(r"\d"), re.compile(r"[^\W\d]")


class Domain:
    """Made from a sub-task's training bodies. `token_pattern` matches one of the network's tokens."""

    def __init__(self, bodies: Sequence[str], token_pattern: str) -> None:
        self._tokens = re.compile(token_pattern).findall
        self._profiles = set(map(self._profile, bodies))
        shapes = set(map(_shape, bodies))
        counts = [Counter(shape) for shape in shapes]
        self._ranges = {
            kind: (min(own[kind] for own in counts), max(own[kind] for own in counts))
            for kind in set().union(*shapes)
        }
        self._is_near: dict[str, bool] = {}
        gaps = [Counter(re.findall(r"\W+", shape)) for shape in shapes]
        single = [gap for gap in gaps[0] if all(own[gap] == 1 for own in gaps)]
        self.separator = max(sorted(single), key=len, default=" ")
        """The longest run of spaces and punctuation that each body has exactly once, or else a space."""

    def is_near(self, body: str) -> bool:
        """Whether its counts of digits, letters and each other character are within 1.5x of training's."""
        if (shape := _shape(body)) not in self._is_near:
            self._is_near[shape] = self._ranges.keys() >= set(shape) and all(
                low / _SLACK <= shape.count(kind) <= high * _SLACK
                for kind, (low, high) in self._ranges.items()
            )
        return self._is_near[shape]

    def is_outside(self, body: str) -> bool:
        """Whether no training body has the same profile."""
        return self._profile(body) not in self._profiles

    def _profile(self, body: str) -> tuple[int, int, int]:
        """The number of tokens and of distinct tokens, and the length of the longest word."""
        tokens = self._tokens(body)
        return len(tokens), len(set(tokens)), max(map(len, re.findall(r"\w+", body)), default=0)


def _shape(body: str) -> str:
    return _DIGIT.sub("0", _LETTER.sub("a", body))
