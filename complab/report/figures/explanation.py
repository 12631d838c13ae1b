"""The figure of `complab explain`: a panel for each diagnostic that a run has."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from complab.evaluation.findings import Composition, Feature, Findings, Kind, Place, Probe, Rate
from complab.report.figures import layout
from complab.report.figures.layout import GREY, PaperFigure, Style, paper_style
from complab.report.wording import shorten

_MOST_KINDS, _MOST_FEATURES, _MOST_PROBES, _MOST_TICKS = 5, 4, 4, 10
_RIGHT, _WRONG = "C0", "C1"


def explanation(findings: Findings, telling: Sequence[Feature], style: Style = ()) -> PaperFigure:
    """The figure of a run's findings. The `telling` features come before the others."""
    notes: list[str] = []
    panels: list[Callable[[Axes], None]] = []
    if findings.kinds:
        kinds = layout.first(findings.kinds, _MOST_KINDS, "kinds of wrong answer", notes)
        panels += [partial(_places, findings.places), partial(_kinds, kinds)]
    varying = [each for each in findings.features if len(each.accuracy) > 1 and each not in telling]
    features = layout.first([*telling, *varying] or findings.features[:1], _MOST_FEATURES, "features", notes)
    panels += [partial(_feature, feature) for feature in features]
    if findings.composition and findings.composition.accuracy:
        panels.append(partial(_composition, findings.composition))
    panels += [
        partial(_probe, probe) for probe in layout.first(findings.probes, _MOST_PROBES, "labels", notes)
    ]
    with paper_style(style):
        figure, grid = layout.panel_grid(len(panels), "", "", style=style)
        for draw, axes in zip(panels, grid, strict=True):
            draw(axes)
            axes.xaxis.label.set_visible(True)
            axes.yaxis.label.set_visible(True)
        legend: list[tuple[Artist, str]] = [
            (Line2D([], [], color=_RIGHT, marker="o"), "probe of the trained model"),
            (Line2D([], [], color=GREY, marker="s"), "probe of an untrained one"),
            (Line2D([], [], color=GREY, lw=0.8, ls=":"), "commonest label"),
        ]
        return layout.finish(figure, legend if findings.probes else [], notes)


def _places(places: Sequence[Place], axes: Axes) -> None:
    """The hazard of a first error at each place. Counts would blame the first of equally hard places."""
    rates = [place.first_errors for place in places]
    axes.bar(range(len(rates)), [rate.value for rate in rates], yerr=_error_bars(rates), color=_WRONG, lw=0)
    counts = [rate.count for rate in rates]
    _name_ticks(axes, [place.name for place in places], counts.index(max(counts)))
    axes.set_ylabel("Share of those right so far")
    layout.set_title(axes, "First error")


def _kinds(kinds: Sequence[Kind], axes: Axes) -> None:
    """A bar for each kind of wrong answer. Names stand above: as ticks they would take the panel's width."""
    axes.barh(range(len(kinds)), [kind.count for kind in kinds], 0.3, color=_WRONG)
    width = int(layout.panel_inches(axes) * 19)
    for row, kind in enumerate(kinds):
        name = textwrap.fill(shorten(kind.name, 2 * width - 8), width)
        axes.annotate(
            name, (0, row - 0.15), (2, 1), textcoords="offset points", va="bottom", fontsize="small"
        )
    axes.set(ylim=(max(len(kinds), 3) - 0.7, -0.9), yticks=[], xlabel="Wrong answers")
    layout.linear_count_axis(axes.xaxis)
    layout.set_title(axes, "What the model does")


def _feature(feature: Feature, axes: Axes) -> None:
    _points(axes, feature.accuracy, _RIGHT, "o", "none")
    axes.set_ylabel("Accuracy")
    layout.set_title(axes, f"By {feature.name}")


def _composition(found: Composition, axes: Axes) -> None:
    """Each bar is all problems with that sub-task right, cut by whether the composition is."""
    rows = {name: (rate, found.wrong_despite.get(name)) for name, rate in found.accuracy.items()}
    if len(rows) > 1 and found.all_right:
        rows["all"] = found.all_right, found.wrong_despite_all
    wrong = [despite.count / rate.of if despite else 0 for rate, despite in rows.values()]
    right = [rate.value - share for (rate, _), share in zip(rows.values(), wrong, strict=True)]
    axes.bar(range(len(rows)), wrong, 0.6, color=_WRONG, lw=0, label="composition wrong")
    axes.bar(range(len(rows)), right, 0.6, wrong, color=_RIGHT, lw=0, label="right")
    _name_ticks(axes, list(rows))
    axes.set(ylim=(0, 1.2), yticks=[0, 0.5, 1], ylabel="Share of problems")
    axes.legend(
        loc="upper left", ncols=2, fontsize="small", handlelength=0.8, columnspacing=0.8, borderaxespad=0
    )
    layout.set_title(axes, "Sub-task right")


def _probe(probe: Probe, axes: Axes) -> None:
    axes.axhline(probe.commonest, color=GREY, lw=0.8, ls=":")
    _points(axes, probe.untrained, GREY, "s", "-")
    _points(axes, probe.trained, _RIGHT, "o", "-")
    axes.set(xlabel="Layer", ylabel="Probe accuracy")
    layout.set_title(axes, f"Label '{probe.label}'")


def _points(axes: Axes, rates: Mapping[str, Rate], colour: str, marker: str, line: str) -> None:
    values, errors = [rate.value for rate in rates.values()], _error_bars([*rates.values()])
    axes.errorbar(range(len(rates)), values, errors, color=colour, marker=marker, ls=line, elinewidth=0.8)
    axes.set_ylim(-0.03, 1.03)
    _name_ticks(axes, list(rates))


def _error_bars(rates: Sequence[Rate]) -> list[list[float]]:
    return [[rate.value - rate.low for rate in rates], [rate.high - rate.value for rate in rates]]


def _name_ticks(axes: Axes, names: list[str], always: int = 0) -> None:
    """Label the x axis with as many of the names as fit, among them that at index `always`."""
    step = -(-len(names) // _MOST_TICKS)
    shown = range(always % step, len(names), step)
    labels = [shorten(names[place], 18) for place in shown]
    is_crowded = len(labels) * (max(map(len, labels)) + 1) > layout.panel_inches(axes) * 19
    if is_crowded:
        axes.set_xticks(shown, labels, rotation=40, ha="right", rotation_mode="anchor")
    else:
        axes.set_xticks(shown, labels)
    axes.set_xlim(-0.6, len(names) - 0.4)
