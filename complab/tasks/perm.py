"""Pointer execution, reversed and with a multicount (PERM), and its three sub-tasks.

Matching is a permutation of the words, so it leads from the start word round a cycle. The reversing
tasks break that cycle into a chain by giving the start word a fresh first key.
"""

import math
import re
from itertools import accumulate, pairwise
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from complab.inputs.fields import Span
from complab.tasks import text
from complab.tasks.base import Family, Head, Task
from complab.tasks.steps import Call, Step


class _Cycles(Task):
    laptop: ClassVar[dict[str, Any]] = {"words": (4, 6), "keys": 16}
    piece_pattern = text.KEY_PIECE
    word_pattern = r"[a-z]{4}(?:\.\d+)?"
    reverses: ClassVar[bool] = False
    counts: ClassVar[bool] = False

    words: Span = (10, 20)
    """Words that matching permutes. A problem also has one padding word."""
    keys: text.KeyCount = text.ALL_KEYS
    """Distinct two-letter keys that words are built from; at most 676."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.keys < self._keys_needed(self.words[1]):
            raise ValueError(
                f"{self.words[1]} words need {self._keys_needed(self.words[1])} keys, not {self.keys}. "
                f"Raise `keys` (up to {text.ALL_KEYS}) or lower `words`"
            )
        return self

    def _keys_needed(self, words: int) -> int:
        return words + 2 + self.reverses

    def draw(self, rng: np.random.Generator, count: int) -> tuple[list[str], list[str]]:
        width, rows = self.words[1], np.arange(count)
        lengths = text.draw_sizes(rng, self.words, count)
        keys = text.distinct_keys(rng, self.keys, count, self._keys_needed(width))
        # Word i starts with key i, so its last key is also the position of its match.
        # The padding word, at position `lengths`, starts with a key that no word ends with.
        match = text.shuffled_range(rng, lengths, width + 1)
        first, last = keys[:, : width + 1].copy(), text.pick(keys, match)
        last[rows, lengths] = keys[:, width + 1]
        start = rng.integers(lengths)
        if self.reverses:
            first[rows, start] = keys[:, width + 2]
        words = np.concatenate([text.key_chars(first, self.keys), text.key_chars(last, self.keys)], axis=2)

        path = np.tile(start[:, None], (1, width + 1))
        for hop in range(width):
            path[:, hop + 1] = match[rows, path[:, hop]]
        visited = (path[:, 1:] == start[:, None]).argmax(axis=1) + 1
        answer = text.pick(words, path)
        if self.counts:
            backward = np.cumsum(np.diff(path, axis=1, prepend=path[:, :1]) < 0, axis=1)
            multicount = text.number_chars(backward * np.arange(width + 1))
            answer = np.concatenate([answer, text.constant(".", path.shape), multicount], axis=2)
        if self.reverses:
            answer = text.pick(answer, visited[:, None] - 1 - np.arange(width))
        return (
            text.render(text.join_words(words, lengths + 1), " | ", words[rows, start]),
            text.render(text.join_words(answer, visited)),
        )

    @classmethod
    def solve(cls, body: str) -> str:
        words, path = follow_matches(body)
        answer = [
            f"{words[place]}.{hop * backward}" if cls.counts else words[place]
            for hop, (place, backward) in enumerate(zip(path, backward_hops(path), strict=True))
        ]
        return " ".join(reversed(answer) if cls.reverses else answer)

    @classmethod
    def problem(cls, body: str) -> str:
        # A cycle gives away the chain made from it, and they differ only in the start word's first key.
        start = body[-4:]
        return body.replace(start, "--" + start[2:])

    @classmethod
    def parts(cls, answer: str) -> dict[str, str]:
        """A reversed answer opens with its last hop, so its words are counted as they are written."""
        return (
            text.numbered("word", answer.split()) if cls.reverses else text.numbered("hop", answer.split(), 0)
        )

    @classmethod
    def features(cls, body: str) -> dict[str, int | str]:
        words, path = follow_matches(body)
        return {"words": len(words) - 1, "hops": len(path) - 1, "backward hops": backward_hops(path)[-1]}

    def space(self) -> int:
        lengths = range(self.words[0], self.words[1] + 1)
        return sum(math.perm(self.keys, self._keys_needed(n)) * math.factorial(n) * n for n in lengths)

    def longest(self) -> tuple[str, str]:
        answer = [f"aaaa.{hop * hop}" if self.counts else "aaaa" for hop in range(self.words[1])]
        return "aaaa " * (self.words[1] + 1) + "| aaaa", " ".join(answer)

    def pieces(self) -> list[str]:
        return [*text.key_names(self.keys), "|", *(".0123456789" if self.counts else "")]

    def interchangeable(self) -> list[list[str]]:
        return [[*text.key_names(self.keys)]]


def follow_matches(body: str) -> tuple[list[str], list[int]]:
    """The words of `body`, and the positions visited from the start until a repeat or a dead end."""
    if not re.fullmatch(r"([a-z]{4} )+\| [a-z]{4}", body):
        raise ValueError("expected four-letter words, a bar and the start word, like `abcd cdab | cdab`")
    *words, _, start = body.split(" ")
    if start not in words:
        raise ValueError(f"the start word `{start}` is not among the words")
    place_of = {word[:2]: place for place, word in enumerate(words)}
    if len(place_of) < len(words):
        raise ValueError("two words start with the same key, so matching is ambiguous")
    path = [words.index(start)]
    while (place := place_of.get(words[path[-1]][2:])) is not None and place not in path:
        path.append(place)
    return words, path


def backward_hops(path: list[int]) -> list[int]:
    """At each word of `path`, how many hops so far went to an earlier position."""
    return list(accumulate((after < before for before, after in pairwise(path)), initial=0))


class Cycle(_Cycles):
    """Follow the matches from the start word, once round."""

    name = "perm-pe"
    tag = "prand seq"


class Multicount(_Cycles):
    """Follow the matches, and count hops times backward hops."""

    name = "pem"
    tag = "prand multiseq"
    counts = True


class Reversed(_Cycles):
    """Follow the matches, and give the words last first."""

    name = "per"
    tag = "prand seqrev"
    reverses = True


class ReversedMulticount(_Cycles):
    """Follow the matches, count, and give the words last first."""

    name = "perm"
    tag = "prand multiseqrev"
    reverses = True
    counts = True
    aux_heads: ClassVar[dict[str, Head]] = {"hops": Head(0.5), "backward": Head(0.75)}

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        """The plain walk, then PEM's counted walk in its place. What is left to do is to reverse it."""
        return [Call([Cycle.solve(body)], Multicount.solve(body))]

    @classmethod
    def step_parts(cls, number: int, step: str) -> dict[str, str]:
        return Cycle.parts(step)

    @classmethod
    def subproblems(cls, body: str) -> dict[str, list[str]]:
        """The forward tasks are trained on cycles, so they get the chain closed into one."""
        words, path = follow_matches(body)
        start = words[path[0]]
        cycle = body.replace(start, words[path[-1]][2:] + start[2:])
        return {Cycle.name: [cycle], Multicount.name: [cycle], Reversed.name: [body]}

    @classmethod
    def mistake_kind(cls, body: str, written: str) -> str:
        right, got = Reversed.solve(body).split(" "), [word.partition(".")[0] for word in written.split()]
        kinds = {
            "has the right words, but a wrong multicount": got == right,
            "does not reverse the words": got == right[::-1],
            "opens with a word from before the chain's end": bool(got) and got[0] in right[1:],
            "opens with a word that is not on the chain": bool(got) and got[0] not in right,
        }
        return next((kind for kind, holds in kinds.items() if holds), "")

    @classmethod
    def labels(cls, head: str, body: str) -> list[str]:
        """The two factors of each multicount, due where its first digit is written."""
        _, path = follow_matches(body)
        factors = range(len(path)) if head == "hops" else backward_hops(path)
        labels: list[str] = []
        for word, factor in zip(cls.solve(body).split(" "), reversed(factors), strict=True):
            labels += [""] * len("word.") + [str(factor)] + [""] * (len(word) - len("word."))
        return labels[:-1]

    @classmethod
    def partial_credit(cls, body: str, written: str) -> dict[str, tuple[int, int]]:
        """`match`: steps to the word that the model's own previous word matches.

        `termination`: the last word is the start word. Both ignore the multicounts.
        """
        *words, _, start = body.split(" ")
        output = [word.partition(".")[0] for word in written.split()]
        steps = [
            {before, after} <= set(words) and before[:2] == after[2:] for before, after in pairwise(output)
        ]
        return {"match": (sum(steps), len(steps)), "termination": (output[-1:] == [start], 1)}


FAMILY = Family("perm", ReversedMulticount, (Cycle, Multicount, Reversed))
