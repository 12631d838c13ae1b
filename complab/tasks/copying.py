"""Copy and reverse copy: the two sub-tasks of PEN that involve no matching."""

import re
import string
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from complab.inputs.fields import Count, Span
from complab.tasks import text
from complab.tasks.base import Task


class Copy(Task):
    """Repeat the words."""

    name = "cpy"
    tag = "copy"
    laptop: ClassVar[dict[str, Any]] = {"words": (3, 6)}
    reverses: ClassVar[bool] = False

    words: Span = (10, 40)
    """Words in a sample."""
    word_length: Span = (2, 4)
    """Letters in each word of a sample."""
    letters: Annotated[Count, Field(le=26)] = 26
    """Size of the alphabet."""

    def draw(self, rng: np.random.Generator, count: int) -> tuple[list[str], list[str]]:
        lengths = text.draw_sizes(rng, self.words, count)
        word_lengths = text.draw_sizes(rng, self.word_length, count)
        shape = (count, self.words[1], self.word_length[1])
        words = (rng.integers(self.letters, size=shape) + ord("a")).astype(np.uint8)
        words *= np.arange(shape[2]) < word_lengths[:, None, None]
        answer = text.pick(words, lengths[:, None] - 1 - np.arange(shape[1])) if self.reverses else words
        return text.render(text.join_words(words, lengths)), text.render(text.join_words(answer, lengths))

    @classmethod
    def solve(cls, body: str) -> str:
        if not re.fullmatch("[a-z]+( [a-z]+)*", body):
            raise ValueError("expected lowercase words with single spaces between them")
        return " ".join(reversed(body.split())) if cls.reverses else body

    @classmethod
    def features(cls, body: str) -> dict[str, int | str]:
        return {"words": len(body.split(" "))}

    def space(self) -> int:
        # Sixty-four letters are beyond any budget already.
        counts = range(self.words[0], min(self.words[1], self.words[0] + 64) + 1)
        lengths = range(self.word_length[0], min(self.word_length[1], self.word_length[0] + 64) + 1)
        return sum(self.letters ** min(count * length, 64) for count in counts for length in lengths)

    def longest(self) -> tuple[str, str]:
        body = " ".join(["a" * self.word_length[1]] * self.words[1])
        return body, body

    def pieces(self) -> list[str]:
        # Words vary in length, so their spaces carry information and stay.
        return [" ", *string.ascii_lowercase[: self.letters]]

    def interchangeable(self) -> list[list[str]]:
        return [[*string.ascii_lowercase[: self.letters]]]


class ReverseCopy(Copy):
    """Repeat the words in reverse order."""

    name = "rcpy"
    tag = "reverse"
    reverses = True
