"""The ratio of one N* to another, or to a sum of others."""

from collections.abc import Sequence

import numpy as np

from complab.stats.estimates import Estimate, Floats
from complab.stats.hypotheses import part_draws
from complab.stats.posterior import DRAWS, TAIL, Posterior, Reading

NEGLIGIBLE = 1.1
"""A bound inside a sum still allows a point estimate if it moves the ratio by less than this factor."""

_LOW, _MIDDLE, _HIGH = int(TAIL * DRAWS), DRAWS // 2, DRAWS - 1 - int(TAIL * DRAWS)


def ratio(top: Posterior, bottom: Sequence[Posterior]) -> Estimate:
    """N* of `top` over the summed N* of `bottom`. Each end holds wherever N* lies beyond a bound."""
    likely = _sorted_ratios(top, "likely", bottom, "likely")
    if not any(posterior.censored for posterior in (top, *bottom)):
        return Estimate(float(likely[_MIDDLE]), float(likely[_LOW]), float(likely[_HIGH]))
    least = _sorted_ratios(top, "least", bottom, "most")
    most = _sorted_ratios(top, "most", bottom, "least")
    low = float(least[_LOW]) if least[_LOW] > 0 else None
    high = float(most[_HIGH]) if np.isfinite(most[_HIGH]) else None
    if low is None or high is None:
        return Estimate(None, low, high)
    if most[_MIDDLE] < NEGLIGIBLE * least[_MIDDLE]:
        return Estimate(float(likely[_MIDDLE]), low, high)
    # There is no point estimate, so report the one bound that best shows if the ratio is above or below 1.
    return Estimate(None, low, None) if low * high >= 1 else Estimate(None, None, high)


def chance_fewer(first: Posterior, second: Posterior) -> float:
    """That `first` has the smaller N*. Where bounds leave room, the value nearest to even odds."""
    chances = [
        np.searchsorted(np.sort(first.draws(0, mine)), np.sort(second.draws(0, theirs))).mean() / DRAWS
        for mine, theirs in _OPPOSITE_READINGS
    ]
    return float(np.clip(0.5, min(chances), max(chances)))


_OPPOSITE_READINGS: tuple[tuple[Reading, Reading], ...] = (("least", "most"), ("most", "least"))


def _sorted_ratios(
    top: Posterior, reading: Reading, bottom: Sequence[Posterior], bottom_reading: Reading
) -> Floats:
    with np.errstate(divide="ignore"):
        return np.sort(top.draws(0, reading) / part_draws(bottom, bottom_reading).sum(axis=0))
