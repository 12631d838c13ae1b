import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from complab.stats import search as searching
from complab.stats.analysis import analyze_table
from complab.stats.curves import FinishedRun, split_families
from complab.stats.search import Stop, lattice
from complab.stats.verdicts import is_settled
from tests.stats.tables import rows, step, table


def next_budget(known, pending, low, high, **options):
    """`known` holds (budget, accuracy), with None for a crash."""
    finished = [FinishedRun(budget, 0, accuracy) for budget, accuracy in known if accuracy is not None]
    crashed = [budget for budget, accuracy in known if accuracy is None]
    return searching.next_budget(finished, pending, low, high, crashed=crashed, **options)


def search(learner, window=2, low=100, high=64_000, **options):
    runs = []
    while True:
        seen = max(0, len(runs) - window + 1)
        found = next_budget(runs[:seen], [budget for budget, _ in runs[seen:]], low, high, **options)
        if isinstance(found, Stop):
            return runs, found.reason
        runs.append((found, learner(found)))


def needs(samples):
    return lambda budget: float(budget >= samples)


def as_rows(task, runs):
    return [row for budget, accuracy in runs for row in rows(task, {budget: [accuracy]})]


@pytest.mark.parametrize("window", [1, 4])
@pytest.mark.parametrize("need", [7, 3000, 3_000_000])
def test_the_analysis_reports_the_precision_that_the_search_stopped_at(need, window):
    runs, reason = search(needs(need), window, max_runs=80)
    (found,) = analyze_table(table(as_rows("a", runs))).requirements
    assert reason == "precision"
    assert found.low <= need <= found.high <= 2 * found.low


def test_it_stays_in_range_on_round_numbers_and_beats_a_grid():
    runs, _ = search(needs(3000))
    assert {budget for budget, _ in runs} <= set(lattice(100, 64_000))
    assert len(runs) <= 20


def test_accuracies_lead_it_to_a_smooth_curves_requirement_in_few_runs():
    runs, reason = search(lambda budget: max(0, 1 - 0.05 * (budget / 3000) ** -1.5))
    assert (reason, len(runs)) == ("precision", 9)  # the eight that it must have, and one in flight


def test_it_steps_above_its_range_when_narrow_passes_leave_the_interval_open():
    misses = [(8, 0.17), (40, 0.806), (64, 0.876), (100, 0.847)]
    known = [*misses, (64, 0.95), (125, 0.968), (320, 0.973), (320, 0.966)]
    (before,) = analyze_table(table(as_rows("a", known))).requirements
    budget = next_budget(known, [], 64, 320)
    (after,) = analyze_table(table(as_rows("a", [*known, (budget, 0.99)]))).requirements
    assert before.high is None
    assert budget > 320
    assert after.high is not None


def test_a_fine_precision_uses_the_finer_lattice():
    runs, reason = search(needs(3000), precision=1.2, max_runs=60)
    assert reason == "precision"
    assert 2800 in dict(runs)


@pytest.mark.parametrize(("need", "reason", "limit"), [(math.inf, "ceiling", 123_456), (1, "floor", 17)])
def test_it_ends_with_a_bound_at_a_hard_limit(need, reason, limit):
    runs, found = search(needs(need), floor=17, ceiling=123_456)
    assert found == reason
    assert sum(budget == limit for budget, _ in runs) >= 3


def test_the_caps_on_runs_hold():
    runs, reason = search(needs(3000), window=4, max_runs=5)
    assert (len(runs), reason) == (5, "max_runs")
    assert len(search(needs(3000), window=1, precision=1000, min_runs=11)[0]) == 11


def test_runs_in_flight_are_spread_out():
    first = [budget for budget, _ in search(needs(3000), window=4, max_runs=4)[0]]
    assert len(set(first)) == 4


def test_crashes_are_no_evidence():
    runs, reason = search(lambda budget: None, window=1)
    assert (len(runs), reason) == (3, "crashes")
    known = [(200, 0.1), (6400, 1.0)]
    assert next_budget([*known, (1000, None)], [], 100, 64_000) == next_budget(known, [], 100, 64_000)


def test_a_budget_that_crashed_twice_is_avoided():
    known = [(200, 0.1), (400, 0.1), (6400, 1.0)]
    first_choice = next_budget(known, [], 100, 64_000)
    assert next_budget(known + [(first_choice, None)] * 2, [], 100, 64_000) not in (
        first_choice,
        Stop("crashes"),
    )


def test_the_lattice_is_round():
    assert lattice(1, 20) == [1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20]
    assert lattice(900, 2100) == [1000, 1250, 1600, 2000]


@pytest.mark.parametrize("options", [{"low": 0}, {"high": 5}, {"precision": 1}, {"floor": 9, "ceiling": 8}])
def test_impossible_settings_are_refused(options):
    with pytest.raises(ValueError, match="A search needs"):
        next_budget([], [], **{"low": 10, "high": 100} | options)


ranges = st.lists(st.integers(1, 10**6), min_size=2, max_size=2).map(sorted)


@settings(max_examples=20)
@given(ranges, ranges, st.lists(st.sampled_from([0.0, 1.0, None]), min_size=6, max_size=6))
def test_budgets_respect_the_hard_limits_and_ignore_the_order_of_results(span, limits, outcomes):
    upcoming = iter(outcomes)
    options = {"low": span[0], "high": span[1], "floor": limits[0], "ceiling": limits[1]}
    runs, _ = search(lambda budget: next(upcoming), max_runs=6, **options)
    assert runs
    assert all(type(budget) is int and limits[0] <= budget <= limits[1] for budget, _ in runs)
    assert next_budget(runs, [], **options) == next_budget(runs[::-1], [], **options)


def settled(whole, *parts, subtasks=()):
    curves = {curve.task: curve for curve in split_families(table(whole, *parts))["f"]}
    return is_settled(curves.pop("whole"), list(curves.values()), subtasks, 0.95, 10)


@pytest.mark.parametrize(
    ("whole", "expected"),
    [
        (step("whole", 20_000), True),
        (step("whole", 1000), False),
        (step("whole", 20_000, improving=True), False),
        (step("whole", 200), True),
        (step("whole", 200, overlap=1.0), False),
    ],
)
def test_a_verdict_is_settled_only_if_the_analysis_finds_it_conclusive(whole, expected):
    part = step("a", 1000)
    assert settled(whole, part) == analyze_table(table(whole, part)).verdicts[0].conclusive == expected


def test_no_verdict_is_settled_without_enough_runs_of_every_subtask():
    whole, part = rows("whole", {10**6: [0.0] * 6}), rows("a", {100: [1.0] * 6})
    assert settled(whole, part)
    assert not settled(whole, part, rows("b", {100: [1.0] * 5}))
    assert not settled(whole, part, subtasks=["a", "b"])
    assert not settled(whole[:5], part)
    assert not settled(whole)
