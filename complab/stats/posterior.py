"""The posterior of t = log2(N*) for one curve, and what may be reported of it."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Literal

import numpy as np

from complab.stats.estimates import Censored, Estimate, Floats
from complab.stats.likelihood import STEP, location_prior
from complab.stats.model import fit_model
from complab.stats.outcomes import PassCounts, Tally, pass_counts
from complab.stats.pairing import QUANTILES, SHARES

TAIL = 0.025
"""The probability beyond each end of an interval."""
NEVER = 300
"""Where t is put if there is no N*. Two such curves can still be ranked, at even odds."""
STAGE_PRIOR = {0.25: 0.4, 0.5: 0.4, 1.0: 0.2}
"""By the standard deviation of t between first stages, in doublings."""

Reading = Literal["least", "likely", "most"]
"""How to read a bound: with N* as small as it allows, spread by the prior, or as large as it allows."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """A density over t that is constant around each grid value."""

    counts: PassCounts
    grid: Floats
    likelihood: Floats
    """By grid value, averaged over shapes. Beyond the grid it stays at its end values."""
    edges: Floats
    cumulative: Floats
    """The probability below each of `edges`."""
    never: float
    """The probability that accuracy levels off under the target, so that there is no N*."""
    rises: Floats | None
    """The probability of each smooth shape. None where a jump explains the runs better."""
    undecided: bool = False
    """Some of the failures in `counts` stopped too early to show whether they would have passed."""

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
        return not self.undecided and not all(any(row[side] for row in self.counts) for side in (1, 2))

    @cached_property
    def beyond(self) -> Censored:
        """Set where the median lies outside the budgets tested: there it would only echo the prior."""
        if self.unanimous:
            return "below" if self.counts[0][1] else "above"
        median = 2 ** self.quantile(0.5)
        below = median < self.smallest and self.never <= TAIL
        return "above" if median > self.largest else "below" if below else None

    @property
    def censored(self) -> Censored:
        """Set where N* is only a bound: it lies beyond the budgets, or its interval has no upper end."""
        return self.beyond or ("above" if self.never > TAIL else None)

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

    def quantiles(self, reading: Reading = "likely") -> Floats:
        """Evenly spaced quantiles of N*."""
        samples = np.exp2(np.interp(SHARES, self.cumulative, self.edges))
        match self.beyond, reading:
            case "above", "least":
                # Just over it, so that "over 1,000" exceeds "at most 1,000".
                return np.minimum(samples, self.largest * (1 + 1e-9))
            case "above", "most":
                return np.full(QUANTILES, np.inf)
            case "below", "least":
                return np.zeros(QUANTILES)
            case "below", "most":
                return np.maximum(samples, self.smallest)
        return samples


@lru_cache(maxsize=256)
def posterior_of(outcomes: Tally, shared: float = 0) -> Posterior:
    """The posterior after `outcomes`, of which there must be at least one.

    `shared` is the chance that two runs picked at random are different runs from one first stage.
    """
    smallest, largest = outcomes[0][0], outcomes[-1][0]
    fit = fit_model(outcomes, smallest, largest)
    grid, (mass, never) = fit.jumps.grid, fit.marginal()
    if shared:
        blurred = [blur(mass, spread * math.sqrt(shared)) for spread in STAGE_PRIOR]
        mass = np.average(blurred, axis=0, weights=list(STAGE_PRIOR.values()))
    prior, above = location_prior(grid, smallest, largest), grid > math.log2(largest)
    cumulative = np.cumsum(np.concatenate([[0], mass, [0, never]]))
    posterior = Posterior(
        counts=pass_counts(outcomes),
        grid=grid,
        # A scaling law has no place for an infinite N*, so there it counts as one above the budgets.
        likelihood=mass / prior + above * never / prior[above].sum(),
        edges=np.append(grid - STEP / 2, [grid[-1] + STEP / 2, NEVER, NEVER + 1]),
        cumulative=cumulative / cumulative[-1],
        never=never,
        rises=fit.rises.mass.sum(axis=0).astype(np.float64) if fit.rises and fit.jump_weight < 0.5 else None,
    )
    return _spanning_the_gap(posterior) if posterior.rises is None else posterior


def either(failing: Posterior, passing: Posterior) -> Posterior:
    """Allows for both ways in which some runs may have ended, so that the interval spans both readings."""
    # Just under half, which keeps the median among the values that the runs support.
    weight, edges = 0.49, np.union1d(failing.edges, passing.edges)
    unbounded = failing.beyond == "above"
    later = edges > NEVER if unbounded else np.interp(edges, failing.edges, failing.cumulative)
    return replace(
        failing,
        likelihood=weight * failing.likelihood + (1 - weight) * passing.likelihood,
        edges=edges,
        cumulative=weight * later + (1 - weight) * np.interp(edges, passing.edges, passing.cumulative),
        never=weight * (1 if unbounded else failing.never) + (1 - weight) * passing.never,
        undecided=True,
    )


def blur(values: Floats, deviation: float) -> Floats:
    """Values on a grid of t, averaged over a normal error in t."""
    reach = math.ceil(5 * deviation / STEP)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) * STEP / deviation) ** 2)
    return np.convolve(np.pad(values, reach, mode="edge"), kernel / kernel.sum(), mode="valid")


def _spanning_the_gap(posterior: Posterior) -> Posterior:
    """Where all failures lie below all passes, stretches the posterior until its interval spans the gap.

    Such a curve may be a sheer step, with N* as likely at the gap's ends as within, while every
    logistic curve favours the middle.
    """
    failing = [math.log2(budget) for budget, _, failures in posterior.counts if failures]
    passing = [math.log2(budget) for budget, passes, _ in posterior.counts if passes]
    if not (failing and passing and failing[-1] < passing[0]) or posterior.never >= 0.5:
        return posterior
    low, median, high = (posterior.quantile(share) for share in (TAIL, 0.5, 1 - TAIL))
    down, up = (
        max(1, (median - failing[-1]) / (median - low)),
        max(1, (passing[0] - median) / (high - median)),
    )
    offsets = posterior.edges[:-2] - median
    stretched = np.minimum(median + offsets * np.where(offsets < 0, down, up), NEVER)
    return replace(posterior, edges=np.append(stretched, posterior.edges[-2:]))
