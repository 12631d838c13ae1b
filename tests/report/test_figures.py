import io
from dataclasses import replace

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.collections import PathCollection

from complab.errors import InputError
from complab.report import figures
from complab.report.figures import layout
from complab.stats.analysis import analyze_table
from complab.tables.reader import read_table


def titles(figure):
    return [axes.get_title("left") for axes in figure.axes]


def test_every_run_is_a_point_and_the_bands_meet_at_the_subtasks(analysis):
    (axes,) = figures.draw("sample-efficiency", analysis).axes
    points = np.vstack([dots.get_offsets() for dots in axes.collections if isinstance(dots, PathCollection)])
    runs = analysis.table[["budget", "accuracy"]].to_numpy()
    np.testing.assert_allclose(sorted(points.round(6).tolist()), sorted(runs.tolist()))
    regions = analysis.verdicts[0].regions
    assert [band.get_x() for band in axes.patches][1:] == pytest.approx([regions.largest, regions.total])
    assert {"H2", "H3", "H4"} <= {text.get_text() for text in axes.texts}


def test_names_stay_text_and_the_callers_settings_neither_change_nor_matter(analysis):
    with mpl.rc_context({"text.usetex": True, "pdf.fonttype": 3}):
        before, open_before = dict(mpl.rcParams), plt.get_fignums()
        figure = figures.draw("sample-efficiency", analysis)
        pdf = io.BytesIO()
        figure.savefig(pdf, format="pdf")
        assert (dict(mpl.rcParams), plt.get_fignums()) == (before, open_before)
    labels = figure.legends[0].get_texts()
    assert [label.get_text() for label in labels[:3]] == ["alone", "<b>$x_1$</b>", "_[red]\\frac{"]
    assert not any(label.get_parse_math() for label in labels)
    assert b"/FontFile2" in pdf.getvalue()
    assert b"/Type3" not in pdf.getvalue()


def test_bars_end_at_the_requirements_and_a_bound_is_an_arrow(analysis):
    (axes,) = figures.draw("requirements", analysis).axes
    wanted = sorted(part.samples or part.low for part in analysis.requirements)
    assert sorted(bar.get_x() + bar.get_width() for bar in axes.patches) == pytest.approx(wanted)
    assert [text.xy[0] for text in axes.texts if getattr(text, "arrow_patch", None)] == [32000]


def test_a_sum_under_the_constant_of_h1_is_not_drawn_at_the_constant(analyse):
    curves = [{"task": "swap", "role": "subtask", "needs": 0.1}, {"task": "sort", "needs": 0.1}]
    tiny = analyse(curves, budgets=(1, 2, 4))
    assert len(tiny.verdicts) == 1
    assert [label.get_text() for label in figures.draw("requirements", tiny).legends[0].get_texts()] == [
        "bound"
    ]


def test_each_axis_point_has_a_panel_and_the_axis_a_scaling_figure(scaled):
    assert titles(figures.draw("sample-efficiency", scaled)) == [f"sort, length={n}" for n in (2, 4, 8, 16)]
    (axes,) = figures.draw("scaling", scaled).axes
    (fit,) = scaled.scalings
    assert axes.get_xlabel() == "length"
    np.testing.assert_allclose(axes.lines[0].get_ydata(), fit.power.line.y)


def test_learning_curves_have_a_line_for_each_run_and_mixed_in_task(analysis, sweep):
    figure = figures.draw("learning-curves", analysis, [sweep])
    lines = [len(axes.get_legend_handles_labels()[0]) for axes in figure.axes]
    by_title = dict(zip(titles(figure), lines, strict=True))
    assert (by_title["sort (alone)"], by_title["sort (<b>$x_1$</b>)"]) == (21, 42)


def test_a_crowded_figure_says_what_it_leaves_out_and_can_be_narrowed(analyse, monkeypatch):
    monkeypatch.setattr(layout, "MAX_PANELS", 2)
    many = analyse([{"family": f"f{n:02}", "task": "t", "needs": 2000} for n in range(30)], seeds=1)
    assert (
        figures.draw("sample-efficiency", many).get_supxlabel().endswith("Showing the first 2 of 30 panels.")
    )
    assert figures.draw("requirements", many).notes == ["Showing the first 24 of 30 bars."]
    assert titles(figures.draw("sample-efficiency", many, families=["f29"])) == ["f29"]
    with pytest.raises(InputError, match="no family 'g29'"):
        figures.draw("requirements", many, families=["g29"])


def test_bands_that_fit_only_one_arm_are_declared(analysis):
    first, *others = analysis.verdicts
    verdicts = (replace(first, regions=replace(first.regions, total=1e6)), *others)
    assert (
        "dotted lines are those of alone"
        in figures.draw("sample-efficiency", replace(analysis, verdicts=verdicts)).notes[0]
    )


def test_the_published_results_give_four_panels(reference_data):
    analysis = analyze_table(read_table(reference_data / "published_results.csv"))
    assert titles(figures.draw("sample-efficiency", analysis)) == ["hss", "mul", "pen", "perm"]
