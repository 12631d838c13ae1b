"""The figures of training: learning curves, memorisation, and the context length while decoding."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator
from matplotlib.transforms import Transform, offset_copy

from complab.columns import (
    ACCURACY_AT_FIT,
    BEST_STEP,
    COMPOSED,
    EVALUATIONS,
    FITTED_FROM,
    FITTED_STEP,
    TEST_PREFIX,
    TRACE_ACCURACY,
    TRAIN_ACCURACY,
    SweepDetail,
)
from complab.inputs.fields import format_count
from complab.report.figures import layout
from complab.report.figures.layout import (
    GREY,
    Canvas,
    Look,
    font_scale,
    wash,
)
from complab.report.runs import DetailedRun, runs_by_curve
from complab.report.wording import place_text, run_text, shorten, task_text
from complab.stats.curves import FinishedRun, split_families, unreadable_measures
from complab.stats.estimates import (
    Floats,
)

_DOTS = (0, (1, 1.2))

# Learning curves

MAX_RUNS_PER_PANEL = 60
MAX_POINTS_PER_LINE = 200

_MAX_LEGEND_BUDGETS = 10
_ANSWERS = "Validation accuracy"
_OWN: dict[str, Any] = {"lw": 1, "solid_capstyle": "butt", "ms": 2.5, "mew": 0}
_MIXED: dict[str, Any] = {"lw": 0.6, "ls": _DOTS}


def learning_curves(canvas: Canvas) -> None:
    """Validation accuracy during each run, coloured by budget: a panel for each task and arm.

    Each named test set that was scored during training gets a further panel.
    """
    curves: dict[tuple[str, str], list[DetailedRun]] = defaultdict(list)
    for title, runs in runs_by_curve(canvas.analysis.table, canvas.sweeps).items():
        for run in (run for run in runs if run.family in canvas.families and len(run.detail.history)):
            for column in ("accuracy", *(n for n in run.detail.history if str(n).startswith(TEST_PREFIX))):
                curves[title, str(column)].append(run)
    panels = canvas.panels(curves.items())
    budgets = sorted({run.budget for _, runs in panels for run in runs})
    # The pale end of viridis is hard to see on white, so the scale reaches past the smallest budget.
    least, most = (budgets[0], budgets[-1]) if budgets else (1, 1)
    norm = LogNorm(least / max(1.1, (most / least) ** 0.1), most)
    colours = ScalarMappable(norm, sns.color_palette("viridis_r", as_cmap=True))
    grid = canvas.grid(len(panels), "Training step", _ANSWERS)
    is_plain, has_mixed = all(_measure(runs, column) == _ANSWERS for (_, column), runs in panels), False
    for axes, ((title, column), runs) in zip(grid, panels, strict=True):
        layout.set_title(axes, place_text(title, column.partition(".")[2]))
        if not is_plain:
            axes.set_ylabel(_measure(runs, column), visible=True)
        if len(runs) > MAX_RUNS_PER_PANEL:
            canvas.notes.append(f"A panel shows at most {MAX_RUNS_PER_PANEL} runs, spread over the budgets.")
        has_mixed |= _draw_runs(axes, layout.spread(runs, MAX_RUNS_PER_PANEL), column, colours, canvas.notes)
        axes.axhline(canvas.analysis.target, label="_target", **layout.target_style())
    if len(budgets) <= _MAX_LEGEND_BUDGETS:
        for budget in budgets:
            label = ("budget " if budget == least else "") + format_count(budget)
            canvas.key(label, color=colours.cmap(norm(budget)))
    else:
        bar = canvas.figure.colorbar(colours, ax=grid, label="Training samples", aspect=40, pad=0.02)
        layout.count_axis(bar.ax.yaxis, least, most)
    if has_mixed:
        canvas.key("mixed-in task", color=GREY, lw=0.8, ls=_DOTS)


def _draw_runs(
    axes: Axes, runs: list[DetailedRun], column: str, colours: ScalarMappable, notes: list[str]
) -> bool:
    """Draw a line for each run and task, and return whether any run had other tasks mixed in."""
    last_step, has_mixed = 1.0, False
    for run in runs:
        history = run.detail.history.dropna(subset=column).sort_values("step")
        points, tasks = history[["step", column]].to_numpy(float), history["task"].to_numpy()
        name, colour = run_text(run.arm, run.budget, run.seed), colours.to_rgba(np.array([run.budget]))[0]
        for task in dict.fromkeys(tasks):
            line, is_own = points[tasks == task], task == run.task
            if len(line) > MAX_POINTS_PER_LINE:
                notes.append(f"A line shows at most {MAX_POINTS_PER_LINE} evaluations, evenly spaced.")
            with layout.labelled(axes, name if is_own else f"{name}, {task}"):
                axes.plot(
                    *np.transpose(layout.spread(list(line), MAX_POINTS_PER_LINE)),
                    color=colour,
                    alpha=0.9,
                    # A run that stops at its first evaluation has no line, only a point.
                    marker="o" if is_own and len(line) == 1 else "",
                    **(_OWN if is_own else _MIXED),
                )
            last_step, has_mixed = max(last_step, line[-1, 0]), has_mixed or not is_own
    axes.set_xlim(0, last_step * 1.03)
    layout.accuracy_axis(axes)
    layout.linear_count_axis(axes.xaxis)
    return has_mixed


def _measure(runs: list[DetailedRun], column: str) -> str:
    """The y label. Training validates whole outputs, which with steps are more than the answer."""
    split = "Validation" if column == "accuracy" else "Test"
    if any(run.has_steps for run in runs):
        return f"{split} exact-trace acc."
    # A run's format is not known until it has a result, so unfinished runs get a label that fits any.
    return (
        f"{split} exact-output acc." if all(np.isnan(run.accuracy) for run in runs) else f"{split} accuracy"
    )


# Memorisation

MAX_TASKS = 6
MAX_HISTORIES = 30

_NEVER_HEIGHT = 0.94
_OPEN: dict[str, Any] = {"ls": "", "ms": 3.8, "mew": 0.8}
_FILLED: dict[str, Any] = {"ls": "", "ms": 2.8, "mew": 0}
_NEVER: dict[str, Any] = {"ls": "", "marker": "x", "ms": 3.5, "mew": 0.8}


@dataclass(frozen=True, eq=False)
class Memorisation:
    """When one run fitted its training set, and its test accuracy then and afterwards."""

    arm: str
    budget: int
    seed: int
    step: float | None
    """The step at which the run fitted. None if it ended before."""
    accuracy_then: float
    """The accuracy at that step. NaN where it is not known."""
    accuracy: float
    """The final accuracy. NaN where the best checkpoint precedes the fit."""
    has_steps: bool
    """Whether the format writes steps. Both accuracies are then of the exact trace."""
    history: pd.DataFrame | None


def memorisation_by_task(
    table: pd.DataFrame, sweeps: Sequence[SweepDetail], families: Collection[str]
) -> dict[str, list[Memorisation]]:
    """The finished runs that were watched for fitting, under the title of their task. Composed tasks lead."""
    if FITTED_STEP not in table or FITTED_STEP in unreadable_measures(table):
        return {}
    details = {run_id: detail for sweep in sweeps for run_id, detail in sweep.runs.items()}
    curves = [curve for name, some in split_families(table).items() if name in families for curve in some]
    groups: dict[str, list[Memorisation]] = {}
    for curve in sorted(curves, key=lambda curve: curve.role != COMPOSED):
        for run in curve.runs:
            if not _was_watched(run, TRAIN_ACCURACY in table):
                continue
            history = details[run.id].history if run.id in details else None
            if history is not None:
                history = history[history["task"] == curve.task].sort_values("step")
            step = run.measures.get(FITTED_STEP)
            is_earlier = step is not None and run.measures.get(BEST_STEP, step) < step
            found = Memorisation(
                arm=curve.arm,
                budget=run.budget,
                seed=run.seed,
                # Step 0 has no place on a log scale.
                step=None if step is None else max(step, 1),
                accuracy_then=run.measures.get(ACCURACY_AT_FIT, math.nan),
                accuracy=math.nan if is_earlier else run.measures.get(TRACE_ACCURACY, run.accuracy),
                has_steps=TRACE_ACCURACY in run.measures,
                history=history if history is not None and len(history) else None,
            )
            groups.setdefault(task_text(curve.family, curve.task, curve.axes), []).append(found)
    return groups


def _was_watched(run: FinishedRun, has_train_accuracy: bool) -> bool:
    """Whether an empty `fitted_step` means "never". It does not for a program, or for merged rows."""
    if EVALUATIONS in run.measures:
        return False
    if FITTED_STEP in run.measures:
        return True
    return run.measures.get(TRAIN_ACCURACY, 1) < FITTED_FROM if has_train_accuracy else not run.diverged


def memorisation(canvas: Canvas) -> None:
    """When each run fitted its training set, and its accuracy from then on: a row of panels for each task."""
    groups = memorisation_by_task(canvas.analysis.table, canvas.sweeps, canvas.families)
    rows = layout.first(list(groups.items()), MAX_TASKS, "tasks", canvas.notes)
    everything = [run for _, runs in rows for run in runs]
    arms = canvas.arms({run.arm for run in everything})
    columns = 3 if any(run.step and run.history is not None for run in everything) else 2
    grid = canvas.grid(len(rows) * columns, "Training samples", "", columns=columns)
    for row, (title, runs) in enumerate(rows):
        steps, accuracies, *course = grid[row * columns : (row + 1) * columns]
        by_arm = {arm: own for arm in arms if (own := [run for run in runs if run.arm == arm])}
        layout.set_title(steps, title)
        _set_scales(steps, accuracies, runs)
        for (arm, own), dodge in zip(by_arm.items(), layout.dodges(len(by_arm), 3.5), strict=True):
            with layout.labelled(steps, arm), layout.labelled(accuracies, arm):
                _draw_steps(steps, own, arms[arm], dodge)
                _draw_accuracies(accuracies, own, arms[arm], dodge)
        if course:
            _draw_histories(course[0], [run for own in by_arm.values() for run in own], arms, canvas.notes)
    traced = {run.arm for run in everything if run.has_steps}
    for arm, look in arms.items():
        canvas.key(f"{shorten(arm, 26)} (exact trace)" if arm in traced else arm, look)
    if any(run.step for run in everything):
        canvas.key("when fitted", marker="o", mfc=wash(), **_OPEN)
        canvas.key("best afterwards", marker="o", **_FILLED)
    if not all(run.step for run in everything):
        canvas.key("never fitted", **_NEVER)
    if columns == 3:
        canvas.key("validation", lw=0.8)
        canvas.key("training set", lw=0.6, ls=_DOTS)


def _set_scales(steps: Axes, accuracies: Axes, runs: list[Memorisation]) -> None:
    least, most = layout.log_range([run.budget for run in runs], 0.12)
    for axes in (steps, accuracies):
        axes.set(xscale="log", xlim=(least, most))
        layout.count_axis(axes.xaxis, least, most, most=5)
    layout.accuracy_axis(accuracies, -0.05, 1.05)
    accuracies.set_ylabel("Test accuracy", visible=True)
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


def _style(axes: Axes, transform: Transform, look: Look, dodge: float) -> dict[str, Any]:
    """An arm's colour, and the transform that moves its marks aside by `dodge` points."""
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
    for run, step, history in layout.spread(lines, MAX_HISTORIES):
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
    axes.set_ylabel("Accuracy", visible=True)
    layout.accuracy_axis(axes, -0.05, 1.05)
    if not lines:
        axes.text(
            0.5, 0.5, "No run to show", transform=axes.transAxes, ha="center", c=GREY, backgroundcolor=wash()
        )


