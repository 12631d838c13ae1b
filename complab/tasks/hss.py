"""Highest subsequence sum (HSS), and its step-by-step execution (SSE)."""

import re
from typing import Any, ClassVar

import numpy as np

from complab.inputs.fields import Span
from complab.tasks import text
from complab.tasks.base import Family, Head, Task
from complab.tasks.steps import Call, Step


class _Sums(Task):
    version = 2
    laptop: ClassVar[dict[str, Any]] = {"digits": (4, 5)}
    piece_pattern = r"\S"

    digits: Span = (5, 25)
    """Digits in the sequence."""

    def draw(self, rng: np.random.Generator, count: int) -> tuple[list[str], list[str]]:
        width = self.digits[1]
        lengths = text.draw_sizes(rng, self.digits, count)
        digits = rng.integers(10, size=(count, width))
        best = np.zeros((count, width + 2), np.int64)  # two zeros stand before the first digit
        for place in range(width):
            best[:, place + 2] = np.maximum(best[:, place + 1], best[:, place] + digits[:, place])
        body = text.join_words(text.digit_chars(digits)[..., None], lengths)
        return text.render(body), text.render(self._answer(digits, best, lengths))

    def _answer(self, digits: text.Ints, best: text.Ints, lengths: text.Ints) -> text.Chars:
        raise NotImplementedError

    @classmethod
    def problem(cls, body: str) -> str:
        """The first four digits, the shortest body at either scale. SSE's answer holds every prefix's sum."""
        return body[:7]

    def spelled_out(self, bodies: list[str], traced: bool) -> list[str]:
        ends = range(2 * self.digits[0] - 1, 7, 2) if traced or self.name == "sse" else ()
        return [body[:end] for body in bodies for end in ends]

    @classmethod
    def features(cls, body: str) -> dict[str, int | str]:
        return {"digits": len(body.split(" "))}

    def space(self) -> int:
        return sum(10 ** min(length, 64) for length in range(self.digits[0], self.digits[1] + 1))

    def longest(self) -> tuple[str, str]:
        body = " ".join("9" * self.digits[1])
        return body, self.solve(body)


def execute(body: str) -> list[tuple[bool, int]]:
    """For each digit: whether it is taken, and the best sum so far."""
    if not re.fullmatch("[0-9]( [0-9])*", body):
        raise ValueError("expected single digits with spaces between them, like `5 7 8`")
    steps = []
    before_last = last = 0
    for place, digit in enumerate(map(int, body.split(" "))):
        taking = before_last + digit
        # The published task breaks a tie the other way at the second digit.
        taken = digit > 0 and (taking > last if place == 1 else taking >= last)
        before_last, last = last, max(last, taking)
        steps.append((taken, last))
    return steps


class SubsequenceExecution(_Sums):
    """For each digit, say whether it is taken and give the best sum so far."""

    name = "sse"
    tag = "hsnn exec"

    def _answer(self, digits: text.Ints, best: text.Ints, lengths: text.Ints) -> text.Chars:
        gain = best[:, :-2] + digits - best[:, 1:-1]
        taken = (digits > 0) & (gain >= (np.arange(digits.shape[1]) == 1))
        flags = np.where(taken, ord("y"), ord("n")).astype(np.uint8)
        steps = np.concatenate([flags[..., None], text.number_chars(best[:, 2:])], axis=2)
        return text.join_words(steps, lengths, separator="")

    @classmethod
    def solve(cls, body: str) -> str:
        return "".join(f"{'y' if taken else 'n'}{best}" for taken, best in execute(body))

    @classmethod
    def parts(cls, answer: str) -> dict[str, str]:
        return text.numbered("digit", re.findall("[yn][^yn]*|[^yn]+", answer))

    def pieces(self) -> list[str]:
        return list("0123456789yn")


class HighestSubsequenceSum(_Sums):
    """Give the highest sum of digits of which no two are neighbours."""

    name = "hss"
    tag = "hsnn sum"
    aux_heads: ClassVar[dict[str, Head]] = {"taken": Head(0.5, "body"), "best": Head(0.75, "body")}

    def _answer(self, digits: text.Ints, best: text.Ints, lengths: text.Ints) -> text.Chars:
        return text.number_chars(best[np.arange(len(best)), lengths + 1])

    @classmethod
    def solve(cls, body: str) -> str:
        return str(execute(body)[-1][1])

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        """SSE's answer, of which only the last sum is kept."""
        return [Call([SubsequenceExecution.solve(body)], cls.solve(body))]

    def step_pieces(self) -> list[str]:
        return ["y", "n"]

    @classmethod
    def step_parts(cls, number: int, step: str) -> dict[str, str]:
        return SubsequenceExecution.parts(step) if number == 1 else {}

    @classmethod
    def subproblems(cls, body: str) -> dict[str, list[str]]:
        return {SubsequenceExecution.name: [body]}

    @classmethod
    def mistake_kind(cls, body: str, written: str) -> str:
        if not re.fullmatch("0|[1-9][0-9]{0,8}", written):
            return ""
        before_last = last = {0}
        for digit in map(int, body.split(" ")):
            before_last, last = last, last | {total + digit for total in before_last}
        if int(written) > max(last):
            return "gives too high a sum"
        return (
            "gives the sum of a worse choice"
            if int(written) in last
            else "gives a low sum that no choice has"
        )

    @classmethod
    def labels(cls, head: str, body: str) -> list[str]:
        """The two parts of SSE's step, due as soon as its digit has been read."""
        steps = [str(best) if head == "best" else "ny"[taken] for taken, best in execute(body)]
        return [label for step in steps for label in (step, "")][:-1]

    def pieces(self) -> list[str]:
        return list("0123456789")


FAMILY = Family("hss", HighestSubsequenceSum, (SubsequenceExecution,))
