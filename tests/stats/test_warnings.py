import math

import numpy as np
import pytest

from complab.report.wording import headline, verdict_text
from complab.stats.analysis import analyze_table
from tests.stats.tables import rows, step, table

PASS, FAIL = [1.0] * 4, [0.3] * 4
HALF = [1.0, 1.0, 0.3, 0.3]


def warnings_of(whole, part=None):
    (verdict,) = analyze_table(table(whole, part or step("a", 300))).verdicts
    return verdict.warnings


def test_a_clean_sweep_has_none():
    whole = step("whole", 5000, improving=False, status="done", overlap=0.0, **{"mixed.a": 0.95})
    assert warnings_of(whole) == ()


@pytest.mark.parametrize(
    ("whole", "expected"),
    [
        (step("whole", 5000, **{"mixed.a": 0.5}), "(30 had not learned their sub-tasks)"),
        (step("whole", 5000, **{"mixed.a": 0.5}), "H4 is not conclusive"),
        (step("whole", 5000, overlap=0.3), "50 of 50 runs were trained on some of their test problems"),
        (
            step("whole", 5000, improving=True),
            "30 of 30 runs that missed the target were cut short (30 ran out of steps with an unknown",
        ),
        (rows("whole", {1000: FAIL, 2000: PASS, 4000: PASS, 8000: FAIL}), "success falls again"),
        (rows("whole", {1000: [0.3], 2000: [1.0], 4000: [1.0], 8000: [0.9]}), "success falls again"),
        (rows("whole", {1000: FAIL, 2000: HALF, 4000: HALF, 8000: HALF}), "levels off near one half"),
        (
            step("whole", 5000) + rows("whole", {10: [np.nan]}, status="running"),
            "1 of 51 runs are unfinished",
        ),
        (step("whole", 5000) + rows("whole", {10: [np.nan]}, status="failed"), "1 of 51 runs crashed"),
        (step("whole", 5000) + rows("whole", {10: [np.nan]}), "1 of 51 runs have no accuracy"),
        (
            step("whole", 1, budgets=[6400, 12_800])
            + rows("whole", {200: [0] * 5, 3200: [0] * 5}, status="diverged"),
            "10 of 20 runs diverged",
        ),
        (step("whole", 5000, overlap=0.001), "test problems, up to 0.1% of them"),
        (rows("whole", {1000: [0.3], 2000: [1.0]}), "reaches below the smallest budget, 1K"),
        (rows("whole", {1000: [0.3], 2000: [1.0]}), "reaches above the largest budget, 2K"),
        (rows("whole", {1000: [0.3]}), "the bound rests on one run at 1K"),
        (
            rows("whole", {50: FAIL, 100: [0.92] * 4, 3200: [0.92] * 4, 6400: PASS}),
            "H2 at 0.9, H4 at 0.95, H4 at 0.99",
        ),
    ],
)
def test_trouble_with_the_composed_task_reaches_the_verdict(whole, expected):
    assert any(expected in text for text in warnings_of(whole))


def test_a_subtask_that_was_not_learned_is_pointed_out():
    assert (
        "a (alone) was not learned at any budget" in warnings_of(step("whole", 5000), step("a", math.inf))[0]
    )


def test_what_cannot_change_the_answer_is_no_warning():
    assert warnings_of(step("whole", 5000), step("a", 1)) == ()
    assert warnings_of(step("whole", 5000) + rows("whole", {10: [0.0]}, status="diverged")) == ()
    unlearned_in_passes = [
        row | {"mixed.a": 0.5 if row["accuracy"] == 1 else 1.0} for row in step("whole", 5000)
    ]
    assert warnings_of(unlearned_in_passes) == ()


def verdict_of(*curves):
    (verdict,) = analyze_table(table(*curves)).verdicts
    return verdict.hypothesis, verdict.conclusive


@pytest.mark.parametrize(("need", "verdict"), [(5000, ("H4", False)), (200, ("H2", True))])
def test_only_a_verdict_that_more_subtasks_could_not_undo_stands_without_them(need, verdict):
    curves = step("whole", need), step("a", 1000)
    assert verdict_of(*curves) == (verdict[0], True)
    assert verdict_of(*curves, step("b", 300, arm="other")) == verdict
    assert warnings_of(curves[0], curves[1] + step("b", 300, arm="other"))[0].count(" b.") == 1
    of_builtin = step("mul", need, family="mul", role="composed"), step("add", 1000, family="mul")
    assert verdict_of(*of_builtin) == verdict


