"""Pointer execution with neighbours (PEN), and its sub-tasks: copy, reverse copy, PE and PEV.

A body is pairs of words: a chain-side word and its right neighbour. Word B matches word A when B's
first key is A's last. The chain starts at word 0. Decoys among the neighbours rule out shortcuts.
"""

import math
import re
import string
from itertools import pairwise
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from complab.inputs.fields import Count, Span
from complab.tasks import text
from complab.tasks.base import Family, Head, Task
from complab.tasks.steps import Call, Step

CHAIN_SIDE, NEIGHBOUR = 0, 1
DIGITS = 8


class Copy(Task):
    """Repeat the words."""

    name = "cpy"
    tag = "copy"
    laptop: ClassVar[dict[str, Any]] = {"words": (3, 6)}
    reverses: ClassVar[bool] = False

    words: Span = (10, 40)
    """Words to copy."""
    word_length: Span = (2, 4)
    """Letters in a word. All words of a problem have the same length."""
    letters: Annotated[Count, Field(le=26)] = 26
    """Size of the alphabet; at most 26."""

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


def _min_pairs(hops: int) -> int:
    """The true chain takes hops + 1 pairs, and the other chain at least as many."""
    return 2 * hops + 2


class _Pointers(Task):
    """Tasks that follow a chain of matching words, and differ in which words they output."""

    laptop: ClassVar[dict[str, Any]] = {"pairs": (6, 7), "hops": (2, 2), "keys": 36}
    piece_pattern = text.KEY_PIECE
    word_pattern = r"[a-z]{2}(?:\d[a-z]{2})?"
    sides: ClassVar[tuple[int, ...]]
    """The words of each visited pair that the answer gives."""

    pairs: Span | None = (40, 50)
    """Word pairs in a problem: at least 2 * `hops` + 2. With null, exactly that many."""
    hops: Span = (10, 20)
    """Matches to follow along the chain. A problem with n pairs has at most n // 2 - 1."""
    keys: text.KeyCount = text.ALL_KEYS
    """Distinct two-letter keys that words are built from; at most 676."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        for pairs, hops in zip(self._pairs, self.hops, strict=True):
            if pairs < _min_pairs(hops):
                raise ValueError(
                    f"{hops} hops need at least {_min_pairs(hops)} pairs, not {pairs}. "
                    "Raise `pairs` or lower `hops`"
                )
        if self.keys < self._keys_needed:
            raise ValueError(
                f"{self._pairs[1]} pairs with {self.hops[0]} hops need {self._keys_needed} keys, "
                f"not {self.keys}. Raise `keys` (up to {text.ALL_KEYS}) or lower `pairs`"
            )
        return self

    @property
    def _pairs(self) -> tuple[int, int]:
        return self.pairs or (_min_pairs(self.hops[0]), _min_pairs(self.hops[1]))

    @property
    def _keys_needed(self) -> int:
        return 3 * (self._pairs[1] - self.hops[0])

    def draw(self, rng: np.random.Generator, count: int) -> tuple[list[str], list[str]]:
        pairs = text.draw_sizes(rng, self._pairs, count)
        hops = rng.integers(self.hops[0], np.minimum(self.hops[1], pairs // 2 - 1) + 1)
        # visits[row, i] is the pair at place i of the true chain for i <= hops, then of the other chain.
        visits = np.pad(text.shuffled_range(rng, pairs - 1, self._pairs[1] - 1) + 1, ((0, 0), (1, 0)))
        words = self._words(rng, pairs[:, None], hops[:, None], visits)
        answer = text.pick(words, visits[:, : self.hops[1] + 1])[:, :, list(self.sides)]
        return (
            text.render(text.join_words(words.reshape(count, -1, 5), 2 * pairs)),
            text.render(text.join_words(answer.reshape(count, -1, 5), len(self.sides) * (hops + 1))),
        )

    def _words(
        self, rng: np.random.Generator, pairs: text.Ints, hops: text.Ints, visits: text.Ints
    ) -> text.Chars:
        """(rows, pairs, side, characters). Each word takes two adjacent keys from a row of distinct keys."""
        count, width = visits.shape
        place = np.argsort(visits, axis=1, kind="stable")
        chosen = place <= hops
        unchosen_rank = np.cumsum(~chosen, axis=1) - 1
        twin = ~chosen & (unchosen_rank < hops)

        # Keys 0..hops make the true chain, and the keys up to `pairs` the other chain.
        chain_last = np.where(chosen, place, place + 1)
        # The next hops + 1 keys make the decoy chain. Unmatched neighbours take the rest, two each.
        decoy = text.pick(text.shuffled_range(rng, hops[:, 0], width), place - 1)
        twinned = text.pick(text.shuffled_range(rng, hops[:, 0], width), unchosen_rank)
        link = np.where(chosen, decoy, twinned)
        neighbour_last = pairs + np.where(chosen | twin, 2 + link, 3 + 2 * unchosen_rank - hops)
        neighbour_last[:, 0] = pairs[:, 0] + 1

        digits = rng.integers(DIGITS, size=(count, width, 2))
        link_digit = text.pick(rng.integers(DIGITS, size=(count, width)), link)
        other_digit = (link_digit + rng.integers(1, DIGITS, (count, width))) % DIGITS
        digits[:, :, NEIGHBOUR] = np.select([chosen, twin], [link_digit, other_digit], digits[..., NEIGHBOUR])

        keys = text.distinct_keys(rng, self.keys, count, self._keys_needed)
        last = np.stack([chain_last, neighbour_last], axis=2).reshape(count, -1)
        words = np.concatenate(
            [
                text.key_chars(text.pick(keys, last - 1), self.keys),
                text.digit_chars(digits).reshape(count, -1, 1),
                text.key_chars(text.pick(keys, last), self.keys),
            ],
            axis=2,
        ).reshape(count, width, 2, 5)
        words[:, 0, :, :3] = 0  # pair 0 is two bare keys
        return words

    @classmethod
    def solve(cls, body: str) -> str:
        words = body.split(" ")
        return " ".join(words[place + side] for place in follow_chain(body) for side in cls.sides)

    @classmethod
    def parts(cls, answer: str) -> dict[str, str]:
        words, size = answer.split(), len(cls.sides)
        return text.numbered("hop", (" ".join(words[n : n + size]) for n in range(0, len(words), size)), 0)

    @classmethod
    def features(cls, body: str) -> dict[str, int | str]:
        chain = follow_chain(body)
        backward = sum(after < before for before, after in pairwise(chain))
        return {"pairs": len(body.split(" ")) // 2, "hops": len(chain) - 1, "backward hops": backward}

    def space(self) -> int:
        return math.perm(self.keys, 3 * (self._pairs[0] - self.hops[0])) * DIGITS ** (self._pairs[0] - 1)

    def longest(self) -> tuple[str, str]:
        def words(per_pair: int, pairs: int) -> str:
            return " ".join(["aa"] * per_pair + ["aa0aa"] * per_pair * (pairs - 1))

        return words(2, self._pairs[1]), words(len(self.sides), self.hops[1] + 1)

    def pieces(self) -> list[str]:
        return [piece for group in self.interchangeable() for piece in group]

    def interchangeable(self) -> list[list[str]]:
        return [[*text.key_names(self.keys)], [*map(str, range(DIGITS))]]


def follow_chain(body: str) -> list[int]:
    """The positions of the chain's words among all words of `body`."""
    if not re.fullmatch(r"[a-z]{2} [a-z]{2}(( [a-z]{2}[0-9][a-z]{2}){2})*", body):
        raise ValueError("expected two bare keys and then pairs of words, like `do rl do0fs ea0gq`")
    words = body.split(" ")
    chain = [0]
    while True:
        key = words[chain[-1]][-2:]
        matches = [place for place in range(2, len(words), 2) if words[place][:2] == key]
        if not matches:
            return chain
        if len(matches) > 1:
            raise ValueError(f"more than one word starts with `{key}`, so the chain is ambiguous")
        if matches[0] in chain:
            raise ValueError(f"the chain returns to `{words[matches[0]]}` and never ends")
        chain.append(matches[0])


