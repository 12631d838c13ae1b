"""Sums and ratios of independent N*, from their posteriors."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from complab.stats.estimates import Estimate, Floats
from complab.stats.estimator import NEVER, TAIL, Posterior, Reading, combine_quantiles

NEGLIGIBLE = 1.1
"""A bound inside a sum still allows a point estimate if it moves the ratio by less than this factor."""

_FAR = 2.0 ** (NEVER / 2)
"""A ratio beyond this, either way, has a curve without an N* in it."""

_OPPOSITE_READINGS: tuple[tuple[Reading, Reading], ...] = (("least", "most"), ("most", "least"))


def summed(parts: Sequence[Posterior], reading: Reading) -> Floats:
    """Quantiles of the sum of independent N*."""
    return reduce(partial(combine_quantiles, np.add), sorted_quantiles(parts, reading))


def sorted_quantiles(parts: Sequence[Posterior], reading: Reading) -> list[Floats]:
    """The quantiles of each N*, sorted so that rounding does not depend on the order of `parts`."""
    return sorted((part.quantiles(reading) for part in parts), key=np.ndarray.tobytes)


def ratio(top: Posterior, bottom: Sequence[Posterior], plus: tuple[float, float] = (0, 0)) -> Estimate:
    """N* of `top` over the summed N* of `bottom`, with `plus` further samples added to each.

    Each end holds wherever N* lies beyond a bound.
    """

    def quantiles(reading: Reading, bottom_reading: Reading) -> list[float]:
        sides = top.quantiles(reading) + plus[0], summed(bottom, bottom_reading) + plus[1]
        return combine_quantiles(np.divide, *sides, (TAIL, 0.5, 1 - TAIL)).tolist()

    if any(posterior.beyond for posterior in (top, *bottom)):
        low, least, _ = quantiles("least", "most")
        _, most, high = quantiles("most", "least")
        has_value = most < NEGLIGIBLE * least
    else:
        (low, _, high), has_value = quantiles("likely", "likely"), True
    has_low, has_high = (1 / _FAR < end < _FAR for end in (low, high))
    if not (has_low and has_high):
        return Estimate(None, low if has_low else None, high if has_high else None)
    if has_value:
        value = (2**top.point + plus[0]) / (sum(sorted(2**each.point for each in bottom)) + plus[1])
        return Estimate(value, min(low, value), max(high, value))
    # There is no point estimate, so report the one bound that best shows if the ratio is above or below 1.
    return Estimate(None, low, None) if low * high >= 1 else Estimate(None, None, high)


def chance_fewer(first: Posterior, second: Posterior) -> float:
    """The probability that `first` has the smaller N*. Where bounds leave room, the nearest to even odds."""
    chances = []
    for reading, opposite in _OPPOSITE_READINGS:
        mine, theirs = first.quantiles(reading), second.quantiles(opposite)
        under, up_to = (mine.searchsorted(theirs, side).sum() for side in ("left", "right"))
        chances.append((under + up_to) / (2 * mine.size * theirs.size))  # a tie counts as a half
    return float(np.clip(0.5, min(chances), max(chances)))
