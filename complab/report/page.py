"""An analysis as HTML that needs no network and runs no script: the report, and a notebook's summary."""

import base64
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import PackageNotFoundError, version

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from complab.report import wording
from complab.report.cautions import warnings_by_place
from complab.report.explanations import explained_runs
from complab.report.mistakes import choose_mistakes
from complab.report.runs import runs_by_curve
from complab.report.tables import Table, build_tables
from complab.stats.estimates import Analysis
from complab.tables.columns import COMPOSED, RUN_ID, SweepDetail

LIMITS = {"sentences": 8, "rows": 200, "open_warnings": 6, "warnings": 200, "mistakes": 12, "tests": 8}
SUMMARY_LIMITS = {"rows": 20, "open_warnings": 4, "warnings": 30, "cell": 120, "sentence": 800}

_FIGURES = {
    "sample-efficiency": (
        "Sample efficiency",
        "Each point is one run. A curve follows the median run and crosses the target at N*. Its band is "
        "the spread of runs. Above the curves is each arm's N* with its 95% interval, or an arrow from its "
        "bound.",
    ),
    "requirements": (
        "Sample requirements",
        "N* on a log scale, with 95% intervals. A pale bar with an arrow is only a bound: N* lies on the "
        "side to which the arrow points.",
    ),
    "scaling": (
        "Scaling",
        "N* along a swept setting, with 95% intervals, or arrows for bounds. The band is the 95% band of "
        "the likelier law.",
    ),
    "sizes": (
        "Accuracy by size",
        "Each arm at its largest budget: a dot is one run, and the line joins their medians. In the shaded "
        "range of training, a level line is the median on the usual test set. The dashed line is the target.",
    ),
    "learning-curves": (
        "Learning curves",
        "Each solid line is one run, coloured by its training budget. The dashed line is the target. "
        "A format with steps is validated on its exact trace, which is stricter than the answer alone.",
    ),
    "memorisation": (
        "Memorisation",
        "Each mark is one run. Left: the first evaluation at which it got 99% of its training samples right. "
        "A run counts as never fitted if it ended before that, even by succeeding; a number counts such "
        "runs at one spot. Next: its test accuracy "
        "at that step, joined to that of the weights that validated best. An open mark alone means that "
        "these came before the fit, so that later training gained nothing; a cross is the result of a run "
        "that never fitted. For sweep folders, a third panel follows the fitted runs through training. "
        "Diverged runs and the climber are left out.",
    ),
    "context": (
        "Context",
        "The length of the context at each token that the most accurate run of each arm wrote for its first "
        "test problem, rightly or not. A scratchpad only grows; PENCIL drops back at each reduction.",
    ),
}
_BANDS = " Dotted lines mark the sub-tasks' N*, which set the edges of the shaded hypotheses."
_BOUND_EDGES = " Where a sub-task's N* is only a bound, the bound stands in for it in the bands and sums."


@dataclass(frozen=True)
class Picture:
    name: str
    svg: bytes
    inches: float
    notes: Sequence[str]


def render_page(
    analysis: Analysis,
    tables: Sequence[Table],
    pictures: Sequence[Picture],
    sweeps: Sequence[SweepDetail],
    on_sets: Mapping[str, Picture] | None = None,
    accounts: Sequence[str] = (),
) -> str:
    """`on_sets` has the main figure of each named test set that is to be shown.

    `accounts` say what became of the rows of the sweeps' data files.
    """
    runs = analysis.table
    if RUN_ID in runs:
        # Arms can share a run, which then has a row in each.
        runs = runs[runs[RUN_ID].isna() | ~runs[RUN_ID].duplicated()]
    finished = int(runs["accuracy"].notna().sum())
    return _template("report.html.j2").render(
        name=", ".join(sweep.name for sweep in sweeps),
        headline=wording.headline(analysis),
        sentences=_sentences(analysis),
        target=f"{analysis.target:g}",
        test_option="" if analysis.test is None else " " + shlex.quote(f"--test={analysis.test}"),
        finished=finished,
        missing=len(runs) - finished,
        warnings=warnings_by_place(analysis),
        figures={picture.name: _figure(analysis, picture) for picture in pictures},
        tests=[_test_section(analysis, name, picture) for name, picture in (on_sets or {}).items()],
        test_count=len(analysis.tests),
        held_out=_held_out(analysis),
        tables={table.name: table for table in tables},
        mistakes=choose_mistakes(runs_by_curve(analysis.table, sweeps)),
        explained=explained_runs(runs_by_curve(analysis.table, sweeps)),
        accounts=[("", line) for line in dict.fromkeys(accounts)],
        sweeps=sweeps,
        versions={name: _version(name) for name in ("complab", "numpy", "scipy", "pandas", "matplotlib")},
        limits=LIMITS,
    )


