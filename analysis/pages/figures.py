"""The figures. An image `figures/NAME.png` is drawn by what FIGURES has under NAME."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import complab
from pages.results import ROOT, SCAN_SPLITS, analysis_of, explanation_of, runs_of, scan_cells

PLAIN_FAMILIES = {
    "hss": "Best sum of\ndigits (HSS)",
    "pen": "Pointer\nchasing (PEN)",
    "perm": "Reversed\nchasing (PERM)",
    "mul": "Multiplication\n(MUL)",
}
"""For the README's figure, whose readers know none of our terms yet."""
FAMILIES = list(PLAIN_FAMILIES)
PLAIN_ARMS = {
    "alone": ("Answers only", "#0173b2", "o"),
    "mixed": ("Parts mixed in", "#029e73", "D"),
    "aux-heads": ("Auxiliary heads", "#d55e00", "s"),
    "scratchpad": ("Scratchpad", "#cc78bc", "^"),
}
"""Each with the colour and marker that it has in the figure of every run."""
ONE_COLUMN: Any = {"font.size": 7, "lines.markersize": 3.5, "lines.linewidth": 1}


def curves_figure(names: list[str], query: str) -> Figure:
    return complab.figure(
        complab.analyze([runs_of(name).query(query) for name in names]), "sample-efficiency"
    )


def step_budgets(verdict: Any) -> str:
    curves = [verdict.composed], verdict.subtasks
    limits = (sorted({part.max_steps for part in parts}) for parts in curves)
    return "/".join(dict.fromkeys(", ".join(f"{limit / 1000:g}K" for limit in own) for own in limits))


def ratios_figure(rows: Mapping[str, Sequence[Any]], arms: dict[str, tuple[str, str, str]]) -> Figure:
    """N* over the sum of the sub-tasks', with a labelled row for each group of verdicts, and each one's T."""
    figure = Figure((3.25, 2.9), layout="constrained")
    axes = figure.subplots()
    bounds, budgets = set(), {}
    for number, (arm, (label, colour, marker)) in enumerate(arms.items()):
        axes.plot([], [], marker, color=colour, label=label)
        for row, verdicts in enumerate(rows.values()):
            height = row + (number - (len(arms) - 1) / 2) * 0.76 / len(arms)
            for verdict in (each for each in verdicts if each.arm == arm):
                ratio, budgets[height] = verdict.ratio_to_sum, step_budgets(verdict)
                if ratio.value and ratio.low and ratio.high:
                    axes.plot([ratio.low, ratio.high], [height, height], color=colour)
                    axes.plot(ratio.value, height, marker, color=colour)
                elif bound := ratio.low or ratio.high:
                    bounds.add(side := ">" if ratio.low else "<")
                    axes.plot(bound, height, side, color=colour, mfc="white")
    for side in sorted(bounds):
        axes.plot([], [], side, color="0.3", mfc="white", label="At least" if side == ">" else "At most")
    for row in range(1, len(rows), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
    axes.axvline(1, color="0.2", lw=0.6)
    axes.set(xscale="log", ylim=(len(rows) - 0.5, -0.5))
    axes.set_xlabel("Samples that the task needs, over\nthose of all its parts (95% interval)")
    axes.xaxis.set(major_locator=LogLocator(), major_formatter="{x:g}\N{MULTIPLICATION SIGN}")
    axes.set_yticks(range(len(rows)), rows)
    axes.tick_params(axis="y", length=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    beside = axes.secondary_yaxis("right", ylabel="Step budget T (task/parts)")
    beside.set_ticks(list(budgets), list(budgets.values()), fontsize=6.5)
    beside.tick_params(length=0)
    beside.spines["right"].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False, handletextpad=0, columnspacing=0.4)
    return figure


def headline_figure() -> Figure:
    rows = {label: analysis_of(name).verdicts for name, label in PLAIN_FAMILIES.items()}
    with plt.rc_context(ONE_COLUMN):
        return ratios_figure(rows, PLAIN_ARMS)


def depth_figure() -> Figure:
    rows = defaultdict(list)
    for name, unit in {"lookup-depth": "Lookups", "pen-hops": "PEN's hops"}.items():
        for verdict in sorted(analysis_of(name).verdicts, key=lambda each: tuple(each.axes.values())):
            (depth,) = verdict.axes.values()
            # One miss gives so low a bound that it would look like a saving.
            if verdict.composed.runs > 1:
                rows[f"{unit}: {depth}"].append(verdict)
    arms = {"alone": PLAIN_ARMS["alone"], "curriculum": ("With a curriculum", "#de8f05", "P")}
    with plt.rc_context(ONE_COLUMN):
        return ratios_figure(rows, arms)


def guide_figure() -> Figure:
    """The figure that the last block of the guide to comparing a model draws, from the committed runs."""
    guide = (ROOT / "docs" / "own-models.md").read_text()
    (code,) = re.findall(r"^analysis = complab\.analyze.*?\n(.*?)^figure\.savefig", guide, re.S | re.M)
    names: dict[str, Any] = {"complab": complab, "plt": plt, "analysis": analysis_of("recurrent")}
    with plt.rc_context():
        exec(code, names)
    return names["figure"]


def scan_figure() -> Figure:
    figure = Figure((6.75, 2.5), layout="constrained")
    panels = figure.subplots(1, len(SCAN_SPLITS), sharey=True, width_ratios=[3, 2, 3])
    for axes, (split, cells) in zip(panels, scan_cells().groupby("split", sort=False), strict=True):
        places, bars = range(len(cells)), [cells["mean"] - cells["low"], cells["high"] - cells["mean"]]
        axes.errorbar(places, cells["mean"], bars, fmt="o-", capsize=3, color="C0", label="complab")
        axes.plot(places, cells["published"], "s--", color="0.4", ms=9, mfc="none", label="Lake and Baroni")
        axes.set_xticks(places, [f"{budget:,}" for budget in cells["budget"]])
        axes.set(title=f"{split} split", xlabel=SCAN_SPLITS[str(split)][1], xlim=(-0.4, len(cells) - 0.6))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set(ylabel="Test accuracy", ylim=(-0.03, 1.03))
    panels[-1].legend(frameon=False, loc="lower right")
    return figure


FIGURES: dict[str, Callable[[], Figure]] = {
    "headline": headline_figure,
    # The climber's budgets would take half of the axis.
    "every-run": lambda: curves_figure(FAMILIES, "arm not in ['climber', 'renaming']"),
    "renaming": lambda: curves_figure(["pen"], "task == 'pen' and arm in ['alone', 'renaming']"),
    "depth": depth_figure,
    "recurrent": guide_figure,
    "pen-stall-mixed": lambda: explanation_of("pen-stall-mixed").figure(),
    "hss-longer": lambda: complab.figure(analysis_of("hss-longer"), "sizes"),
    "scan": scan_figure,
}
