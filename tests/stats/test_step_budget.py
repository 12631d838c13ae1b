"""N* and verdicts are stated for a step budget T."""

import pytest

import complab
from complab.report.tables import build_tables
from complab.report.wording import headline, step_trends
from complab.stats.analysis import analyze_table
from tests.stats.tables import rows, step, table

AT_T = {"stopped": "limit", "train_accuracy": 1.0, "max_steps": 8000, "steps": 8000}


def over_time(task, needs, **columns):
    """Runs whose N* is `needs` within 2,000, 4,000 and 8,000 steps."""
    return [
        last | {"accuracy_at.2000": first["accuracy"], "accuracy_at.4000": second["accuracy"]}
        for first, second, last in zip(*(step(task, n, **AT_T | columns) for n in needs), strict=True)
    ]


@pytest.mark.parametrize(
    ("columns", "limit", "words"),
    [
        (AT_T, 8000, "within 8,000 steps."),
        ({"stopped": "limit", "steps": 500, "train_accuracy": 1.0}, 500, "within 500 steps."),
        ({"steps": 500}, None, "as trained."),
        ({"max_steps": -1}, None, "as trained."),
        ({"max_steps": "many"}, None, "as trained."),
    ],
)
def test_every_result_says_its_step_budget(columns, limit, words):
    analysis = complab.analyze(table(step("whole", 5000, **columns), step("a", 300, **columns)))
    found = analysis.to_json()
    assert [each["max_steps"] for each in found["requirements"] + found["verdicts"]] == [limit] * 3
    assert headline(analysis).endswith(words) and analysis.verdicts[0].conclusive
    assert complab.figure(analysis, "requirements").get_supxlabel() == f"Runs are judged {words}"
    for each in build_tables(analysis):
        assert {row[each.header.index("T")] for row in each.rows} == {f"{limit:,}" if limit else "as trained"}
    assert all(each.title.endswith(words[:-1]) for each in build_tables(analysis, brief=True))


def test_a_figure_names_the_few_curves_with_another_step_budget():
    curves = [step(task, 800, arm=arm, **AT_T) for task in ("whole", "a") for arm in ("alone", "other")]
    curves[0] = step("whole", 800, **AT_T | {"max_steps": 64_000, "steps": 64_000})
    assert complab.figure(complab.analyze(table(*curves)), "requirements").get_supxlabel().replace(
        "\n", " "
    ) == ("Runs are judged within 8,000 steps, but those of whole (alone) within 64,000 steps.")


def test_many_arms_with_one_step_budget_are_not_listed():
    curves = [step("whole", 800, arm=f"a-long-name-{number}", **AT_T) for number in range(4)]
    other = step("whole", 800, arm="other", **AT_T | {"max_steps": 64_000, "steps": 64_000})
    assert headline(complab.analyze(table(*curves, other))).endswith(
        "Runs are judged within 8,000 steps, but those of whole (other) within 64,000 steps."
    )


def test_scaling_laws_and_generalisations_say_their_step_budget_in_json():
    curves = (step("whole", 300 * n, **AT_T | {"axis.n": n, "accuracy.longer": 0.1}) for n in (1, 2))
    found = analyze_table(table(*curves)).to_json()
    assert [each["max_steps"] for each in found["scalings"]] == [[8000, 8000]]
    assert [each["max_steps"] for each in found["generalisations"]] == [8000, 8000]


def test_a_miss_within_fewer_steps_than_the_rest_of_its_curve_decides_nothing():
    short = step("whole", 5000, budgets=[100, 3200], **AT_T | {"max_steps": 1000, "steps": 1000})
    long = step("whole", 5000, budgets=[6400, 12_800], **AT_T)
    (verdict,) = analyze_table(table(short, long, step("a", 800, **AT_T))).verdicts
    assert (verdict.max_steps, verdict.hypothesis, verdict.conclusive) == (8000, "H4", False)
    assert any("differ in their step budget, from 1000 to 8000" in text for text in verdict.warnings)


