"""Satisfiability of 3-CNF formulas, with the DPLL search as its steps (Yang et al. 2025)."""

import math
from typing import Any, ClassVar

import numpy as np

from complab.tasks import text
from complab.tasks.base import Family
from complab.tasks.formulas import (
    TRUTH,
    WIDTH,
    Clause,
    Flags,
    Formulas,
    assignment,
    read_clauses,
    write_clauses,
)
from complab.tasks.steps import Call, Restate, Step

Numbered = list[tuple[int, Clause]]


class Satisfiability(Formulas):
    """Say whether some assignment makes every clause true."""

    name = "sat"
    version = 2
    laptop: ClassVar[dict[str, Any]] = {"variables": (4, 4)}

    @staticmethod
    def clause_count(variables: int) -> int:
        return 43 * variables // 10

    def _shapes(self, rng: np.random.Generator, variables: int, count: int) -> tuple[Flags, text.Ints]:
        return np.zeros((count, variables), bool), np.full((count, self.clause_count(variables)), WIDTH)

    def _comparable(self, variables: int, formulas: text.Ints, twins: text.Ints) -> Flags:
        # Three variables allow only eight clauses, and `false` means that all are there.
        return super()._comparable(variables, formulas, twins) | (variables == WIDTH)

    @classmethod
    def solve(cls, body: str) -> str:
        return _search(list(enumerate(read_clauses(body), 1)), []).result

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        """Only a guess opens a call. A forced choice replaces the formula that it came from."""
        return [_search(list(enumerate(read_clauses(body), 1)), [])]

    def space(self) -> int:
        # A lower bound: the orders of one formula that has eight or more different clauses.
        return math.perm(self.clause_count(self.variables[1]), 7)

    def step_pieces(self) -> list[str]:
        return [*super().step_pieces(), "try", "unit", "empty"]


def _search(formula: Numbered, steps: list[Step]) -> Call:
    """The call that decides `formula`, which `steps` or the prompt has just stated."""
    while formula and formula[-1][1]:
        if units := [clause[0] for _, clause in formula if len(clause) == 1]:
            literal = units[0]
            steps.append(f"unit {assignment(literal)}")
        else:
            variable = min(abs(x) for _, clause in formula for x in clause)
            guessed = _assume(formula, variable)
            guess = _search(guessed, [_write(guessed)])
            steps += [f"try {assignment(variable)}", guess]
            if guess.result == TRUTH[True]:
                return Call(steps, guess.result)
            literal = -variable
            steps.append(assignment(literal))
        formula = _assume(formula, literal)
        # Without the choice, what is left could read like the start of the formula that it replaces.
        steps.append(Restate(f"{assignment(literal)} {_write(formula)}".strip()))
    return Call(steps, TRUTH[not formula])


def _assume(formula: Numbered, literal: int) -> Numbered:
    """What is left once `literal` is true, up to the first clause that has become empty."""
    left = []
    for number, clause in formula:
        if literal not in clause:
            left.append((number, tuple([x for x in clause if x != -literal])))
            if not left[-1][1]:
                break
    return left


def _write(formula: Numbered) -> str:
    return write_clauses(formula) + (" empty" if formula and not formula[-1][1] else "")


FAMILY = Family("sat", Satisfiability, ())
