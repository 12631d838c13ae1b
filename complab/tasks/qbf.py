"""Quantified Boolean formulas, with the recursion over quantifiers as their steps (Yang et al. 2025).

`A1 E2 #1 +1 -2` reads: for all x1 there is an x2 such that x1 or not x2.
"""

import re
from typing import Any, ClassVar

import numpy as np

from complab.tasks import text
from complab.tasks.base import Family
from complab.tasks.formulas import (
    MOST_VARIABLES,
    TRUTH,
    WIDTH,
    Clause,
    Flags,
    Formulas,
    assignment,
    read_clauses,
)
from complab.tasks.steps import Call, Step


class QuantifiedFormula(Formulas):
    """Say whether a formula with a quantifier on every variable is true."""

    name = "qbf"
    laptop: ClassVar[dict[str, Any]] = {"variables": (3, 3)}
    quantified = True

    @staticmethod
    def clause_count(variables: int) -> int:
        return 2 * variables

    def _shapes(self, rng: np.random.Generator, variables: int, count: int) -> tuple[Flags, text.Ints]:
        # With more than half its variables universal, a formula is next to never true.
        universals = rng.integers(1, variables // 2 + 1, (count, 1))
        universal = rng.permuted(np.arange(variables) < universals, axis=1)
        return universal, rng.integers(2, WIDTH + 1, (count, self.clause_count(variables)))

    @classmethod
    def solve(cls, body: str) -> str:
        return TRUTH[_holds(*_read(body))]

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        """Each value tried is a call that opens with it, so a reduced context holds only live values."""
        return _expand(*_read(body), frozenset())[0]

    def space(self) -> int:
        # A lower bound. Three variables give tens of millions, and each one more adds two clauses.
        return 10 ** (1 + self.clause_count(self.variables[1]))


def _read(body: str) -> tuple[list[str], list[Clause]]:
    if not (match := re.fullmatch(r"((?:[AE][1-9][0-9]{0,3} )+)(#.*)", body)):
        raise ValueError("expected quantifiers and then numbered clauses, like `A1 E2 #1 +1 -2 #2 -1 +2`")
    prefix, clauses = match[1].split(), read_clauses(match[2])
    bound = {int(quantifier[1:]) for quantifier in prefix}
    if max(bound) > MOST_VARIABLES:
        raise ValueError(f"the limit is variables 1 to {MOST_VARIABLES}")
    if len(bound) < len(prefix) or any(abs(x) not in bound for clause in clauses for x in clause):
        raise ValueError("every variable needs exactly one quantifier")
    return prefix, clauses


def _holds(prefix: list[str], clauses: list[Clause]) -> bool:
    if not clauses or () in clauses:
        return not clauses
    variable = int(prefix[0][1:])
    return (all if prefix[0][0] == "A" else any)(
        _holds(prefix[1:], [tuple(x for x in c if x != -literal) for c in clauses if literal not in c])
        for literal in (-variable, variable)
    )


def _expand(prefix: list[str], clauses: list[Clause], true: frozenset[int]) -> tuple[list[Step], bool]:
    """The steps below the literals made `true` so far, and their outcome."""
    if not prefix:
        return _check(clauses, true)
    steps: list[Step] = [prefix[0]]
    variable = int(prefix[0][1:])
    for literal in (-variable, variable):
        below, holds = _expand(prefix[1:], clauses, true | {literal})
        steps.append(Call([assignment(literal), *below], TRUTH[holds]))
        if holds == (prefix[0][0] == "E"):
            break
    return steps, holds


def _check(clauses: list[Clause], true: frozenset[int]) -> tuple[list[Step], bool]:
    """Copy each clause up to its first true literal, and stop at a clause that has none."""
    words = []
    for number, clause in enumerate(clauses, 1):
        words.append(f"#{number}")
        for literal in clause:
            words.append(f"{literal:+}")
            if literal in true:
                break
        else:
            return [" ".join(words)], False
    return [" ".join(words)], True


FAMILY = Family("qbf", QuantifiedFormula, ())
