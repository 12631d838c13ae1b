import json
import re
import sys

import pytest

from complab.tasks.registry import TASKS, sized
from complab.tasks.steps import Restate
from tests.tasks.traces import draw

PYTHON = TASKS["python"]


def body_of(*lines, argument=4):
    numbered = " ".join(f"L{number} {line}" for number, line in enumerate(lines, 1))
    return f"def f(v0): {numbered} output = f({argument})"


def instrumented_run(body):
    """CPython's account without a tracer: the source gets a call to `note` for every line."""
    text, _, argument = body.partition(" output = f(")
    source, notes = ["def f(v0):"], []
    for number, bars, line in re.findall(r"(L\d+) ((?:\| )*)(.*?)(?= L\d|$)", text):
        indent, note = " " * (1 + len(bars)), f"note('{number} {line}', locals())"
        keyword, _, rest = line.partition(" ")
        if keyword in ("if", "while", "return"):
            line = f"{keyword} {note} or {rest}"
        elif line != "else:":
            line = f"{line}; {note}"
        source.append(indent + line)
    names = {"note": lambda line, variables: notes.append((line, dict(variables)))}
    exec("\n".join(source), names)
    return notes, names["f"](int(argument[:-1]))


@pytest.mark.parametrize(
    ("scale", "sizes"), [("laptop", {}), ("paper", {}), ("paper", {"lines": 29, "depth": 4})]
)
def test_traces_agree_with_cpython(scale, sizes):
    task, words = sized(PYTHON, scale, sizes), set()
    for body, answer in draw(task, 150):
        assert task.lines[0] <= body.count(" L") - 1 <= task.lines[1]
        (call,) = task.steps(body)
        lines = [(step.state if isinstance(step, Restate) else step).rpartition(" ") for step in call.steps]
        notes, output = instrumented_run(body)
        assert [(line, json.loads(variables)) for line, _, variables in lines[1:]] == notes
        assert call.result == answer == str(output)
        assert max(abs(variables["v0"]) for _, variables in notes) <= task.max_value
        words |= set(re.findall(task.piece_pattern, body))
    assert {"if", "else", "while", "+=", "-=", "*="} <= words <= set(task.pieces())


def test_a_program_is_one_problem_whatever_its_input():
    first, second = (body_of("v0 += 1", "return v0", argument=argument) for argument in (1, 2))
    assert PYTHON.problem(first) == PYTHON.problem(second) != PYTHON.problem(body_of("return v0"))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["print(v0)"], "numbered lines"),
        (["v0 += 1; v0 += 1"], "numbered lines"),
        (["v0 += 1"] * 30, "up to 30"),
        (["import os"], "L1 is not allowed"),
        (["v0 **= 9"], "L1 is not allowed"),
        (["v0 *= v0"], "L1 is not allowed"),
        (["v0 = 9**9**9"], "L1 is not allowed"),
        (["v0 = 10"], "L1 is not allowed"),
        (["f = 1"], "L1 is not allowed"),
        (["if v0 > 1:", "| return v0"], "L2 is not allowed"),
        (["if v0 > 1: v0 += 1"], "L1 is not allowed"),
        (["if v0 > 1:", "| v0 += 1", "else: v0 = 0"], "L3 is not allowed"),
        (["while 1:", "| v0 += 1"], "L1 is not allowed"),
        (["v0 += 1", "| v0 += 1"], "L2 is not Python"),
        (["v0 += 1", "v1 += 1"], "L2 reads a variable"),
        (["while v0 > 0:", "| v0 += 1"], "not ended after 10,000 steps"),
        (["while v0 > 0:", "| v0 *= 9"], "grows beyond"),
    ],
)
def test_anything_outside_the_grammar_or_its_limits_is_refused(lines, message):
    tracer = sys.gettrace()
    with pytest.raises(ValueError, match=message):
        PYTHON.solve(body_of(*lines, "return v0"))
    assert sys.gettrace() is tracer


def test_a_function_needs_its_return_and_its_numbers():
    with pytest.raises(ValueError, match="must end in `return v0`"):
        PYTHON.solve(body_of("v0 += 1"))
    with pytest.raises(ValueError, match="must be numbered"):
        PYTHON.solve("def f(v0): L2 return v0 output = f(1)")
