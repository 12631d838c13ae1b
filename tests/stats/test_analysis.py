import json
import math
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from complab.columns import COLUMNS
from complab.errors import InputError
from complab.stats.analysis import analyze_table
from tests.stats.tables import BUDGETS, rows, step, table

FINE = tuple(round(800 * 1.1**power) for power in range(20))


def verdict_of(*curves, **options):
    (verdict,) = analyze_table(table(*curves), **options).verdicts
    return verdict


def requirement_of(curve):
    (requirement,) = analyze_table(table(curve)).requirements
    return requirement


@pytest.mark.parametrize(
    ("whole", "expected"),
    [
        (step("whole", 1, budgets=(1, 2, 4)), "H1"),
        (step("whole", 300), "H2"),
        (step("whole", 2000, budgets=FINE), "H3"),
        (step("whole", 20_000), "H4"),
        (step("whole", math.inf), "H4"),
    ],
)
def test_each_region_is_found(whole, expected):
    verdict = verdict_of(whole, step("a", 1300, budgets=FINE), step("b", 1500, budgets=FINE))
    assert (verdict.hypothesis, verdict.conclusive) == (expected, True)
    assert verdict.regions.largest == pytest.approx(1500, rel=0.05)
    assert verdict.regions.total == pytest.approx(2800, rel=0.05)


def test_the_constant_moves_the_edge_of_h1():
    assert verdict_of(step("whole", 300), step("a", 5000), constant=1000).hypothesis == "H1"


def test_equal_needs_are_inconclusive():
    verdict = verdict_of(step("whole", 1000), step("a", 1000))
    assert not verdict.conclusive
    assert verdict.probabilities["H4"] == pytest.approx(0.5, abs=0.01)
    assert verdict.ratio_to_sum.low < 1 < verdict.ratio_to_sum.high


def test_unanimous_runs_give_the_last_budget_as_a_bound():
    never, always = requirement_of(step("a", math.inf)), requirement_of(step("a", 1))
    assert (never.censored, never.samples, never.low, never.high) == ("above", None, BUDGETS[-1], None)
    assert (always.censored, always.samples, always.low, always.high) == ("below", None, None, BUDGETS[0])


def test_bounds_decide_when_they_do_not_overlap():
    verdict = verdict_of(
        rows("whole", {1_600_000: [0.7] * 3}), rows("a", {10_000: [1.0] * 3}), rows("b", {190_000: [1.0] * 3})
    )
    assert (verdict.hypothesis, verdict.conclusive, verdict.regions.from_bounds) == ("H4", True, True)
    assert (verdict.ratio_to_sum.value, verdict.ratio_to_sum.high) == (None, None)
    assert 1 < verdict.ratio_to_sum.low <= 8


@pytest.mark.parametrize(
    "curves",
    [
        pytest.param([step("whole", 300), rows("a", {10**6: [1.0] * 5})], id="sub-task far above"),
        pytest.param([step("whole", 1), step("a", 20_000)], id="H1 is not excluded"),
        pytest.param([step("whole", math.inf, budgets=(100, 200)), step("a", 20_000)], id="stopped early"),
        pytest.param([step("whole", math.inf), step("a", math.inf)], id="nothing learned"),
    ],
)
def test_a_verdict_that_the_bounds_leave_open_is_never_conclusive(curves):
    verdict = verdict_of(*curves)
    assert not verdict.conclusive
    assert any("lean on the prior" in text for text in verdict.warnings)


def test_a_small_bound_in_the_sum_still_allows_a_ratio():
    estimate = verdict_of(step("whole", 40_000), step("a", 10_000), step("b", 1)).ratio_to_sum
    assert estimate.value == pytest.approx(4, rel=0.05)


def test_an_arm_uses_its_own_subtask_rows_where_it_has_them():
    verdict = verdict_of(
        step("whole", 3000, arm="tuned"), step("a", 200, arm="tuned"), step("a", 30_000), step("b", 200)
    )
    assert [(part.task, part.arm) for part in verdict.subtasks] == [("a", "tuned"), ("b", "alone")]
    assert verdict.hypothesis == "H4"


