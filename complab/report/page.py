"""The report's page: one HTML file that needs no network and runs no script."""

import base64
import shlex
from collections.abc import Mapping, Sequence
from importlib.metadata import PackageNotFoundError, version
from itertools import islice

from complab.columns import RUN_ID, SweepDetail
from complab.inputs.fields import format_count
from complab.report import arms, figures, wording
from complab.report.explanations import Explanation, explained_runs
from complab.report.figures.layout import PaperFigure, render_figure
from complab.report.formats import TEMPLATES
from complab.report.runs import DetailedRun, choose_mistakes, runs_by_curve
from complab.report.tables import Table, build_tables
from complab.stats.estimates import Analysis

LIMITS = {
    **{"sentences": 8, "rows": 200, "open_warnings": 6, "warnings": 200},
    **{"mistakes": 12, "tests": 8, "explained": 8},
}

_BANDS = " Dotted lines mark the sub-tasks' N*, which set the edges of the shaded hypotheses."
_BOUND_EDGES = " Where a sub-task's N* is only a bound, the bound stands in for it in the bands and sums."

Drawn = tuple[str, PaperFigure, bytes]
"""A figure's name, the figure and its SVG."""


def render_page(
    analysis: Analysis,
    tables: Sequence[Table],
    drawn: Sequence[Drawn],
    sweeps: Sequence[SweepDetail],
    accounts: Sequence[str] = (),
) -> str:
    """The page's HTML. `accounts` say what became of the rows of the sweeps' data files."""
    runs = analysis.table
    if RUN_ID in runs:
        # Arms can share a run, which then has a row in each.
        runs = runs[runs[RUN_ID].isna() | ~runs[RUN_ID].duplicated()]
    finished = int(runs["accuracy"].notna().sum())
    curves = runs_by_curve(analysis.table, sweeps)
    explained = [(title, found) for title, some in curves.items() if (found := explained_runs(some))]
    held_out = {
        wording.place_text(each.test, each.named.family, wording.axes_text(each.named.axes)): each.held_out
        for each in analysis.generalisations
        if each.held_out
    }
    return TEMPLATES.get_template("report.html.j2").render(
        name=", ".join(sweep.name for sweep in sweeps),
        headline=wording.headline(analysis),
        opening=arms.comparison_headline(analysis),
        comparisons=arms.comparison_sentences(analysis),
        sentences=wording.sentences(analysis),
        trends=wording.step_trends(analysis),
        target=f"{analysis.target:g}",
        test_option="" if analysis.test is None else " " + shlex.quote(f"--test={analysis.test}"),
        finished=finished,
        missing=len(runs) - finished,
        warnings=wording.warnings_by_place(analysis),
        figures={name: _captioned(analysis, name, figure, svg) for name, figure, svg in drawn},
        tests=[_test_section(analysis, name) for name in islice(analysis.tests, LIMITS["tests"])],
        test_count=len(analysis.tests),
        held_out=list(held_out.items()),
        tables={table.name: table for table in tables},
        mistakes=choose_mistakes(curves),
        explained=[
            _explanation(wording.place_text(title, problems), *found[problems])
            for title, found in explained[: LIMITS["explained"]]
            for problems in sorted(found)
        ],
        explained_count=len(explained),
        accounts=[("", line) for line in dict.fromkeys(accounts)],
        sweeps=sweeps,
        versions={name: _version(name) for name in ("complab", "numpy", "scipy", "pandas", "matplotlib")},
        limits=LIMITS,
    )


def _image(figure: PaperFigure, svg: bytes | None = None) -> dict[str, object]:
    svg = render_figure(figure, ["svg"])["svg"] if svg is None else svg
    # As an image, an SVG keeps its ids and styles apart from those of the page and the other figures.
    source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
    return {"source": source, "inches": figure.get_figwidth(), "notes": figure.notes}


def _captioned(
    analysis: Analysis, name: str, figure: PaperFigure, svg: bytes | None = None
) -> Mapping[str, object]:
    title, caption = figures.CAPTIONS[name]
    if analysis.verdicts and name == "sample-efficiency":
        caption += _BANDS
    has_bound_edges = any(verdict.regions.from_bounds for verdict in analysis.verdicts)
    if has_bound_edges and name in ("sample-efficiency", "requirements"):
        caption += _BOUND_EDGES
    return _image(figure, svg) | {"name": name, "title": title, "caption": caption}


def _test_section(analysis: Analysis, name: str) -> Mapping[str, object]:
    on_set, known = analysis.tests[name], set(wording.warnings_by_place(analysis))
    return {
        "headline": wording.headline(on_set),
        "option": shlex.quote(f"--test={name}"),
        "figure": _captioned(on_set, "sample-efficiency", figures.draw("sample-efficiency", on_set)),
        "tables": [t for t in build_tables(on_set) if t.name in ("verdicts", "comparisons", "scaling")],
        "warnings": [warning for warning in wording.warnings_by_place(on_set) if warning not in known],
    }


def _explanation(title: str, run: DetailedRun, explanation: Explanation) -> Mapping[str, object]:
    about = f"budget {format_count(run.budget)}, seed {run.seed}, run {explanation.run_id}"
    return _image(explanation.figure()) | {"title": title, "about": about, "sentences": explanation.sentences}


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "unknown"
