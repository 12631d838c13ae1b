"""What SAT and QBF share: formulas as text, and drawing them so that the label is a fair coin.

A clause is its number and then its literals, as in `#1 +1 -3 #2 -1 +2`. The numbers let a trace say
where in the formula it is, even when clauses repeat.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from complab.inputs.fields import Span
from complab.tasks import text
from complab.tasks.base import Task

Clause = tuple[int, ...]
Flags = NDArray[np.bool_]

FEWEST_VARIABLES, MOST_VARIABLES = 3, 16
MOST_CLAUSES = 100
WIDTH = 3
TRUTH = {False: "false", True: "true"}


class Formulas(Task):
    """Formulas in conjunctive normal form, labelled `true` or `false`."""

    piece_pattern = r"\S+"
    chunk = 256
    quantified: ClassVar[bool] = False

    variables: Span = (10, 10)
    """Variables in a formula."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.variables[0] < FEWEST_VARIABLES or self.variables[1] > MOST_VARIABLES:
            raise ValueError(
                f"a formula has {FEWEST_VARIABLES} to {MOST_VARIABLES} variables. Change `variables`"
            )
        return self

    @staticmethod
    def clause_count(variables: int) -> int:
        raise NotImplementedError

    def _shapes(self, rng: np.random.Generator, variables: int, count: int) -> tuple[Flags, text.Ints]:
        """Per formula: which variables are universal, and how many literals each clause has."""
        raise NotImplementedError

    def _comparable(self, variables: int, formulas: text.Ints, twins: text.Ints) -> Flags:
        """Repeated clauses make a formula easier to satisfy, so twins must have equally many."""
        return _distinct_clauses(formulas) == _distinct_clauses(twins)

    @classmethod
    def features(cls, body: str) -> dict[str, int | str]:
        return {"variables": max(map(int, re.findall(r"[-+AE](\d+)", body))), "right answer": cls.solve(body)}

    def draw(self, rng: np.random.Generator, count: int) -> tuple[list[str], list[str]]:
        sizes = text.draw_sizes(rng, self.variables, count).tolist()
        supply = {size: self._draw_size(rng, size, sizes.count(size)) for size in sorted(set(sizes))}
        samples = [supply[size].pop() for size in sizes]
        return [body for body, _ in samples], [answer for _, answer in samples]

    def _draw_size(self, rng: np.random.Generator, variables: int, count: int) -> list[tuple[str, str]]:
        """Formulas whose twin, with each variable's signs dealt out anew, has the other label.

        A formula and its twin are exchangeable. So the label is a fair coin that is independent of all
        they share: the quantifiers, each clause's variables, and how often each literal occurs.
        """
        samples: list[tuple[str, str]] = []
        batch = min(1024, 2**20 >> variables)
        while len(samples) < count:
            universal, widths = self._shapes(rng, variables, batch)
            formulas = _random_clauses(rng, variables, widths)
            twins = _deal_signs(rng, formulas)
            rows = self._comparable(variables, formulas, twins)
            universal, formulas, twins = universal[rows], formulas[rows], twins[rows]
            truth = _evaluate(universal, formulas)
            for row in np.flatnonzero(truth != _evaluate(universal, twins)):
                prefix = [f"{'EA'[flag]}{v}" for v, flag in enumerate(universal[row].tolist(), 1)]
                clauses = write_clauses(enumerate(formulas[row].tolist(), 1))
                body = " ".join([*prefix, clauses]) if self.quantified else clauses
                samples.append((body, TRUTH[bool(truth[row])]))
        return samples[:count]

    @classmethod
    def problem(cls, body: str) -> str:
        # A formula gives away every reordering of its clauses.
        prefix, *clauses = re.split(r" ?#\d+ ", body)
        return ",".join([prefix, *sorted(clauses)])

    def longest(self) -> tuple[str, str]:
        most = self.variables[1]
        clauses = write_clauses((number, [most] * WIDTH) for number in self._clause_numbers)
        return f"A{most} " * most * self.quantified + clauses, TRUTH[False]

    @property
    def _clause_numbers(self) -> range:
        return range(1, self.clause_count(self.variables[1]) + 1)

    def pieces(self) -> list[str]:
        marks = "+-AE" if self.quantified else "+-"
        named = [f"{mark}{v}" for v in range(1, self.variables[1] + 1) for mark in marks]
        return [*named, *(f"#{number}" for number in self._clause_numbers), *TRUTH.values()]

    def step_pieces(self) -> list[str]:
        return [assignment(sign * v) for v in range(1, self.variables[1] + 1) for sign in (1, -1)]


