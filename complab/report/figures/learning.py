"""The learning-curves figure: validation accuracy during training, one line for each run."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from complab.inputs.counts import format_count
from complab.report.figures import layout
from complab.report.figures.layout import (
    GREY,
    PaperFigure,
    Style,
    ink,
    paper_style,
)
from complab.report.figures.panels import chosen_families
from complab.report.runs import DetailedRun, runs_by_curve
from complab.report.wording import run_text
from complab.stats.estimates import Analysis
from complab.tables.columns import SweepDetail

MAX_RUNS_PER_PANEL = 60
MAX_POINTS_PER_LINE = 200

_MAX_LEGEND_BUDGETS = 10
_ANSWERS = "Validation accuracy"
_DOTS = (0, (1, 1.2))
_OWN: dict[str, Any] = {"lw": 1, "solid_capstyle": "butt", "ms": 2.5, "mew": 0}
_MIXED: dict[str, Any] = {"lw": 0.6, "ls": _DOTS}


def learning_curves(
    analysis: Analysis,
    sweeps: Sequence[SweepDetail],
    families: Collection[str] | None = None,
    style: Style = (),
) -> PaperFigure:
    """One panel for each task and arm, coloured by budget, for `families` or else for all."""
    chosen = chosen_families(analysis, families)
    curves = [
        (title, [run for run in runs if run.family in chosen and len(run.detail.history)])
        for title, runs in runs_by_curve(analysis.table, sweeps).items()
    ]
    notes: list[str] = []
    panels = layout.first([curve for curve in curves if curve[1]], layout.MAX_PANELS, "panels", notes)
    budgets = sorted({run.budget for _, runs in panels for run in runs})
    # The pale end of viridis is hard to see on white, so the scale reaches past the smallest budget.
    least, most = (budgets[0], budgets[-1]) if budgets else (1, 1)
    norm = LogNorm(least / max(1.1, (most / least) ** 0.1), most)
    colours = ScalarMappable(norm, sns.color_palette("viridis_r", as_cmap=True))
    with paper_style(style):
        figure, grid = layout.panel_grid(len(panels), "Training step", _ANSWERS, style=style)
        is_plain = all(_measure(runs) == _ANSWERS for _, runs in panels)
        has_mixed = False
        for axes, (title, runs) in zip(grid, panels, strict=True):
            layout.set_title(axes, title)
            if not is_plain:
                axes.set_ylabel(_measure(runs), visible=True)
            if len(runs) > MAX_RUNS_PER_PANEL:
                notes.append(f"A panel shows at most {MAX_RUNS_PER_PANEL} runs, spread over the budgets.")
            has_mixed |= _draw_runs(
                axes, [runs[i] for i in layout.spread(len(runs), MAX_RUNS_PER_PANEL)], colours, notes
            )
            axes.axhline(analysis.target, color=ink(), lw=0.6, ls=(0, (4, 2)), label="_target")
        legend: list[tuple[Artist, str]] = []
        if len(budgets) <= _MAX_LEGEND_BUDGETS:
            for budget in budgets:
                label = ("" if legend else "budget ") + format_count(budget)
                legend.append((Line2D([], [], color=colours.cmap(norm(budget))), label))
        else:
            bar = figure.colorbar(colours, ax=grid, label="Training samples", aspect=40, pad=0.02)
            layout.count_axis(bar.ax.yaxis, least, most)
        if has_mixed:
            legend.append((Line2D([], [], color=GREY, lw=0.8, ls=_DOTS), "mixed-in task"))
        return layout.finish(figure, legend, notes)


def _draw_runs(axes: Axes, runs: list[DetailedRun], colours: ScalarMappable, notes: list[str]) -> bool:
    """Returns whether any run had other tasks mixed in."""
    last_step, has_mixed = 1.0, False
    for run in runs:
        history = run.detail.history.dropna(subset="accuracy").sort_values("step")
        points, tasks = history[["step", "accuracy"]].to_numpy(float), history["task"].to_numpy()
        name, colour = run_text(run.arm, run.budget, run.seed), colours.to_rgba(np.array([run.budget]))[0]
        for task in dict.fromkeys(tasks):
            line, is_own = points[tasks == task], task == run.task
            if len(line) > MAX_POINTS_PER_LINE:
                notes.append(f"A line shows at most {MAX_POINTS_PER_LINE} evaluations, evenly spaced.")
            with layout.labelled(axes, name if is_own else f"{name}, {task}"):
                axes.plot(
                    *line[layout.spread(len(line), MAX_POINTS_PER_LINE)].T,
                    color=colour,
                    alpha=0.9,
                    # A run that stops at its first evaluation has no line, only a point.
                    marker="o" if is_own and len(line) == 1 else "",
                    **(_OWN if is_own else _MIXED),
                )
            last_step, has_mixed = max(last_step, line[-1, 0]), has_mixed or not is_own
    axes.set(xlim=(0, last_step * 1.03), ylim=(-0.04, 1.04))
    axes.set_yticks([0, 0.25, 0.5, 0.75, 1], ["0", "0.25", "0.5", "0.75", "1"])
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: format_count(step)))
    return has_mixed


def _measure(runs: list[DetailedRun]) -> str:
    """Training validates whole outputs, which for a format with steps is more than the answer."""
    if any(run.has_steps for run in runs):
        return "Validation exact-trace acc."
    # A run's format is not known until it has a result, so unfinished runs get a label that fits any.
    return "Validation exact-output acc." if all(np.isnan(run.accuracy) for run in runs) else _ANSWERS
