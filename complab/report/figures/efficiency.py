"""The sample-efficiency figure: test accuracy against the training budget."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from complab.report.figures import layout
from complab.report.figures.layout import (
    GREY,
    Look,
    PaperFigure,
    Style,
    arm_looks,
    font_scale,
    ink,
    paper_style,
    wash,
)
from complab.report.figures.marks import draw_requirement, short_samples
from complab.report.figures.panels import Panel, anchor, ends, group_panels, subtask_name
from complab.report.wording import shorten
from complab.stats.estimates import HYPOTHESES, Analysis, Regions, Requirement

_BAND_COLOURS = ("#f3eef8", "#e4f0f8", "#fdf4d8", "#f1f1f1")
_SUBTASK_LOOK = Look("#8c8c8c", "x")
_MARK_ROW = 0.055
_MAX_VECTOR_POINTS = 1000


def sample_efficiency(
    analysis: Analysis, families: Collection[str] | None = None, style: Style = ()
) -> PaperFigure:
    """Every run, the fitted curves and the hypotheses' bands, for `families` or else for all."""
    notes: list[str] = []
    panels = layout.first(group_panels(analysis, families), layout.MAX_PANELS, "panels", notes)
    looks = arm_looks((part.arm for part in analysis.requirements), style)
    present = {part.arm for panel in panels for part in panel.composed}
    arms = layout.first([arm for arm in looks if arm in present], layout.MAX_ARMS, "arms", notes)
    with paper_style(style):
        is_crowded = any(len(panel.composed) > 5 for panel in panels)
        figure, grid = layout.panel_grid(
            len(panels), "Training samples", "Test accuracy", is_crowded, style=style
        )
        for axes, panel in zip(grid, panels, strict=True):
            shown = [part for arm in arms for part in panel.composed if part.arm == arm]
            _draw_panel(axes, replace(panel, composed=shown), looks, analysis.target, notes)
        legend: list[tuple[Artist, str]] = [
            (Line2D([], [], color=looks[arm].colour, marker=looks[arm].marker, mew=0), arm) for arm in arms
        ]
        if any(panel.subtasks for panel in panels):
            legend.append(
                (Line2D([], [], color=_SUBTASK_LOOK.colour, marker="x", lw=0.7, mew=0.7), "sub-task")
            )
        if panels:
            legend.append(
                (Line2D([], [], color=ink(), lw=0.6, ls=(0, (4, 2))), f"target {analysis.target:g}")
            )
        return layout.finish(figure, legend, notes)


def _draw_panel(axes: Axes, panel: Panel, looks: dict[str, Look], target: float, notes: list[str]) -> None:
    parts = [*panel.composed, *panel.subtasks]
    counts = [count for part in parts for count in (*part.budgets, *ends(part))] or [1.0]
    if panel.verdicts:
        counts.append(panel.verdicts[0].regions.total)
    # The margins leave room for the arrow of a bound at either end.
    margin = max(1.5, (max(counts) / min(counts)) ** 0.11)
    low, high = min(counts) / margin, max(counts) * margin
    top = 1.06 + _MARK_ROW * len(panel.composed)
    axes.set(xscale="log", xlim=(low, high), ylim=(-0.04, top), yticks=[0, 0.25, 0.5, 0.75, 1])
    axes.set_yticklabels(["0", "0.25", "0.5", "0.75", "1"])
    axes.spines["left"].set_bounds(-0.04, 1)
    layout.count_axis(axes.xaxis, low, high)
    layout.set_title(axes, panel.title, pad=12)

    if panel.verdicts:
        _shade(axes, panel.verdicts[0].regions, low, high)
        if any(verdict.regions != panel.verdicts[0].regions for verdict in panel.verdicts):
            arm = shorten(panel.verdicts[0].arm, 30)
            notes.append(f"Where arms have sub-tasks of their own, the bands are those of {arm}.")
    axes.axhline(target, color=ink(), lw=0.6, ls=(0, (4, 2)), zorder=2, label="_target")
    for part in panel.subtasks:
        with layout.labelled(axes, subtask_name(part)):
            _draw_runs(axes, part, _SUBTASK_LOOK, is_faint=True)
    _mark_subtasks(axes, [part for part in panel.subtasks if ends(part)], math.log(high / low))
    for row, part in enumerate(panel.composed):
        with layout.labelled(axes, part.arm):
            _draw_runs(axes, part, looks[part.arm], is_faint=False)
            if ends(part):
                draw_requirement(axes, part, top - _MARK_ROW * (row + 0.8), looks[part.arm])
    if panel.composed:
        middle = (top + 1.04) / 2
        axes.text(-0.025, middle, "N*", transform=axes.get_yaxis_transform(), ha="right", va="center")


