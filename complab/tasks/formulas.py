"""SAT and QBF, with DPLL and the recursion over quantifiers as their steps (Yang et al. 2025).

A clause is its number and then its literals, as in `#1 +1 -3 #2 -1 +2`. The numbers let a trace say
where in the formula it is, even when clauses repeat. QBF puts quantifiers first: `A1 E2 #1 +1 -2` reads
"for all x1 there is an x2 such that x1 or not x2".
"""

import math
import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from complab.inputs.fields import Span
from complab.tasks import text
from complab.tasks.base import Family, Task
from complab.tasks.steps import Call, Restate, Step

Clause = tuple[int, ...]
NumberedClauses = list[tuple[int, Clause]]
Bools = NDArray[np.bool_]

MIN_VARIABLES, MAX_VARIABLES = 3, 16
MAX_CLAUSES = 100
WIDTH = 3
TRUTH = {False: "false", True: "true"}


class _Formulas(Task):
    """Formulas in conjunctive normal form, labelled `true` or `false`."""

    piece_pattern = r"\S+"
    chunk = 256
    quantified: ClassVar[bool] = False

    variables: Span = (10, 10)
    """Variables in a formula, from 3 to 16. `sat` has 4.3 clauses per variable, and `qbf` has 2."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.variables[0] < MIN_VARIABLES or self.variables[1] > MAX_VARIABLES:
            raise ValueError(
                f"a formula has {MIN_VARIABLES} to {MAX_VARIABLES} variables. Change `variables`"
            )
        return self

    @staticmethod
    def clause_count(variables: int) -> int:
        raise NotImplementedError

    def _shapes(self, rng: np.random.Generator, variables: int, count: int) -> tuple[Bools, text.Ints]:
        """Per formula: which variables are universal, and how many literals each clause has."""
        raise NotImplementedError

    def _comparable(self, variables: int, formulas: text.Ints, twins: text.Ints) -> Bools:
        """Which formulas have as many distinct clauses as their twins. Repeats make one easier to satisfy."""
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
        """Formulas whose twin, with each variable's signs shuffled, has the other label.

        A formula and its twin are exchangeable. So the label is a fair coin that is independent of all
        they share: the quantifiers, each clause's variables, and how often each literal occurs.
        """
        samples: list[tuple[str, str]] = []
        batch = min(1024, 2**20 >> variables)
        while len(samples) < count:
            universal, widths = self._shapes(rng, variables, batch)
            formulas = _random_clauses(rng, variables, widths)
            twins = _shuffle_signs(rng, formulas)
            rows = self._comparable(variables, formulas, twins)
            universal, formulas, twins = universal[rows], formulas[rows], twins[rows]
            truth = _evaluate(universal, formulas)
            for row in np.flatnonzero(truth != _evaluate(universal, twins)):
                prefix = [f"{'EA'[flag]}{v}" for v, flag in enumerate(universal[row].tolist(), 1)]
                clauses = _write_clauses(enumerate(formulas[row].tolist(), 1))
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
        clauses = _write_clauses((number, [most] * WIDTH) for number in self._clause_numbers)
        return f"A{most} " * most * self.quantified + clauses, TRUTH[False]

    @property
    def _clause_numbers(self) -> range:
        return range(1, self.clause_count(self.variables[1]) + 1)

    def pieces(self) -> list[str]:
        marks = "+-AE" if self.quantified else "+-"
        named = [f"{mark}{v}" for v in range(1, self.variables[1] + 1) for mark in marks]
        return [*named, *(f"#{number}" for number in self._clause_numbers), *TRUTH.values()]

    def step_pieces(self) -> list[str]:
        return [_assignment(sign * v) for v in range(1, self.variables[1] + 1) for sign in (1, -1)]


class Satisfiability(_Formulas):
    """Say whether some assignment makes every clause true."""

    name = "sat"
    version = 2
    laptop: ClassVar[dict[str, Any]] = {"variables": (4, 4)}

    @staticmethod
    def clause_count(variables: int) -> int:
        return 43 * variables // 10

    def _shapes(self, rng: np.random.Generator, variables: int, count: int) -> tuple[Bools, text.Ints]:
        return np.zeros((count, variables), bool), np.full((count, self.clause_count(variables)), WIDTH)

    def _comparable(self, variables: int, formulas: text.Ints, twins: text.Ints) -> Bools:
        # Three variables allow only eight clauses, and `false` means that all are there.
        return super()._comparable(variables, formulas, twins) | (variables == WIDTH)

    @classmethod
    def solve(cls, body: str) -> str:
        return _dpll(list(enumerate(_read_clauses(body), 1)), []).result

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        """Only a guess opens a call. A forced choice replaces the formula that it came from."""
        return [_dpll(list(enumerate(_read_clauses(body), 1)), [])]

    def space(self) -> int:
        # A lower bound: the orders of one formula that has eight or more different clauses.
        return math.perm(self.clause_count(self.variables[1]), 7)

    def step_pieces(self) -> list[str]:
        return [*super().step_pieces(), "try", "unit", "empty"]


class QuantifiedFormula(_Formulas):
    """Say whether a formula with a quantifier on every variable is true."""

    name = "qbf"
    laptop: ClassVar[dict[str, Any]] = {"variables": (3, 3)}
    quantified = True

    @staticmethod
    def clause_count(variables: int) -> int:
        return 2 * variables

    def _shapes(self, rng: np.random.Generator, variables: int, count: int) -> tuple[Bools, text.Ints]:
        # With more than half its variables universal, a formula is next to never true.
        universals = rng.integers(1, variables // 2 + 1, (count, 1))
        universal = rng.permuted(np.arange(variables) < universals, axis=1)
        return universal, rng.integers(2, WIDTH + 1, (count, self.clause_count(variables)))

    @classmethod
    def solve(cls, body: str) -> str:
        return TRUTH[_holds(*_read_qbf(body))]

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        """Each value tried is a call that opens with it, so a reduced context holds only live values."""
        return _expand(*_read_qbf(body), frozenset())[0]

    def space(self) -> int:
        # A lower bound. Three variables give tens of millions, and each one more adds two clauses.
        return 10 ** (1 + self.clause_count(self.variables[1]))


def _assignment(literal: int) -> str:
    """The word for making `literal` true."""
    return f"{abs(literal)}={'T' if literal > 0 else 'F'}"


def _write_clauses(numbered: Iterable[tuple[int, Sequence[int]]]) -> str:
    """Numbered clauses as text, without the zeros that pad short ones."""
    return " ".join([f"#{number}" + "".join([f" {x:+}" for x in clause if x]) for number, clause in numbered])


def _read_clauses(written: str) -> list[Clause]:
    if not re.fullmatch(r"( #[0-9]{1,4}( [+-][1-9][0-9]{0,3})+)+", f" {written}"):
        raise ValueError("expected numbered clauses of signed variables, like `#1 +1 -2 #2 +2 +3`")
    rows = [[int(word) for word in clause.split()] for clause in written.split("#")[1:]]
    if [row[0] for row in rows] != list(range(1, len(rows) + 1)):
        raise ValueError("the clauses must be numbered #1, #2 and so on")
    clauses = [tuple(dict.fromkeys(row[1:])) for row in rows]
    if len(clauses) > MAX_CLAUSES or any(abs(x) > MAX_VARIABLES for clause in clauses for x in clause):
        raise ValueError(f"the limits are {MAX_CLAUSES} clauses and variables 1 to {MAX_VARIABLES}")
    return clauses


def _random_clauses(rng: np.random.Generator, variables: int, widths: text.Ints) -> text.Ints:
    """(formulas, clauses, WIDTH) literals of distinct variables in rising order, after any padding zeros."""
    chosen = text.distinct_keys(rng, variables, widths.size, WIDTH).reshape(*widths.shape, WIDTH) + 1
    chosen = np.sort(chosen * (np.arange(WIDTH) < widths[..., None]), axis=2)
    return chosen * (2 * rng.integers(2, size=chosen.shape) - 1)


def _shuffle_signs(rng: np.random.Generator, formulas: text.Ints) -> text.Ints:
    """Each variable's signs, shuffled among its occurrences."""
    flat = formulas.reshape(len(formulas), -1)
    slots = np.argsort(np.abs(flat).astype(np.int8), axis=1, kind="stable")
    shuffled = np.argsort(np.abs(flat) + rng.random(flat.shape), axis=1)
    result = np.empty_like(flat)
    np.put_along_axis(result, slots, np.take_along_axis(flat, shuffled, axis=1), axis=1)
    return result.reshape(formulas.shape)


