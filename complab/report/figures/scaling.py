"""The scaling figure: N* against a numeric axis, with a power law and an exponential fitted."""

from collections.abc import Collection

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, FuncFormatter, NullLocator

from complab.inputs.counts import format_count
from complab.report.figures import layout
from complab.report.figures.layout import (
    Look,
    PaperFigure,
    Style,
    arm_looks,
    ink,
    paper_style,
)
from complab.report.figures.marks import draw_requirement
from complab.report.figures.panels import chosen_families, ends
from complab.report.wording import axes_text, place_text, shorten
from complab.stats.estimates import Analysis, Scaling

_DASHES = (0, (3, 1.5))


def scaling(analysis: Analysis, families: Collection[str] | None = None, style: Style = ()) -> PaperFigure:
    """One panel for each task and numeric axis, for `families` or else for all."""
    chosen = chosen_families(analysis, families)
    groups: dict[tuple[str, ...], list[Scaling]] = {}
    for fit in analysis.scalings:
        if fit.family in chosen and any(ends(point) for point in fit.points):
            groups.setdefault((fit.family, fit.task, axes_text(fit.axes), fit.axis), []).append(fit)
    notes: list[str] = []
    panels = layout.first(list(groups.items()), layout.MAX_PANELS, "panels", notes)
    looks = arm_looks((part.arm for part in analysis.requirements), style)
    present = {fit.arm for _, fits in panels for fit in fits}
    arms = layout.first([arm for arm in looks if arm in present], layout.MAX_ARMS, "arms", notes)
    with paper_style(style):
        figure, grid = layout.panel_grid(len(panels), "", "Samples needed, N*", style=style)
        for axes, ((family, task, setting, axis), fits) in zip(grid, panels, strict=True):
            layout.set_title(axes, place_text(family if family != task else "", task, setting))
            axes.set_xlabel(shorten(axis, 30), visible=True)
            _set_scales(axes, fits)
            shown = [fit for arm in arms for fit in fits if fit.arm == arm]
            for index, fit in enumerate(shown):
                dodge = (index - (len(shown) - 1) / 2) * min(3, 12 / len(shown))
                with layout.labelled(axes, fit.arm):
                    _draw_fit(axes, fit, looks[fit.arm], dodge)
        legend: list[tuple[Artist, str]] = [
            (Line2D([], [], color=looks[arm].colour, marker=looks[arm].marker, mew=0, ls=""), arm)
            for arm in arms
        ]
        if panels:
            legend.append((Line2D([], [], color=ink(), lw=1), "power law"))
            legend.append((Line2D([], [], color=ink(), lw=1, ls=_DASHES), "exponential"))
        return layout.finish(figure, legend, notes)


def _set_scales(axes: Axes, fits: list[Scaling]) -> None:
    values = sorted({float(point.axes[fit.axis]) for fit in fits for point in fit.points})
    counts = [end for fit in fits for point in fit.points for end in ends(point)]
    margin = max(1.5, (max(counts) / min(counts)) ** 0.15)
    low, high = min(counts) / margin, max(counts) * margin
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
        if ends(point):
            draw_requirement(axes, point, float(point.axes[fit.axis]), look, upright=True, dodge=dodge)
