"""The figures along a problem size: N* against a numeric axis, and accuracy on larger problems."""

import math
from collections import defaultdict
from itertools import pairwise
from statistics import median

from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import FixedLocator, FuncFormatter, MaxNLocator, NullLocator

from complab.inputs.fields import format_count
from complab.report.figures import layout
from complab.report.figures.layout import (
    GREY,
    Canvas,
    Look,
)
from complab.report.figures.requirements import draw_requirement, ends
from complab.report.wording import place_text, shorten, task_text
from complab.stats.estimates import (
    BySize,
    Generalisation,
    Scaling,
)

_DASHES = (0, (3, 1.5))
_SHADE = 0.15


def scaling(canvas: Canvas) -> None:
    """N* against a numeric axis, with a power law and an exponential: a panel for each task and axis."""
    groups = defaultdict(list)
    for fit in canvas.analysis.scalings:
        if fit.family in canvas.families:
            groups[task_text(fit.family, fit.task, fit.axes), fit.axis].append(fit)
    panels = canvas.panels(groups.items())
    arms = canvas.arms({fit.arm for _, fits in panels for fit in fits})
    grid = canvas.grid(len(panels), "", "Samples needed, N*")
    for axes, ((title, axis), fits) in zip(grid, panels, strict=True):
        layout.set_title(axes, title)
        axes.set_xlabel(shorten(axis, 30), visible=True)
        _set_scales(axes, fits)
        shown = [fit for arm in arms for fit in fits if fit.arm == arm]
        for fit, dodge in zip(shown, layout.dodges(len(shown), 3), strict=True):
            with layout.labelled(axes, fit.arm):
                _draw_fit(axes, fit, arms[fit.arm], dodge)
    for arm, look in arms.items():
        canvas.key(arm, look, ls="")
    canvas.key("power law", lw=1)
    canvas.key("exponential", lw=1, ls=_DASHES)


def _set_scales(axes: Axes, fits: list[Scaling]) -> None:
    values = sorted({float(point.axes[fit.axis]) for fit in fits for point in fit.points})
    counts = [end for fit in fits for point in fit.points for end in ends(point)]
    low, high = layout.log_range(counts, 0.15)
    axes.set(yscale="log", ylim=(low, high))
    layout.count_axis(axes.yaxis, low, high)
    if values[0] > 0 and values[-1] / values[0] >= 8:
        axes.set_xscale("log")
    axes.update_datalim([(values[0], low), (values[-1], high)])
    axes.margins(x=0.08)
    axes.xaxis.set_major_locator(FixedLocator(values, nbins=6))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda v, _: format_count(v) if v >= 1e4 else f"{v:g}"))
    axes.xaxis.set_minor_locator(NullLocator())


def _draw_fit(axes: Axes, fit: Scaling, look: Look, dodge: float) -> None:
    likelier = max(fit.laws.values(), key=lambda law: law.probability)
    for name, law in fit.laws.items():
        if line := law.line:
            axes.plot(line.x, line.y, color=look.colour, lw=1, ls="-" if name == "power" else _DASHES)
            if law is likelier:
                axes.fill_between(line.x, line.low, line.high, color=look.colour, alpha=0.13, lw=0)
    for point in fit.points:
        draw_requirement(axes, point, float(point.axes[fit.axis]), look, upright=True, dodge=dodge)


def sizes(canvas: Canvas) -> None:
    """Each arm's accuracy by size at its largest budget: a panel for each task, named test set and size."""
    groups = defaultdict(list)
    for found in canvas.analysis.generalisations:
        part = found.named
        for scores in found.sizes if part.family in canvas.families else ():
            title = place_text(task_text(part.family, part.task, part.axes), found.test)
            groups[title, scores.size].append((found, scores))
    panels = canvas.panels(groups.items())
    arms = canvas.arms({found.named.arm for _, lines in panels for found, _ in lines})
    grid = canvas.grid(len(panels), "", "Test accuracy")
    for axes, ((title, size), lines) in zip(grid, panels, strict=True):
        budgets = sorted({max(found.named.budgets) for found, _ in lines})
        span = " to ".join(dict.fromkeys(map(format_count, (budgets[0], budgets[-1]))))
        layout.set_title(axes, f"{title}: {span} samples")
        axes.set_xlabel(shorten(size, 30), visible=True)
        axes.axhline(canvas.analysis.target, color=GREY, lw=0.6, ls="--")
        _draw_sizes(axes, [line for line in lines if line[0].named.arm in arms], arms)
    for arm, look in arms.items():
        canvas.key(arm, look)
    canvas.legend.append((Patch(color=GREY, alpha=_SHADE, lw=0), "trained"))


def _draw_sizes(axes: Axes, lines: list[tuple[Generalisation, BySize]], looks: dict[str, Look]) -> None:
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
                (low, high), usual = spans[own.trained], found.usual.accuracy_at(budget)
                axes.plot([low - room, high + room], [usual, usual], color=look.colour, lw=1.5)
    axes.set_ylim(-0.03, 1.03)


def _span(label: str) -> tuple[float, float] | None:
    """The range that a label such as `7` or `4-5` spells, if any."""
    try:
        ends = [float(end) for end in label.split("-")]
    except ValueError:
        return None
    return (ends[0], ends[-1]) if all(map(math.isfinite, ends)) else None
