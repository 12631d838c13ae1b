import io
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

from complab import analyze
from complab.columns import Mistake
from complab.report import formats, wording
from complab.report.formats import to_latex, to_markdown
from complab.report.runs import Marked, mark
from complab.report.tables import Table, build_tables
from complab.report.wording import warnings_by_place
from complab.stats.analysis import analyze_table
from complab.stats.estimates import Estimate
from tests.stats.tables import step
from tests.stats.tables import table as runs_table


def printed(analysis):
    console = Console(file=io.StringIO(), width=80)
    formats.print_analysis(analysis, console)
    return console.file.getvalue()


def test_the_terminal_shows_names_as_they_are_and_bounds_as_bounds(analysis):
    text = printed(analysis)
    assert "<b>$x_1$</b>" in text
    assert any("_[red]\\frac{" in line and "over 32K" in line for line in text.splitlines())
    assert wording.headline(analysis) in " ".join(text.split())


def test_no_number_is_cut_at_80_columns(scaled):
    text = printed(scaled)
    assert max(map(len, text.splitlines())) <= 80
    for table in build_tables(scaled):
        numbers = [cell for row in table.rows for cell in row[table.label_columns :]]
        assert all(part in text for cell in numbers for part in cell.split(" ("))


def test_an_arms_name_stays_whole_at_80_columns():
    verdicts = printed(analyze(Path(__file__).parents[2] / "analysis/results/hss.csv")).split("\nVerdicts")[1]
    assert "\nscratchpad " in verdicts


def test_the_terminal_says_what_it_leaves_out(analysis, monkeypatch):
    monkeypatch.setattr(formats, "MAX_ROWS", 3)
    assert "and 2 more rows" in printed(analysis)


@pytest.mark.parametrize(("need", "text"), [(10**9, "?"), (800, "H4")])
def test_no_hypothesis_is_named_on_the_prior_alone(need, text):
    parts = [step(f"part{index}", need) for index in range(6)]
    analysis = analyze_table(runs_table(step("whole", need * 32), *parts))
    (verdict,) = analysis.verdicts
    assert max(verdict.probabilities.values()) > 0.6
    assert wording.verdict_text(verdict) == text
    assert ("cannot tell" in wording.headline(analysis)) == (text == "?")


def test_a_flat_slope_reads_as_zero():
    assert [wording.number_text(number) for number in (-3.5e-15, 0.00048)] == ["0", "0.00048"]


def test_the_terminal_needs_no_plotting_library():
    code = "import sys, complab.report.formats; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("findings", "start", "end"),
    [
        ([("H4", True)], "The composed task needs more samples than all", "(H4)."),
        ([("H2", False)], "Not conclusive", "(H2)."),
        ([("H1", True)] * 2, "In both cases the composed task needs at most 10", "(H1)."),
        ([("H3", False)] * 3, "No verdict is conclusive. In all 3 cases", "(H3)."),
        (
            [("H4", True)] * 2 + [("H2", True), ("H4", False)],
            "In 2 of 4",
            "H2 in 1. One case is not conclusive.",
        ),
        ([], "No verdict: it takes", "sub-tasks."),
    ],
)
def test_the_headline_claims_only_what_is_conclusive(analysis, findings, start, end):
    verdicts = [
        replace(
            analysis.verdicts[0],
            hypothesis=name,
            conclusive=sure,
            probabilities={name: 0.95 if sure else 0.7},
        )
        for name, sure in findings
    ]
    headline = wording.headline(replace(analysis, verdicts=tuple(verdicts)))
    assert headline.startswith(start)
    assert headline.endswith(f"{end} Runs are judged as trained.")


def test_rounding_never_overstates_a_probability():
    texts = [wording.probability_text(share) for share in (0.001, 0.899, 0.9, 0.999)]
    assert texts == ["<0.01", "0.89", "0.90", ">0.99"]