def _draw_runs(axes: Axes, part: Requirement, look: Look, is_faint: bool) -> None:
    if line := part.curve:
        axes.plot(
            line.x, line.y, color=look.colour, lw=0.7 if is_faint else None, zorder=2 if is_faint else 2.2
        )
        if not is_faint:
            axes.fill_between(line.x, line.low, line.high, color=look.colour, alpha=0.13, lw=0, zorder=2)
    outline = {"s": 9, "linewidth": 0.6} if is_faint else {"s": 14, "linewidth": 0.3, "edgecolor": wash()}
    sns.scatterplot(
        x=part.budgets,
        y=part.accuracies,
        color=look.colour,
        marker=look.marker,
        alpha=0.85,
        zorder=3 if is_faint else 4,
        rasterized=part.runs > _MAX_VECTOR_POINTS,
        legend=False,
        ax=axes,
        **outline,
    )


def _shade(axes: Axes, regions: Regions, low: float, high: float) -> None:
    edges = [
        min(max(edge, low), high) for edge in (low, regions.constant, regions.largest, regions.total, high)
    ]
    inches_per_log = layout.panel_inches(axes) / math.log(high / low)
    for name, colour, start, end in zip(HYPOTHESES, _BAND_COLOURS, edges, edges[1:], strict=False):
        if end > start:
            axes.axvspan(start, end, color=wash(colour), lw=0, zorder=0)
            # A sliver at the panel's edge gets no name, but H3 is often thin and always matters.
            if name == "H3" or math.log(end / start) * inches_per_log > 0.2:
                place = axes.get_xaxis_transform()
                axes.text(
                    math.sqrt(start * end), 1.01, name, transform=place, ha="center", va="bottom", c=GREY
                )


def _mark_subtasks(axes: Axes, parts: Sequence[Requirement], log_range: float) -> None:
    """A line at each sub-task's N*, named along it. Lines too close to be named apart share a label."""
    label_width = 0.11 * log_range / layout.panel_inches(axes)
    groups: list[list[Requirement]] = []
    for part in sorted(parts, key=anchor):
        axes.plot([anchor(part)] * 2, [-0.04, 1], color=GREY, lw=0.6, ls=(0, (1, 1.5)), zorder=1)
        if groups and math.log(anchor(part) / anchor(groups[-1][0])) < label_width:
            groups[-1].append(part)
        else:
            groups.append([part])
    for group in groups:
        names = [f"{shorten(subtask_name(part), 20)} {short_samples(part)}" for part in group]
        label = ", ".join(names)
        if len(label) > 30 and len(group) > 1:
            label = f"{names[-1]} and {len(group) - 1} more"
        axes.annotate(
            label,
            (anchor(group[0]), 0.08),
            xytext=(-1, 0),
            textcoords="offset points",
            rotation=90,
            ha="right",
            va="bottom",
            fontsize=6 * font_scale(),
            color=ink(),
            alpha=0.82,
            # Curves pass under the label. A translucent box keeps both readable, and every run
            # is drawn above it.
            bbox={"facecolor": wash(), "alpha": 0.8, "linewidth": 0, "pad": 0.3},
            zorder=2.5,
        ).set_in_layout(False)
