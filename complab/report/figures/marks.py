"""A sample requirement as a mark: a point with its interval, or an arrow from its bound."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy

from complab.counts import format_count
from complab.report.figures.panels import anchor
from complab.report.figures.style import Look
from complab.stats.estimates import Requirement

_ARROW_POINTS = 13


def short_samples(part: Requirement) -> str:
    sign = {"above": "> ", "below": "\u2264 ", None: ""}[part.censored]
    return sign + format_count(anchor(part))


def draw_requirement(
    panel: Axes, part: Requirement, across: float, look: Look, upright: bool = False
) -> None:
    """N* runs along x, or along y if `upright`. `across` is the place on the other axis."""

    def plot(counts: list[Any], **style: Any) -> None:
        places = [across] * len(counts)
        panel.plot(*((places, counts) if upright else (counts, places)), color=look.colour, zorder=5, **style)

    if not part.censored:
        plot([part.low, part.high], linewidth=1, marker="_" if upright else "|", markersize=3, mew=0.8)
        plot([part.samples], marker=look.marker or None, markersize=3.5, mew=0)
        return
    plot([anchor(part)], marker="_" if upright else "|", markersize=4.5, mew=1)
    start = (across, anchor(part)) if upright else (anchor(part), across)
    reach = _ARROW_POINTS if part.censored == "above" else -_ARROW_POINTS
    offset: dict[str, Any] = {"y" if upright else "x": reach}
    arrow = {
        "arrowstyle": "<|-",
        "color": look.colour,
        "lw": 1,
        "shrinkA": 0,
        "shrinkB": 0,
        "mutation_scale": 6,
    }
    tip = offset_copy(panel.transData, panel.figure.figure, units="points", **offset)
    panel.annotate("", start, start, textcoords=tip, arrowprops=arrow, zorder=5).set_in_layout(False)