def _distinct_clauses(formulas: text.Ints) -> text.Ints:
    codes = np.sort(formulas @ (2 * MAX_VARIABLES + 1) ** np.arange(WIDTH), axis=1)
    return 1 + np.count_nonzero(np.diff(codes, axis=1), axis=1)


@cache
def _truth_tables(variables: int) -> NDArray[Any]:
    """Row x holds a bit for each assignment: whether literal x is true. Negative rows count from the end."""
    bits = (np.arange(2**variables) >> np.arange(variables)[:, None] & 1).astype(bool)
    return np.packbits(np.concatenate([np.zeros_like(bits[:1]), bits, ~bits[::-1]]), axis=1)


def _evaluate(universal: Bools, formulas: text.Ints) -> Bools:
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


def _dpll(formula: NumberedClauses, steps: list[Step]) -> Call:
    """The DPLL call that decides `formula`, which `steps` or the prompt has just stated."""
    while formula and formula[-1][1]:
        if units := [clause[0] for _, clause in formula if len(clause) == 1]:
            literal = units[0]
            steps.append(f"unit {_assignment(literal)}")
        else:
            variable = min(abs(x) for _, clause in formula for x in clause)
            guessed = _assume(formula, variable)
            guess = _dpll(guessed, [_write_formula(guessed)])
            steps += [f"try {_assignment(variable)}", guess]
            if guess.result == TRUTH[True]:
                return Call(steps, guess.result)
            literal = -variable
            steps.append(_assignment(literal))
        formula = _assume(formula, literal)
        # Without the choice, what is left could read like the start of the formula that it replaces.
        steps.append(Restate(f"{_assignment(literal)} {_write_formula(formula)}".strip()))
    return Call(steps, TRUTH[not formula])