class PointerExecution(_Pointers):
    """Follow the chain of matching words."""

    name = "pe"
    tag = "pe seq"
    sides = (CHAIN_SIDE,)


class PointerExecutionVerbose(_Pointers):
    """Follow the chain, and give each word with its right neighbour."""

    name = "pev"
    tag = "pe seqnext"
    sides = (CHAIN_SIDE, NEIGHBOUR)

    pairs: Span | None = (30, 40)
    """Word pairs in a problem: at least 2 * `hops` + 2. With null, exactly that many."""
    hops: Span = (10, 15)
    """Matches to follow along the chain. A problem with n pairs has at most n // 2 - 1."""


class PointerExecutionNeighbour(_Pointers):
    """Follow the chain, and give only each word's right neighbour."""

    name = "pen"
    tag = "pe next"
    sides = (NEIGHBOUR,)
    aux_heads: ClassVar[dict[str, Head]] = {"word": Head(0.5), "left": Head(0.75)}

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        """PEV's answer, of which only the neighbours are kept."""
        return [Call([PointerExecutionVerbose.solve(body)], cls.solve(body))]

    @classmethod
    def step_parts(cls, number: int, step: str) -> dict[str, str]:
        return (PointerExecutionVerbose if number == 1 else cls).parts(step)

    @classmethod
    def subproblems(cls, body: str) -> dict[str, list[str]]:
        return {PointerExecution.name: [body], PointerExecutionVerbose.name: [body]}

    @classmethod
    def features(cls, body: str) -> dict[str, int | str]:
        """Adds the hops at which the order of words gives no cue to the right twin.

        A word that stands after the word that points to it can be linked up as the prompt is read. That is
        no cue at a hop where it holds for the left words of both twins, or of neither.
        """
        words = body.split(" ")
        is_linked = {
            place: any(word[-2:] == words[place][:2] for word in words[:place:2])
            for place in range(2, len(words), 2)
        }
        uncued = sum(
            any(
                is_linked[other] == is_linked[hop] and _are_twins(words[other + 1], words[hop + 1])
                for other in is_linked
            )
            for hop in follow_chain(body)[2:]  # the first hop needs none, as its pointer opens the prompt
        )
        return super().features(body) | {"hops without an order cue": uncued}

    @classmethod
    def mistake_kind(cls, body: str, written: str) -> str:
        """The kind of error in the first wrong word."""
        words, right = body.split(" "), cls.solve(body).split(" ")
        for hop, (wanted, got) in enumerate(zip(right, written.split(), strict=False)):
            if got == wanted:
                continue
            kinds = {
                "writes a word that is not in the prompt": got not in words,
                "writes the right word's twin (same keys, other digit)": _are_twins(got, wanted),
                "writes a left word, not a neighbour": got in words[::2],
                "skips a hop": got in right[hop:],
                "repeats an earlier hop": got in right,
                "follows the decoy chain of neighbours": hop > 0 and got[:2] == right[hop - 1][-2:],
            }
            return next((kind for kind, holds in kinds.items() if holds), "writes another neighbour")
        return ""

    @classmethod
    def labels(cls, head: str, body: str) -> str:
        """`word`: the answer word being written. `left`: its left neighbour, which has the same shape."""
        return cls.solve(body) if head == "word" else PointerExecution.solve(body)

    @classmethod
    def partial_credit(cls, body: str, written: str) -> dict[str, tuple[int, int]]:
        """`match`: steps left, to the match, and right, from the model's own previous word.

        `termination`: the last word is a neighbour whose left word has no match.
        """
        words, output = body.split(" "), written.split()
        pairs = list(zip(words[0::2], words[1::2], strict=True))
        neighbour_by_key = {left[:2]: right for left, right in pairs[1:]}
        following = {right: neighbour_by_key.get(left[-2:]) for left, right in pairs}
        steps = [following.get(before) == after for before, after in pairwise(output)]
        ends = bool(output) and following.get(output[-1], "no neighbour") is None
        return {"match": (sum(steps), len(steps)), "termination": (ends, 1)}


def _are_twins(first: str, second: str) -> bool:
    return first != second and (first[:2], first[3:]) == (second[:2], second[3:])


FAMILY = Family(
    "pen", PointerExecutionNeighbour, (Copy, ReverseCopy, PointerExecution, PointerExecutionVerbose)
)
