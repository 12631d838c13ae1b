"""The learning-curves figure: validation accuracy during training, one line for each run."""

from collections.abc import Collection, Sequence

import numpy as np
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import LogNorm
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from complab.inputs.counts import format_count
from complab.report.figures import layout
from complab.report.figures.panels import chosen_families
from complab.report.figures.style import GREY, INK, PaperFigure, paper_style
from complab.report.runs import DetailedRun, runs_by_curve
from complab.stats.estimates import Analysis
from complab.tables.columns import SweepDetail

MAX_RUNS_PER_PANEL = 60
MAX_POINTS_PER_LINE = 200

_MAX_LEGEND_BUDGETS = 10
_ANSWERS = "Validation accuracy"
_DOTS = (0, (1, 1.2))


def learning_curves(
    analysis: Analysis, sweeps: Sequence[SweepDetail], families: Collection[str] | None = None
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
    with paper_style():
        figure, grid = layout.panel_grid(len(panels), "Training step", _ANSWERS)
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
            axes.axhline(analysis.target, color=INK, lw=0.6, ls=(0, (4, 2)))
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
    lines, tints, is_own = [], [], []
    for run in runs:
        history = run.detail.history.dropna(subset="accuracy").sort_values("step")
        points, tasks = history[["step", "accuracy"]].to_numpy(float), history["task"].to_numpy()
        for task in dict.fromkeys(tasks):
            line = points[tasks == task]
            if len(line) > MAX_POINTS_PER_LINE:
                notes.append(f"A line shows at most {MAX_POINTS_PER_LINE} evaluations, evenly spaced.")
            lines.append(line[layout.spread(len(line), MAX_POINTS_PER_LINE)])
            tints.append(colours.to_rgba(np.array([run.budget]))[0])
            is_own.append(task == run.task)
            if len(line) == 1 and task == run.task:
                axes.plot(*line.T, marker="o", markersize=2.5, mew=0, color=tints[-1])
    widths = [1 if own else 0.6 for own in is_own]
    dashes = ["-" if own else _DOTS for own in is_own]
    if lines:
        axes.add_collection(
            LineCollection(lines, colors=tints, linewidths=widths, linestyles=dashes, alpha=0.9)
        )
    last_step = max((line[-1, 0] for line in lines), default=1)
    axes.set(xlim=(0, max(last_step, 1) * 1.03), ylim=(-0.04, 1.04))
    axes.set_yticks([0, 0.25, 0.5, 0.75, 1], ["0", "0.25", "0.5", "0.75", "1"])
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda step, _: format_count(step)))
    return not all(is_own)


def _measure(runs: list[DetailedRun]) -> str:
    """Training validates whole outputs, which for a format with steps is more than the answer."""
    if any(run.has_steps for run in runs):
        return "Validation exact-trace acc."
    # Only a result tells the format.
    return "Validation exact-output acc." if all(np.isnan(run.accuracy) for run in runs) else _ANSWERS