def _figure(analysis: Analysis, picture: Picture) -> dict[str, object]:
    title, caption = _FIGURES[picture.name]
    if analysis.verdicts and picture.name == "sample-efficiency":
        caption += _BANDS
    has_bound_edges = any(verdict.regions.from_bounds for verdict in analysis.verdicts)
    if has_bound_edges and picture.name in ("sample-efficiency", "requirements"):
        caption += _BOUND_EDGES
    return {
        "name": picture.name,
        "title": title,
        "caption": caption,
        # As an image, an SVG keeps its ids and styles apart from those of the page and the other figures.
        "source": f"data:image/svg+xml;base64,{base64.b64encode(picture.svg).decode()}",
        "inches": picture.inches,
        "notes": picture.notes,
    }


def _test_section(analysis: Analysis, name: str, picture: Picture) -> dict[str, object]:
    on_set, known = analysis.tests[name], set(warnings_by_place(analysis))
    return {
        "headline": wording.headline(on_set),
        "option": shlex.quote(f"--test={name}"),
        "figure": _figure(on_set, picture),
        "tables": [t for t in build_tables(on_set) if t.name in ("verdicts", "comparisons", "scaling")],
        "warnings": [warning for warning in warnings_by_place(on_set) if warning not in known],
    }


def _held_out(analysis: Analysis) -> list[tuple[str, str]]:
    places = {
        wording.place_text(
            found.test, found.named.family, wording.axes_text(found.named.axes)
        ): found.held_out
        for found in analysis.generalisations
        if found.held_out
    }
    return list(places.items())


def render_summary(analysis: Analysis) -> str:
    """The verdict, warnings and tables, cut to a size that a saved notebook can carry."""

    def cut(text: str, limit: str) -> str:
        return wording.shorten(text, SUMMARY_LIMITS[limit])

    tables = sorted(build_tables(analysis, brief=True), key=lambda table: table.name != "verdicts")
    return _template("summary.html.j2").render(
        headline=cut(wording.headline(analysis), "sentence"),
        warnings=[(cut(place, "cell"), cut(text, "sentence")) for place, text in warnings_by_place(analysis)],
        tables=[
            replace(table, rows=[tuple(cut(cell, "cell") for cell in row) for row in table.rows])
            for table in tables
        ],
        limits=SUMMARY_LIMITS,
    )


def _template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("complab.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(name)


def _sentences(analysis: Analysis) -> list[tuple[str, str]]:
    """One for each verdict, each curve of a family without sub-tasks, and each named test set."""
    with_subtasks = {part.family for part in analysis.requirements if part.role != COMPOSED}
    judged = [
        (verdict.composed, wording.verdict_sentence(verdict, analysis.constant))
        for verdict in analysis.verdicts
    ]
    singles = [
        (part, wording.requirement_sentence(part))
        for part in analysis.requirements
        if part.runs and part.family not in with_subtasks
    ]
    carried = [
        (found.named, wording.generalisation_sentence(found))
        for found in analysis.generalisations
        if found.named.role == COMPOSED
    ]
    return [
        (wording.place_text(part.family, part.arm, wording.axes_text(part.axes)), sentence)
        for part, sentence in judged + singles + carried
    ]


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "unknown"