@pytest.mark.parametrize(
    ("numbers", "text"),
    [
        ((2.04, 0.5, 12.4), "2.0 (0.50 to 12)"),
        ((None, 3100, None), "over 3.1K"),
        ((None, None, -0.25), "at most -0.25"),
        ((None, None, None), "unknown"),
    ],
)
def test_estimates_in_words(numbers, text):
    assert wording.estimate_text(Estimate(*numbers)) == text


def test_every_warning_is_listed_once(scaled):
    listed = warnings_by_place(scaled)
    sources = (scaled, *scaled.verdicts, *scaled.requirements, *scaled.scalings)
    texts = {text for source in sources for text in source.warnings}
    assert texts
    assert all(any(text.endswith(shown) for _, shown in listed) for text in texts)
    assert len(set(listed)) == len(listed)


def test_a_warning_names_its_task_once_and_arms_share_its_line(analyse):
    curves = [{"task": "sort", "arm": arm, "needs": 1e9} for arm in ("a", "b")]
    curves += [{"family": family, "task": "swap", "role": "subtask", "needs": 1e9} for family in "xy"]
    listed = warnings_by_place(analyse(curves, budgets=(10,), seeds=1))
    places = [place for place, text in listed if text.startswith("the bound rests on one run")]
    assert places == ["sort (a, b)", "x/swap (alone)", "y/swap (alone)"]


def test_the_terminal_ends_with_the_verdicts(analyse):
    curves = [{"task": "sort", "needs": 1e9}, {"task": "swap", "role": "subtask", "needs": 1e9}]
    text = printed(analyse(curves, seeds=1))
    assert text.index("Sample requirements") < text.index("Warnings") < text.index("Verdicts")


@pytest.mark.parametrize(
    ("needs", "start"),
    [
        ([1e9], "qbf needs over 32K samples to reach a test accuracy of 0.95."),
        ([1e9, 1], "Samples that qbf needs to reach a test accuracy of 0.95: over 32K (0), at most 500 (1)."),
        ([1e9] * 5, "In all 5 cases the runs give only a bound"),
        ([1e9] * 3 + [3000] * 2, "In 2 of 5 cases it takes "),
    ],
)
def test_a_family_without_subtasks_leads_with_its_requirements(analyse, needs, start):
    found = analyse(
        [{"family": "qbf", "task": "qbf", "arm": str(i), "needs": n} for i, n in enumerate(needs)]
    )
    assert wording.headline(found).startswith(start)
    assert "verdict" not in printed(found).lower()
    assert "Accuracy at the largest budget" in printed(found)


def test_names_stay_text_in_latex_and_markdown():
    table = Table("t", "Title", "Caption", ("Arm", "N*"), [("[a]<b>$x_1$|\\--&", "5K")], 1)
    latex = r"{[}a]\textless{}b\textgreater{}\$x\_1\$\textbar{}\textbackslash{}-{}-\& & 5K \\"
    assert latex in to_latex(table).splitlines()
    assert r"| \[a\]&lt;b&gt;\$x\_1\$\|\\--&amp; | 5K |" in to_markdown(table).splitlines()


def test_latex_gives_numbers_a_minus_sign_and_leaves_names_their_hyphen():
    table = Table("t", "Title", "Caption", ("Arm", "k"), [("-2", "-0.4 (-1.1 to 1e-05)")], 1)
    assert r"-2 & $-$0.4 ($-$1.1 to 1e-05) \\" in to_latex(table).splitlines()


@pytest.mark.parametrize(
    ("expected", "got", "marked"),
    [
        ("ab cd ef", "ab cx ef", Marked("ab ", "cx", " ef")),
        ("1234", "1294", Marked("12", "9", "4")),
        ("1234", "12", Marked("12", "", "")),
        ("12", "123", Marked("12", "3", "")),
        ("1" * 999, "1" * 998 + "2", Marked("\u2026" + "1" * 160, "2", "")),
    ],
    ids=["word", "character", "stops early", "goes on", "long"],
)
def test_the_first_error_is_marked(expected, got, marked):
    assert mark(Mistake("prompt", expected, got)).got == marked
