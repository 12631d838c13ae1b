"""The context figure: how long the context is at each token that a model writes."""

from collections.abc import Collection, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from complab.inputs.counts import format_count
from complab.report.figures import layout
from complab.report.figures.layout import (
    PaperFigure,
    Style,
    arm_looks,
    paper_style,
)
from complab.report.figures.panels import chosen_families
from complab.report.runs import DetailedRun, runs_by_curve
from complab.stats.estimates import Analysis, Floats
from complab.tables.columns import SweepDetail

_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)))


def context(
    analysis: Analysis,
    sweeps: Sequence[SweepDetail],
    families: Collection[str] | None = None,
    style: Style = (),
) -> PaperFigure:
    """One panel for each task, and in it the most accurate run of each arm that writes steps."""
    chosen = chosen_families(analysis, families)
    groups: dict[str, dict[str, DetailedRun]] = {}
    for runs in runs_by_curve(analysis.table, sweeps).values():
        if written := [run for run in runs if run.detail.contexts and run.family in chosen]:
            best = max(written, key=lambda run: (run.accuracy, run.budget))
            groups.setdefault(best.place, {})[best.arm] = best
    notes: list[str] = []
    panels = layout.first(list(groups.items()), layout.MAX_PANELS, "panels", notes)
    looks = arm_looks((part.arm for part in analysis.requirements), style)
    present = {arm for _, by_arm in panels for arm in by_arm}
    arms = layout.first([arm for arm in looks if arm in present], layout.MAX_ARMS, "arms", notes)
    dashes = {arm: _DASHES[index % len(_DASHES)] for index, arm in enumerate(arms)}
    with paper_style(style):
        figure, grid = layout.panel_grid(
            len(panels), "Tokens generated", "Context length, tokens", style=style
        )
        for axes, (title, by_arm) in zip(grid, panels, strict=True):
            layout.set_title(axes, title)
            for arm in (arm for arm in arms if arm in by_arm):
                x, y = _corners(by_arm[arm].detail.contexts)
                with layout.labelled(axes, arm):
                    axes.plot(x, y, color=looks[arm].colour, lw=1, ls=dashes[arm])
            axes.set_xlim(left=0)
            axes.set_ylim(bottom=0)
            for axis in (axes.xaxis, axes.yaxis):
                axis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
                axis.set_major_formatter(FuncFormatter(lambda count, _: format_count(count)))
        legend: list[tuple[Artist, str]] = [
            (Line2D([], [], color=looks[arm].colour, lw=1, ls=dashes[arm]), arm) for arm in arms
        ]
        return layout.finish(figure, legend, notes)


def _corners(lengths: list[int]) -> tuple[Floats, Floats]:
    """Only the points at which the line bends. Thinning it evenly would cut off the peaks."""
    y = np.array(lengths, dtype=np.float64)
    kept = np.unique([0, *(np.flatnonzero(np.diff(y, 2)) + 1), len(y) - 1])
    return kept + 1.0, y[kept]
