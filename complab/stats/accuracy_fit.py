"""The accuracy-against-budget line: a rising fit with no assumed form. It is drawn, and decides nothing."""

import math
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from complab.stats.curves import FinishedRun
from complab.stats.estimates import Floats, Line

POINTS = 80
BAND = (0.1, 0.9)
# Keeps the log-odds of accuracies 0 and 1 finite.
_PAD = 0.01


def fit_accuracy(runs: Sequence[FinishedRun]) -> Line | None:
    """The median run, in a band from the 10% to the 90% run. None with fewer than two budgets."""
    groups = [
        (math.log2(budget), sorted(run.accuracy for run in same))
        for budget, same in groupby(sorted(runs, key=lambda run: run.budget), key=lambda run: run.budget)
    ]
    if len(groups) < 2:
        return None
    x = np.linspace(groups[0][0], groups[-1][0], POINTS)
    low, middle, high = (_rising_quantile(groups, share, x) for share in (BAND[0], 0.5, BAND[1]))
    return Line(np.exp2(x), middle, np.minimum(low, middle), np.maximum(high, middle))


def _rising_quantile(groups: list[tuple[float, list[float]]], share: float, x: Floats) -> Floats:
    """Isotonic regression: pools neighbouring budgets until the quantile never falls."""
    blocks: list[tuple[float, list[float]]] = []
    for place, values in groups:
        while blocks and _quantile(blocks[-1][1], share) > _quantile(values, share):
            earlier_place, earlier = blocks.pop()
            place = (earlier_place * len(earlier) + place * len(values)) / (len(earlier) + len(values))
            values = sorted(earlier + values)
        blocks.append((place, values))
    levels = np.array([_quantile(values, share) for _, values in blocks])
    # Straight in log-odds, so that between budgets the error falls like a power of the budget.
    log_odds = np.interp(x, [place for place, _ in blocks], np.log((levels + _PAD) / (1 - levels + _PAD)))
    return np.clip((1 + 2 * _PAD) / (1 + np.exp(-log_odds)) - _PAD, 0, 1)


def _quantile(ordered: list[float], share: float) -> float:
    position = share * (len(ordered) - 1)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)
