"""A Turing machine of time T and space S, traced in O(T) tokens and O(S) context (after Yang et al. 2025).

The machine sweeps to and fro. A sweep erases its first cell, and replaces every other by the product of the
one before and itself, until one letter is left. So n letters take n + 1 cells and about n * n / 2 steps.
"""

import random
import re
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import model_validator

from complab.inputs.fields import Span
from complab.tasks.base import Family, Task
from complab.tasks.steps import Call, Restate, Step

LETTERS, BLANK, START, HALT = "abcde", "_", "R", "H"
MAX_CELLS = 256
# A Latin square makes every answer equally likely. This one is no group, so products cannot be regrouped.
_SQUARE = ("abcde", "badec", "ceabd", "dceab", "edbca")
PRODUCT = {(a, b): _SQUARE[i][j] for i, a in enumerate(LETTERS) for j, b in enumerate(LETTERS)}


class Action(NamedTuple):
    state: str
    write: str
    move: str

    def __str__(self) -> str:
        return ",".join(self)


def _rules() -> dict[tuple[str, str], Action]:
    """A state is a direction and the letter last read. A prime says that the sweep has written no letter."""
    rules = {}
    for way, move, back, turn in (("R", ">", "L", "<"), ("L", "<", "R", ">")):
        for held in LETTERS:
            rules[way, held] = Action(f"{way}{held}'", BLANK, move)
            rules[f"{way}{held}", BLANK] = Action(back, BLANK, turn)
            rules[f"{way}{held}'", BLANK] = Action(HALT, held, turn)
            for read in LETTERS:
                for state in (f"{way}{held}", f"{way}{held}'"):
                    rules[state, read] = Action(f"{way}{read}", PRODUCT[held, read], move)
    return rules


RULES = _rules()
"""The action for each state and symbol read."""


class TuringMachine(Task):
    """Give the letter that a Turing machine leaves on its tape."""

    name = "turing"
    laptop: ClassVar[dict[str, Any]] = {"cells": (5, 8)}
    piece_pattern = r"\S+"
    chunk = 512

    cells: Span = (16, 32)
    """Letters on the tape at the start; at most 256."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.cells[1] > MAX_CELLS:
            raise ValueError(f"the tape has at most {MAX_CELLS} letters. Lower `cells`")
        return self

    def generate(self, rng: random.Random) -> tuple[str, str]:
        row = letters = rng.choices(LETTERS, k=rng.randint(*self.cells))
        while len(row) > 1:
            row = [PRODUCT[pair] for pair in pairwise(row)][::-1]
        return _write(dict(enumerate(letters, 1))), row[0]

    @classmethod
    def solve(cls, body: str) -> str:
        return _simulate(body).result

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        """A step is the head's cell and the action. A summary is the tape, the head's cell and the state."""
        return [_simulate(body)]

    @classmethod
    def features(cls, body: str) -> dict[str, int | str]:
        return {"cells": body.count("@")}

    def space(self) -> int:
        return sum(len(LETTERS) ** cells for cells in range(self.cells[0], self.cells[1] + 1))

    def longest(self) -> tuple[str, str]:
        return _write(dict.fromkeys(range(1, self.cells[1] + 1), LETTERS[0])), LETTERS[0]

    def pieces(self) -> list[str]:
        return [*LETTERS, *(f"@{cell}" for cell in range(1, self.cells[1] + 1))]

    def step_pieces(self) -> list[str]:
        return [f"@{self.cells[1] + 1}", "R", "L", *sorted({str(action) for action in RULES.values()})]


def _write(tape: dict[int, str]) -> str:
    return " ".join(f"@{cell} {tape[cell]}" for cell in sorted(tape))


def _simulate(body: str) -> Call:
    tape = dict(enumerate(body.split(" ")[1::2], 1))
    if not re.fullmatch(rf"( @[0-9]+ [{LETTERS}]){{1,{MAX_CELLS}}}", f" {body}") or _write(tape) != body:
        raise ValueError(f"expected up to {MAX_CELLS} numbered letters a-e, like `@1 c @2 a @3 e`")
    steps: list[Step] = []
    state, head, due = START, 1, len(tape) + 1
    while state != HALT:
        # Summarising once the steps are as long as the last summary at most doubles the tokens.
        # For this machine that is at every turn, so a model need not count.
        if not due:
            steps.append(Restate(f"{_write(tape)} @{head} {state}"))
            due = len(tape) + 1
        action = RULES[state, tape.pop(head, BLANK)]
        steps.append(f"@{head} {action}")
        if action.write != BLANK:
            tape[head] = action.write
        state, head, due = action.state, head + (1 if action.move == ">" else -1), due - 1
    return Call(steps, "".join(tape.values()))


FAMILY = Family("turing", TuringMachine, ())