@pytest.mark.parametrize(("overlap", "conclusive"), [(0, True), (0.1, True), (0.3, False), (1, False)])
def test_a_verdict_is_conclusive_only_if_it_holds_on_unseen_problems(overlap, conclusive):
    # At worst, 0.96 overall is 0.956 on the unseen 90%, and 0.943 on the unseen 70%.
    whole = rows("whole", {100: FAIL, 200: [0.96] * 4, 800: [0.96] * 4, 51_200: PASS}, overlap=overlap)
    analysis = analyze_table(table(whole, step("a", 3000)))
    assert [(each.hypothesis, each.conclusive) for each in analysis.verdicts] == [("H2", conclusive)]
    assert ("were trained on" in headline(analysis)) == (overlap > 0)


@pytest.mark.parametrize(
    ("need", "validated", "part_validated", "verdict"),
    [
        (4, 0, 0, ("H1", True)),
        (4, 5, 500, ("H1", True)),
        (4, 500, 500, ("H1", False)),
        (32, 500, 500, ("H2", True)),
        (32, 100, 20, ("H2", True)),
        (32, 500, 20, ("H2", False)),
        (2000, 500, 20, ("H4", True)),
    ],
)
def test_a_claim_of_few_samples_must_not_lean_on_validation_problems(
    need, validated, part_validated, verdict
):
    budgets = [2**doublings for doublings in range(13)]
    whole = step("whole", need, budgets, validation_size=validated)
    assert verdict_of(whole, step("a", 256, budgets, validation_size=part_validated)) == verdict


LIMIT = {"stopped": "limit", "train_accuracy": 1.0}


@pytest.mark.parametrize(
    ("accuracy", "columns", "conclusive"),
    [
        (0.2, {}, True),
        (0.2, LIMIT, True),
        (0.94, LIMIT, True),
        (0.2, {"stopped": "limit"}, False),
        (0.2, {**LIMIT, "max_steps": 64_000}, True),
        (0.2, {**LIMIT, "max_steps": 64_000, "steps": 500}, False),
        (0.2, {**LIMIT, "train_accuracy": 0.95, "improving": True}, True),
        (0.2, {**LIMIT, "train_accuracy": 0.94}, False),
        (0.2, {"improving": True}, False),
        (0.2, {"train_accuracy": 0.9}, False),
        (0.2, {**LIMIT, "stopped": "converged", "max_steps": 64_000}, False),
        (0.2, {**LIMIT, "stopped": "converged", "max_steps": 64_000, "steps": 8000}, False),
        (0.2, {**LIMIT, "stopped": "converged", "max_steps": 64_000, "steps": 64_000}, True),
        (0.2, {"stopped": "converged", "train_accuracy": 0.1, "max_steps": 4000, "steps": 4000}, False),
        (0.2, {"stopped": "success", "sweep_target": 0.95}, True),
        (0.9, {"stopped": "success", "sweep_target": 0.95}, False),
        (0.2, {"stopped": "converged", "first_stage_cut": 0}, True),
        (0.2, {"stopped": "converged", "first_stage_cut": 1}, False),
    ],
)
def test_a_verdict_is_conclusive_only_if_it_holds_however_cut_runs_would_end(accuracy, columns, conclusive):
    def slow(task):
        return rows(task, {100: [accuracy] * 6, 3200: [accuracy] * 6, 6400: PASS, 12_800: PASS}, **columns)

    assert verdict_of(slow("whole"), step("a", 800)) == ("H4", conclusive)
    assert verdict_of(step("whole", 800), slow("a")) == ("H2", conclusive)


def test_runs_that_stopped_at_a_lower_target_say_nothing_about_a_higher_one():
    def stopped(task):
        outcomes = {100: [0.9] * 6, 3200: [0.9] * 6, 6400: PASS, 12_800: PASS}
        return rows(task, outcomes, stopped="success", sweep_target=0.8)

    assert not verdict_of(stopped("whole"), step("a", 800))[1]
    assert not verdict_of(step("whole", 800), stopped("a"))[1]
    (part,) = analyze_table(table(stopped("a"))).requirements
    assert (part.low or 0) < 100 and part.high > 3200
    assert "Train with `target: 0.95`" in " ".join(part.warnings)


