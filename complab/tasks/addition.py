"""Long addition, one column a line (Nye et al. 2021)."""

import random
import re
from typing import Any, ClassVar, Self

from pydantic import model_validator

from complab.inputs.fields import Span
from complab.tasks.base import Family, Task
from complab.tasks.steps import Call, Restate, Step

MOST_DIGITS = 200


class LongAddition(Task):
    """Add two numbers, each with exactly as many digits as it drew."""

    name = "addition"
    laptop: ClassVar[dict[str, Any]] = {"digits": (1, 4)}
    piece_pattern = r"\S"

    digits: Span = (1, 8)
    """Digits in an operand."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.digits[1] > MOST_DIGITS:
            raise ValueError(f"an operand has at most {MOST_DIGITS} digits. Lower `digits`")
        return self

    def generate(self, rng: random.Random) -> tuple[str, str]:
        lengths = rng.randint(*self.digits), rng.randint(*self.digits)
        first, second = (rng.randrange(_smallest(length), 10**length) for length in lengths)
        return f"{first}+{second}", str(first + second)

    @classmethod
    def solve(cls, body: str) -> str:
        return _columns(body)[1].lstrip("0") or "0"

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        """A line holds the digits still to add, the result so far and the carry, so it replaces the last."""
        (padded, *lines), total = _columns(body)
        return [Call([padded, *map(Restate, lines)], total)]

    @classmethod
    def problem(cls, body: str) -> str:
        # 12+34 gives away 34+12.
        return "+".join(sorted(body.split("+")))

    @classmethod
    def features(cls, body: str) -> dict[str, int | str]:
        return {"digits": max(map(len, body.split("+"))), "carries": "".join(_columns(body)[0]).count("C1")}

    def space(self) -> int:
        return (10 ** self.digits[1] - _smallest(self.digits[0])) ** 2

    def longest(self) -> tuple[str, str]:
        body = "+".join(["9" * self.digits[1]] * 2)
        return body, self.solve(body)

    def pieces(self) -> list[str]:
        return list("0123456789+")

    def step_pieces(self) -> list[str]:
        return [",", "C"]


def _smallest(length: int) -> int:
    return 10 ** (length - 1) if length > 1 else 0


def _columns(body: str) -> tuple[list[str], str]:
    """The lines of the working, and the sum with its last carry in front, even if that is 0."""
    number = f"([0-9]{{1,{MOST_DIGITS}}})"
    if not (match := re.fullmatch(rf"{number}\+{number}", body)):
        raise ValueError(f"expected two numbers of up to {MOST_DIGITS} digits, like `29+57`")
    width = max(map(len, match.groups()))
    first, second = (operand.zfill(width) for operand in match.groups())
    lines, written, carry = [], "", 0
    for left in range(width, 0, -1):
        lines.append(f"{first[:left]}+{second[:left]},{written}C{carry}")
        carry, digit = divmod(int(first[left - 1]) + int(second[left - 1]) + carry, 10)
        written = f"{digit}{written}"
    return [*lines, f",{written}C{carry}"], f"{carry}{written}"


FAMILY = Family("addition", LongAddition, ())
