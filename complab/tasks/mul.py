"""Long multiplication (MUL), and its sub-tasks: multiplication by one digit, and addition."""

import math
import re
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import model_validator

from complab.inputs.fields import Span
from complab.tasks import text
from complab.tasks.base import Family, Head, Task
from complab.tasks.steps import Call, Restate, Step

# Python refuses to print integers of more than 4,300 digits.
MAX_DIGITS = 2000


class _Arithmetic(Task):
    operator: ClassVar[str]

    digits: Span = (1, 6)
    """Digits drawn for an operand; at most 2,000. Leading zeros are then dropped."""
    first_digits: Span | None = None
    """Digits drawn for the first operand. With null, as `digits` says."""
    leading_zeros: bool = True
    """Whether a leading zero can be drawn. If false, an operand has exactly the digits that it drew."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if max(self._widths) > MAX_DIGITS:
            raise ValueError(f"an operand has at most {MAX_DIGITS:,} digits. Lower `digits`")
        return self

    @property
    def _spans(self) -> tuple[Span, Span]:
        return self.first_digits or self.digits, self.digits

    @property
    def _widths(self) -> list[int]:
        return [most for _, most in self._spans]

    def _operands(self, rng: np.random.Generator, span: Span, count: int) -> text.Ints:
        """Digits, least significant first, so that operands of any length line up."""
        digits = rng.integers(10, size=(count, span[1]))
        lengths = text.draw_sizes(rng, span, count)
        if not self.leading_zeros:
            digits[np.arange(count), lengths - 1] = rng.integers(1, 10, count)
        return digits * (np.arange(span[1]) < lengths[:, None])

    def draw(self, rng: np.random.Generator, count: int) -> tuple[list[str], list[str]]:
        first, second = (self._operands(rng, span, count) for span in self._spans)
        columns = np.zeros((count, sum(self._widths)), np.int64)
        if self.operator == "+":
            columns[:, : first.shape[1]] += first
            columns[:, : second.shape[1]] += second
        else:
            for shift in range(first.shape[1]):
                columns[:, shift : shift + second.shape[1]] += first[:, shift, None] * second
        for place in range(columns.shape[1] - 1):
            columns[:, place + 1] += columns[:, place] // 10
        left, right, result = (text.without_leading_zeros(n[:, ::-1]) for n in (first, second, columns % 10))
        return text.render(left, self.operator, right), text.render(result)

    @classmethod
    def operands(cls, body: str) -> tuple[int, int]:
        number = f"([0-9]{{1,{MAX_DIGITS}}})"
        if not (match := re.fullmatch(number + re.escape(cls.operator) + number, body)):
            raise ValueError(
                f"expected two numbers of up to {MAX_DIGITS:,} digits, like `12{cls.operator}34`"
            )
        return int(match[1]), int(match[2])

    @classmethod
    def solve(cls, body: str) -> str:
        first, second = cls.operands(body)
        return str(first + second if cls.operator == "+" else first * second)

    @classmethod
    def problem(cls, body: str) -> str:
        # 12*34 gives away 34*12.
        return " ".join(sorted(body.split(cls.operator)))

    @classmethod
    def features(cls, body: str) -> dict[str, int | str]:
        first, second = body.split(cls.operator)
        return {"digits of the first operand": len(first), "digits of the second operand": len(second)}

    def space(self) -> int:
        operands = (
            10**most - (0 if self.leading_zeros else 10 ** (least - 1)) for least, most in self._spans
        )
        return min(math.prod(operands), 10**64)

    def longest(self) -> tuple[str, str]:
        body = self.operator.join("9" * width for width in self._widths)
        return body, self.solve(body)

    def pieces(self) -> list[str]:
        return [*"0123456789", self.operator]


class DigitMultiplication(_Arithmetic):
    """Multiply a number by one digit."""

    name = "dmul"
    tag = "calc mul"
    operator = "*"
    laptop: ClassVar[dict[str, Any]] = {"digits": (1, 3)}

    first_digits: Span | None = (1, 1)
    """Digits drawn for the first operand. With null, as `digits` says."""


class Addition(_Arithmetic):
    """Add two numbers."""

    name = "add"
    tag = "calc sum"
    operator = "+"
    laptop: ClassVar[dict[str, Any]] = {"digits": (1, 4)}

    digits: Span = (1, 12)
    """Digits drawn for an operand; at most 2,000. Leading zeros are then dropped."""


class Multiplication(_Arithmetic):
    """Multiply two numbers."""

    name = "mul"
    tag = "calc mul"
    operator = "*"
    # With a one-digit operand it would be a DMUL problem, which other problems' steps spell out.
    laptop: ClassVar[dict[str, Any]] = {"digits": (2, 3), "first_digits": (2, 2), "leading_zeros": False}
    aux_heads: ClassVar[dict[str, Head]] = {"column": Head(0.5), "carry": Head(0.75)}

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        """Horner's rule over the first operand: a DMUL problem for each digit, and an ADD to join it on."""
        first, second = map(str, cls.operands(body))
        steps: list[Step] = []
        total = ""
        for place, digit in enumerate(first):
            if place > 1:
                # The digits used so far are the only record of which one comes next.
                steps.append(Restate(f"{first[:place]}*{second}={total};"))
            product = DigitMultiplication.solve(f"{digit}*{second}")
            steps.append(f"{digit}*{second}={product};")
            if place == 0:
                total = product
            else:
                shifted = 10 * int(total)
                total = str(shifted + int(product))
                steps.append(f"{shifted}+{product}={total};")
        return [Call(steps, total)]

    @classmethod
    def subproblems(cls, body: str) -> dict[str, list[str]]:
        """The DMUL and ADD problems that `steps` solves."""
        first, second = cls.operands(body)
        digits = str(first)
        return {
            DigitMultiplication.name: [f"{digit}*{second}" for digit in digits],
            Addition.name: [
                f"{10 * int(digits[:place]) * second}+{int(digits[place]) * second}"
                for place in range(1, len(digits))
            ],
        }

    def spelled_out(self, bodies: list[str], traced: bool) -> list[str]:
        """The second operand times each digit of the first, and times each prefix of the first."""
        found = []
        for first, second in (body.split("*") for body in bodies if traced):
            for part in {*first, *(first[:end] for end in range(2, len(first)))}:
                found += [f"{part}*{second}", f"{second}*{part}"]
        return found

    def step_pieces(self) -> list[str]:
        return ["+", "=", ";"]

    @classmethod
    def labels(cls, head: str, body: str) -> list[str]:
        """For each answer digit: the sum of the digit products in its column, and the carry into it."""
        first, second = ([int(digit) for digit in reversed(str(n))] for n in cls.operands(body))
        labels, carry = [], 0
        for place in range(len(cls.solve(body))):
            column = sum(a * second[place - i] for i, a in enumerate(first) if 0 <= place - i < len(second))
            labels.append(str(column if head == "column" else carry))
            carry = (column + carry) // 10
        return labels[::-1]


FAMILY = Family("mul", Multiplication, (DigitMultiplication, Addition))
