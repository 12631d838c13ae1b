import itertools
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pysat.solvers import Minisat22
from scipy.stats import chisquare

from complab.tasks.puzzle import Clue, all_items, categories, count_solutions
from complab.tasks.registry import TASKS
from tests.tasks.traces import draw

PUZZLE = TASKS["puzzle"]


def clues_of(body):
    return re.findall(r"#\d+ (\w+) (\w+) (\w+)", body)


def solutions(houses, clues):
    """Up to two solutions, each as the house of every item, found by a SAT solver."""
    places = range(houses)
    number = {pair: n for n, pair in enumerate(itertools.product(all_items(houses), places), 1)}
    clauses = []
    for items in categories(houses).values():
        rows = [[number[item, place] for place in places] for item in items]
        for line in [*rows, *zip(*rows, strict=True)]:
            clauses += [list(line), *([-a, -b] for a, b in itertools.combinations(line, 2))]
    for (first, relation, second), a, b in itertools.product(clues, places, places):
        if not {"with": a == b, "left": a == b - 1, "right": a == b + 1}[relation]:
            clauses.append([-number[first, a], -number[second, b]])
    with Minisat22(bootstrap_with=clauses) as solver:
        models = itertools.islice(solver.enum_models(), 2)
        return [{item: place for (item, place), n in number.items() if model[n - 1] > 0} for model in models]


@pytest.mark.parametrize("houses", [3, 4, 5])
def test_a_puzzle_has_one_solution_and_no_clue_to_spare(houses):
    for sample, (body, answer) in enumerate(draw(PUZZLE(houses=houses), 40)):
        clues, asked = clues_of(body), body.split()[-1]
        (house,) = solutions(houses, clues)
        assert house[answer] == house[asked]
        assert answer in categories(houses)["nation"]
        assert PUZZLE.solve(body) == answer
        assert {asked, "with", answer} not in map(set, clues)
        if sample < 5:
            assert {len(solutions(houses, set(clues) - {clue})) for clue in clues} == {2}


ITEMS = st.sampled_from(all_items(3))


@given(st.lists(st.builds(Clue, ITEMS, st.sampled_from(["with", "left", "right"]), ITEMS), max_size=6))
def test_any_clues_are_counted_as_a_sat_solver_counts_them(clues):
    assert count_solutions(3, clues) == len(solutions(3, clues))


def test_every_owner_is_equally_likely():
    owners = Counter(answer for _, answer in draw(PUZZLE(houses=3), 600))
    assert len(owners) == 3
    assert chisquare(list(owners.values())).pvalue > 0.001


def test_the_same_facts_are_one_problem():
    problem = PUZZLE.problem("3 houses #1 red left dog #2 Brit with cat whose fish")
    assert problem == PUZZLE.problem("3 houses #1 cat with Brit #2 dog right red whose dog")
    assert problem != PUZZLE.problem("3 houses #1 red right dog #2 Brit with cat whose fish")