@pytest.mark.parametrize(
    ("need", "hypothesis", "conclusive_at"),
    [(50_000, "H4", [4000, 8000]), (200, "H2", [8000, 16_000]), (3200, "H3", [8000])],
)
@pytest.mark.parametrize("effort", [("max_steps", "steps"), ("tuning_trials",)])
def test_unequal_steps_or_tuning_must_work_against_a_verdict(effort, need, hypothesis, conclusive_at):
    whole = step("whole", need, **AT_T | dict.fromkeys(effort, 8000))
    for limit in (4000, 8000, 16_000):
        parts = [step(task, 800, **AT_T | dict.fromkeys(effort, limit)) for task in "abcdefgh"]
        (verdict,) = analyze_table(table(whole, *parts)).verdicts
        assert (verdict.hypothesis, verdict.conclusive) == (hypothesis, limit in conclusive_at)


@pytest.mark.parametrize(
    ("columns", "conclusive"),
    [
        ({"train_accuracy_at.2000": 0.96, "train_accuracy_at.4000": 1.0}, [True, True]),
        ({"train_accuracy_at.2000": 0.5, "train_accuracy_at.4000": 1.0}, [False, True]),
        ({"fitted_step": 3000}, [False, True]),
    ],
)
def test_the_verdicts_at_a_quarter_and_half_of_the_steps_stand_beside_it(columns, conclusive):
    curves = over_time("whole", (20_000, 20_000, 200), **columns), over_time("a", [1600] * 3, **columns)
    analysis = analyze_table(table(*curves))
    (verdict,) = analysis.verdicts
    assert (verdict.hypothesis, verdict.conclusive) == ("H2", True)
    assert [(each.max_steps, each.hypothesis) for each in verdict.earlier] == [(2000, "H4"), (4000, "H4")]
    assert [each.conclusive for each in verdict.earlier] == conclusive
    assert build_tables(analysis)[-1].rows[0][-1].endswith("(2,000), H4 (4,000)")


def test_fixed_length_runs_give_no_earlier_verdict():
    (verdict,) = analyze_table(table(over_time("whole", [5000] * 3), step("a", 300, **AT_T))).verdicts
    assert verdict.earlier == ()


@pytest.mark.parametrize(
    ("needs", "columns", "falling", "words"),
    [
        ((6400, 3200, 800), {}, True, "is still falling"),
        ((1e9, 1e9, 800), {}, True, "over 51.2K within 4,000 steps"),
        ((6400, 800, 800), {}, False, "levelled off"),
        ((1e9, 1e9, 1e9), {}, None, "cannot show"),
        ((800, 800, 800), {"stopped": "converged", "steps": 5000}, None, "cannot show"),
    ],
)
def test_a_sentence_says_whether_the_requirement_is_still_falling(needs, columns, falling, words):
    analysis = analyze_table(table(over_time("whole", needs, **columns)))
    assert analysis.requirements[0].falling is falling
    assert words in step_trends(analysis)[0][1]


def test_a_cycle_end_just_before_the_step_budget_does_not_hide_a_fall():
    runs = over_time("whole", (6400, 800, 800), max_steps=4096, steps=4096)
    (found,) = analyze_table(table(runs)).requirements
    assert found.falling and list(found.by_steps) == [2000, 4096]


@pytest.mark.parametrize(("supply", "is_used"), [(71_000, True), (500, False), ("plenty", False)])
def test_an_interval_ends_at_the_problems_that_exist(supply, is_used):
    runs = {16_000: [0.3], 32_000: [0.8], 64_000: [0.96]}
    free, held = (
        analyze_table(table(rows("whole", runs, **c))).requirements[0] for c in ({}, {"supply": supply})
    )
    assert free.high > 71_000
    assert (held.samples, held.high) == (free.samples, supply if is_used else free.high)


def test_shares_of_a_total_end_at_that_total():
    shares = table(rows("whole", {0.25: [0.3], 0.5: [0.8], 1.0: [0.96]}))
    assert complab.analyze(shares, total=64_000).requirements[0].high == 64_000