def _assume(formula: NumberedClauses, literal: int) -> NumberedClauses:
    """What is left once `literal` is true, up to the first clause that has become empty."""
    left = []
    for number, clause in formula:
        if literal not in clause:
            left.append((number, tuple([x for x in clause if x != -literal])))
            if not left[-1][1]:
                break
    return left


def _write_formula(formula: NumberedClauses) -> str:
    return _write_clauses(formula) + (" empty" if formula and not formula[-1][1] else "")


def _read_qbf(body: str) -> tuple[list[str], list[Clause]]:
    if not (match := re.fullmatch(r"((?:[AE][1-9][0-9]{0,3} )+)(#.*)", body)):
        raise ValueError("expected quantifiers and then numbered clauses, like `A1 E2 #1 +1 -2 #2 -1 +2`")
    prefix, clauses = match[1].split(), _read_clauses(match[2])
    bound = {int(quantifier[1:]) for quantifier in prefix}
    if max(bound) > MAX_VARIABLES:
        raise ValueError(f"the limit is variables 1 to {MAX_VARIABLES}")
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
        return _check_clauses(clauses, true)
    steps: list[Step] = [prefix[0]]
    variable = int(prefix[0][1:])
    for literal in (-variable, variable):
        below, holds = _expand(prefix[1:], clauses, true | {literal})
        steps.append(Call([_assignment(literal), *below], TRUTH[holds]))
        if holds == (prefix[0][0] == "E"):
            break
    return steps, holds


def _check_clauses(clauses: list[Clause], true: frozenset[int]) -> tuple[list[Step], bool]:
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


SAT_FAMILY = Family("sat", Satisfiability, ())
QBF_FAMILY = Family("qbf", QuantifiedFormula, ())
