"""Synthetic Python programs, with their real execution as the steps (Nye et al. 2021).

A program is written on one line: `L1`, `L2` and so on open its lines, and each `|` is a level of indentation.
"""

import json
import operator
import random
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import Field, model_validator

from complab.inputs.fields import Count, Span
from complab.tasks import execution
from complab.tasks.base import Family, Task
from complab.tasks.execution import HEADER, INDENT
from complab.tasks.steps import Call, Restate, Step

UPDATES = {"+=": operator.add, "-=": operator.sub, "*=": operator.mul}
TESTS = {"<": operator.lt, ">": operator.gt, "==": operator.eq, "!=": operator.ne}
OPERANDS = 3
_MOST_LINES = execution.MOST_LINES - 1  # `return v0` is one more
_LONGEST_BLOCK = 5
_OWN_LINES = {"update": 1, "if": 1, "else": 2, "while": 3}
_FEWEST_LINES = {"update": 1, "if": 2, "else": 4, "while": 4}


class _Statement(NamedTuple):
    """An update of v0, a test of v0, or a `while` that runs `number` times."""

    symbol: str
    number: int
    body: "Sequence[_Statement]" = ()
    other: "Sequence[_Statement]" = ()


class Program(Task):
    """Give the output of a short Python program."""

    name = "python"
    laptop: ClassVar[dict[str, Any]] = {"lines": (3, 6), "depth": 1, "max_value": 99}
    piece_pattern = r'[{,]"v\d":|f\((?:v0\):)?|L\d+|v\d|[a-z]+|[-+*=!]=|\S'
    chunk = 512

    lines: Span = (3, 10)
    """Lines in the function, besides `def` and `return`."""
    depth: Annotated[Count, Field(le=execution.DEEPEST)] = 2
    """How deeply `if` and `while` nest."""
    iterations: Span = (1, 3)
    """How often a loop runs."""
    max_value: Annotated[Count, Field(le=execution.LARGEST)] = 999
    """A program is drawn again if v0 ever gets further than this from 0."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.lines[1] > _MOST_LINES:
            raise ValueError(f"a function has at most {_MOST_LINES} lines. Lower `lines`")
        if self.iterations[1] > 9:
            raise ValueError("a loop's counter is one digit. Lower `iterations`")
        if self.lines[1] * (self.iterations[1] + 1) ** self.depth >= execution.MOST_STEPS:
            raise ValueError(
                f"a program could take more than {execution.MOST_STEPS:,} steps. "
                "Lower `depth`, `iterations` or `lines`"
            )
        if self.max_value < (needed := 9 + 2 * self.lines[1]):
            raise ValueError(f"{self.lines[1]} lines can add up to {needed}. Raise `max_value` to that")
        return self

    def generate(self, rng: random.Random) -> tuple[str, str]:
        count = rng.randint(*self.lines)
        while True:
            block, argument = self._block(rng, count, self.depth), rng.randrange(10)
            if (output := self._interpret(block, argument)) is not None:
                return _write(list(_source(block, iter(range(1, count + 1)))), argument), str(output)

    def _block(self, rng: random.Random, lines: int, depth: int) -> list[_Statement]:
        """Statements that take exactly `lines` lines."""
        block = []
        while lines:
            fitting = [kind for kind, fewest in _FEWEST_LINES.items() if fewest <= lines]
            kind = rng.choice(fitting) if depth else "update"
            lines -= _OWN_LINES[kind]
            if kind == "update":
                block.append(_Statement(rng.choice(list(UPDATES)), rng.randrange(OPERANDS)))
                continue
            branches = []
            for spare in (1, 0) if kind == "else" else (0,):
                length = rng.randint(1, min(_LONGEST_BLOCK, lines - spare))
                branches.append(self._block(rng, length, depth - 1))
                lines -= length
            if kind == "while":
                block.append(_Statement(kind, rng.randint(*self.iterations), *branches))
            else:
                block.append(_Statement(rng.choice(list(TESTS)), rng.randrange(10), *branches))
        return block

    def _interpret(self, block: Sequence[_Statement], value: int | None) -> int | None:
        """v0 after `block`, or None once it has left the range."""
        for symbol, number, body, other in block:
            if value is None:
                break
            if symbol in UPDATES:
                updated: int = UPDATES[symbol](value, number)
                value = updated if abs(updated) <= self.max_value else None
            elif symbol in TESTS:
                value = self._interpret(body if TESTS[symbol](value, number) else other, value)
            else:
                value = self._interpret([*body] * number, value)
        return value

    @classmethod
    def solve(cls, body: str) -> str:
        return str(execution.run(body).output)

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        """Each line that runs, and the variables after it. A loop's test replaces all that came before."""
        run = execution.run(body)
        steps: list[Step] = [_json({"v0": run.argument})]
        for number, line, variables in run.lines:
            step = f"L{number} {line} {_json(variables)}"
            steps.append(Restate(step) if line.startswith("while") else step)
        return [Call(steps, str(run.output))]

    @classmethod
    def problem(cls, body: str) -> str:
        # One input often gives away the others.
        return body.rpartition(" output = ")[0]

    @classmethod
    def features(cls, body: str) -> dict[str, int | str]:
        return {"lines": body.count(" L") - 1, "loops": body.count("while")}

    def space(self) -> int:
        # A lower bound: the longest programs of `+=` and `-=` alone, each bare or under an `if` of its own.
        updates, tests = 2 * OPERANDS, 10 * len(TESTS)
        shorter, count = 0, 1
        for _ in range(self.lines[1]):
            shorter, count = count, updates * (count + tests * shorter)
        return 10 * count

    def longest(self) -> tuple[str, str]:
        return _write([f"{INDENT * self.depth}while v0 != 0:"] * self.lines[1], 9), str(-self.max_value)

    @property
    def _counters(self) -> list[str]:
        return [f"v{number}" for number in range(1, (self.lines[1] - 1) // _OWN_LINES["while"] + 1)]

    def pieces(self) -> list[str]:
        words = ["def", "f(v0):", "f(", "if", "else", "while", "return", "output", "v0", *self._counters]
        numbers = [f"L{number}" for number in range(1, self.lines[1] + 2)]
        return [*words, *numbers, *UPDATES, *TESTS, *"0123456789-=:|)"]

    def step_pieces(self) -> list[str]:
        return ['{"v0":', *(f',"{name}":' for name in self._counters), "}"]


def _json(variables: dict[str, int]) -> str:
    return json.dumps(variables, separators=(",", ":"))


def _source(block: Sequence[_Statement], counters: Iterator[int]) -> Iterator[str]:
    for symbol, number, body, other in block:
        if symbol in UPDATES:
            yield f"v0 {symbol} {number}"
        elif symbol in TESTS:
            yield f"if v0 {symbol} {number}:"
        else:
            name = f"v{next(counters)}"
            yield from (f"{name} = {number}", f"while {name} > 0:", f"{INDENT}{name} -= 1")
        yield from (INDENT + line for line in _source(body, counters))
        if other:
            yield "else:"
            yield from (INDENT + line for line in _source(other, counters))


def _write(lines: list[str], argument: int) -> str:
    numbered = " ".join(f"L{number} {line}" for number, line in enumerate([*lines, "return v0"], 1))
    return f"{HEADER} {numbered} output = f({argument})"


FAMILY = Family("python", Program, ())
