"""The requirements figure: a bar for each N*, with its interval, or an arrow where it is a bound."""

from collections.abc import Collection
from typing import Any

import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from complab.report.figures import layout
from complab.report.figures.layout import (
    COLUMN_INCHES,
    PAGE_INCHES,
    Look,
    PaperFigure,
    Style,
    arm_looks,
    ink,
    paper_style,
    wash,
)
from complab.report.figures.marks import draw_requirement, short_samples
from complab.report.figures.panels import Panel, anchor, ends, group_panels, subtask_name
from complab.report.wording import shorten
from complab.stats.estimates import Analysis, Requirement
from complab.tables.columns import COMPOSED

MAX_ROWS = 48

_ROW_INCHES = 0.155
_SUBTASK_COLOUR = "#a6a6a6"

Row = tuple[Panel, Requirement | None]
"""A bar, or with None the heading of a panel's bars."""


def requirements(
    analysis: Analysis, families: Collection[str] | None = None, style: Style = ()
) -> PaperFigure:
    """Sub-tasks in grey and the composed task by arm, for `families` or else for all."""
    notes: list[str] = []
    rows = _rows(group_panels(analysis, families), notes)
    labels = [shorten(_label(*row), 44) for row in rows]
    looks = arm_looks((part.arm for part in analysis.requirements), style)
    with paper_style(style):
        figure, grid = layout.panel_grid(min(len(rows), 1), "Samples needed, N*", "", style=style)
        if not rows:
            return figure
        width = COLUMN_INCHES if max(map(len, labels)) <= 20 else PAGE_INCHES
        layout.resize(figure, width, 0.5 + _ROW_INCHES * len(rows))
        axes = grid[0]
        has_sums = _draw_bars(axes, rows, looks)
        axes.set_yticks(range(len(rows)), labels)
        for tick, (_, part) in zip(axes.get_yticklabels(), rows, strict=True):
            tick.set_fontweight("normal" if part else "bold")
        axes.tick_params(axis="y", length=0)
        legend: list[tuple[Artist, str]] = []
        parts = [part for _, part in rows if part]
        if not all(part.censored for part in parts):
            legend.append((Line2D([0, 1], [0, 0], color=ink(), lw=1), "95% interval"))
        if any(part.censored for part in parts):
            legend.append((Patch(facecolor=wash("#e3e3e3"), edgecolor=_SUBTASK_COLOUR, lw=0.6), "bound"))
        if has_sums:
            is_bound = any(verdict.regions.from_bounds for panel, _ in rows for verdict in panel.verdicts)
            label = "sub-task sum, or its bound" if is_bound else "sub-task sum"
            legend.append((Line2D([], [], **_sum_style()), label))
        return layout.finish(figure, legend, notes)


def _sum_style() -> dict[str, Any]:
    return {"color": ink(), "marker": "D", "markersize": 3.2, "mfc": wash(), "mew": 0.7, "ls": ""}


def _rows(panels: list[Panel], notes: list[str]) -> list[Row]:
    rows: list[Row] = []
    for panel in panels:
        rows += [(panel, None), *((panel, part) for part in panel.subtasks + panel.composed if ends(part))]
    if len(rows) <= MAX_ROWS:
        return rows if any(part for _, part in rows) else []
    # Cut between panels where one fits, so that no family shows without its composed task.
    shown = rows[: max((index for index in range(2, MAX_ROWS + 1) if not rows[index][1]), default=MAX_ROWS)]
    bars, all_bars = (sum(part is not None for _, part in some) for some in (shown, rows))
    notes.append(f"Showing the first {bars} of {all_bars:,} bars.")
    return shown


def _label(panel: Panel, part: Requirement | None) -> str:
    if part is None:
        return panel.title
    return f"{part.task}, {part.arm}" if part.role == COMPOSED else subtask_name(part)


def _draw_bars(axes: Axes, rows: list[Row], looks: dict[str, Look]) -> bool:
    """Returns whether any sum of sub-tasks was marked."""
    bars = {row: part for row, (_, part) in enumerate(rows) if part}
    sums = {
        row: verdict.regions.total
        for row, part in bars.items()
        for verdict in rows[row][0].verdicts
        if (verdict.composed.task, verdict.arm) == (part.task, part.arm)
        # `total` is clamped to at least H1's constant, so at that value it is not the real sum.
        and verdict.regions.total > verdict.regions.constant
    }
    counts = [*sums.values(), *(end for part in bars.values() for end in ends(part))]
    margin = max(2, (max(counts) / min(counts)) ** 0.15)
    low, high = min(counts) / margin**1.5, max(counts) * margin
    axes.set(xscale="log", xlim=(low, high), ylim=(len(rows) - 0.3, -0.6))
    layout.count_axis(axes.xaxis, low, high, most=5)
    axes.grid(axis="x", color=wash("#e8e8e8"), lw=0.5)
    for row, part in bars.items():
        colour = looks[part.arm].colour if part.role == COMPOSED else _SUBTASK_COLOUR
        fill = wash(sns.light_palette(colour, 10).as_hex()[2 if part.censored else 6])
        with layout.labelled(axes, part.arm if part.role == COMPOSED else subtask_name(part)):
            axes.barh(row, anchor(part) - low, 0.72, left=low, color=fill, edgecolor=colour, lw=0.6)
        draw_requirement(axes, part, row, Look(ink(), ""))
        axes.text(1.02, row, short_samples(part), transform=axes.get_yaxis_transform(), va="center")
    axes.plot(list(sums.values()), list(sums), zorder=6, **_sum_style())
    return bool(sums)
