"""The one model of a curve: smooth rises and jumps, each weighted by how well it explains the runs."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from complab.stats.estimates import Floats
from complab.stats.jumps import JUMPS, fit_levels, sides
from complab.stats.likelihood import MARGIN, Shapes, Singles, grid_around, location_prior, table_rows, thinned
from complab.stats.outcomes import FIRST_PASSING, LEVELS, SOME_PASS, Tally
from complab.stats.rises import NEVER_PASSES, RISES

LEAST_JUMP_WEIGHT = 0.05
"""A curve can rise smoothly wherever it was tested, and still jump in between."""
_PER_EARLY_PASS, _MOST_FOR_EARLY_PASSES = 0.01, 0.2
"""A pass that stopped early hides how far accuracy jumped, so many of them raise that least weight."""

_CASES = 160
_JUMP_CASES = 960
"""Where every curve is a jump. Its long tails take more cases, and each has only two outcomes to follow."""


@dataclass(frozen=True, eq=False)
class _Joint:
    """The posterior under one kind of curve."""

    grid: Floats
    mass: Singles
    """By (t, shape), summing to 1."""
    log_evidence: float

    def cases(self, count: int) -> tuple[Floats, NDArray[np.intp]]:
        """The t and shape at evenly spaced quantiles of `mass`."""
        before = np.append(0, np.cumsum(self.mass.sum(axis=0), dtype=np.float64))
        shares = (np.arange(count) + 0.5) / count * before[-1]
        shape = np.searchsorted(before, shares) - 1
        t = self.grid[(np.cumsum(self.mass[:-1, shape], axis=0) < shares - before[shape]).sum(axis=0)]
        return t, shape


@dataclass(frozen=True, eq=False)
class Fit:
    jumps: _Joint
    jump_levels: Floats
    """After a jump or before it, the chance of each level."""
    jump_weight: float = 1
    rises: _Joint | None = None
    """On a coarser grid, since they have over ten times the shapes."""

    def marginal(self) -> tuple[Floats, float]:
        """The probability of each t on the grid of `jumps`, and that there is no N*."""
        mass = self.jump_weight * self.jumps.mass.sum(axis=1).astype(np.float64)
        if not self.rises:
            return mass, 0
        by_t = (self.rises.mass @ (~NEVER_PASSES).astype(np.float32)).astype(np.float64)
        log_density = np.log(by_t / np.gradient(self.rises.grid) + 1e-300)
        between = np.exp(np.interp(self.jumps.grid, self.rises.grid, log_density))
        weight, finite = 1 - self.jump_weight, min(1.0, float(by_t.sum()))
        return mass + weight * finite * between / between.sum(), weight * (1 - finite)

    def cases(self, budgets: list[int]) -> tuple[Floats, Floats, Floats, Floats]:
        """Curves that stand for the posterior: each one's probability and t, its chance of a pass by (case,
        budget), and that of each outcome that tells of t by (case, budget, outcome).

        One that has no N* is put just above the budgets.
        """
        x = np.log2(np.array(budgets, dtype=np.float64))
        t, shape = self.jumps.cases(_CASES if self.rises else _JUMP_CASES)
        passing = np.exp(JUMPS.log_chance(SOME_PASS)[table_rows(x - t[:, None]), shape[:, None]], dtype=float)
        chances = np.stack([1 - passing, passing], axis=2)
        if not self.rises:
            return np.full(len(t), 1 / len(t)), t, passing, chances
        more, shape = self.rises.cases(_CASES)
        of_jumps = np.repeat(chances, [FIRST_PASSING, LEVELS - FIRST_PASSING], axis=2) * self.jump_levels
        of_rises = RISES.level_chances[table_rows(x - more[:, None]), shape[:, None]]
        t = np.append(t, np.where(NEVER_PASSES[shape], self.rises.grid[-1] - MARGIN + 1, more))
        weights = np.repeat([self.jump_weight, 1 - self.jump_weight], _CASES) / _CASES
        chances = np.concatenate([of_jumps, of_rises])
        return weights, t, chances[..., FIRST_PASSING:].sum(axis=2), chances


@lru_cache(maxsize=2)
def fit_model(outcomes: Tally, smallest: int, largest: int) -> Fit:
    """The prior of t is flat from the budget `smallest` to `largest`."""
    fine, coarse = _grids(smallest, largest)
    jumps, (jump_levels, of_levels) = _joint(JUMPS, sides(outcomes), *fine), fit_levels(outcomes)
    # Until a miss has come near the target, nothing shows that there is a rise to fit.
    if not any(0 < outcome.first < FIRST_PASSING for _, outcome, _ in outcomes):
        return Fit(jumps, jump_levels)
    rises = _joint(RISES, outcomes, *coarse)
    jump_chance = (1 + math.tanh((jumps.log_evidence + of_levels - rises.log_evidence) / 2)) / 2
    early = sum(runs for _, outcome, runs in outcomes if outcome.passed and outcome.end - outcome.first > 1)
    least = max(LEAST_JUMP_WEIGHT, min(_PER_EARLY_PASS * early, _MOST_FOR_EARLY_PASSES))
    return Fit(jumps, jump_levels, max(least, jump_chance), rises)


def _joint(shapes: Shapes, outcomes: Tally, grid: Floats, prior: Singles) -> _Joint:
    mass, log_peak = shapes.likelihood(outcomes, grid)
    total = float((prior @ mass).sum())
    mass *= (prior / total)[:, None]
    return _Joint(grid, mass, log_peak + math.log(total))


@lru_cache(maxsize=64)
def _grids(smallest: int, largest: int) -> list[tuple[Floats, Singles]]:
    """The fine and the coarse grid of t, each with the prior probability of its values."""
    fine = grid_around(smallest, largest)
    masses = [
        (grid, location_prior(grid, smallest, largest) * np.gradient(grid)) for grid in (fine, thinned(fine))
    ]
    return [(grid, (mass / mass.sum()).astype(np.float32)) for grid, mass in masses]