def test_cut_runs_that_could_not_change_a_verdict_leave_it_conclusive():
    assert verdict_of(step("whole", 20_000), step("a", 800, improving=True)) == ("H4", True)


def test_runs_from_one_first_stage_are_not_independent():
    def found(stage, **columns):
        staged = [row | {"first_stage": stage(row)} for row in step("a", 800, **columns)]
        (part,) = analyze_table(table(staged)).requirements
        return part.high / part.low, " ".join(part.warnings)

    own, by_seed, one = found(str), found(lambda row: f"s{row['seed']}"), found(lambda row: "s")
    assert own == found(lambda row: "")
    assert own[0] < by_seed[0] < one[0] / 2
    assert "50 runs start from one first stage" in one[1]
    assert "no `first_stage` says" in found(lambda row: "", other_samples=500)[1]
    assert found(lambda row: "", other_samples=500, first_stage_cut=0) == own
    assert not found(lambda row: "", other_samples=500, **{"mixed.b": 1.0})[1]


def test_leaks_in_a_subtask_do_not_prove_h4():
    assert verdict_of(step("whole", 5000), step("a", 300, overlap=1.0)) == ("H4", False)


@pytest.mark.parametrize(("status", "conclusive"), [("running", False), ("waiting", True)])
def test_successes_that_finish_first_do_not_settle_a_verdict(status, conclusive):
    early = rows("whole", {100: FAIL, 200: [1.0] * 2, 400: [1.0] * 2, 800: [1.0] * 2, 25_600: PASS})
    late = rows("whole", {budget: [np.nan] * 6 for budget in (200, 400, 800)}, status=status)
    assert verdict_of(early, late, step("a", 3000)) == ("H2", conclusive)


@pytest.mark.parametrize(
    "accuracies",
    [
        pytest.param({1000: FAIL, 2000: HALF, 4000: PASS}, id="a steady rise"),
        pytest.param({1000: FAIL, 2000: [1.0], 2500: [0.9], 4000: PASS, 16_000: PASS}, id="close neighbours"),
        pytest.param({1000: FAIL, 2000: PASS, 4000: PASS, 8000: [1, 1, 1, 0.3]}, id="one stuck run"),
    ],
)
def test_ordinary_noise_is_not_called_a_fall_or_a_plateau(accuracies):
    assert not [text for text in warnings_of(rows("whole", accuracies)) if "success" in text]


@pytest.mark.parametrize(("train_accuracy", "count"), [(0.94, 1), (0.95, 0), (np.nan, 0)])
def test_failures_that_never_fitted_are_not_blamed_on_the_data(train_accuracy, count):
    found = warnings_of(step("whole", 5000, train_accuracy=train_accuracy))
    assert sum("30 of 30 runs" in text and "own training set" in text for text in found) == count


@pytest.mark.parametrize(
    ("family", "task", "count"),
    [("qbf", "qbf", 0), ("mine", "mine", 0), ("hss", "hss", 1), ("f", "whole", 1)],
)
def test_missing_subtasks_are_a_warning_unless_the_family_is_meant_to_have_none(family, task, count):
    assert len(analyze_table(table(step(task, 5000, role="composed", family=family))).warnings) == count


def from_stages(accuracies):
    """Runs on 1 to 10 samples, which all score as their seed's first stage does."""
    runs = rows("whole", dict.fromkeys((1, 2, 5, 10), accuracies))
    staged = [run | {"first_stage": f"s{run['seed']}"} for run in runs]
    return analyze_table(table(staged, step("a", 300))).verdicts[0]


@pytest.mark.parametrize(("passing", "conclusive"), [(3, False), (4, False), (5, True)])
def test_h1_counts_each_first_stage_once(passing, conclusive):
    verdict = from_stages([0.99] * passing + [0.5] * (5 - passing))
    assert (verdict.hypothesis, verdict.conclusive) == ("H1", conclusive)
    assert any("too few first stages" in text for text in verdict.warnings) != conclusive


def test_misses_on_a_few_samples_lean_to_no_hypothesis():
    assert verdict_text(from_stages([0.5] * 5)) == "?"
