"""An analysis from Python: DataFrames, LaTeX, what a notebook shows, and figures in the caller's style."""

import io
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib as mpl
import pandas as pd
import pytest
from matplotlib.colors import same_color
from matplotlib.image import imread

import complab
from complab.report import outputs
from tests.stats.tables import BUDGETS, step, table

ODD = r"<script>$\frac{$"


@pytest.fixture(scope="module")
def found():
    runs = table(
        step("part", 1, seeds=2),
        *(step("whole", 1000 * n**2, seeds=2, **{"axis.n": n}) for n in (1, 2, 4)),
        step("whole", 1e9, seeds=2, arm=ODD, **{"axis.n": 1}),
    )
    return complab.analyze(runs.assign(budget_tokens=3 * runs["budget"]))


def filled(row, name):
    return row.filter(regex=f"^{name}(_low|_high|_over|_at_most)?$").dropna().to_dict()


def test_a_bound_is_never_in_a_column_of_estimates(found):
    frame = found.to_frame("requirements")
    assert filled(frame[frame.task == "part"].iloc[0], "samples") == {"samples_at_most": min(BUDGETS)}
    assert filled(frame[frame.arm == ODD].iloc[0], "samples") == {"samples_over": max(BUDGETS)}
    assert filled(frame[frame.arm == ODD].iloc[0], "tokens") == {"tokens_over": 3 * max(BUDGETS)}
    measured = filled(frame[frame["axis.n"] == 2].iloc[0], "samples")
    assert list(measured) == ["samples", "samples_low", "samples_high"]
    assert measured["samples_low"] < 3200 < measured["samples"] < 6400 < measured["samples_high"]
    assert len(frame.merge(found.table, on=["family", "task", "arm", "axis.n"])) == len(found.table)


def test_frames_agree_with_the_json(found):
    stored = found.to_json()
    for (_, row), verdict in zip(found.to_frame("verdicts").iterrows(), stored["verdicts"], strict=True):
        assert (row.arm, row["axis.n"], row.verdict) == (verdict["arm"], verdict["axes"]["n"], "H4")
        assert row.probability_H4 == pytest.approx(verdict["probabilities"]["H4"], abs=1e-4)
        assert filled(row, "ratio_to_sum") == {
            "ratio_to_sum_over": pytest.approx(verdict["ratio_to_sum"]["low"], rel=1e-3)
        }
    ((_, pair),) = found.to_frame("comparisons").iterrows()
    low = pytest.approx(stored["comparisons"][0]["ratio"]["low"], rel=1e-3)
    assert (pair.arm, pair.baseline, filled(pair, "ratio")) == (ODD, "alone", {"ratio_over": low})
    assert found.to_frame("scaling").set_index("law").slope["power"] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("name", ["requirements", "verdicts", "comparisons", "gains", "scaling"])
def test_columns_are_plain_and_are_there_without_rows(found, name):
    frame = found.to_frame(name).drop(columns="axis.n")
    words = {
        "earlier",
        "family",
        "task",
        "role",
        "arm",
        "baseline",
        "verdict",
        "hypothesis",
        "axis",
        "law",
        "warnings",
    }
    assert set(frame.select_dtypes(["number", "bool"])) == set(frame) - words
    empty = replace(found, requirements=(), verdicts=(), comparisons=(), scalings=())
    pd.testing.assert_frame_equal(empty.to_frame(name), frame.iloc[:0])


def test_latex_is_the_reports(found, monkeypatch):
    monkeypatch.setattr(outputs, "FIGURE_NAMES", ())
    files = outputs.render_report(found, [])
    for name in ("requirements", "verdicts", "comparisons", "scaling"):
        assert found.to_latex(name).encode() == files[f"tables/{name}.tex"]
        assert found.to_markdown(name).encode() == files[f"tables/{name}.md"]
    with pytest.raises(complab.InputError, match="accuracy table has no rows"):
        found.to_latex("accuracy")
    with pytest.raises(complab.InputError, match="Did you mean 'scaling'"):
        found.to_frame("scalings")


def shown(analysis):
    """The tags of the HTML view, and its text."""
    parser, tags, texts = HTMLParser(), set(), []
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(analysis._repr_html_())
    return tags, texts


