"""A report opens with the arms compared, and says how they differ."""

import io
import json
import re
from dataclasses import replace

import pandas as pd
import pytest
from matplotlib.figure import Figure
from rich.console import Console

import complab
from complab.report.arms import comparison_headline, comparison_sentences
from complab.report.formats import print_analysis
from complab.report.notebook import Analysis
from complab.report.page import render_page
from complab.report.tables import build_tables
from tests.stats.tables import step, table

SETUP = {"model": "LLaMA", "parameters": 50_000, "optimizer": "Muon", "batch_size": 64, "max_steps": 8000}


def arm(name, need, tokens=2, **columns):
    runs = step("whole", need, arm=name, **SETUP | columns)
    return [run | {"budget_tokens": tokens * run["budget"]} for run in runs]


@pytest.fixture(scope="module")
def compared():
    mine = arm(
        "<mine>", 800, 20, model="Mamba", batch_size=256, parameters=51_000, tuned='{"model.dropout": 0.1}'
    )
    return complab.analyze(table(arm("llama", 3200), mine, step("a", 300, max_steps=8000)))


def test_the_terminal_and_the_page_open_with_the_comparison(compared):
    opening = r"needs 0\.25 \(.*\) times the samples and 2\.5 \(.*\) times the supervised tokens of llama"
    shown = io.StringIO()
    print_analysis(compared, Console(file=shown, width=500))
    first = shown.getvalue().splitlines()[0]
    assert re.search(f"<mine> {opening}", first)
    assert first.endswith(
        "differ in model (Mamba against LLaMA), batch size (256 against 64), "
        "tuned settings (model.dropout=0.1 against none)."
    )
    assert re.search(r"<mine> +Mamba +Muon +model.dropout=0.1 +51K +256", shown.getvalue())
    assert re.search(f"<h1>.*&lt;mine&gt; {opening}", render_page(compared, build_tables(compared), [], []))
    assert [each["tuned"] for each in compared.to_json()["requirements"]] == [{"model.dropout": 0.1}, {}, {}]


@pytest.mark.parametrize(
    ("names", "asked", "baseline"),
    [("z b c", None, "z"), ("z alone c", None, "alone"), ("z alone c", "c", "c"), ("z b c", "absent", "z")],
)
def test_arms_are_compared_with_the_one_asked_for_or_alone_or_the_first(names, asked, baseline):
    curves = (
        arm(name, need, compare_to=asked)
        for name, need in zip(names.split(), (200, 1600, 12_800), strict=True)
    )
    analysis = complab.analyze(table(*curves))
    sentences = [text for _, text in comparison_sentences(analysis)]
    assert len(sentences) == 2 and all(
        text.endswith(f"of {baseline}, within 8,000 steps.") for text in sentences
    )
    outcome = {
        "z": "more samples in 2",
        "alone": "fewer samples in 1, needs more samples in 1",
        "c": "fewer samples in 2",
    }
    assert comparison_headline(analysis).endswith(
        f"with {baseline}, the other arm needs {outcome[baseline]}."
    )


def test_arms_that_measure_only_a_subtask_are_compared_with_the_first():
    analysis = complab.analyze(table(step("a", 300, arm="z"), step("a", 900, arm="b")))
    assert [pair.baseline for pair in analysis.comparisons] == ["z"]
    (legend,) = complab.figure(analysis, "sample-efficiency").legends
    assert {"z", "b"} < {text.get_text() for text in legend.get_texts()}


def test_samples_of_other_tasks_are_pointed_out():
    arms = arm("alone", 3200, other_samples=0), arm("mixed", 200, other_samples=64_000)
    ((_, text),) = comparison_sentences(complab.analyze(table(*arms)))
    assert text.endswith("They differ in samples of other tasks (64K against 0).")
    (pair,) = complab.analyze(table(*arms)).comparisons
    mixed, alone = (part.samples for part in pair.parts)
    assert pair.ratio.high < 1 < pair.total_ratio.low < pair.total_ratio.value < pair.total_ratio.high
    assert pair.total_ratio.value == pytest.approx((mixed + 64_000) / alone, rel=1e-3)
    assert f"With those of other tasks, it needs {pair.total_ratio.value:.0f} (" in text


def test_arms_with_the_same_runs_have_a_ratio_of_one():
    arms = (
        [run | {"run_id": f"r{n}"} for n, run in enumerate(arm(name, 800))] for name in ("alone", "tuned")
    )
    analysis = complab.analyze(table(*arms))
    assert "tuned needs 1.0 (1.0 to 1.0) times the samples" in comparison_sentences(analysis)[0][1]
    assert "tuned needs" in render_page(analysis, build_tables(analysis), [], [])


def test_unequal_sizes_and_step_budgets_are_pointed_out():
    analysis = complab.analyze(
        table(arm("alone", 800), arm("big", 800, parameters=100_000, max_steps=16_000))
    )
    assert "parameters (100K against 50K), T (16,000 against 8,000)" in comparison_sentences(analysis)[0][1]