# Context length

_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)))


def context(canvas: Canvas) -> None:
    """The context's length at each generated token, for the most accurate run of each task and arm."""
    groups: dict[str, dict[str, DetailedRun]] = defaultdict(dict)
    for runs in runs_by_curve(canvas.analysis.table, canvas.sweeps).values():
        if written := [run for run in runs if run.detail.contexts and run.family in canvas.families]:
            best = max(written, key=lambda run: (run.accuracy, run.budget))
            groups[best.place][best.arm] = best
    panels = canvas.panels(groups.items())
    arms = canvas.arms({arm for _, by_arm in panels for arm in by_arm})
    styles: dict[str, dict[str, Any]] = {
        arm: {"color": look.colour, "lw": 1, "ls": _DASHES[index % len(_DASHES)]}
        for index, (arm, look) in enumerate(arms.items())
    }
    grid = canvas.grid(len(panels), "Tokens generated", "Context length, tokens")
    for axes, (title, by_arm) in zip(grid, panels, strict=True):
        layout.set_title(axes, title)
        for arm in (arm for arm in arms if arm in by_arm):
            with layout.labelled(axes, arm):
                axes.plot(*_corners(by_arm[arm].detail.contexts), **styles[arm])
        axes.set(xlim=(0, None), ylim=(0, None))
        layout.linear_count_axis(axes.xaxis)
        layout.linear_count_axis(axes.yaxis)
    for arm, style in styles.items():
        canvas.key(arm, **style)


def _corners(lengths: list[int]) -> tuple[Floats, Floats]:
    """The points at which the line bends. Thinning it evenly would cut off the peaks."""
    y = np.array(lengths, dtype=np.float64)
    kept = np.unique([0, *(np.flatnonzero(np.diff(y, 2)) + 1), len(y) - 1])
    return kept + 1.0, y[kept]
