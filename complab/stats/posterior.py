"""The posterior of t = log2(N*) for one curve, and what may be reported of it."""

import math
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from complab.stats.estimates import Censored, Estimate, Floats
from complab.stats.likelihood import STEP, Tally, grid_around, location_prior, shape_likelihood

TAIL = 0.025
"""The probability beyond each end of an interval."""
DRAWS = 2048

Reading = Literal["least", "likely", "most"]
"""How to read a bound: with N* as small as it allows, spread by the prior, or as large as it allows."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """A density over t that is constant around each grid value."""

    counts: Tally
    grid: Floats
    likelihood: Floats
    """By grid value, averaged over shapes. Beyond the grid it stays at its end values."""
    edges: Floats
    cumulative: Floats
    """The probability below each of `edges`."""

    @property
    def smallest(self) -> int:
        return self.counts[0][0]

    @property
    def largest(self) -> int:
        return self.counts[-1][0]

    @property
    def runs(self) -> int:
        return sum(passes + failures for _, passes, failures in self.counts)

    @property
    def unanimous(self) -> bool:
        """All runs passed, or none did."""
        return not any(row[1] for row in self.counts) or not any(row[2] for row in self.counts)

    @property
    def censored(self) -> Censored:
        """Set where the median lies outside the budgets tested: there it would only echo the prior."""
        if self.unanimous:
            return "below" if self.counts[0][1] else "above"
        median = 2 ** self.quantile(0.5)
        return "above" if median > self.largest else "below" if median < self.smallest else None

    def quantile(self, share: float) -> float:
        return float(np.interp(share, self.cumulative, self.edges))

    def chance_below(self, budget: float) -> float:
        return float(np.interp(math.log2(budget), self.edges, self.cumulative))

    def estimate(self) -> Estimate:
        """N* with its interval, or its bound."""
        low, median, high = (self._samples_at(share) for share in (TAIL, 0.5, 1 - TAIL))
        match self.censored:
            case "above":
                return Estimate(None, self.largest if self.unanimous else min(low, self.largest), None)
            case "below":
                return Estimate(None, None, self.smallest if self.unanimous else max(high, self.smallest))
        return Estimate(median, low, high)

    def _samples_at(self, share: float) -> float:
        # Rounded, so that an end which lies on a budget equals that budget.
        return max(1.0, float(f"{2 ** self.quantile(share):.12g}"))

    def draws(self, stream: int, reading: Reading = "likely") -> Floats:
        """Evenly spaced quantiles of N*, in an order that is independent between streams."""
        samples = np.exp2(np.interp(_SHARES, self.cumulative, self.edges))
        match self.censored, reading:
            case "above", "least":
                samples = np.minimum(samples, self.largest)
            case "above", "most":
                samples = np.full(DRAWS, np.inf)
            case "below", "least":
                samples = np.zeros(DRAWS)
            case "below", "most":
                samples = np.maximum(samples, self.smallest)
        return samples[_order(stream)]


@lru_cache(maxsize=256)
def posterior_of(counts: Tally) -> Posterior:
    """The posterior after the runs in `counts`, of which there must be at least one."""
    smallest, largest = counts[0][0], counts[-1][0]
    grid = grid_around(smallest, largest)
    likelihood = shape_likelihood(counts, grid).sum(axis=1).astype(np.float64)
    cumulative = np.concatenate([[0.0], np.cumsum(likelihood * location_prior(grid, smallest, largest))])
    edges = np.append(grid, grid[-1] + STEP) - STEP / 2
    return _spanning_the_gap(Posterior(counts, grid, likelihood, edges, cumulative / cumulative[-1]))


def _spanning_the_gap(posterior: Posterior) -> Posterior:
    """Where all failures lie below all passes, stretches the posterior until its interval spans the gap.

    Such a curve may be a sheer step, with N* as likely at the gap's ends as within, while every
    logistic curve favours the middle.
    """
    failing = [math.log2(budget) for budget, _, failures in posterior.counts if failures]
    passing = [math.log2(budget) for budget, passes, _ in posterior.counts if passes]
    if not (failing and passing and failing[-1] < passing[0]):
        return posterior
    low, median, high = (posterior.quantile(share) for share in (TAIL, 0.5, 1 - TAIL))
    down, up = (
        max(1, (median - failing[-1]) / (median - low)),
        max(1, (passing[0] - median) / (high - median)),
    )
    offsets = posterior.edges - median
    return replace(posterior, edges=median + offsets * np.where(offsets < 0, down, up))


_SHARES = (np.arange(DRAWS) + 0.5) / DRAWS


@cache
def _order(stream: int) -> NDArray[np.int64]:
    return np.random.default_rng([DRAWS, stream]).permutation(DRAWS)
