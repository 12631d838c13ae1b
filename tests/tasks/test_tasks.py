import itertools
import re
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from complab.errors import InputError
from complab.tasks.base import SCALES
from complab.tasks.pen import follow_chain
from complab.tasks.registry import TASKS, sized, solve
from tests.tasks.rules import check_body
from tests.tasks.traces import draw


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("name", TASKS)
def test_every_task_keeps_the_contract(name, scale):
    task = sized(TASKS[name], scale, {})
    count = min(100, task.chunk // 4)
    samples = draw(task, count)
    assert samples == draw(task, count) != draw(task, count, seed=1)
    longest = task.longest()
    for body, answer in samples:
        assert solve(task.prompt(body)) == answer
        assert {p for text in (body, answer) for p in re.findall(task.piece_pattern, text)} <= set(
            task.pieces()
        )
        assert task.respace("".join(re.findall(task.piece_pattern, answer))) == answer
        assert longest is None or len(body + answer) <= len("".join(longest))


@given(st.sampled_from(["pe", "pev", "pen"]), st.integers(1, 5), st.data())
def test_pen_follows_the_rules_at_any_size(name, fewest_hops, data):
    most_hops = fewest_hops + data.draw(st.integers(0, 3))
    fewest_pairs = 2 * fewest_hops + 2 + data.draw(st.integers(0, 3))
    most_pairs = max(fewest_pairs, 2 * most_hops + 2) + data.draw(st.integers(0, 3))
    keys = 3 * (most_pairs - fewest_hops) + data.draw(st.integers(0, 2))
    task = TASKS[name](pairs=(fewest_pairs, most_pairs), hops=(fewest_hops, most_hops), keys=keys)
    for body, answer in draw(task, 20):
        check_body(task, body)
        assert task.solve(body) == answer


@pytest.mark.parametrize("name", ["pe", "pev", "pen"])
@pytest.mark.parametrize(("hops", "pairs"), [(1, 4), (4, 10), ((2, 3), (6, 8))])
def test_pen_without_a_number_of_pairs_has_the_fewest(name, hops, pairs):
    fewest, stated = TASKS[name](pairs=None, hops=hops), TASKS[name](pairs=pairs, hops=hops)
    assert draw(fewest, 20) == draw(stated, 20)
    assert (fewest.space(), fewest.longest()) == (stated.space(), stated.longest())


@given(st.sampled_from(["perm-pe", "pem", "per", "perm"]), st.integers(1, 12), st.integers(0, 4))
def test_perm_follows_the_rules_at_any_size(name, fewest, spread):
    task = TASKS[name](words=(fewest, fewest + spread), keys=fewest + spread + 3)
    for body, answer in draw(task, 20):
        check_body(task, body)
        assert task.solve(body) == answer


@pytest.mark.parametrize("name", ["pe", "pev", "pen", "perm-pe", "pem", "per", "perm"])
def test_paper_scale_follows_the_rules(name):
    for body, _ in draw(TASKS[name]()):
        check_body(TASKS[name](), body)


def test_pen_gives_no_position_away():
    """The chain's places, the decoys' order and the twins' order are uniform and independent."""
    layouts = Counter()
    for body, _ in draw(TASKS["pen"](pairs=6, hops=2, keys=12), 8000):
        words, (_, first, second) = body.split(), follow_chain(body)
        first_twin = next(words[place + 1] for place in range(2, 12, 2) if place not in (first, second))
        layouts[first, second, words[first + 1][:2] == words[1], first_twin[:2] == words[1]] += 1
    assert len(layouts) == 5 * 4 * 2 * 2
    assert chisquare(list(layouts.values())).pvalue > 0.001


@given(st.lists(st.integers(0, 9), min_size=1, max_size=9))
def test_hss_equals_brute_force(digits):
    choices = itertools.product([0, 1], repeat=len(digits))
    best = max(np.dot(c, digits) for c in choices if not any(a and b for a, b in itertools.pairwise(c)))
    assert TASKS["hss"].solve(" ".join(map(str, digits))) == str(best)


def test_arithmetic_is_exact_beyond_64_bits():
    for body, answer in draw(TASKS["mul"](digits=(25, 30))):
        first, second = body.split("*")
        assert int(answer) == int(first) * int(second)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("cpy", {"words": (1, 2), "word_length": (1, 2), "letters": 2}),
        ("perm-pe", {"words": (1, 2), "keys": 4}),
        ("per", {"words": 2, "keys": 5}),
        ("hss", {"digits": (1, 2)}),
        ("lookup", {"tables": 2, "length": (1, 2), "depth": (1, 2)}),
        ("dmul", {"digits": (1, 1)}),
        ("add", {"digits": 1}),
        ("addition", {"digits": 1}),
        ("polynomial", {"degree": (1, 2), "magnitude": 2, "max_value": 4}),
        ("turing", {"cells": (1, 3)}),
    ],
)
def test_space_counts_the_distinct_bodies(name, sizes):
    task = TASKS[name](**sizes)
    assert len(set(draw(task, 10_000))) == task.space()


