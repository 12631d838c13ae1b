"""The sizes figure: accuracy on named test sets against problem size, beside the range that was trained."""

import math
from collections.abc import Collection
from itertools import pairwise
from statistics import median

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from complab.inputs.counts import format_count
from complab.report.figures import layout
from complab.report.figures.layout import GREY, Look, PaperFigure, Style, arm_looks, paper_style
from complab.report.figures.panels import chosen_families
from complab.report.wording import place_text, shorten, task_text
from complab.stats.estimates import Analysis, BySize, Generalisation

_SHADE = 0.15


def sizes(analysis: Analysis, families: Collection[str] | None = None, style: Style = ()) -> PaperFigure:
    """One panel for each task, test set and size. Each arm is shown at its largest budget."""
    chosen = chosen_families(analysis, families)
    groups: dict[tuple[str, str], list[tuple[Generalisation, BySize]]] = {}
    for found in analysis.generalisations:
        part = found.named
        for scores in found.sizes if part.family in chosen else ():
            title = place_text(task_text(part.family, part.task, part.axes), found.test)
            groups.setdefault((title, scores.size), []).append((found, scores))
    notes: list[str] = []
    panels = layout.first(list(groups.items()), layout.MAX_PANELS, "panels", notes)
    looks = arm_looks((part.arm for part in analysis.requirements), style)
    present = {found.named.arm for _, lines in panels for found, _ in lines}
    arms = layout.first([arm for arm in looks if arm in present], layout.MAX_ARMS, "arms", notes)
    with paper_style(style):
        figure, grid = layout.panel_grid(len(panels), "", "Test accuracy", style=style)
        for axes, ((title, size), lines) in zip(grid, panels, strict=True):
            budgets = sorted({max(found.named.budgets) for found, _ in lines})
            span = " to ".join(dict.fromkeys(map(format_count, (budgets[0], budgets[-1]))))
            layout.set_title(axes, f"{title}: {span} samples")
            axes.set_xlabel(shorten(size, 30), visible=True)
            axes.axhline(analysis.target, color=GREY, lw=0.6, ls="--")
            _draw_panel(axes, [line for line in lines if line[0].named.arm in arms], looks)
        legend: list[tuple[Artist, str]] = [
            (Line2D([], [], color=looks[arm].colour, marker=looks[arm].marker, mew=0), arm) for arm in arms
        ]
        legend += [(Patch(color=GREY, alpha=_SHADE, lw=0), "trained")] if panels else []
        return layout.finish(figure, legend, notes)


def _draw_panel(axes: Axes, lines: list[tuple[Generalisation, BySize]], looks: dict[str, Look]) -> None:
    labels = list(
        dict.fromkeys(label for _, own in lines for label in (own.trained, *own.accuracies) if label)
    )
    spans = {label: span for label in labels if (span := _span(label))}
    if len(spans) < len(labels):  # A size can also be a name or a flag.
        spans = {label: (place, place) for place, label in enumerate(labels)}
        axes.set_xticks(range(len(labels)), [shorten(label, 12) for label in labels])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    ends = sorted({end for span in spans.values() for end in span})
    room = min((after - before for before, after in pairwise(ends)), default=1) / 3
    for low, high in {spans[own.trained] for _, own in lines if own.trained}:
        axes.axvspan(low - room, high + room, color=GREY, alpha=_SHADE, lw=0)
    for found, own in lines:
        look, budget = looks[found.named.arm], max(found.named.budgets)
        points = sorted((sum(spans[label]) / 2, scores) for label, scores in own.accuracies.items())
        with layout.labelled(axes, found.named.arm):
            medians = [(place, median(scores)) for place, scores in points]
            axes.plot(*zip(*medians, strict=True), color=look.colour, marker=look.marker, mew=0, lw=1)
            runs = [(place, score) for place, scores in points for score in scores]
            axes.plot(*zip(*runs, strict=True), color=look.colour, marker=".", ls="", mew=0, alpha=0.5)
            if own.trained:
                (low, high), usual = spans[own.trained], median(found.usual.accuracies_at(budget))
                axes.plot([low - room, high + room], [usual, usual], color=look.colour, lw=1.5)
    axes.set_ylim(-0.03, 1.03)


def _span(label: str) -> tuple[float, float] | None:
    """Of `7` or `4-5`."""
    try:
        ends = [float(end) for end in label.split("-")]
    except ValueError:
        return None
    return (ends[0], ends[-1]) if all(map(math.isfinite, ends)) else None
