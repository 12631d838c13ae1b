"""Curves on which a run either learns or does not, so that only passing tells where N* lies.

With x = log2(budget), t = log2(N*), a width s and a share q of runs that never learn:

    P(pass | x) = (1 - q) * expit((x - t) / s - log(1 - 2q))

which is one half at x = t for every s and q. The levels of the misses follow one unknown distribution at
every budget, and those of the passes another.
"""

import math

import numpy as np

from complab.stats.estimates import Floats
from complab.stats.likelihood import DISTANCES, Shapes
from complab.stats.outcomes import FIRST_PASSING, LEVELS, SOME_MISS, SOME_PASS, Outcome, Tally, tally

WIDTH_RANGE = (0.03, 2.0)
WIDTH_TILT = 0.25
"""The prior density of log s grows as s to this power. Flat in log s, a few runs that happen to line
up pass for a steep curve, and intervals on shallow curves come out too narrow."""
LEVEL_PRIOR = (1.0, *[0.15] * (FIRST_PASSING - 1), *[0.4] * (LEVELS - FIRST_PASSING - 1), 0.8)
"""Dirichlet weights. Most runs that do not learn end far below the target."""

_STUCK_EDGES = np.array([0, 0.01, 0.05, 0.12, 0.22, 0.35, 0.5])
_WIDTHS = np.geomspace(*WIDTH_RANGE, 19)[1::2]
_WIDTH, _STUCK = (
    values.ravel()
    for values in np.meshgrid(_WIDTHS, (_STUCK_EDGES[1:] + _STUCK_EDGES[:-1]) / 2, indexing="ij")
)


def _chance(outcome: Outcome) -> Floats:
    passing = (1 - _STUCK) * np.exp(-np.logaddexp(0, np.log1p(-2 * _STUCK) - DISTANCES[:, None] / _WIDTH))
    return passing if outcome.passed else 1 - passing


JUMPS = Shapes(np.outer(_WIDTHS**WIDTH_TILT, -np.diff((1 - _STUCK_EDGES) ** 10)).ravel(), _chance)
"""The prior of q is Beta(1, 10)."""


def side_of(outcome: Outcome) -> Outcome:
    return SOME_PASS if outcome.passed else SOME_MISS


def sides(outcomes: Tally) -> Tally:
    """With nothing left of each run but whether it passed."""
    return tally((budget, side_of(outcome)) for budget, outcome, runs in outcomes for _ in range(runs))


def fit_levels(outcomes: Tally) -> tuple[Floats, float]:
    """The chance of each level given its side of the target, and the log likelihood of the runs' levels."""
    weights, log_likelihood = list(LEVEL_PRIOR), 0.0
    # Runs whose level is known come first. The others are scored on what those show, and add no weight.
    for _, outcome, runs in sorted(outcomes, key=lambda row: row[1].end - row[1].first):
        for _ in range(runs):
            log_likelihood += math.log(sum(weights[slice(*outcome)]) / sum(weights[slice(*side_of(outcome))]))
            weights[outcome.first] += outcome.end - outcome.first == 1
    parts = np.split(np.array(weights), [FIRST_PASSING])
    return np.concatenate([part / part.sum() for part in parts]), log_likelihood