def test_each_axis_value_has_its_own_verdict_and_empty_cells_match_all():
    analysis = analyze_table(
        table(
            step("whole", 300, **{"axis.hops": 2}),
            step("whole", 30_000, **{"axis.hops": 10}),
            step("a", 3000),
            step("b", 200),
            step("b", 400, **{"axis.hops": 10}),
        )
    )
    assert [(v.axes, v.hypothesis) for v in analysis.verdicts] == [({"hops": 2}, "H2"), ({"hops": 10}, "H4")]
    assert [v.subtasks[1].axes for v in analysis.verdicts] == [{}, {"hops": 10}]
    assert '"axes": {"hops": 2}' in json.dumps(analysis.to_json())


@pytest.mark.parametrize(
    ("curves", "reason"),
    [
        ([step("whole", 300)], "no sub-task rows"),
        ([step("a", 300)], "no composed rows"),
        ([step("whole", 300), step("a", 300, arm="other")], "no sub-task rows in its arm"),
        ([rows("whole", {100: [np.nan]}), step("a", 300)], "none of its runs has finished"),
        ([step("whole", 300), step("a", 300), rows("b", {100: [np.nan]})], "no run of sub-task b"),
        ([step("whole", 300, **{"axis.n": 1}), step("a", 300, **{"axis.n": 2})], "no rows for these axis"),
    ],
)
def test_a_missing_verdict_is_explained(curves, reason):
    analysis = analyze_table(table(*curves))
    assert (len(analysis.requirements), analysis.verdicts) == (len(curves), ())
    assert any(reason in text for text in analysis.warnings)


def test_missing_runs_are_not_failures_and_diverged_runs_are():
    plain = requirement_of(step("a", 1000))
    extra = {1600: [np.nan] * 5}
    crashed = requirement_of(step("a", 1000) + rows("a", extra, status="failed"))
    diverged = requirement_of(step("a", 1000) + rows("a", extra, status="diverged"))
    assert (crashed.samples, crashed.runs, crashed.missing) == (plain.samples, 50, 5)
    assert (diverged.runs, diverged.missing) == (55, 0)
    assert diverged.samples > plain.samples


def test_a_curve_without_results_has_no_numbers():
    entry = requirement_of(rows("a", {100: [np.nan]})).to_json()
    assert [entry[key] for key in ("samples", "low", "high", "censored", "runs")] == [None] * 4 + [0]


def test_a_single_row_is_a_bound():
    requirement = requirement_of(rows("a", {500: [0.95]}))
    assert (requirement.censored, requirement.high, requirement.curve) == ("below", 500, None)


def test_an_empty_table_says_so():
    assert analyze_table(pd.DataFrame(columns=list(COLUMNS))).warnings == ("The table has no rows.",)


def test_a_run_id_counts_once_in_a_curve_and_shared_arms_are_not_compared():
    def named(arm):
        return [row | {"run_id": f"{row['budget']}-{row['seed']}"} for row in step("a", 1000, arm=arm)]

    waiting = [row | {"status": "waiting", "accuracy": np.nan} for row in named("alone")]
    analysis = analyze_table(table(waiting, named("alone"), named("alone"), named("mixed")))
    assert [(found.runs, found.missing) for found in analysis.requirements] == [(50, 0), (50, 0)]
    assert analysis.comparisons == ()


def test_arms_are_compared_with_alone_as_the_baseline():
    analysis = analyze_table(
        table(step("a", 300, arm="adapted"), step("a", 2400), step("a", 1e9, arm="weak"))
    )
    found = {(entry.arm, entry.baseline): entry for entry in analysis.comparisons}
    assert set(found) == {("adapted", "alone"), ("weak", "alone"), ("weak", "adapted")}
    better, worse = found["adapted", "alone"], found["weak", "alone"]
    assert better.ratio.value == pytest.approx(1 / 8, rel=0.05)
    assert better.ratio.low < 1 / 8 < better.ratio.high < 1
    assert (worse.ratio.value, worse.ratio.high) == (None, None)
    assert 10 < worse.ratio.low < 32
    assert (better.probability_fewer, worse.probability_fewer) == pytest.approx((1, 0), abs=0.01)