def test_a_notebook_shows_the_verdict_tables_and_warnings_with_names_as_text(found):
    tags, texts = shown(replace(found, warnings=(f"Beware of {ODD}",)))
    assert "script" not in tags
    assert {
        *(f"{title}, as trained" for title in ("Verdicts", "Sample requirements", "Arms compared")),
        ODD,
        f"Beware of {ODD}",
    } <= set(texts)
    assert any(text.startswith("In all 4 cases") for text in texts)
    assert 'class="complab-analysis tex2jax_ignore mathjax_ignore"' in found._repr_html_()


def test_views_of_a_large_analysis_stay_small(found):
    parts = [
        replace(found.requirements[0], arm=f"{n}{'x' * 190}", warnings=("y" * 5000,)) for n in range(500)
    ]
    large = replace(found, requirements=tuple(parts), warnings=tuple(f"{n} " * 999 for n in range(500)))
    assert len(large._repr_html_()) < 50_000
    assert "Showing the first 20 of 500 rows" in large._repr_html_()
    assert len(repr(large)) < 300
    assert all(words in repr(large) for words in ("(H4)", "requirements: 500"))
    for item in (*found.requirements, *found.verdicts, *found.comparisons, *found.scalings):
        assert repr(item.arm) in repr(item)
        assert len(repr(item)) < 450


def saved(figure, suffix="png", **options):
    file = io.BytesIO()
    figure.savefig(file, format=suffix, **options)
    return file.getvalue()


@pytest.fixture(scope="module")
def one_panel(found):
    return complab.analyze(found.table[found.table["axis.n"] != 2].query("`axis.n` != 4"))


def test_a_style_holds_when_saving_and_cannot_typeset_names(one_panel):
    settings = {"font.size": 14, "axes.prop_cycle": "cycler(color='rg')", "text.usetex": True}
    settings |= {"text.parse_math": True, "savefig.dpi": 20, "figure.figsize": (7, 5)}
    before = mpl.rcParams.copy()
    figure = complab.figure(one_panel, "sample-efficiency", style=["dark_background", settings])
    settings.clear()
    image = imread(io.BytesIO(saved(figure)))
    assert (image.shape[:2], image[0, 0].tolist()) == ((100, 140), [0, 0, 0, 1])
    assert mpl.rcParams.copy() == before
    lines = {line.get_label(): line.get_color() for line in figure.axes[0].lines}
    assert same_color([lines["alone"], lines[ODD], lines["_target"]], ["r", "#008000", "w"])
    assert figure.axes[0].get_xticklabels()[0].get_size() == 14


def test_the_current_style_is_that_in_force_at_each_call(one_panel):
    with mpl.rc_context({"axes.facecolor": "yellow", "text.usetex": True}):
        figure = complab.figure(one_panel, "requirements", style="current")
    assert same_color(figure.axes[0].get_facecolor(), "yellow")
    with mpl.rc_context({"svg.fonttype": "none"}):
        assert rb"&lt;script&gt;$\frac{$</text>" in saved(figure, "svg")


@pytest.mark.parametrize(
    ("style", "message"),
    [
        ("gplot", "Did you mean 'ggplot'"),
        ({"font.sise": 9}, "font.sise"),
        ({"font.size": "x"}, "font.size"),
        (9, "not 9"),
    ],
)
def test_a_bad_style_is_a_message(one_panel, style, message):
    with pytest.raises(complab.InputError, match=message):
        complab.figure(one_panel, "requirements", style=style)


def test_labels_give_a_legend_and_find_all_of_an_arms_marks(one_panel, found):
    figure = complab.figure(one_panel, "sample-efficiency")
    (axes,) = figure.axes
    assert [text.get_text() for text in axes.legend().get_texts()] == ["part", "alone", ODD]
    assert figure._repr_png_().startswith(b"\x89PNG")  # as mathematics, the last name cannot be drawn
    (line,) = (line for line in axes.lines if line.get_label() == ODD)
    (arrow,) = (text.arrow_patch for text in axes.texts if text.get_label() == f"_{ODD}")
    colour = line.get_color()
    assert same_color(arrow.get_edgecolor(), colour)
    for mark in figure.findobj(lambda artist: artist.get_label() in (ODD, f"_{ODD}")):
        mark.set_color("black")
    axes.legend()
    assert colour.encode() not in saved(figure, "svg")
    assert complab.figure(found, "scaling").axes[0].get_legend_handles_labels()[1] == ["alone"]
    assert complab.figure(found, "requirements").axes[0].get_legend_handles_labels()[1] == [
        "part",
        ODD,
        "alone",
    ]
