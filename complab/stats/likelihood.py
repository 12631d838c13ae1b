"""The grid of t = log2(N*), its prior, and the likelihood of a curve's runs under one kind of curve."""

import math
from collections.abc import Callable
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from complab.stats.estimates import Floats
from complab.stats.outcomes import LEVELS, Outcome, Tally

Singles = NDArray[np.float32]

STEP = 1 / 16
"""Between grid values of t. Like every distance here, in doublings of the budget."""
MARGIN = 8
"""The grid reaches this far beyond the budgets, where the prior has fallen to 1/256."""

# A run's chances depend on log2(budget) - t alone, so one table over that distance serves every curve.
_TABLE_STEP = 1 / 32
_TABLE_REACH = 12
DISTANCES = np.arange(-_TABLE_REACH, _TABLE_REACH + _TABLE_STEP / 2, _TABLE_STEP)


def grid_around(smallest: float, largest: float) -> Floats:
    """Values of t for a curve with these budgets."""
    first, last = math.floor(math.log2(smallest) - MARGIN), math.ceil(math.log2(largest) + MARGIN)
    return np.arange(first, last + STEP / 2, STEP)


def thinned(grid: Floats) -> Floats:
    """Every second value, and only every eighth from a doubling beyond the budgets, where little changes."""
    index = np.arange(len(grid))
    near = np.minimum(index, index[::-1]) * STEP >= MARGIN - 1
    return grid[index % np.where(near, 2, 8) == 0]


def location_prior(t: Floats, smallest: float, largest: float) -> Floats:
    """Unnormalised: flat between the budgets, and halved with each doubling beyond them.

    Far below the budgets every failure can be blamed on runs that never learn, so the likelihood
    levels off there. Under a prior that stayed flat, the end of the grid would set the interval.
    """
    return np.exp2(-np.abs(t - np.clip(t, math.log2(smallest), math.log2(largest))))


def table_rows(distances: Floats) -> NDArray[np.intp]:
    """The nearest of DISTANCES, by index."""
    within = np.minimum(np.maximum(distances, -_TABLE_REACH), _TABLE_REACH)
    return np.rint((within + _TABLE_REACH) / _TABLE_STEP).astype(np.intp)


class Shapes:
    """A kind of curve: a list of shapes, each with its prior and the chances that it gives a run."""

    def __init__(self, prior: Floats, chance: Callable[[Outcome], Floats]) -> None:
        """`chance` is that of an outcome, by (distance, shape)."""
        self.log_prior = np.log(prior / prior.sum()).astype(np.float32)
        self.log_chance = cache(lambda outcome: np.log(chance(outcome)).astype(np.float32))

    @cached_property
    def level_chances(self) -> Singles:
        """By (distance, shape, level)."""
        return np.exp(
            np.stack([self.log_chance(Outcome(level, level + 1)) for level in range(LEVELS)], axis=2)
        )

    def likelihood(self, outcomes: Tally, grid: Floats) -> tuple[Singles, float]:
        """By (t, shape), times the shape's prior and scaled to a peak of 1. Also the log of that peak."""
        total = np.tile(self.log_prior, (len(grid), 1))
        rows = table_rows(np.log2([float(budget) for budget, _, _ in outcomes])[:, None] - grid)
        term = np.empty_like(total)
        for its_rows, (_, outcome, runs) in zip(rows, outcomes, strict=True):
            self.log_chance(outcome).take(its_rows, axis=0, out=term, mode="clip")
            total += term if runs == 1 else np.multiply(term, runs, out=term)
        peak = total.max()
        total -= peak
        # The floor keeps the result out of the subnormal range, where arithmetic is very slow.
        return np.exp(np.maximum(total, -50, out=total), out=total), float(peak)
