"""The chance that a run reaches the target, and the priors over what that chance depends on.

With x = log2(budget), t = log2(N*), a width s and a share q of runs that never learn:

    P(pass | x) = (1 - q) * expit((x - t) / s - log(1 - 2q))

which is one half at x = t for every s and q. A *shape* is one pair (s, q).
"""

import math
from collections.abc import Iterable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from complab.stats.estimates import Floats

Tally = tuple[tuple[int, int, int], ...]
"""(budget, passes, failures), by budget: all that the model reads of a curve."""

STEP = 1 / 16
"""Between grid values of t. Like every distance here, in doublings of the budget."""
MARGIN = 8
"""The grid reaches this far beyond the budgets, where the prior has fallen to 1/256."""

WIDTH_RANGE = (0.03, 2.0)
WIDTH_TILT = 0.25
"""The prior density of log s grows as s to this power. Flat in log s, a few runs that happen to line
up pass for a steep curve, and intervals on shallow curves come out too narrow."""
_WIDTHS = np.geomspace(*WIDTH_RANGE, 19)[1::2]
_STUCK_EDGES = np.array([0, 0.01, 0.05, 0.12, 0.22, 0.35, 0.5])

# The chance depends on x - t alone, so one table over that distance serves every curve.
_TABLE_STEP = 1 / 128
_TABLE_REACH = 24

# A float32 accuracy of 0.95 is 0.94999999, and no test set is large enough to resolve that.
_ROUNDING = 1e-7


def reaches(accuracy: float, target: float) -> bool:
    return accuracy >= target - _ROUNDING


def tally(outcomes: Iterable[tuple[int, bool]]) -> Tally:
    """Counts (budget, passed) pairs."""
    counts: dict[int, list[int]] = {}
    for budget, passed in outcomes:
        counts.setdefault(int(budget), [0, 0])[0 if passed else 1] += 1
    return tuple((budget, passes, failures) for budget, (passes, failures) in sorted(counts.items()))


def grid_around(smallest: float, largest: float) -> Floats:
    """Values of t for a curve with these budgets."""
    first = math.floor((math.log2(smallest) - MARGIN) / STEP)
    last = math.ceil((math.log2(largest) + MARGIN) / STEP)
    return np.arange(first, last + 1, dtype=np.float64) * STEP


def location_prior(t: Floats, smallest: float, largest: float) -> Floats:
    """Unnormalised: flat between the budgets, and halved with each doubling beyond them.

    Far below the budgets every failure can be blamed on runs that never learn, so the likelihood
    levels off there. Under a prior that stayed flat, the end of the grid would set the interval.
    """
    return np.exp2(-np.abs(t - np.clip(t, math.log2(smallest), math.log2(largest))))


def shape_likelihood(counts: Tally, grid: Floats) -> NDArray[np.float32]:
    """(t, shape): the likelihood of `counts` times the prior of the shape, scaled to a peak of 1."""
    log_prior, log_pass, log_fail = _tables()
    total = np.tile(log_prior, (len(grid), 1))
    for budget, passes, failures in counts:
        rows = _table_rows(budget, grid)
        if passes:
            total += passes * log_pass.take(rows, axis=0)
        if failures:
            total += failures * log_fail.take(rows, axis=0)
    # The floor keeps the result out of the subnormal range, where arithmetic is very slow.
    return np.exp(np.maximum(total - total.max(), -50))


def pass_chance(budget: int, grid: Floats) -> NDArray[np.float32]:
    """(t, shape): the chance that a run at `budget` reaches the target."""
    return _pass_table().take(_table_rows(budget, grid), axis=0)


def _table_rows(budget: int, grid: Floats) -> NDArray[np.intp]:
    distance = np.minimum(np.maximum(math.log2(budget) - grid, -_TABLE_REACH), _TABLE_REACH)
    return np.rint((distance + _TABLE_REACH) / _TABLE_STEP).astype(np.intp)


@cache
def _tables() -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.float32]]:
    """The log prior by shape, and the log chances to pass and to fail by (x - t, shape)."""
    stuck_prior = -np.diff((1 - _STUCK_EDGES) ** 10)  # Beta(1, 10)
    prior = np.outer(_WIDTHS**WIDTH_TILT, stuck_prior).ravel()
    middles = (_STUCK_EDGES[1:] + _STUCK_EDGES[:-1]) / 2
    width, stuck = (values.ravel() for values in np.meshgrid(_WIDTHS, middles, indexing="ij"))
    distance = np.arange(-_TABLE_REACH, _TABLE_REACH + _TABLE_STEP / 2, _TABLE_STEP)[:, None]
    log_pass = np.log1p(-stuck) - np.logaddexp(0, np.log1p(-2 * stuck) - distance / width)
    log_fail = np.log1p(-np.exp(log_pass))
    return np.log(prior).astype(np.float32), log_pass.astype(np.float32), log_fail.astype(np.float32)


@cache
def _pass_table() -> NDArray[np.float32]:
    return np.exp(np.maximum(_tables()[1], -15))