def test_two_lower_bounds_have_no_ratio():
    (found,) = analyze_table(table(step("a", 1e9), step("a", 1e9, arm="other"))).comparisons
    assert (found.ratio.value, found.ratio.low, found.ratio.high, found.probability_fewer) == (None,) * 4


def test_arms_are_compared_only_at_matching_axis_values():
    curves = [step("a", 300, arm=arm, **{"axis.n": n}) for arm in ("alone", "other") for n in ("x", "y")]
    comparisons = analyze_table(table(*curves, step("a", 300))).comparisons
    assert [found.axes for found in comparisons] == [{"n": "x"}, {"n": "y"}]


@pytest.mark.parametrize(
    ("curves", "message"),
    [
        ([step("whole", 300), step("other", 300, role="composed")], "2 composed tasks: other, whole"),
        ([step("whole", 300), step("whole", 300, role="subtask")], "Give it one role"),
    ],
)
def test_unclear_roles_are_refused(curves, message):
    with pytest.raises(InputError, match=message):
        analyze_table(table(*curves))


@pytest.mark.parametrize("options", [{"target": 95}, {"target": 0}, {"target": math.nan}, {"constant": 0}])
def test_impossible_options_are_refused(options):
    with pytest.raises(InputError):
        analyze_table(table(step("a", 300)), **options)


def test_the_json_follows_the_contract_whatever_the_row_order():
    rng = np.random.default_rng(0)
    curves = [
        rows(
            task,
            {b: rng.uniform(0.85 + i / 80, 1, 3) for i, b in enumerate(BUDGETS)},
            arm=arm,
            **{"axis.n": n},
        )
        for task in ("whole", "a", "b")
        for arm in ("alone", "mixed")
        for n in (1, 2, 3)
    ]
    found = analyze_table(table(*curves)).to_json()
    assert found == analyze_table(table(*curves).sample(frac=1, random_state=0)).to_json()
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    assert (found["format_version"], found["target"]) == (1, 0.95)
    assert {"family", "task", "arm", "samples", "low", "high", "censored"} <= set(found["requirements"][0])
    assert {"family", "arm", "hypothesis", "conclusive", "probabilities", "warnings"} <= set(
        found["verdicts"][0]
    )


def test_the_fitted_line_follows_the_median_run_and_never_falls():
    line = requirement_of(rows("a", {100: [0.1, 0.2, 0.9], 1000: [0, 0.8, 0.9], 10_000: [0.97, 1, 1]})).curve
    assert (line.x[0], line.x[-1], line.y[0], line.y[-1]) == pytest.approx((100, 10_000, 0.2, 1))
    assert np.interp(1000, line.x, line.y) == pytest.approx(0.8, abs=0.01)
    assert np.all(np.diff(line.y) >= 0)
    assert np.all((line.low <= line.y) & (line.y <= line.high))
    assert requirement_of(rows("a", {100: [0.6], 1000: [0.4]})).curve.y == pytest.approx(0.5)


def test_the_published_results_point_to_h4(reference_data):
    verdicts = analyze_table(pd.read_csv(reference_data / "published_results.csv")).verdicts
    assert [verdict.hypothesis for verdict in verdicts] == ["H4"] * 8
    bounds = [(v.composed.censored, v.composed.low) for v in verdicts if v.family == "mul"]
    assert bounds == [("above", 1_600_000)] * 2


def test_the_statistics_import_neither_torch_nor_scipy():
    code = "import sys, complab.stats.analysis, complab.stats.search\n"
    code += "print({'torch', 'scipy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
