"""The figures of N*: accuracy against the budget, and N* as bars."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.text import Annotation
from matplotlib.transforms import Transform, offset_copy

from complab.columns import (
    BASELINE_ARM,
    COMPOSED,
)
from complab.inputs.fields import format_count
from complab.report.figures import layout
from complab.report.figures.layout import (
    COLUMN_INCHES,
    GREY,
    PAGE_INCHES,
    Canvas,
    Look,
    font_scale,
    ink,
    wash,
)
from complab.report.wording import axes_text, place_text, shorten
from complab.stats.comparisons import reference_arms
from complab.stats.estimates import (
    HYPOTHESES,
    Regions,
    Requirement,
    Verdict,
)


@dataclass
class Panel:
    """The curves of one family and setting."""

    title: str
    composed: list[Requirement] = field(default_factory=list)
    subtasks: list[Requirement] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    """The arms' verdicts, the reference arm's first."""


def _group_panels(canvas: Canvas) -> list[Panel]:
    """Panels for every curve that has a finished run."""
    parts = [part for part in canvas.analysis.requirements if part.runs and part.family in canvas.families]
    panels: dict[tuple[str, str], Panel] = {}

    def panel_of(part: Requirement) -> Panel:
        key = (part.family, axes_text(part.axes))
        return panels.setdefault(key, Panel(place_text(*key)))

    for part in parts:
        if part.role == COMPOSED:
            panel_of(part).composed.append(part)
    # A sub-task that an axis does not touch serves several panels.
    placed, references = set(), reference_arms(canvas.analysis.table)
    for verdict in sorted(canvas.analysis.verdicts, key=lambda each: each.arm != references.get(each.family)):
        if verdict.family in canvas.families:
            panel = panel_of(verdict.composed)
            panel.verdicts.append(verdict)
            present = set(map(id, panel.subtasks))
            panel.subtasks += [part for part in verdict.subtasks if id(part) not in present]
            placed |= set(map(id, verdict.subtasks))
    for part in parts:
        if part.role != COMPOSED and id(part) not in placed:
            panel_of(part).subtasks.append(part)
    return sorted(panels.values(), key=lambda panel: (panel.composed + panel.subtasks)[0].family)


def _subtask_name(part: Requirement) -> str:
    return part.task if part.arm == BASELINE_ARM else f"{part.task} ({part.arm})"


def ends(part: Requirement) -> list[float]:
    return [end for end in (part.low, part.samples, part.high) if end is not None]


def _anchor(part: Requirement) -> float:
    """The estimate of N*, or else its bound."""
    return part.samples if part.samples is not None else ends(part)[0]


# N* as a mark: a point with its interval, or an arrow from its bound

_ARROW_POINTS = 13
_ARROW_STYLE = {"arrowstyle": "<|-", "lw": 1, "shrinkA": 0, "shrinkB": 0, "mutation_scale": 6}


class _Arrow(Annotation):
    """An arrow that takes `set_color` as lines do. A plain annotation would recolour only its text."""

    def set_color(self, color: Any) -> None:
        super().set_color(color)
        if patch := getattr(self, "arrow_patch", None):
            patch.set_color(color)


def _short_samples(part: Requirement) -> str:
    sign = {"above": "> ", "below": "\u2264 ", None: ""}[part.censored]
    return sign + format_count(_anchor(part))


def draw_requirement(
    panel: Axes, part: Requirement, across: float, look: Look, upright: bool = False, dodge: float = 0
) -> None:
    """Mark N* along x, or along y if `upright`, at `across` on the other axis.

    `dodge` moves the mark aside by that many points, so that marks at one place all show.
    """

    def shifted(along: float) -> Transform:
        x, y = (dodge, along) if upright else (along, dodge)
        return offset_copy(panel.transData, panel.figure.figure, x, y, units="points")

    def plot(counts: list[Any], **style: Any) -> None:
        places = [across] * len(counts)
        points = (places, counts) if upright else (counts, places)
        panel.plot(*points, color=look.colour, transform=shifted(0), zorder=5, **style)

    cap = "_" if upright else "|"
    if not part.censored:
        plot([part.low, part.high or part.samples], linewidth=1, marker=cap, markersize=3, mew=0.8)
        plot([part.samples], marker=look.marker or None, markersize=3.5, mew=0)
        if part.high:
            return
    else:
        plot([_anchor(part)], marker=cap, markersize=4.5, mew=1)
    bound = (across, _anchor(part)) if upright else (_anchor(part), across)
    tip = shifted(-_ARROW_POINTS if part.censored == "below" else _ARROW_POINTS)
    arrow = _Arrow("", bound, bound, shifted(0), tip, _ARROW_STYLE, color=look.colour, zorder=5)
    panel.add_artist(arrow).set_in_layout(False)


# The sample-efficiency figure

_BAND_COLOURS = ("#f3eef8", "#e4f0f8", "#fdf4d8", "#f1f1f1")
_SUBTASK_LOOK = Look("#8c8c8c", "x")
_MARK_ROW = 0.055
_MAX_VECTOR_POINTS = 1000


def sample_efficiency(canvas: Canvas) -> None:
    """Test accuracy against the budget: every run, the fitted curves and the hypotheses' bands."""
    panels = [_with_arms_in_front(panel) for panel in canvas.panels(_group_panels(canvas))]
    arms = canvas.arms({part.arm for panel in panels for part in panel.composed})
    is_crowded = any(len(panel.composed) > 5 for panel in panels)
    grid = canvas.grid(len(panels), "Training samples", "Test accuracy", is_crowded=is_crowded)
    for axes, panel in zip(grid, panels, strict=True):
        shown = [part for arm in arms for part in panel.composed if part.arm == arm]
        _draw_panel(axes, replace(panel, composed=shown), arms, canvas.analysis.target, canvas.notes)
    for arm, look in arms.items():
        canvas.key(arm, look)
    if any(panel.subtasks for panel in panels):
        canvas.key("sub-task", _SUBTASK_LOOK, lw=0.7, mew=0.7)
    canvas.key(f"target {canvas.analysis.target:g}", **layout.target_style())


