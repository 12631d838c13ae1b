"""Evaluating a polynomial, one term a line (Nye et al. 2021)."""

import random
import re
from typing import Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from complab.inputs.fields import Count, Span
from complab.tasks.base import Family, Task
from complab.tasks.steps import Call, Step

MAX_DEGREE = 9
_COUNTABLE = 5_000_000


class Polynomial(Task):
    """Give the value of a polynomial at x."""

    name = "polynomial"
    laptop: ClassVar[dict[str, Any]] = {"magnitude": 5}
    piece_pattern = r"x\^\d|\S"

    degree: Span = (1, 3)
    """The degree of the polynomial; at most 9. The leading coefficient is never 0."""
    magnitude: Annotated[Count, Field(le=99)] = 10
    """The bound on the absolute value of x and of each coefficient; at most 99."""
    max_value: Annotated[Count, Field(le=10**18)] = 1000
    """The bound on the absolute value of the answer. A problem that exceeds it is drawn again."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.degree[1] > MAX_DEGREE:
            raise ValueError(f"the degree is at most {MAX_DEGREE}. Lower `degree`")
        if self.max_value < self.magnitude:
            raise ValueError(f"even a constant can reach {self.magnitude}. Raise `max_value` to that or more")
        return self

    def generate(self, rng: random.Random) -> tuple[str, str]:
        degree = rng.randint(*self.degree)
        while True:
            x, *coefficients = (rng.randint(-self.magnitude, self.magnitude) for _ in range(degree + 2))
            value = 0
            for coefficient in coefficients:
                value = value * x + coefficient
            if coefficients[0] and abs(value) <= self.max_value:
                return _write(x, coefficients), str(value)

    @classmethod
    def solve(cls, body: str) -> str:
        x, terms = _read(body)
        return str(sum(coefficient * x**power for coefficient, power in terms))

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        """Each term's value, highest power first. A running total keeps every sum to two numbers."""
        x, terms = _read(body)
        lines: list[Step] = []
        total = 0
        for coefficient, power in terms:
            value = coefficient * x**power
            running = f" {total:+}{value:+}={total + value:+};" if lines else ""
            lines.append(f"x^{power}:{x**power:+}*{coefficient:+}={value:+};{running}")
            total += value
        return [Call(lines, str(total))]

    @classmethod
    def features(cls, body: str) -> dict[str, int | str]:
        return {"degree": _read(body)[1][0][1]}

    def space(self) -> int | None:
        numbers = np.arange(-self.magnitude, self.magnitude + 1)
        if len(numbers) ** (self.degree[1] + 2) > _COUNTABLE:
            return None
        count = 0
        for x in numbers:
            values = numbers[numbers != 0]
            for degree in range(1, self.degree[1] + 1):
                values = np.add.outer(values * x, numbers).ravel()
                if degree >= self.degree[0]:
                    count += int(np.count_nonzero(np.abs(values) <= self.max_value))
        return count

    def longest(self) -> tuple[str, str]:
        return _write(-self.magnitude, [-self.magnitude] * (self.degree[1] + 1)), str(-self.max_value)

    def pieces(self) -> list[str]:
        return [*"0123456789+-x=;", *(f"x^{power}" for power in range(self.degree[1] + 1))]

    def step_pieces(self) -> list[str]:
        return [":", "*"]


def _write(x: int, coefficients: list[int]) -> str:
    """Every sign and every power is written, so that all terms have one shape."""
    degree = len(coefficients) - 1
    return f"x={x:+}; " + " ".join(f"{c:+}x^{degree - place}" for place, c in enumerate(coefficients))


def _read(body: str) -> tuple[int, list[tuple[int, int]]]:
    """x, and each term's coefficient and power."""
    if not (match := re.fullmatch(r"x=([+-][0-9]{1,2});((?: [+-][0-9]{1,2}x\^[0-9]){1,10})", body)):
        raise ValueError("expected x and up to 10 terms, with signed numbers below 100: `x=-2; +3x^1 -4x^0`")
    return int(match[1]), [(int(term[:-3]), int(term[-1])) for term in match[2].split()]


FAMILY = Family("polynomial", Polynomial, ())
