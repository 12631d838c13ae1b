"""The ratio of one N* to another, or to a sum of others."""

from collections.abc import Sequence

import numpy as np

from complab.stats.estimates import Estimate
from complab.stats.hypotheses import summed
from complab.stats.pairing import paired
from complab.stats.posterior import NEVER, TAIL, Posterior, Reading

NEGLIGIBLE = 1.1
"""A bound inside a sum still allows a point estimate if it moves the ratio by less than this factor."""

_FAR = 2.0 ** (NEVER / 2)
"""A ratio beyond this, either way, has a curve without an N* in it."""


def ratio(top: Posterior, bottom: Sequence[Posterior]) -> Estimate:
    """N* of `top` over the summed N* of `bottom`. Each end holds wherever N* lies beyond a bound."""
    if any(posterior.beyond for posterior in (top, *bottom)):
        low, least, _ = _quantiles(top, "least", bottom, "most")
        _, most, high = _quantiles(top, "most", bottom, "least")
        value = _quantiles(top, "likely", bottom, "likely")[1] if most < NEGLIGIBLE * least else None
    else:
        low, value, high = _quantiles(top, "likely", bottom, "likely")
    has_low, has_high = (1 / _FAR < end < _FAR for end in (low, high))
    if not (has_low and has_high):
        return Estimate(None, low if has_low else None, high if has_high else None)
    if value is not None:
        return Estimate(value, low, high)
    # There is no point estimate, so report the one bound that best shows if the ratio is above or below 1.
    return Estimate(None, low, None) if low * high >= 1 else Estimate(None, None, high)


def chance_fewer(first: Posterior, second: Posterior) -> float:
    """That `first` has the smaller N*. Where bounds leave room, the value nearest to even odds."""
    pairs = (
        (first.quantiles(mine)[:, None], second.quantiles(theirs)) for mine, theirs in _OPPOSITE_READINGS
    )
    chances = [np.mean(mine < theirs) + np.mean(mine == theirs) / 2 for mine, theirs in pairs]
    return float(np.clip(0.5, min(chances), max(chances)))


_OPPOSITE_READINGS: tuple[tuple[Reading, Reading], ...] = (("least", "most"), ("most", "least"))


def _quantiles(
    top: Posterior, reading: Reading, bottom: Sequence[Posterior], bottom_reading: Reading
) -> list[float]:
    """The interval's low end, the median and the high end."""
    return paired(
        np.divide, top.quantiles(reading), summed(bottom, bottom_reading), (TAIL, 0.5, 1 - TAIL)
    ).tolist()
