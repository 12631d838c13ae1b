"""Synthetic Python programs, with their execution under CPython's tracer as the steps (Nye et al. 2021).

A program is written on one line: `L1`, `L2` and so on open its lines, and each `|` is a level of indentation.

Bodies can come from users' files. So nothing is compiled until its whole syntax tree is known to be integer
updates, `if` and `while`, and the tracer stops a run that takes too long or whose numbers grow too large.
"""

import ast
import json
import operator
import random
import re
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Annotated, Any, ClassVar, NamedTuple, Self

from pydantic import Field, model_validator

from complab.inputs.fields import Count, Span
from complab.tasks.base import Family, Task
from complab.tasks.steps import Call, Restate, Step

HEADER, INDENT = "def f(v0):", "| "
MAX_LINES, MAX_DEPTH, MAX_STEPS, MAX_VALUE = 30, 4, 10_000, 10**18

_LINE = rf" L[0-9]{{1,2}} (?:\| ){{0,{MAX_DEPTH}}}[a-z][a-z0-9 :=<>!+*-]{{0,30}}?"
_BODY = re.compile(rf"{re.escape(HEADER)}((?:{_LINE}){{1,{MAX_LINES}}}) output = f\(([0-9])\)")

UPDATES = {"+=": operator.add, "-=": operator.sub, "*=": operator.mul}
TESTS = {"<": operator.lt, ">": operator.gt, "==": operator.eq, "!=": operator.ne}
OPERANDS = 3
_MAX_BODY_LINES = MAX_LINES - 1  # `return v0` is one more
_MAX_BLOCK_LINES = 5
_OWN_LINES = {"update": 1, "if": 1, "else": 2, "while": 3}
_MIN_LINES = {"update": 1, "if": 2, "else": 4, "while": 4}


class _Statement(NamedTuple):
    """An update of v0, a test of v0, or a `while` that runs `number` times."""

    symbol: str
    number: int
    body: "Sequence[_Statement]" = ()
    other: "Sequence[_Statement]" = ()


class PythonExecution(Task):
    """Give the output of a short Python program."""

    name = "python"
    laptop: ClassVar[dict[str, Any]] = {"lines": (3, 6), "depth": 1, "max_value": 99}
    piece_pattern = r'[{,]"v\d":|f\((?:v0\):)?|L\d+|v\d|[a-z]+|[-+*=!]=|\S'
    chunk = 512

    lines: Span = (3, 10)
    """Lines in the function, besides `def` and `return`; at most 29."""
    depth: Annotated[Count, Field(le=MAX_DEPTH)] = 2
    """The deepest nesting of `if` and `while`; at most 4."""
    iterations: Span = (1, 3)
    """Iterations of each `while` loop; at most 9."""
    max_value: Annotated[Count, Field(le=MAX_VALUE)] = 999
    """The bound on the absolute value of `v0`. A program that exceeds it is drawn again."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.lines[1] > _MAX_BODY_LINES:
            raise ValueError(f"a function has at most {_MAX_BODY_LINES} lines. Lower `lines`")
        if self.iterations[1] > 9:
            raise ValueError("a loop's counter is one digit. Lower `iterations`")
        if self.lines[1] * (self.iterations[1] + 1) ** self.depth >= MAX_STEPS:
            raise ValueError(
                f"a program could take more than {MAX_STEPS:,} steps. Lower `depth`, `iterations` or `lines`"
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
            fitting = [kind for kind, fewest in _MIN_LINES.items() if fewest <= lines]
            kind = rng.choice(fitting) if depth else "update"
            lines -= _OWN_LINES[kind]
            if kind == "update":
                block.append(_Statement(rng.choice(list(UPDATES)), rng.randrange(OPERANDS)))
                continue
            branches = []
            for reserved in (1, 0) if kind == "else" else (0,):
                length = rng.randint(1, min(_MAX_BLOCK_LINES, lines - reserved))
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
        return str(execute(body).output)

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        """Each line that runs, and the variables after it. A loop's test replaces all that came before."""
        executed = execute(body)
        steps: list[Step] = [_json({"v0": executed.argument})]
        for number, line, variables in executed.lines:
            step = f"L{number} {line} {_json(variables)}"
            steps.append(Restate(step) if line.startswith("while") else step)
        return [Call(steps, str(executed.output))]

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


class ExecutedLine(NamedTuple):
    """A line that ran, and the variables after it."""

    number: int
    text: str
    variables: dict[str, int]


class ExecutionTrace(NamedTuple):
    argument: int
    lines: list[ExecutedLine]
    output: int