def _with_arms_in_front(panel: Panel) -> Panel:
    """The panel with its curves drawn as arms, if it only compares arms on one sub-task."""
    if panel.composed or len(panel.subtasks) < 2 or len({part.task for part in panel.subtasks}) > 1:
        return panel
    return Panel(f"{panel.title}: {panel.subtasks[0].task}", composed=panel.subtasks)


def _draw_panel(axes: Axes, panel: Panel, looks: dict[str, Look], target: float, notes: list[str]) -> None:
    parts = [*panel.composed, *panel.subtasks]
    counts = [count for part in parts for count in (*part.budgets, *ends(part))] or [1.0]
    if panel.verdicts:
        counts.append(panel.verdicts[0].regions.total)
    # The margins leave room for the arrow of a bound at either end.
    low, high = layout.log_range(counts, 0.11)
    top = 1.06 + _MARK_ROW * len(panel.composed)
    axes.set(xscale="log", xlim=(low, high))
    layout.accuracy_axis(axes, high=top)
    axes.spines["left"].set_bounds(-0.04, 1)
    layout.count_axis(axes.xaxis, low, high)
    layout.set_title(axes, panel.title, pad=12)

    if panel.verdicts:
        _shade(axes, panel.verdicts[0].regions, low, high)
        if any(verdict.regions != panel.verdicts[0].regions for verdict in panel.verdicts):
            arm = shorten(panel.verdicts[0].arm, 30)
            notes.append(f"The shading and the dotted lines are those of {arm}.")
    axes.axhline(target, zorder=2, label="_target", **layout.target_style())
    is_shared = len({part.arm for part in panel.subtasks}) == 1
    for part in panel.subtasks:
        colour = (_SUBTASK_LOOK if is_shared else looks.get(part.arm, _SUBTASK_LOOK)).colour
        with layout.labelled(axes, _subtask_name(part)):
            _draw_runs(axes, part, replace(_SUBTASK_LOOK, colour=colour), is_faint=True)
    # Marks for other arms' own sub-tasks would crowd out those that set the bands.
    marked = panel.verdicts[0].subtasks if panel.verdicts else panel.subtasks
    _mark_subtasks(axes, marked, math.log(high / low))
    for row, part in enumerate(panel.composed):
        with layout.labelled(axes, part.arm):
            _draw_runs(axes, part, looks[part.arm], is_faint=False)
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
    for part in sorted(parts, key=_anchor):
        axes.plot([_anchor(part)] * 2, [-0.04, 1], color=GREY, lw=0.6, ls=(0, (1, 1.5)), zorder=1)
        if groups and math.log(_anchor(part) / _anchor(groups[-1][-1])) < label_width:
            groups[-1].append(part)
        else:
            groups.append([part])
    is_shared = len({part.arm for part in parts}) == 1
    for group in groups:
        names = [
            f"{shorten(part.task if is_shared else _subtask_name(part), 20)} {_short_samples(part)}"
            for part in group
        ]
        label = ", ".join(names)
        if len(label) > 22 and len(group) > 1:
            label = f"{names[-1]} and {len(group) - 1} more"
        # Right of its line, since a sub-task's curve rises on the left.
        axes.annotate(
            label,
            (_anchor(group[-1]), 0.08),
            xytext=(1.5, 0),
            textcoords="offset points",
            rotation=90,
            ha="left",
            va="bottom",
            fontsize=6 * font_scale(),
            color=ink(),
            alpha=0.82,
            zorder=1.5,
        ).set_in_layout(False)


