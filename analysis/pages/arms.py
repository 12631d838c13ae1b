"""The arms' plain names and colours, and two figures that compare arms for readers new to the field."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure


class Look(NamedTuple):
    label: str
    colour: str
    marker: str


ARMS = {
    "alone": Look("Direct", "#0173b2", "o"),
    "mixed": Look("Mixed", "#029e73", "D"),
    "aux-heads": Look("Auxiliary heads", "#d55e00", "s"),
    "scratchpad": Look("Scratchpad", "#cc78bc", "^"),
    "composer": Look("Composer", "#de8f05", "p"),
    "curriculum": Look("Curriculum", "#56b4e9", "v"),
}
"""The first four have the colours and markers of the figure of every run."""
TARGET = 0.95
STYLE: Any = {"font.size": 8, "lines.markersize": 4.5, "lines.linewidth": 1, "axes.titlesize": 8}


def draw_samples(axes: Axes, estimate: Any, floor: float, height: float, look: Look, fill: str) -> None:
    """An estimate with its interval. An upper bound reaches down to `floor`, and an open end is an arrow."""
    place = estimate.value or estimate.high or estimate.low
    high = estimate.high or 1.6 * place
    axes.plot([estimate.low or floor, high], [height] * 2, color=look.colour)
    if not estimate.high:
        axes.plot(high, height, ">", color=look.colour, ms=3)
    axes.plot(place, height, look.marker, color=look.colour, mfc=fill)


@rc_context(STYLE)
def samples_figure(rows: Mapping[str, Sequence[Any]], arms: Sequence[str]) -> Figure:
    """Each arm's N* beside the sum of the sub-tasks', with a labelled row for each group of verdicts."""
    figure = Figure((5, 1.05 + len(rows) * max(0.36, 0.14 * len(arms))), layout="constrained")
    axes = figure.subplots()
    axes.plot([], [], "|", color="0.1", ms=9, label="Sum of the parts")
    for arm in arms:
        axes.plot([], [], ARMS[arm].marker, color=ARMS[arm].colour, label=ARMS[arm].label)
    drawn = []
    for row, verdicts in enumerate(rows.values()):
        axes.axhspan(row - 0.5, row + 0.5, color="0.95" if row % 2 else "white", zorder=0)
        axes.vlines(verdicts[0].regions.total, row - 0.45, row + 0.45, color="0.1", lw=1.1)
        for verdict in (each for each in verdicts if each.arm in arms):
            need, look = verdict.composed, ARMS[verdict.arm]
            height = row + (arms.index(verdict.arm) - (len(arms) - 1) / 2) * 0.8 / len(arms)
            if need.other_samples:
                own = need.samples or need.high or need.low
                axes.plot([own, own + need.other_samples], [height] * 2, ":", color=look.colour, lw=0.7)
                draw_samples(axes, need.estimate, 1, height, look, "white")
            draw_samples(axes, need.total, 1 + need.other_samples, height, look, look.colour)
            drawn += [need, *verdict.subtasks]
    if any(need.other_samples for need in drawn):
        axes.plot([], [], "o", color="0.3", mfc="white", label="Hollow: samples of the parts not counted")
    steps = " or ".join(f"{limit:,}" for limit in sorted({need.max_steps for need in drawn}))
    axes.set(xscale="log", ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel(f"Training samples for {TARGET:.0%} test accuracy\nwithin {steps} steps (95% interval)")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.set_yticks(range(len(rows)), rows)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, handletextpad=0, columnspacing=0.6)
    return figure


@rc_context(STYLE)
def accuracy_figure(panels: Mapping[str, pd.DataFrame], column: str, label: str) -> Figure:
    """Every run's test accuracy, side by side for each value of `column`, in a panel for each table."""
    figure = Figure((6.5, 2.3), layout="constrained")
    grid = figure.subplots(1, len(panels), sharey=True)
    for axes, (title, runs) in zip(grid, panels.items(), strict=True):
        groups = {str(value): own for value, own in runs.groupby(column, observed=True)}
        for place, own in enumerate(groups.values()):
            look, spread = ARMS[own["arm"].iloc[0]], np.linspace(-0.35, 0.35, len(own) + 2)[1:-1]
            axes.plot(place + spread, own["accuracy"], look.marker, color=look.colour, ms=3, mew=0)
        axes.axhline(TARGET, color="0.3", lw=0.6, ls="--", zorder=1)
        axes.set_xticks(range(len(groups)), groups)
        axes.set(title=title, xlim=(-0.5, len(groups) - 0.5))
        axes.spines[["top", "right"]].set_visible(False)
    grid[0].set(ylabel="Test accuracy", ylim=(-0.03, 1.03))
    if label:
        figure.supxlabel(label, fontsize="medium")
    return figure
