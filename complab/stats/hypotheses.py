"""The probabilities of H1-H4, from the posteriors of a composed task and of its sub-tasks."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from complab.stats.estimates import HYPOTHESES, Floats
from complab.stats.pairing import QUANTILES, paired
from complab.stats.posterior import Posterior, Reading

EXTREME_WEIGHT = 0.15
"""Of each extreme reading of the bounds. It exceeds the doubt that a conclusive verdict may keep, so
no verdict is conclusive that would flip if N* lay elsewhere on the open side of a bound."""

DISCOUNT_RUNS = 5
FEWEST_RUNS = 8
"""Odds are raised to the power n / (n + DISCOUNT_RUNS), with n the runs on the thinnest curve, or this many
if that is more. A few runs cannot show that a curve is shallow or bimodal, and on such curves the plain
posterior is overconfident: with one seed, a tenth of the verdicts that it puts above 0.9 are wrong."""


def probabilities(composed: Posterior, parts: Sequence[Posterior], constant: float) -> dict[str, float]:
    """By hypothesis, discounted for having few runs. They sum to 1."""
    runs = max(FEWEST_RUNS, min(posterior.runs for posterior in (composed, *parts)))
    weights = region_shares(composed, parts, constant) ** (runs / (runs + DISCOUNT_RUNS))
    return dict(zip(HYPOTHESES, (weights / weights.sum()).tolist(), strict=True))


def region_shares(composed: Posterior, parts: Sequence[Posterior], constant: float) -> Floats:
    """The share of the joint posterior in each hypothesis's region."""
    shares = _shares(composed, "likely", parts, "likely", constant)
    if any(posterior.beyond for posterior in (composed, *parts)):
        lowest, highest = _extremes(composed, parts, constant)
        shares = (1 - 2 * EXTREME_WEIGHT) * shares + EXTREME_WEIGHT * (lowest + highest)
    return shares


def most_probable(shares: dict[str, float]) -> str:
    return max(shares, key=shares.__getitem__)


def left_open(composed: Posterior, parts: Sequence[Posterior], constant: float) -> tuple[str, str] | None:
    """The lowest and highest hypothesis that the bounds allow, or None if they agree on one."""
    if not any(posterior.beyond for posterior in (composed, *parts)):
        return None
    lowest, highest = (HYPOTHESES[int(shares.argmax())] for shares in _extremes(composed, parts, constant))
    return None if lowest == highest else (lowest, highest)


def summed(parts: Sequence[Posterior], reading: Reading) -> Floats:
    """Quantiles of the sum of independent N*."""
    return reduce(partial(paired, np.add), _in_order(parts, reading))


def _in_order(parts: Sequence[Posterior], reading: Reading) -> list[Floats]:
    """Their quantiles, sorted so that rounding does not depend on the order of `parts`."""
    return sorted((part.quantiles(reading) for part in parts), key=np.ndarray.tobytes)


def _extremes(composed: Posterior, parts: Sequence[Posterior], constant: float) -> tuple[Floats, Floats]:
    return (
        _shares(composed, "least", parts, "most", constant),
        _shares(composed, "most", parts, "least", constant),
    )


def _shares(
    composed: Posterior, reading: Reading, parts: Sequence[Posterior], parts_reading: Reading, constant: float
) -> Floats:
    needs = composed.quantiles(reading)

    def chance_above(quantiles: Floats) -> Floats:
        return 1 - np.searchsorted(quantiles, needs, side="right") / QUANTILES

    in_h2 = 1 - np.prod([1 - chance_above(part) for part in _in_order(parts, parts_reading)], axis=0)
    up_to_h3 = np.maximum(in_h2, chance_above(summed(parts, parts_reading))) if parts[1:] else in_h2
    in_h1 = needs <= constant
    return np.diff([0, *(np.maximum(in_h1, edge).mean() for edge in (0, in_h2, up_to_h3, 1))])
