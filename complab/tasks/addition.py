"""Long addition, one column a line (Nye et al. 2021)."""

import itertools
import random
import re
import string
from typing import Any, ClassVar, Self

from pydantic import model_validator

from complab.inputs.fields import Span
from complab.tasks.base import Family, Task
from complab.tasks.steps import Call, Restate, Step

MAX_DIGITS = 200
MARKS = string.ascii_lowercase


class LongAddition(Task):
    """Add two numbers, each with exactly as many digits as it drew."""

    name = "addition"
    laptop: ClassVar[dict[str, Any]] = {"digits": (1, 4)}
    piece_pattern = r"\S"

    digits: Span = (1, 8)
    """Digits in an operand; at most 200, or 26 with `marks`."""
    marks: bool = False
    """Whether a letter before each digit names its column: the index hints of Zhou et al. 2023."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.digits[1] > (most := len(MARKS) if self.marks else MAX_DIGITS):
            raise ValueError(
                f"an operand has at most {most} digits{' with marks' * self.marks}. Lower `digits`"
            )
        return self

    def generate(self, rng: random.Random) -> tuple[str, str]:
        lengths = rng.randint(*self.digits), rng.randint(*self.digits)
        first, second = (rng.randrange(_smallest(length), 10**length) for length in lengths)
        # In alphabetical order, letters that lie far apart would first meet in a longer test problem.
        marks = "".join(rng.sample(MARKS, max(lengths))) if self.marks else ""
        return f"{_marked(first, marks)}+{_marked(second, marks)}", _marked(first + second, marks)

    @classmethod
    def solve(cls, body: str) -> str:
        return _marked(int(_columns(_unmarked(body))[1]), _marks_of(body))

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        """A line holds the digits still to add, the result so far and the carry, so it replaces the last.

        A marked column can be found again by its letter, so its line holds only that column.
        """
        lines, total = _columns(_unmarked(body))
        if not (marks := _marks_of(body)):
            return [Call([lines[0], *map(Restate, lines[1:])], total)]
        first, second = (operand.zfill(len(marks)) for operand in _unmarked(body).split("+"))
        columns = zip(marks[::-1], first[::-1], second[::-1], total[::-1], lines[1:], strict=False)
        return [f"{mark}{one}{other}{digit}{line[-1]}" for mark, one, other, digit, line in columns]

    @classmethod
    def problem(cls, body: str) -> str:
        # 12+34 gives away 34+12.
        return "+".join(sorted(_unmarked(body).split("+")))

    @classmethod
    def features(cls, body: str) -> dict[str, int | str]:
        body = _unmarked(body)
        return {"digits": max(map(len, body.split("+"))), "carries": "".join(_columns(body)[0]).count("C1")}

    def space(self) -> int:
        return (10 ** self.digits[1] - _smallest(self.digits[0])) ** 2

    def longest(self) -> tuple[str, str]:
        body = "+".join([_marked(10 ** self.digits[1] - 1, MARKS * self.marks)] * 2)
        return body, self.solve(body)

    def pieces(self) -> list[str]:
        return list("0123456789+" + MARKS * self.marks)

    def step_pieces(self) -> list[str]:
        return [",", "C"]


def _smallest(length: int) -> int:
    return 10 ** (length - 1) if length > 1 else 0


def _marked(number: int, marks: str) -> str:
    """`number` with an index hint before each digit, aligned at the last digit."""
    columns = zip(str(number)[::-1], itertools.chain(marks[::-1], itertools.repeat("")), strict=False)
    return "".join(digit + mark for digit, mark in columns)[::-1]


def _unmarked(body: str) -> str:
    return re.sub("[a-z]", "", body)


def _marks_of(body: str) -> str:
    """The index hints of the longer operand."""
    marks = max(("".join(re.findall("[a-z]", operand)) for operand in body.split("+")), key=len)
    operands = _unmarked(body).split("+")
    is_whole = len(set(marks)) == len(marks) == max(map(len, operands))
    if marks and not (is_whole and body == "+".join(_marked(int(each), marks) for each in operands)):
        raise ValueError("expected each column's own letter before its digits, like `k2c9+k5c7`")
    return marks


def _columns(body: str) -> tuple[list[str], str]:
    """The scratchpad's lines, and the sum with its last carry in front, even if that is 0."""
    number = f"([0-9]{{1,{MAX_DIGITS}}})"
    if not (match := re.fullmatch(rf"{number}\+{number}", body)):
        raise ValueError(f"expected two numbers of up to {MAX_DIGITS} digits, like `29+57`")
    width = max(map(len, match.groups()))
    first, second = (operand.zfill(width) for operand in match.groups())
    lines, written, carry = [], "", 0
    for left in range(width, 0, -1):
        lines.append(f"{first[:left]}+{second[:left]},{written}C{carry}")
        carry, digit = divmod(int(first[left - 1]) + int(second[left - 1]) + carry, 10)
        written = f"{digit}{written}"
    return [*lines, f",{written}C{carry}"], f"{carry}{written}"


FAMILY = Family("addition", LongAddition, ())
