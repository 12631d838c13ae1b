"""A sample requirement as a mark: a point with its interval, or an arrow from its bound."""

from typing import Any

from matplotlib.axes import Axes
from matplotlib.text import Annotation
from matplotlib.transforms import Transform, offset_copy

from complab.inputs.counts import format_count
from complab.report.figures.layout import Look
from complab.report.figures.panels import anchor
from complab.stats.estimates import Requirement

_ARROW_POINTS = 13
_ARROW_STYLE = {"arrowstyle": "<|-", "lw": 1, "shrinkA": 0, "shrinkB": 0, "mutation_scale": 6}


class _Arrow(Annotation):
    """Takes `set_color` as lines do. A plain annotation would recolour only its text."""

    def set_color(self, color: Any) -> None:
        super().set_color(color)
        if patch := getattr(self, "arrow_patch", None):
            patch.set_color(color)


def short_samples(part: Requirement) -> str:
    sign = {"above": "> ", "below": "\u2264 ", None: ""}[part.censored]
    return sign + format_count(anchor(part))


def draw_requirement(
    panel: Axes, part: Requirement, across: float, look: Look, upright: bool = False, dodge: float = 0
) -> None:
    """N* runs along x, or along y if `upright`. `across` is its place on the other axis.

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
        plot([part.low, part.high], linewidth=1, marker=cap, markersize=3, mew=0.8)
        plot([part.samples], marker=look.marker or None, markersize=3.5, mew=0)
        return
    plot([anchor(part)], marker=cap, markersize=4.5, mew=1)
    bound = (across, anchor(part)) if upright else (anchor(part), across)
    tip = shifted(_ARROW_POINTS if part.censored == "above" else -_ARROW_POINTS)
    arrow = _Arrow("", bound, bound, shifted(0), tip, _ARROW_STYLE, color=look.colour, zorder=5)
    panel.add_artist(arrow).set_in_layout(False)