@pytest.mark.parametrize("cell", [True, -3.5, "{", "[1]", '{"a": NaN}', "[" * 5000, "$x$"], ids=range(7))
def test_foreign_columns_with_our_names_may_hold_anything(cell):
    columns = dict.fromkeys([*SETUP, "tuned", "compare_to", "supply", "steps"], cell)
    analysis = complab.analyze(table(step("whole", 800, **columns), step("whole", 3200, arm="b", **columns)))
    print_analysis(analysis, Console(file=io.StringIO()))
    found = json.loads(json.dumps(analysis.to_json(), allow_nan=False))
    assert [each["tuned"] for each in found["requirements"]] == [{}, {}]
    assert found["comparisons"][0]["ratio"]["value"] == pytest.approx(4, rel=0.05)
    assert len(analysis.to_frame("arms")) == 2


@pytest.mark.parametrize("name", ["model", "optimizer", "batch_size", "tuned", "compare_to", "supply"])
def test_such_columns_are_still_checked_for_conditions(name):
    runs = table(step("whole", 800, **{name: 1}), step("whole", 12_800, **{name: 2}))
    with pytest.raises(complab.InputError, match=f"column '{name}' splits a curve"):
        complab.analyze(runs.assign(seed=runs["seed"] + 10 * runs[name]))


def test_the_report_gives_what_tuning_tried_and_chose(analysis, sweep):
    trials = pd.DataFrame(
        {"task": "sort", "arm": "alone", "settings": json.dumps({"model.dropout": rate}), "budget": 1000}
        | {"seed": seed, "validation_accuracy": 0.5 + rate + seed / 10, "chosen": rate > 0}
        for rate in (0, 0.1)
        for seed in (0, 1)
    )
    tuned = Analysis.of(analysis, (replace(sweep, tuning=trials),))
    tables = build_tables(tuned, sweeps=tuned.sweeps)
    assert next(each.rows for each in tables if each.name == "tuning") == [
        ("sort", "alone", "model.dropout=0", "", "1,000", "2", "0.550"),
        ("sort", "alone", "model.dropout=0.1", "yes", "1,000", "2", "0.650"),
    ]
    assert "model.dropout=0.1" in render_page(tuned, tables, [], [])
    assert "model.dropout=0.1" in tuned.to_latex("tuning")
    pd.testing.assert_frame_equal(tuned.to_frame("tuning"), trials)


def test_learning_curves_come_as_a_frame(analysis, sweep):
    history = Analysis.of(analysis, (sweep,)).to_frame("history")
    assert len(history) == sum(len(run.history) for run in sweep.runs.values())
    run = analysis.table.iloc[-1]
    own = history[history["run_id"] == run["run_id"]]
    assert set(zip(own["arm"], own["budget"], strict=True)) == {(run["arm"], run["budget"])}
    assert list(own["validation_accuracy"]) == list(sweep.runs[run["run_id"]].history["accuracy"])
    with pytest.raises(complab.InputError, match="Analyse the sweep's folder"):
        Analysis.of(analysis).to_frame("history")


def colours(figure):
    lines = [line for axes in figure.axes for line in axes.lines]
    return {line.get_label(): line.get_color() for line in lines if not line.get_label().startswith("_")}


def test_a_figure_of_some_arms_keeps_their_colours_and_their_subtasks(compared):
    every, some = (colours(complab.figure(compared, "sample-efficiency", arms=a)) for a in (None, ["llama"]))
    assert some == {name: every[name] for name in ("a", "llama")}
    with pytest.raises(complab.InputError, match="no arm 'lama'"):
        complab.figure(compared, "requirements", arms="lama")


@pytest.mark.parametrize("name", ["sample-efficiency", "requirements"])
def test_a_figure_goes_into_the_callers_axes(compared, name):
    figure = Figure((7, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    assert complab.figure(compared, name, ax=right) is figure
    figure.savefig(io.BytesIO())
    assert right.lines and not left.lines and not figure.legends and list(figure.get_size_inches()) == [7, 3]
    assert "8,000" in right.get_legend().get_title().get_text()
    for wrong, message in ([left, right], "has 1 panel, and got 2"), (figure, "is a matplotlib Axes"):
        with pytest.raises(complab.InputError, match=message):
            complab.figure(compared, name, ax=wrong)


def test_panels_are_stacked_in_one_column(scaled):
    figure = complab.figure(Analysis.of(scaled), "sample-efficiency", style={"figure.figsize": (3.25, 8)})
    assert figure.axes[0].get_gridspec().get_geometry() == (4, 1)


def test_a_bound_on_the_ratio_is_stated_only_if_it_excludes_one():
    def sentence(budgets):
        passes, misses = (
            [
                {"family": "f", "task": "whole", "role": "composed", "arm": name}
                | {"budget": budget, "seed": seed, "accuracy": accuracy}
                for seed in range(3)
            ]
            for name, budget, accuracy in zip(("alone", "control"), budgets, (1.0, 0.0), strict=True)
        )
        return comparison_headline(complab.analyze(pd.DataFrame(passes + misses)))

    assert "control needs over" in sentence((10, 10_000))
    assert "control cannot be compared with alone" in sentence((10, 8))
