"""Running a tiny Python program under CPython's tracer.

Bodies can come from users' files. So nothing is compiled until its whole syntax tree is known to be integer
updates, `if` and `while`, and the tracer stops a run that takes too long or whose numbers grow too large.
"""

import ast
import re
import sys
from types import FrameType
from typing import Any, NamedTuple

HEADER, INDENT = "def f(v0):", "| "
MOST_LINES, DEEPEST, MOST_STEPS, LARGEST = 30, 4, 10_000, 10**18

_LINE = rf" L[0-9]{{1,2}} (?:\| ){{0,{DEEPEST}}}[a-z][a-z0-9 :=<>!+*-]{{0,30}}?"
_BODY = re.compile(rf"{re.escape(HEADER)}((?:{_LINE}){{1,{MOST_LINES}}}) output = f\(([0-9])\)")


class Executed(NamedTuple):
    """A line that ran, and the variables after it."""

    number: int
    text: str
    variables: dict[str, int]


class Run(NamedTuple):
    argument: int
    lines: list[Executed]
    output: int


def run(body: str) -> Run:
    """Really execute `body`. ValueError if it is outside the grammar or its limits."""
    if not (match := _BODY.fullmatch(body)):
        raise ValueError(
            f"expected up to {MOST_LINES} numbered lines and a call with one digit, like "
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
    return Run(argument, [Executed(n, lines[n - 1].replace(INDENT, ""), s) for n, s in executed], output)


def _checked(lines: list[str]) -> ast.Module:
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
            if len(numbers) > MOST_STEPS:
                raise ValueError(f"the program has not ended after {MOST_STEPS:,} steps")
            if max(map(abs, states[-1].values())) > LARGEST:
                raise ValueError(f"a variable grows beyond {LARGEST:.0e}")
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
