"""Traces against another interpreter, against ones written out here, and of programs that misbehave."""

import ast
import json
import random
import re
from collections import Counter, deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from complab.llm.programs import CodeProblem, TracedProgram, read_problems, trace_program
from complab.llm.sandbox import Limits
from complab.llm.tracer import TooLongError, ValueWriter
from complab.tasks.programs import INDENT, PythonExecution, execute

pytestmark = pytest.mark.usefixtures("bubblewrap")


def traced(code, *asserts, sampled=None, **limits):
    return trace_program(CodeProblem(1, "train", code, asserts), sampled, Limits(**limits))


@pytest.mark.parametrize("seed", range(5))
def test_traces_agree_with_the_synthetic_tasks_interpreter(seed):
    body, answer = PythonExecution(lines=(8, 10)).generate(random.Random(seed))
    header, *lines = re.split(r" L\d+ ", body.rpartition(" output = ")[0])
    code = "\r\n\t".join([header, *(line.replace(INDENT, "\t") for line in lines)])
    run = execute(body)
    (call,) = traced(code, f"assert f({run.argument}) == {answer}").calls
    steps = [step.partition(": ")[2] for step in call.steps.split("\n")]
    # The first line is the call, and the last returns to it.
    found = list(zip(steps[::2], map(json.loads, steps[1::2]), strict=True))[1:-1]
    assert found == [(line, state) for _, line, state in run.lines if not line.startswith(("return", "else"))]
    assert call.answer == answer


def test_a_trace_follows_calls_and_keeps_a_comprehension_on_its_line():
    code = """\
def twice(x): return 2 * x  # a comment
def f(xs):
    print("noise")
    ys = tuple([twice(x)
                for x in xs])
    return {*ys}
"""
    (call,) = traced(code, "assert sorted(f([8, 1])) == [2, 16]").calls
    assert call.prompt.endswith("    return {*ys}\noutput = f([8, 1])")
    assert call.steps.split("\n") == [
        *("line: output = f([8, 1])", 'state: {"xs": [8, 1]}'),
        *("line: print('noise')", 'state: {"xs": [8, 1]}'),
        *("line: ys = tuple([twice(x) for x in xs])", 'state: {"x": 8}'),
        *("line: return 2 * x", 'state: {"x": 1}'),
        *("line: return 2 * x", 'state: {"xs": [8, 1], "ys": "(16, 2)"}'),
        *("line: return {*ys}", 'state: {"output": "{2, 16}"}'),
    ]
    assert call.answer == "{2, 16}"


def test_single_lines_are_those_that_their_state_decides():
    code = """\
import math
K = 3
def f(xs):
    rest = iter(xs)
    a = next(rest)
    a += K
    for x in xs:
        a = math.gcd(a, x)
    try:
        a //= 0
    except ZeroDivisionError:
        xs.append(a)
"""
    (call,) = traced(code, "assert f([9, 8]) is None").calls
    assert [
        (line, json.loads(before).get("a"), json.loads(after).get("a")) for before, line, after in call.lines
    ] == [
        ("rest = iter(xs)", None, None),
        ("a = math.gcd(a, x)", 12, 3),
        ("a = math.gcd(a, x)", 3, 1),
        ("xs.append(a)", 1, 1),
    ]
    assert json.loads(call.lines[-1][2]) == {"xs": [9, 8, 1], "rest": "<list_iterator>", "a": 1, "x": 8}


def test_objects_show_their_fields_and_each_call_starts_afresh():
    code = """\
made = []
class Node:
    def __init__(self, x):
        self.x, self.next = x, self
        made.append(x)
    def __repr__(self):
        raise SystemExit
def f(node):
    return node
"""
    result = traced(code, "assert f(Node(1)).x == made[0]", "assert [2] == [f(Node(2)).x] == made")
    assert [call.answer for call in result.calls] == ["Node(x=1, next=...)", "Node(x=2, next=...)"]


def test_a_sampled_program_is_labelled_by_what_it_returns():
    result = traced("def f(x): return x + 1", "assert f(3) == 4", sampled="def f(y): return y * y")
    assert [(call.prompt, call.answer) for call in result.calls] == [
        ("def f(y):\n    return y * y\noutput = f(3)", "9")
    ]


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("while True: x += 1", "time"),
        ("x = []\n while True: x.append(bytes(2**24))", "memory"),
        ("import os\n while True: os.write(1, bytes(2**20))", "output"),
        ("for i in range(99): x = [x, x]\n return 1", "runaway"),
        ("x = 10**9999\n return 1", "runaway"),
        ("import sys\n sys.settrace(None)\n return 1", "runaway"),
        ("return 2", "wrong value"),
        ("yield 1", "no value"),
        ("import os\n x = os.urandom(16)\n return 1", "unrepeatable"),
        ("return input()", "error"),
        ("import os\n os._exit(0)", "error"),
        ("print 1", "syntax"),
    ],
)
def test_a_program_that_cannot_be_traced_is_reported(body, reason):
    seconds = 0.5 if reason == "time" else 20
    result = traced(f"def f(x):\n {body}", "assert f(0) == 1", seconds=seconds, memory_bytes=2**27)
    assert result.reason == reason


def test_an_assert_must_call_the_program():
    assert traced("def f(x): return x", "assert f(1)", "assert abs(1)").reason == "no call"


ATOMS = st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text() | st.binary()


def containers(inner):
    return st.lists(inner) | st.lists(inner).map(tuple) | st.sets(ATOMS) | st.dictionaries(ATOMS, inner)


@given(st.recursive(ATOMS, containers, max_leaves=8))
def test_python_reads_a_values_text_back(value):
    writer = ValueWriter(10**6)
    assert ast.literal_eval(writer.text(value)) == value
    assert not writer.opaque


@given(
    st.recursive(st.none() | st.integers() | st.text(), lambda x: st.lists(x) | st.dictionaries(st.text(), x))
)
def test_a_state_is_the_json_of_what_json_can_hold(value):
    assert ValueWriter(10**6).state({"v": value}) == json.dumps({"v": value})


def test_other_values_keep_their_type_and_show_no_address():
    values = [Counter("aa"), deque([(1,)]), frozenset({10, 9}), {1: 2}, float("inf"), object(), json]
    texts = [
        "Counter({'a': 2})",
        "deque([(1,)])",
        "frozenset({9, 10})",
        "{1: 2}",
        "inf",
        "<object>",
        "<module json>",
    ]
    assert json.loads(ValueWriter(999).state({"v": values})) == {"v": texts}
    with pytest.raises(TooLongError):
        ValueWriter(999).text([[0] * 40] * 40)


def test_mbpp_programs_trace_to_their_asserted_values(reference_data):
    problems = read_problems(reference_data / "mbpp.jsonl")
    assert Counter(problem.split for problem in problems) == {
        None: 10,
        "test": 500,
        "validation": 90,
        "train": 374,
    }
    for problem in (problems[0], problems[366], problems[926]):  # tabs and CRLF, and both with setup code
        result = trace_program(problem)
        assert isinstance(result, TracedProgram), result
        assert [call.answer for call in result.calls] == [a.rpartition("== ")[2] for a in problem.asserts]
