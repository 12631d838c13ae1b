"""Paired gains, samples in all, and N* by training length."""

import numpy as np
import pytest
from scipy import stats

from complab.report.tables import build_tables
from complab.stats.analysis import analyze_table
from tests.stats.tables import rows, step, table

BASE = {100: [0.31, 0.18, 0.25, 0.4], 400: [0.52, 0.66, 0.45, 0.6]}
BETTER = {100: [0.35, 0.24, 0.3, 0.44], 400: [0.6, 0.71, 0.52, 0.7], 900: [0.8]}


def comparison(better, base=None):
    (pair,) = analyze_table(table(base or rows("a", BASE), better[::-1])).comparisons
    return pair


def ends(estimate):
    return estimate.low, estimate.high


def test_the_gain_is_the_paired_t_interval_though_no_run_passes():
    pair = comparison(rows("a", BETTER, arm="b"))
    everything = stats.ttest_rel(BETTER[100] + BETTER[400], BASE[100] + BASE[400])
    assert ends(pair.accuracy_gain) == pytest.approx(everything.confidence_interval())
    assert pair.to_json()["accuracy_gain"]["value"] == pytest.approx(0.06125)
    assert [(gain.budget, gain.pairs) for gain in pair.gains] == [(100, 4), (400, 4)]
    for gain in pair.gains:
        expected = stats.ttest_rel(BETTER[gain.budget], BASE[gain.budget]).confidence_interval()
        assert ends(gain.accuracy_gain) == pytest.approx(expected)


def test_pairs_from_one_first_stage_count_once():
    by_seed = [row | {"first_stage": f"s{row['seed']}"} for row in rows("a", BETTER, arm="b")]
    means = (np.mean([arm[100], arm[400]], axis=0) for arm in (BETTER, BASE))
    assert ends(comparison(by_seed).accuracy_gain) == pytest.approx(
        stats.ttest_rel(*means).confidence_interval()
    )
    assert ends(comparison(rows("a", BETTER, arm="b", first_stage="s")).accuracy_gain) == (None, None)


def test_arms_without_a_pair_have_no_gain():
    assert comparison(rows("a", {900: [0.8]}, arm="b")).accuracy_gain is None
    shared = [rows("a", {100: [0.3]}, arm=arm, run_id="x") for arm in ("alone", "b")]
    assert comparison(shared[1] + rows("a", {900: [0.8]}, arm="b"), shared[0]).accuracy_gain is None


@pytest.mark.parametrize("other", [lambda budget: 8000, lambda budget: 2 * budget])
def test_other_samples_are_counted_beside_the_requirement_and_the_verdict(other):
    whole = [row | {"other_samples": other(row["budget"])} for row in step("whole", 200)]
    analysis = analyze_table(table(whole, step("a", 3000)))
    alone, part = analysis.requirements
    assert part.total_samples == pytest.approx(part.samples + other(part.samples))
    assert part.total.low == pytest.approx(part.low + other(part.low))
    assert analysis.to_json()["verdicts"][0]["total_samples"] == round(part.total_samples)
    assert alone.total_samples == alone.samples
    assert analyze_table(table(step("a", 3000, arm="mixed"))).requirements[0].total_samples is None
    assert {each.name for each in build_tables(analysis) if "In all" in each.header} == {
        "requirements",
        "verdicts",
    }


def test_the_requirement_under_each_cap_is_that_of_the_runs_capped_there():
    short, long = step("a", 6400), step("a", 800)
    runs = [
        final
        | {"accuracy_at.1000": early["accuracy"]}
        | ({} if early["accuracy"] == 1 else {"accuracy_at.2000": final["accuracy"]})
        for early, final in zip(short, long, strict=True)
    ]
    analysis = analyze_table(table(runs))
    expected = [analyze_table(table(each)).requirements[0].estimate for each in (short, long)]
    assert analysis.requirements[0].by_steps == dict(zip((1000, 2000), expected, strict=True))
    assert [row[-2] for each in build_tables(analysis) if each.name == "steps" for row in each.rows] == [
        "1,000",
        "2,000",
    ]