def assignment(literal: int) -> str:
    """The word for making `literal` true."""
    return f"{abs(literal)}={'T' if literal > 0 else 'F'}"


def write_clauses(numbered: Iterable[tuple[int, Sequence[int]]]) -> str:
    """Zeros, which pad short clauses, are left out."""
    return " ".join([f"#{number}" + "".join([f" {x:+}" for x in clause if x]) for number, clause in numbered])


def read_clauses(written: str) -> list[Clause]:
    if not re.fullmatch(r"( #[0-9]{1,4}( [+-][1-9][0-9]{0,3})+)+", f" {written}"):
        raise ValueError("expected numbered clauses of signed variables, like `#1 +1 -2 #2 +2 +3`")
    rows = [[int(word) for word in clause.split()] for clause in written.split("#")[1:]]
    if [row[0] for row in rows] != list(range(1, len(rows) + 1)):
        raise ValueError("the clauses must be numbered #1, #2 and so on")
    clauses = [tuple(dict.fromkeys(row[1:])) for row in rows]
    if len(clauses) > MOST_CLAUSES or any(abs(x) > MOST_VARIABLES for clause in clauses for x in clause):
        raise ValueError(f"the limits are {MOST_CLAUSES} clauses and variables 1 to {MOST_VARIABLES}")
    return clauses


def _random_clauses(rng: np.random.Generator, variables: int, widths: text.Ints) -> text.Ints:
    """(formulas, clauses, WIDTH) literals of distinct variables in rising order, after any padding zeros."""
    chosen = text.distinct_keys(rng, variables, widths.size, WIDTH).reshape(*widths.shape, WIDTH) + 1
    chosen = np.sort(chosen * (np.arange(WIDTH) < widths[..., None]), axis=2)
    return chosen * (2 * rng.integers(2, size=chosen.shape) - 1)


def _deal_signs(rng: np.random.Generator, formulas: text.Ints) -> text.Ints:
    """Each variable's signs, shuffled among its occurrences."""
    flat = formulas.reshape(len(formulas), -1)
    slots = np.argsort(np.abs(flat).astype(np.int8), axis=1, kind="stable")
    shuffled = np.argsort(np.abs(flat) + rng.random(flat.shape), axis=1)
    dealt = np.empty_like(flat)
    np.put_along_axis(dealt, slots, np.take_along_axis(flat, shuffled, axis=1), axis=1)
    return dealt.reshape(formulas.shape)


def _distinct_clauses(formulas: text.Ints) -> text.Ints:
    codes = np.sort(formulas @ (2 * MOST_VARIABLES + 1) ** np.arange(WIDTH), axis=1)
    return 1 + np.count_nonzero(np.diff(codes, axis=1), axis=1)


@cache
def _truth_tables(variables: int) -> NDArray[Any]:
    """Row x holds a bit for each assignment: whether literal x is true. Negative rows count from the end."""
    bits = (np.arange(2**variables) >> np.arange(variables)[:, None] & 1).astype(bool)
    return np.packbits(np.concatenate([np.zeros_like(bits[:1]), bits, ~bits[::-1]]), axis=1)


def _evaluate(universal: Flags, formulas: text.Ints) -> Flags:
    """Each formula's truth, by its whole truth table. The last variable is the innermost."""
    count, variables = universal.shape
    tables = _truth_tables(variables)
    packed = np.full((count, tables.shape[1]), 255, np.uint8)
    for first, second, third in formulas.transpose(1, 2, 0):
        packed &= tables[first] | tables[second] | tables[third]
    values = np.unpackbits(packed, axis=1).astype(bool)
    for variable in reversed(range(variables)):
        low, high = np.split(values, 2, axis=1)
        values = low & high | (low | high) & ~universal[:, variable, None]
    return values[:, 0]