def execute(body: str) -> ExecutionTrace:
    """Execute `body` and record each line. ValueError if it is outside the grammar or its limits."""
    if not (match := _BODY.fullmatch(body)):
        raise ValueError(
            f"expected up to {MAX_LINES} numbered lines and a call with one digit, like "
            "`def f(v0): L1 if v0 > 2: L2 | v0 += 1 L3 return v0 output = f(4)`"
        )
    _, *parts = re.split(r" L([0-9]+) ", match[1])
    lines, argument = parts[1::2], int(match[2])
    if parts[::2] != [str(number + 1) for number in range(len(lines))]:
        raise ValueError("the lines must be numbered L1, L2 and so on")
    namespace: dict[str, Any] = {"__builtins__": {}}
    exec(compile(_checked(lines), "<program>", "exec"), namespace)
    numbers, states, output = _trace(namespace["f"], argument)
    # A line's event comes before it runs, so the next event has the variables after it.
    executed = zip(numbers, states[1:], strict=True)
    return ExecutionTrace(
        argument, [ExecutedLine(n, lines[n - 1].replace(INDENT, ""), s) for n, s in executed], output
    )


def _checked(lines: list[str]) -> ast.Module:
    """The syntax tree of the program, once every statement is known to be safe to run."""
    source = "\n ".join([HEADER, *(line.replace(INDENT, " ") for line in lines)])
    try:
        module = ast.parse(source)
    except SyntaxError as error:
        raise ValueError(f"line L{(error.lineno or 2) - 1} is not Python: {error.msg}") from None
    match module.body:
        case [ast.FunctionDef(body=[*statements, ast.Return(value=ast.Name(id="v0"))])]:
            _check_block(statements, below=1)
            return module
    raise ValueError("the function must end in `return v0`")


def _check_block(statements: list[ast.stmt], below: int) -> None:
    for statement in statements:
        match statement:
            case (
                ast.Assign(targets=[name], value=number)
                | ast.AugAssign(target=name, op=ast.Add() | ast.Sub() | ast.Mult(), value=number)
            ):
                allowed = _is_variable(name) and _is_digit(number)
            case ast.If(test=test, body=body, orelse=other) | ast.While(test=test, body=body, orelse=other):
                allowed = _is_comparison(test)
                _check_block(body, statement.lineno)
                _check_block(other, (body[-1].end_lineno or 0) + 1)
            case _:
                allowed = False
        # A statement on the line of its `if`, `else` or `while` would be missing from the trace.
        if not allowed or statement.lineno <= below:
            raise ValueError(
                f"line L{statement.lineno - 1} is not allowed. A line is `else:`, or takes a variable "
                "v0-v9 and a digit: `=`, `+=`, `-=`, `*=`, or `if` or `while` with `<`, `>`, `==` or `!=`"
            )


def _is_variable(node: ast.expr) -> bool:
    return isinstance(node, ast.Name) and re.fullmatch("v[0-9]", node.id) is not None


def _is_digit(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) is int and 0 <= node.value <= 9


def _is_comparison(node: ast.expr) -> bool:
    match node:
        case ast.Compare(left=name, ops=[ast.Lt() | ast.Gt() | ast.Eq() | ast.NotEq()], comparators=[number]):
            return _is_variable(name) and _is_digit(number)
    return False


def _trace(function: Any, argument: int) -> tuple[list[int], list[dict[str, int]], int]:
    """The lines that ran, the variables before each and at the end, and the value returned."""
    numbers: list[int] = []
    states: list[dict[str, int]] = []

    def tracer(frame: FrameType, event: str, _: Any) -> Any:
        # The garbage collector can run other code at any moment.
        if frame.f_code is not function.__code__:
            return None
        if event in ("line", "return"):
            states.append(dict(sorted(frame.f_locals.items())))
        if event == "line":
            numbers.append(frame.f_lineno - 1)
            if len(numbers) > MAX_STEPS:
                raise ValueError(f"the program has not ended after {MAX_STEPS:,} steps")
            if max(map(abs, states[-1].values())) > MAX_VALUE:
                raise ValueError(f"a variable grows beyond {MAX_VALUE:.0e}")
        return tracer

    outer = sys.gettrace()
    sys.settrace(tracer)
    try:
        output = function(argument)
    except NameError:
        raise ValueError(f"line L{numbers[-1]} reads a variable that has no value") from None
    finally:
        sys.settrace(outer)
    return numbers, states, output


FAMILY = Family("python", PythonExecution, ())
