"""Named test sets, from a table to the report."""

import json

import pandas as pd
import pytest

import complab
from complab.report.wording import headline
from tests.commands import call, refusal
from tests.stats.tables import rows, step, table

ODD = "<b>$x_1$"


def scored(arm, usual_need, need):
    """`longer` is passed from `need` samples up, but only at its smaller size."""
    rows = step("whole", usual_need, arm=arm, seeds=2)
    for row in rows:
        passed = row["budget"] >= need
        row |= {"accuracy.longer": 0.97 if passed else 0.1, "trained.digits": "4-5"}
        row |= {
            "accuracy.longer.digits=6": 1.0 if passed else 0.2,
            "accuracy.longer.digits=10": 0.94 * passed,
        }
        row |= {f"accuracy.{ODD}": row["accuracy"], f"held_out.{ODD}": "a <i>, b c"}
    return rows


@pytest.fixture(scope="module")
def results():
    curves = [scored("alone", 400, 12_800), scored("rote", 400, 10**9), scored("weak", 10**9, 10**9)]
    return table(step("part", 1600, seeds=2), *curves, step("whole", 400, family="other", seeds=1))


@pytest.fixture(scope="module")
def analysis(results):
    return complab.analyze(results)


def test_a_set_is_analysed_as_a_table_of_its_own_scores_would_be(results, analysis):
    own = results[results.family == "f"]
    plain = own[["family", "task", "role", "arm", "budget", "seed"]].assign(
        accuracy=own["accuracy.longer"].fillna(own["accuracy"])
    )
    expected, found = complab.analyze(plain).to_json(), analysis.tests["longer"].to_json()
    for key in ("requirements", "verdicts", "comparisons"):
        assert found[key] == expected[key] != []
    assert [each.verdicts[0].hypothesis for each in (analysis, analysis.tests["longer"])] == ["H2", "H4"]
    assert complab.analyze(results, test="longer").to_json() == found
    assert headline(analysis.tests["longer"]).startswith("Test set longer: ")


def test_not_generalising_is_told_apart_from_not_learning(analysis):
    frame = analysis.tests["longer"].to_frame("generalisation").set_index("arm")
    assert frame.outcome.to_dict() == {
        "alone": "generalises",
        "rote": "does not generalise",
        "weak": "not learned",
    }
    assert 6400 < frame.samples["alone"] < 12_800 and 200 < frame.usual_samples["rote"] < 400


@pytest.mark.parametrize(
    ("score", "target", "outcome"),
    [(0.3, 0.95, "does not generalise"), (0.93, 0.95, "undecided"), (0.975, 0.99, "undecided")],
)
def test_a_run_that_validation_ended_does_not_decide_a_set_that_it_nearly_passed(score, target, outcome):
    runs = rows("whole", {400: [0.98] * 4, 1600: [0.98] * 4}, stopped="success", **{"accuracy.new": score})
    analysis = complab.analyze(table(runs, step("part", 50)), target=target)
    assert [found.outcome for found in analysis.generalisations] == [outcome]
    assert analysis.tests["new"].verdicts[0].conclusive or outcome == "undecided"


def test_an_unscored_run_is_missing_and_a_leak_into_the_set_is_named(results):
    changed = results.assign(**{"overlap.longer": 0.25})
    changed.loc[changed["accuracy.longer"].first_valid_index(), "accuracy.longer"] = None
    analysis = complab.analyze(changed)
    assert [
        sum(part.missing for part in each.requirements) for each in (analysis, *analysis.tests.values())
    ] == [0, 1, 0]
    assert "Up to 25%" in headline(analysis.tests["longer"]) and "25%" not in headline(analysis)


def test_the_sizes_figure_has_each_median_at_its_size_and_shades_the_trained_range(analysis):
    (panel,) = complab.figure(analysis, "sizes").axes
    lines = {line.get_label(): line.get_xydata().tolist() for line in panel.lines}
    assert (lines["alone"], lines["rote"]) == ([[6, 1], [10, 0.94]], [[6, 0.2], [10, 0]])
    (shade,) = panel.patches
    assert 3 < shade.get_x() < 4 and 5 < shade.get_x() + shade.get_width() < 6


def test_the_report_shows_every_set_and_one_sets_report_keeps_the_whole_table(results, tmp_path):
    results.to_csv(path := tmp_path / "table.csv", index=False)
    complab.analyze(path, tmp_path / "all")
    page = (tmp_path / "all" / "report.html").read_text()
    assert "whole is learned, but does not generalise to longer" in page and "a &lt;i&gt;, b c" in page
    assert page.count("<h3>Test set ") == 2 and ODD not in page

    assert call("analyze", path, "--test", "longer", "--out", tmp_path / "one").returncode == 0
    assert json.loads((tmp_path / "one" / "verdicts.json").read_text())["test"] == "longer"
    assert pd.read_csv(tmp_path / "one" / "results.csv").equals(pd.read_csv(tmp_path / "all" / "results.csv"))
    assert "Did you mean 'longer'?" in refusal(call("analyze", path, "--test", "longr"))