# The requirements figure

MAX_ROWS = 48

_ROW_INCHES = 0.155
_SUBTASK_COLOUR = "#a6a6a6"

Row = tuple[Panel, Requirement | None]
"""A bar, or with None the heading of a panel's bars."""


def bars(canvas: Canvas) -> None:
    """A bar for each N*, with its interval or an arrow: sub-tasks in grey, and the composed task by arm."""
    rows = _rows(_group_panels(canvas), canvas.notes)
    grid = canvas.grid(min(len(rows), 1), "Samples needed, N*", "")
    if not grid:
        return
    axes, labels = grid[0], [shorten(_label(*row), 44) for row in rows]
    width = COLUMN_INCHES if max(map(len, labels)) <= 20 else PAGE_INCHES
    if canvas.given is None:
        layout.resize(canvas.figure, width, 0.5 + _ROW_INCHES * len(rows))
    has_sums = _draw_bars(axes, rows, canvas.looks)
    axes.set_yticks(range(len(rows)), labels)
    for tick, (_, part) in zip(axes.get_yticklabels(), rows, strict=True):
        tick.set_fontweight("normal" if part else "bold")
    axes.tick_params(axis="y", length=0)
    censored = [part.censored for _, part in rows if part]
    if not all(censored):
        canvas.key("95% interval", lw=1)
    if any(censored):
        canvas.legend.append((Patch(facecolor=wash("#e3e3e3"), edgecolor=_SUBTASK_COLOUR, lw=0.6), "bound"))
    if has_sums:
        is_bound = any(verdict.regions.from_bounds for panel, _ in rows for verdict in panel.verdicts)
        canvas.key("sub-task sum, or its bound" if is_bound else "sub-task sum", **_sum_style())


def _sum_style() -> dict[str, Any]:
    return {"color": ink(), "marker": "D", "markersize": 3.2, "mfc": wash(), "mew": 0.7, "ls": ""}


def _rows(panels: list[Panel], notes: list[str]) -> list[Row]:
    rows: list[Row] = []
    for panel in panels:
        rows += [(panel, None), *((panel, part) for part in panel.subtasks + panel.composed)]
    if len(rows) <= MAX_ROWS:
        return rows
    # Cut between panels where one fits, so that no family shows without its composed task.
    shown = rows[: max((index for index in range(2, MAX_ROWS + 1) if not rows[index][1]), default=MAX_ROWS)]
    bars, all_bars = (sum(part is not None for _, part in some) for some in (shown, rows))
    notes.append(f"Showing the first {bars} of {all_bars:,} bars.")
    return shown


def _label(panel: Panel, part: Requirement | None) -> str:
    if part is None:
        return panel.title
    return f"{part.task}, {part.arm}" if part.role == COMPOSED else _subtask_name(part)


def _draw_bars(axes: Axes, rows: list[Row], looks: dict[str, Look]) -> bool:
    """Draw the bars, and return whether any sum of sub-tasks was marked."""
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
        with layout.labelled(axes, part.arm if part.role == COMPOSED else _subtask_name(part)):
            axes.barh(row, _anchor(part) - low, 0.72, left=low, color=fill, edgecolor=colour, lw=0.6)
        draw_requirement(axes, part, row, Look(ink(), ""))
        axes.text(1.02, row, _short_samples(part), transform=axes.get_yaxis_transform(), va="center")
    axes.plot(list(sums.values()), list(sums), zorder=6, **_sum_style())
    return bool(sums)
