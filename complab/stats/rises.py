"""Curves on which the error falls smoothly, so that every accuracy near the target tells where N* lies.

At d doublings beyond N*, with a slope b and a ceiling c, the median score is

    m(d) = -log(exp(-c) + (1 - exp(-c)) * exp(-b d))

so the odds of an error fall as a power of the budget, down to a floor. Measured curves bend, so b may be
larger or smaller beyond N*. With a spread s between runs and a share q that stalls under the target:

    P(score >= z | d) = (1 - q * stalled_under(z)) * expit((m(d) - z) / s - log(1 - 2q))

which is one half for z = 0 and d = 0. A ceiling under the target has no N*. There the factor before
exp(-b d) is 1, and d counts from where the curve levels off.
"""

from functools import cache
from itertools import product

import numpy as np

from complab.stats.estimates import Floats
from complab.stats.likelihood import DISTANCES, Shapes
from complab.stats.outcomes import EDGES, LEVELS, Outcome

SLOPE_PRIOR = {
    **{0.33: 0.03, 0.43: 0.05, 0.55: 0.08, 0.7: 0.11, 0.9: 0.15},
    **{1.15: 0.17, 1.5: 0.16, 2.1: 0.13, 3.2: 0.08, 5.5: 0.04},
}
"""By b, in log-odds per doubling. Low slopes lie closer, since runs at many budgets pin them down."""
TOP_PRIOR = {
    (4.0, 3.5): 0.12,
    (4.0, 1.8): 0.24,
    (4.0, 1.0): 0.23,
    (4.0, 0.24): 0.1,
    (1.5, 1.0): 0.11,
    (0.8, 1.0): 0.06,
    (0.4, 1.0): 0.05,
    (0.17, 1.0): 0.04,
    (-0.15, 1.0): 0.025,
    (-0.55, 1.0): 0.025,
}
"""By the ceiling c, as a score, and the factor by which b changes at N*."""
SPREAD_PRIOR = {0.1: 0.22, 0.2: 0.42, 0.4: 0.26, 0.8: 0.1}
"""By s, in log-odds."""
STALL_PRIOR = {0.015: 0.8, 0.25: 0.2}
"""By q."""
STRAY = 0.001
"""The share of runs that end at any level, whatever the budget, so that one odd run decides nothing."""

_PRIORS = (SLOPE_PRIOR, TOP_PRIOR, SPREAD_PRIOR, STALL_PRIOR)
_SLOPE, _CEILING, _BEND, _SPREAD, _STALL = np.array([(b, *top, s, q) for b, top, s, q in product(*_PRIORS)]).T
NEVER_PASSES = _CEILING < 0
"""By shape."""


def median_scores(distances: Floats) -> Floats:
    """m(d), by (distance, shape)."""
    # Shapes that differ only in spread and stalling are neighbours, and have the same median.
    alike = len(SPREAD_PRIOR) * len(STALL_PRIOR)
    slope = _SLOPE[::alike] * np.where(distances[:, None] > 0, _BEND[::alike], 1)
    floor, falling = np.exp(-_CEILING[::alike]), np.exp(-slope * distances[:, None])
    return np.repeat(-np.log(floor + np.where(floor > 1, 1, 1 - floor) * falling), alike, axis=1)


@cache
def _at_least(level: int) -> Floats:
    """The chance of this level or a higher one, by (distance, shape)."""
    if level in (0, LEVELS):
        return np.full((len(DISTANCES), len(_SLOPE)), float(level == 0))
    score = EDGES[level - 1]
    stalled_under = np.interp(score, [EDGES[0], 0], [0.35, 1])
    lead = (median_scores(DISTANCES) - score) / _SPREAD - np.log1p(-2 * _STALL)
    return (1 - _STALL * stalled_under) * (1 + np.tanh(lead / 2)) / 2


def _chance(outcome: Outcome) -> Floats:
    stray = STRAY * (outcome.end - outcome.first) / LEVELS
    return (1 - STRAY) * (_at_least(outcome.first) - _at_least(outcome.end)) + stray


RISES = Shapes(np.prod(list(product(*(prior.values() for prior in _PRIORS))), axis=1), _chance)
