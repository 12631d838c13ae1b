"""The memorisation figure: when a run fits its training set, and what its accuracy does from then on."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from matplotlib.transforms import Transform, offset_copy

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
from complab.report.figures.panels import chosen_families
from complab.report.memorisation import Memorisation, memorisation_by_task
from complab.report.wording import run_text, shorten
from complab.stats.estimates import Analysis
from complab.tables.columns import SweepDetail

MAX_TASKS = 6
MAX_HISTORIES = 30

_DOTS = (0, (1, 1.2))
_NEVER_HEIGHT = 0.94
_OPEN: dict[str, Any] = {"ls": "", "ms": 3.8, "mew": 0.8}
_FILLED: dict[str, Any] = {"ls": "", "ms": 2.8, "mew": 0}
_NEVER: dict[str, Any] = {"ls": "", "marker": "x", "ms": 3.5, "mew": 0.8}


def memorisation(
    analysis: Analysis,
    sweeps: Sequence[SweepDetail] = (),
    families: Collection[str] | None = None,
    style: Style = (),
) -> PaperFigure:
    """A row of panels for each task. The last, of the course of training, needs `sweeps`."""
    notes: list[str] = []
    groups = memorisation_by_task(analysis.table, sweeps, chosen_families(analysis, families))
    rows = layout.first(list(groups.items()), MAX_TASKS, "tasks", notes)
    everything = [run for _, runs in rows for run in runs]
    looks = arm_looks((part.arm for part in analysis.requirements), style)
    present = {run.arm for run in everything}
    arms = layout.first([arm for arm in looks if arm in present], layout.MAX_ARMS, "arms", notes)
    columns = 3 if any(run.step and run.history is not None for run in everything) else 2
    with paper_style(style):
        figure, grid = layout.panel_grid(
            len(rows) * columns, "Training samples", "", columns=columns, style=style
        )
        for row, (title, runs) in enumerate(rows):
            panels = grid[row * columns : (row + 1) * columns]
            by_arm = {arm: own for arm in arms if (own := [run for run in runs if run.arm == arm])}
            layout.set_title(panels[0], title)
            _set_scales(panels[0], panels[1], runs)
            for index, (arm, own) in enumerate(by_arm.items()):
                dodge = (index - (len(by_arm) - 1) / 2) * min(3.5, 12 / len(by_arm))
                with layout.labelled(panels[0], arm), layout.labelled(panels[1], arm):
                    _draw_steps(panels[0], own, looks[arm], dodge)
                    _draw_accuracies(panels[1], own, looks[arm], dodge)
            if columns == 3:
                _draw_histories(panels[2], [run for own in by_arm.values() for run in own], looks, notes)
        traced = {run.arm for run in everything if run.has_steps}
        legend: list[tuple[Artist, str]] = [
            (
                Line2D([], [], color=looks[arm].colour, marker=looks[arm].marker, mew=0),
                f"{shorten(arm, 26)} (exact trace)" if arm in traced else arm,
            )
            for arm in arms
        ]
        if any(run.step for run in everything):
            legend.append((Line2D([], [], color=ink(), marker="o", mfc=wash(), **_OPEN), "when fitted"))
            legend.append((Line2D([], [], color=ink(), marker="o", **_FILLED), "best afterwards"))
        if not all(run.step for run in everything):
            legend.append((Line2D([], [], color=ink(), **_NEVER), "never fitted"))
        if columns == 3:
            legend.append((Line2D([], [], color=ink(), lw=0.8), "validation"))
            legend.append((Line2D([], [], color=ink(), lw=0.6, ls=_DOTS), "training set"))
        return layout.finish(figure, legend, notes)


def _set_scales(steps: Axes, accuracies: Axes, runs: list[Memorisation]) -> None:
    least, most = min(run.budget for run in runs), max(run.budget for run in runs)
    margin = max(1.5, (most / least) ** 0.12)
    for axes in (steps, accuracies):
        axes.set(xscale="log", xlim=(least / margin, most * margin))
        layout.count_axis(axes.xaxis, least / margin, most * margin, most=5)
    _accuracy_axis(accuracies, "Test accuracy")
    steps.set_ylabel("Step when fitted", visible=True)
    fitted = [run.step for run in runs if run.step]
    low, high = min(fitted, default=1) / 1.5, max(fitted, default=1) * 1.5
    # The top of the panel is a lane for runs that never fit, off the scale of steps.
    steps.set(yscale="log", ylim=(low, high * (high / low) ** 0.22))
    layout.count_axis(steps.yaxis, low, high, most=5)
    if not fitted:
        steps.set_yticks([])
    if len(fitted) < len(runs):
        steps.axhspan(high * (high / low) ** 0.01, steps.get_ylim()[1], color=wash("#f1f1f1"), lw=0, zorder=0)
        steps.text(-0.03, _NEVER_HEIGHT, "never", transform=steps.transAxes, ha="right", va="center")


def _accuracy_axis(axes: Axes, label: str) -> None:
    axes.set_ylim(-0.05, 1.05)
    axes.set_yticks([0, 0.25, 0.5, 0.75, 1], ["0", "0.25", "0.5", "0.75", "1"])
    axes.set_ylabel(label, visible=True)


def _style(axes: Axes, transform: Transform, look: Look, dodge: float) -> dict[str, Any]:
    """Arms share budgets, so each is moved aside by `dodge` points."""
    return {"color": look.colour, "transform": offset_copy(transform, axes.figure.figure, dodge, 0, "points")}


def _draw_steps(axes: Axes, runs: list[Memorisation], look: Look, dodge: float) -> None:
    fitted, never = [run for run in runs if run.step], [run.budget for run in runs if not run.step]
    style = _style(axes, axes.transData, look, dodge) | _OPEN
    axes.plot(
        [run.budget for run in fitted],
        [run.step or 0 for run in fitted],
        marker=look.marker,
        mfc=wash(),
        **style,
    )
    style = _style(axes, axes.get_xaxis_transform(), look, dodge) | _NEVER
    axes.plot(never, [_NEVER_HEIGHT] * len(never), **style)
    # Runs of one budget that never fitted overlap exactly, so their count is written under the mark.
    below = offset_copy(axes.get_xaxis_transform(), axes.figure.figure, dodge, -3, "points")
    for budget, count in Counter(never).items():
        if count > 1:
            label = axes.text(budget, _NEVER_HEIGHT, str(count), transform=below, ha="center", va="top")
            label.set(color=look.colour, fontsize=5 * font_scale())


def _draw_accuracies(axes: Axes, runs: list[Memorisation], look: Look, dodge: float) -> None:
    fitted, never = [run for run in runs if run.step], [run for run in runs if not run.step]
    style = _style(axes, axes.transData, look, dodge)
    budgets = [run.budget for run in fitted]
    then, final = [run.accuracy_then for run in fitted], [run.accuracy for run in fitted]
    axes.vlines(budgets, then, final, lw=0.7, alpha=0.6, **style)
    axes.plot(budgets, then, marker=look.marker, mfc=wash(), **style, **_OPEN)
    axes.plot(budgets, final, marker=look.marker, **style, **_FILLED)
    axes.plot([run.budget for run in never], [run.accuracy for run in never], **style, **_NEVER)


def _draw_histories(axes: Axes, runs: list[Memorisation], looks: dict[str, Look], notes: list[str]) -> None:
    lines = [(run, run.step, run.history) for run in runs if run.step and run.history is not None]
    if len(lines) > MAX_HISTORIES:
        notes.append(f"A panel shows the course of at most {MAX_HISTORIES} runs, spread over the budgets.")
    least, most = 0.5, 2.0
    for run, step, history in (lines[index] for index in layout.spread(len(lines), MAX_HISTORIES)):
        x, colour = history["step"] / step, looks[run.arm].colour
        with layout.labelled(axes, run_text(run.arm, run.budget, run.seed)):
            # A run that stops at its first evaluation has no line, only a point.
            axes.plot(x, history["accuracy"], color=colour, lw=0.8, alpha=0.85, marker="." * (len(x) == 1))
            axes.plot(x, history["train_accuracy"], color=colour, lw=0.6, ls=_DOTS, alpha=0.7, zorder=1.9)
        least, most = min(least, x.min()), max(most, x.max())
    axes.axvline(1, color=GREY, lw=0.6, zorder=0)
    axes.set(xscale="log", xlim=(least / 1.1, most * 1.1))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if most / least < 60 else (1,)))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlabel("Step / step when fitted", visible=axes.xaxis.label.get_visible())
    _accuracy_axis(axes, "Accuracy")
    if not lines:
        axes.text(
            0.5, 0.5, "No run to show", transform=axes.transAxes, ha="center", c=GREY, backgroundcolor=wash()
        )
