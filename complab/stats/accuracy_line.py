"""The line of accuracy against budget that figures draw through a curve's runs."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from complab.stats.curves import (
    FinishedRun,
)
from complab.stats.estimates import Floats, Line
from complab.stats.estimator import (
    EDGES,
    NEVER_PASSES,
    Posterior,
    accuracy_of,
    log_odds,
    median_scores,
)

_LINE_POINTS = 80
_BAND = (0.1, 0.9)
_NEIGHBOURS = 0.5
"""Runs within this many doublings of a budget show how far the line may lie from its own runs."""

Knots = list[tuple[float, float]]
"""(log2 of the budget, log-odds of the accuracy). Straight lines between them are power laws of the error."""


def accuracy_line(runs: Sequence[FinishedRun], posterior: Posterior, target: float) -> Line | None:
    """The median run's accuracy against the budget, in a band from the 10% to the 90% run.

    The line follows the model near the target, and the runs further off. None with fewer than two budgets.
    """
    groups = [
        (math.log2(budget), sorted(run.accuracy for run in same))
        for budget, same in groupby(runs, key=lambda run: run.budget)
    ]
    if len(groups) < 2:
        return None
    x = np.linspace(groups[0][0], groups[-1][0], _LINE_POINTS)
    low, middle, high = (_rising_quantile(groups, share) for share in (_BAND[0], 0.5, _BAND[1]))
    if not posterior.censored:
        t = posterior.point
        x = np.union1d(x, [t, *(place for place, _ in groups)])
        near = _near_the_target(posterior, t, x, groups, log_odds(target))
        before = [knot for knot in middle if knot[0] < near[0][0] and knot[1] < near[0][1]]
        after = [knot for knot in middle if knot[0] > near[-1][0] and knot[1] > near[-1][1]]
        middle = before + near + after
    line, places = np.interp(x, *np.transpose(middle)), [place for place, _ in groups]
    # Between budgets the band follows the line, so that it shows no spread where the runs have none.
    at_budgets = [np.interp(places, *np.transpose(knots)) for knots in (low, middle, high)]
    below, y, above = (accuracy_of(line + np.interp(x, places, own - at_budgets[1])) for own in at_budgets)
    return Line(np.exp2(x), y, np.minimum(below, y), np.maximum(above, y))


def _near_the_target(
    posterior: Posterior, t: float, x: Floats, groups: list[tuple[float, list[float]]], at_target: float
) -> Knots:
    """The model's median run between the budgets where it tells levels apart. A jump gives only t."""
    if posterior.rises is None:
        return [(t, at_target)]
    weights = posterior.rises * ~NEVER_PASSES
    scores = median_scores(x - t) @ weights / weights.sum()
    # The model reads only levels, so it can pass beside the runs. There it is moved to the nearest of them.
    shifts = {t: 0.0}
    for place, _ in groups:
        score = float(np.interp(place, x, scores))
        if EDGES[0] <= score <= EDGES[-1]:
            close = [each for other, some in groups if abs(other - place) < _NEIGHBOURS for each in some]
            moved = min(max(score, log_odds(min(close)) - at_target), log_odds(max(close)) - at_target)
            shifts[place] = moved - score if moved * score > 0 else 0
    places, sizes = np.transpose(sorted(shifts.items()))
    scores += np.interp(x, places, sizes)
    below, above = (places[0] <= x) & (x < t), (t <= x) & (x <= places[-1])
    rising = np.append(
        np.maximum.accumulate(np.minimum(scores[below], 0)),
        np.minimum.accumulate(np.maximum(scores[above], 0)[::-1])[::-1],
    )
    return list(zip(x[below | above], rising + at_target, strict=True))


def _rising_quantile(groups: list[tuple[float, list[float]]], share: float) -> Knots:
    """Isotonic regression: pools neighbouring budgets until the quantile never falls."""
    blocks: list[tuple[float, list[float]]] = []
    for place, values in groups:
        while blocks and _quantile(blocks[-1][1], share) > _quantile(values, share):
            earlier_place, earlier = blocks.pop()
            place = (earlier_place * len(earlier) + place * len(values)) / (len(earlier) + len(values))
            values = sorted(earlier + values)
        blocks.append((place, values))
    return [(place, log_odds(_quantile(values, share))) for place, values in blocks]


def _quantile(ordered: list[float], share: float) -> float:
    """`np.quantile` of a sorted list, without the overhead that would dominate on a few values."""
    position = share * (len(ordered) - 1)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)
