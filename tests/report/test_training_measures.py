"""What the report makes of the columns that training adds: fitting, tokens and traces."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import complab
from complab.columns import RunDetail, SweepDetail
from complab.report import figures
from complab.report.figures.layout import PaperFigure
from complab.report.figures.training import memorisation_by_task
from complab.report.formats import print_analysis
from complab.report.page import render_page
from complab.report.tables import build_tables

STEPS = {"trace_rate": 0.8, "unfinished": 0.0004, "longest_context": 7, "train_accuracy": 1.0}
FIT = {"fitted_step": 200, "accuracy_at_fit": 0.1, "best_step": 400}
SAW = [5, 6, 7, 3, 4, 5, 6, 2]


def run(arm, budget, accuracy, seed=0, **columns):
    named = {"task": "qbf", "arm": arm, "budget": budget, "seed": seed, "run_id": f"{arm}{budget}{seed}"}
    return named | {"accuracy": accuracy, **columns}


@pytest.fixture(scope="module")
def formats():
    rows = [
        run("direct", 100, 0.5, budget_tokens=200, train_accuracy=1.0, **FIT | {"best_step": 100}),
        run("direct", 1000, 0.6, budget_tokens=2000, train_accuracy=0.7),
        run("climber", 1, 1.0),
        *(
            run("<i>", 100, 0.9 + seed / 50, seed, budget_tokens=5000, **STEPS, **FIT)
            | {"trace_accuracy": exact, "tokens_generated": tokens}
            for seed, (exact, tokens) in enumerate([(0.2, 40), (0.3, 50), (0.9, 900)])
        ),
    ]
    return complab.analyze(pd.DataFrame(rows))


@pytest.fixture(scope="module")
def folder(formats):
    history = pd.DataFrame({"step": [100, 200, 400], "task": "qbf", "accuracy": [0, 0.1, 0.3]})
    history = history.assign(loss=1.0, train_accuracy=[0.5, 1, 1])
    runs = {row.run_id: RunDetail(history, []) for row in formats.table.itertuples() if row.arm != "climber"}
    runs |= {"<i>1000": RunDetail(history, [], [5, 6]), "<i>1002": RunDetail(history, [], SAW)}
    return SweepDetail("formats", "", {}, runs)


def test_fitting_is_compared_like_with_like_and_only_with_what_came_after(formats):
    (runs,) = memorisation_by_task(formats.table, [], ["qbf"]).values()
    assert [(run.arm, run.step) for run in runs] == [("<i>", 200)] * 3 + [("direct", 200), ("direct", None)]
    np.testing.assert_array_equal([run.accuracy for run in runs], [0.2, 0.3, 0.9, np.nan, 0.6])


def test_a_table_alone_gives_the_memorisation_figure_with_runs_that_never_fit(formats):
    steps, accuracies = complab.figure(formats, "memorisation").axes
    assert [x for line in steps.lines if line.get_marker() == "x" for x in line.get_xdata()] == [1000]
    assert [y for line in accuracies.lines if line.get_marker() == "x" for y in line.get_ydata()] == [0.6]
    assert [text.get_text() for text in steps.texts] == ["never"]


def test_steps_that_are_not_plain_numbers_are_not_read_as_never():
    found = complab.analyze(pd.DataFrame([run("a", 10, 0.5, fitted_step="late")]))
    assert not figures.draw("memorisation", found).axes
    assert found.warnings[0].startswith("Column fitted_step is not used")


def test_histories_are_lined_up_at_the_fit(formats, folder):
    course = figures.draw("memorisation", formats, [folder]).axes[2]
    assert course.lines[0].get_xydata().tolist() == [[0.5, 0], [1, 0.1], [2, 0.3]]
    assert course.lines[0].get_label() == "<i>, budget 100, seed 0"


def test_the_context_figure_keeps_every_peak_of_the_best_run(formats, folder):
    (line,) = figures.draw("context", formats, [folder]).axes[0].lines
    assert line.get_label() == "<i>"
    assert len(line.get_xdata()) < len(SAW)
    assert np.interp(range(1, 9), *line.get_data()).tolist() == SAW


def test_learning_curves_of_traces_say_so(formats, folder):
    labels = [axes.get_ylabel() for axes in figures.draw("learning-curves", formats, [folder]).axes]
    assert labels == ["Validation exact-trace acc.", "Validation accuracy"]


def test_the_accuracy_table_holds_medians_over_seeds(formats):
    table = next(table for table in build_tables(formats) if table.name == "accuracy")
    assert table.rows[0] == (
        "qbf",
        "<i>",
        "as trained",
        "100",
        "3",
        "0.920",
        "0.300",
        "0.800",
        "0.001",
        "50",
        "7",
    )
    assert table.rows[-1] == ("qbf", "direct", "as trained", "1,000", "1", "0.600", "", "", "", "", "")
    frame = formats.to_frame("accuracy")
    assert frame["accuracy"].tolist() == pytest.approx([0.92, 1, 0.5, 0.6])
    np.testing.assert_array_equal(frame["tokens_generated"], [50, np.nan, np.nan, np.nan])


def test_the_terminal_shows_tokens_only_where_arms_differ_in_them(formats):
    def printed(analysis):
        console = Console(file=io.StringIO(), width=80)
        print_analysis(analysis, console)
        return console.file.getvalue()

    alike = replace(
        formats, requirements=tuple(replace(p, tokens_per_sample=2) for p in formats.requirements)
    )
    assert all(text in printed(formats) for text in ("over 5K", "over 2K", "Ratio in tokens", "Unfinished"))
    assert "in tokens" not in printed(alike)
    assert any("N* in tokens" in each.header for each in build_tables(alike))


def test_the_page_of_a_single_task_has_its_sections_and_no_talk_of_a_verdict(formats, folder):
    pictures = [(name, PaperFigure(), b"") for name in ("context", "memorisation")]
    page = render_page(formats, build_tables(formats), pictures, [folder])
    assert all(f'id="{name}"' in page for name in ("accuracy", "context", "memorisation"))
    assert "no verdict" not in page.lower()
    assert "<i>" not in page


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("scalling", "Did you mean 'scaling'"),
        ("scaling", "needs runs at two or more values"),
        ("learning-curves", "histories .* Give `analyze` the folder"),
        ("context", "`pencil` runs.* Give `analyze` the folder"),
    ],
)
def test_a_figure_that_cannot_be_drawn_is_a_message(formats, name, message):
    with pytest.raises(complab.InputError, match=message):
        complab.figure(formats, name)