@pytest.mark.parametrize(
    ("name", "sizes", "message"),
    [
        ("pen", {"hops": 3}, "3 hops need at least 8 pairs, not 6"),
        ("pen", {"keys": 5}, "need 15 keys, not 5"),
        ("perm", {"keys": 8}, "need 9 keys"),
        ("perm", {"keys": 700}, "sizes.keys: must be less than or equal to 676"),
        ("hss", {"digits": [6, 4]}, r"sizes.digits: .* Write \[4, 6\]"),
        ("hss", {"digit": 4}, "Did you mean 'digits'"),
        ("hss", {"digits": 0}, "between 1 and"),
        ("sat", {"variables": 2}, "3 to 16 variables"),
        ("qbf", {"variables": 17}, "3 to 16 variables"),
        ("addition", {"digits": 201}, "at most 200 digits"),
        ("addition", {"digits": 27, "marks": True}, "at most 26 digits with marks"),
        ("polynomial", {"degree": 10}, "at most 9"),
        ("polynomial", {"max_value": 4}, "Raise `max_value`"),
        ("python", {"lines": 30}, "at most 29 lines"),
        ("python", {"iterations": 10}, "one digit"),
        ("python", {"iterations": 9, "depth": 4}, "more than 10,000 steps"),
        ("python", {"max_value": 20}, "can add up to 21"),
        ("puzzle", {"houses": 6}, "3 to 5 houses"),
        ("turing", {"cells": 257}, "at most 256 letters"),
    ],
)
def test_impossible_sizes_are_named(name, sizes, message):
    with pytest.raises(InputError, match=message):
        sized(TASKS[name], "laptop", sizes)


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ("hsnn sum: 1 2 3", "not of the form"),
        ("hsn sum: 1 2 answer: ", "Did you mean 'hsnn sum'"),
        ("hsnn sum: 12 3 answer: ", "single digits"),
        ("pe next: aa bb aa0cc answer: ", "pairs of words"),
        ("pe next: aa bb aa0aa cc0dd answer: ", "never ends"),
        ("pe next: aa bb aa0cc xx0yy aa1dd yy0zz answer: ", "ambiguous"),
        ("prand seq: aabb bbaa | ccdd answer: ", "not among the words"),
        ("calc mul: 3+4 answer: ", "two numbers"),
        ("addition: 3+-4 answer: ", "two numbers"),
        ("addition: a1b2+b3a4 answer: ", "own letter"),
        ("addition: a1a2+a3 answer: ", "own letter"),
        ("addition: 1a2+a3 answer: ", "own letter"),
        ("polynomial: x=2; 3x answer: ", "signed numbers"),
        ("sat: #1 +1 #2 answer: ", "numbered clauses"),
        ("sat: #1 +1 #3 -1 answer: ", "must be numbered"),
        ("sat: #1 +17 answer: ", "variables 1 to 16"),
        ("qbf: #1 +1 answer: ", "expected quantifiers"),
        ("qbf: A1 E17 #1 +1 answer: ", "variables 1 to 16"),
        ("qbf: A1 #1 +1 +2 answer: ", "exactly one quantifier"),
        ("qbf: A1 E1 #1 +1 answer: ", "exactly one quantifier"),
        ("puzzle: 6 houses #1 red left dog whose cat answer: ", "3 to 5 houses"),
        ("puzzle: 3 houses #2 red left dog whose cat answer: ", "must be numbered"),
        ("puzzle: 3 houses #1 tea left dog whose cat answer: ", "two different items"),
        ("puzzle: 3 houses #1 red left dog whose red answer: ", "one of dog, cat, fish"),
        ("puzzle: 3 houses #1 red left dog whose cat answer: ", "more than one solution"),
        ("puzzle: 3 houses #1 cat with dog whose cat answer: ", "no solution"),
        ("lookup: 318 a answer: ", "digits from 0 to 7"),
        ("turing: @1 a @3 b answer: ", "numbered letters"),
        ("turing: @1 f answer: ", "numbered letters"),
    ],
)
def test_malformed_prompts_are_explained(prompt, message):
    with pytest.raises(InputError, match=message):
        solve(prompt)


def test_every_size_is_described_for_the_reference():
    sizes = [(name, *field) for name, task in TASKS.items() for field in task.model_fields.items()]
    assert sizes and [(name, size) for name, size, field in sizes if not field.description] == []
