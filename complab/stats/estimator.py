"""The estimator of N*: a monotone point estimate and the posterior of t = log2(N*) for one curve.

Observations. A run's *score* is the log-odds of its accuracy less those of the target, so it passes from a
score of 0. Scores are binned into *levels*. The first and last are open-ended, since far from the target an
accuracy says little about N*. A censored run has a range of levels.

The posterior averages two models of a curve, each on a grid of t and of *shapes* (its other parameters).

Jumps. With x = log2(budget), a width s and a share q of runs that never learn:

    P(pass | x) = (1 - q) * expit((x - t) / s - log(1 - 2q))

which is one half at x = t for every s and q. The levels of the misses follow one unknown distribution at
every budget, and those of the passes another.

Rises. At d = x - t doublings beyond N*, with a slope b and a ceiling c, the median score is

    m(d) = -log(exp(-c) + (1 - exp(-c)) * exp(-b d))

so the odds of an error fall as a power of the budget, down to a floor. Measured curves bend, so b may be
larger or smaller beyond N*. With a spread s between runs and a share q that stalls under the target:

    P(score >= z | d) = (1 - q * stalled_under(z)) * expit((m(d) - z) / s - log(1 - 2q))

which is one half for z = 0 and d = 0. A ceiling under the target has no N*. There the factor before
exp(-b d) is 1, and d counts from where the curve levels off.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from complab.stats.estimates import Censored, Estimate, Floats

# Observations

EDGES = (-2.2, -1.6, -1.1, -0.7, -0.4, -0.2, 0.0, 0.2, 0.4, 0.7, 1.1, 1.6)
"""The scores between levels. For a target of 0.95 they run from an accuracy of 0.67 to one of 0.99."""
LEVELS = len(EDGES) + 1
FIRST_PASSING = EDGES.index(0) + 1

# Keeps the log-odds of accuracies 0 and 1 finite.
_PAD = 0.002
# A float32 accuracy of 0.95 is 0.94999999, and no test set is large enough to resolve that.
_ROUNDING = 1e-7


class LevelRange(NamedTuple):
    """A run's outcome, as the levels that it may have: from `first` up to, but not including, `end`."""

    first: int
    end: int

    @property
    def passed(self) -> bool:
        return self.first >= FIRST_PASSING


SOME_MISS, SOME_PASS = LevelRange(0, FIRST_PASSING), LevelRange(FIRST_PASSING, LEVELS)

OutcomeCounts = tuple[tuple[int, LevelRange, int], ...]
"""(budget, outcome, runs), in order: all that the model reads of a curve."""
PassCounts = tuple[tuple[int, int, int], ...]
"""(budget, passes, failures), by budget."""


def reaches(accuracy: float, target: float) -> bool:
    return accuracy >= target - _ROUNDING


def log_odds(accuracy: float) -> float:
    return math.log((accuracy + _PAD) / (1 - accuracy + _PAD))


def accuracy_of(odds: ArrayLike) -> Floats:
    """The inverse of `log_odds`."""
    return np.clip((1 + 2 * _PAD) / (1 + np.exp(-np.asarray(odds))) - _PAD, 0, 1)


@lru_cache(maxsize=4096)
def outcome_of(accuracy: float, target: float) -> LevelRange:
    level = bisect_right(EDGES, log_odds(max(accuracy, 0)) - log_odds(target))
    level = max(level, FIRST_PASSING) if reaches(accuracy, target) else level
    # A test set cannot show more than no errors, so under a high target these must not look like a plateau.
    return LevelRange(level, LEVELS if accuracy >= 1 else level + 1)


def count_outcomes(outcomes: Iterable[tuple[int, LevelRange]]) -> OutcomeCounts:
    """The number of runs for each (budget, outcome) pair."""
    return tuple(
        (int(budget), outcome, runs) for (budget, outcome), runs in sorted(Counter(outcomes).items())
    )


def pass_counts(outcomes: OutcomeCounts) -> PassCounts:
    counts: dict[int, list[int]] = {}
    for budget, outcome, runs in outcomes:
        counts.setdefault(budget, [0, 0])[0 if outcome.passed else 1] += runs
    return tuple((budget, passes, failures) for budget, (passes, failures) in counts.items())


# The grid of t, and the likelihood on it

Singles = NDArray[np.float32]

STEP = 1 / 16
"""The spacing of the grid of t. Every distance here is in doublings of the budget."""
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
    """A coarser grid: every second value, and every eighth from a doubling beyond the budgets."""
    index = np.arange(len(grid))
    near = np.minimum(index, index[::-1]) * STEP >= MARGIN - 1
    return grid[index % np.where(near, 2, 8) == 0]


def location_prior(t: Floats, smallest: float, largest: float) -> Floats:
    """The unnormalised prior of t: flat between the budgets, and halved with each doubling beyond them.

    Far below the budgets every failure can be blamed on runs that never learn, so the likelihood
    levels off there. Under a prior that stayed flat, the end of the grid would set the interval.
    """
    return np.exp2(-np.abs(t - np.clip(t, math.log2(smallest), math.log2(largest))))


def table_rows(distances: Floats) -> NDArray[np.intp]:
    """The index of the nearest of DISTANCES to each distance."""
    within = distances.clip(-_TABLE_REACH, _TABLE_REACH)
    return np.rint((within + _TABLE_REACH) / _TABLE_STEP).astype(np.intp)


class CurveModel:
    """A model of a curve: a list of shapes, each with its prior and the probability of every outcome."""

    def __init__(self, prior: Floats, chance: Callable[[LevelRange], Floats]) -> None:
        """`chance` gives an outcome's probability, by (distance, shape)."""
        self.log_prior = np.log(prior / prior.sum()).astype(np.float32)
        self.log_chance = cache(lambda outcome: np.log(chance(outcome)).astype(np.float32))

    @cached_property
    def level_chances(self) -> Singles:
        """The probability of each level, by (distance, shape, level)."""
        return np.exp(
            np.stack([self.log_chance(LevelRange(level, level + 1)) for level in range(LEVELS)], axis=2)
        )

    def likelihood(self, outcomes: OutcomeCounts, grid: Floats) -> tuple[Singles, float]:
        """Likelihood times shape prior by (t, shape), scaled to a peak of 1, and the log of that peak."""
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


# The jump model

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


def _jump_chance(outcome: LevelRange) -> Floats:
    passing = (1 - _STUCK) * np.exp(-np.logaddexp(0, np.log1p(-2 * _STUCK) - DISTANCES[:, None] / _WIDTH))
    return passing if outcome.passed else 1 - passing


JUMPS = CurveModel(np.outer(_WIDTHS**WIDTH_TILT, -np.diff((1 - _STUCK_EDGES) ** 10)).ravel(), _jump_chance)
"""The prior of q is Beta(1, 10)."""


def side_of(outcome: LevelRange) -> LevelRange:
    return SOME_PASS if outcome.passed else SOME_MISS


def pass_or_fail(outcomes: OutcomeCounts) -> OutcomeCounts:
    """The outcomes, reduced to whether each run passed."""
    return count_outcomes(
        (budget, side_of(outcome)) for budget, outcome, runs in outcomes for _ in range(runs)
    )


def fit_levels(outcomes: OutcomeCounts) -> tuple[Floats, float]:
    """The chance of each level given its side of the target, and the log likelihood of the runs' levels."""
    weights, log_likelihood = list(LEVEL_PRIOR), 0.0
    # Runs whose level is known come first. The others are scored on what those show, and add no weight.
    for _, outcome, runs in sorted(outcomes, key=lambda row: row[1].end - row[1].first):
        for _ in range(runs):
            log_likelihood += math.log(sum(weights[slice(*outcome)]) / sum(weights[slice(*side_of(outcome))]))
            weights[outcome.first] += outcome.end - outcome.first == 1
    parts = np.split(np.array(weights), [FIRST_PASSING])
    return np.concatenate([part / part.sum() for part in parts]), log_likelihood


# The rise model

SLOPE_PRIOR = {
    **{0.33: 0.03, 0.43: 0.05, 0.55: 0.08, 0.7: 0.11, 0.9: 0.15},
    **{1.15: 0.17, 1.5: 0.16, 2.1: 0.13, 3.2: 0.08, 5.5: 0.04},
}
"""The prior of b, in log-odds per doubling. Low slopes lie closer, since runs pin them down better."""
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
"""The joint prior of the ceiling c, as a score, and the factor by which b changes at N*."""
SPREAD_PRIOR = {0.1: 0.22, 0.2: 0.42, 0.4: 0.26, 0.8: 0.1}
"""The prior of s, in log-odds."""
STALL_PRIOR = {0.015: 0.8, 0.25: 0.2}
"""The prior of q."""
STRAY = 0.001
"""The share of runs that end at any level, whatever the budget, so that one odd run decides nothing."""

_PRIORS = (SLOPE_PRIOR, TOP_PRIOR, SPREAD_PRIOR, STALL_PRIOR)
_SLOPE, _CEILING, _BEND, _SPREAD, _STALL = np.array([(b, *top, s, q) for b, top, s, q in product(*_PRIORS)]).T
NEVER_PASSES = _CEILING < 0
"""Whether each shape's ceiling lies under the target."""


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


def _rise_chance(outcome: LevelRange) -> Floats:
    stray = STRAY * (outcome.end - outcome.first) / LEVELS
    return (1 - STRAY) * (_at_least(outcome.first) - _at_least(outcome.end)) + stray


RISES = CurveModel(np.prod(list(product(*(prior.values() for prior in _PRIORS))), axis=1), _rise_chance)


# The average of the two models

LEAST_JUMP_WEIGHT = 0.05
"""A curve can rise smoothly wherever it was tested, and still jump in between."""
_PER_EARLY_PASS, _MOST_FOR_EARLY_PASSES = 0.01, 0.2
"""A pass that stopped early hides how far accuracy jumped, so many of them raise that least weight."""

_CASES = 160
_JUMP_CASES = 960
"""The number of cases without a rise model. A jump's long tails take more, and each has only two outcomes."""


@dataclass(frozen=True, eq=False)
class _Joint:
    """The joint posterior of t and the shape under one model."""

    grid: Floats
    mass: Singles
    """The probability of each (t, shape)."""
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
    """Both models' posteriors, and the weight of the jump model in their average."""

    jumps: _Joint
    jump_levels: Floats
    """After a jump or before it, the chance of each level."""
    jump_weight: float = 1
    rises: _Joint | None = None
    """The rise model has over ten times the shapes, so its grid is coarser."""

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
def fit_model(outcomes: OutcomeCounts, smallest: int, largest: int) -> Fit:
    """Fit both models, under a prior of t that is flat from the budget `smallest` to `largest`."""
    fine, coarse = _grids(smallest, largest)
    jumps, (jump_levels, of_levels) = _joint(JUMPS, pass_or_fail(outcomes), *fine), fit_levels(outcomes)
    # Until a miss has come near the target, nothing shows that there is a rise to fit.
    if not any(0 < outcome.first < FIRST_PASSING for _, outcome, _ in outcomes):
        return Fit(jumps, jump_levels)
    rises = _joint(RISES, outcomes, *coarse)
    jump_chance = (1 + math.tanh((jumps.log_evidence + of_levels - rises.log_evidence) / 2)) / 2
    early = sum(runs for _, outcome, runs in outcomes if outcome.passed and outcome.end - outcome.first > 1)
    least = max(LEAST_JUMP_WEIGHT, min(_PER_EARLY_PASS * early, _MOST_FOR_EARLY_PASSES))
    return Fit(jumps, jump_levels, max(least, jump_chance), rises)


def _joint(shapes: CurveModel, outcomes: OutcomeCounts, grid: Floats, prior: Singles) -> _Joint:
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


# The point estimate

_LEVEL_SCORES = np.convolve([EDGES[0] - 0.8, *EDGES, EDGES[-1] + 0.8], [0.5, 0.5], "valid")
_CREDITS = 1 / (1 + np.exp(-_LEVEL_SCORES / 0.2))
"""How much of a pass each level counts as."""
_POINT_WIDTH, _POINT_FLOOR, _POINT_STUCK = 0.3, 0.004, 0.07
"""The shape of the regression, chosen so that its estimate lies close to the posterior's median."""
_RUN_WEIGHT = 5
"""A credit is less noisy than a pass or a miss, so each run counts this many times against the prior."""


def point_estimate(outcomes: OutcomeCounts) -> float:
    """The estimate of t, which no higher accuracy can raise. Infinite on the side where it is censored.

    The posterior's median lacks that property, since a better run also changes which shapes fit.
    """
    budgets, passes, failures = zip(*pass_counts(outcomes), strict=True)
    # Up to a constant, the runs on the wrong side of a threshold below each budget, and above the last.
    errors = np.cumsum([0, *np.subtract(passes, failures)])
    best, close = (np.flatnonzero(errors <= errors.min() + slack) for slack in (0, 1))
    if best[0] == len(budgets):
        return math.inf
    if best[-1] == 0:
        return -math.inf
    # One fixed shape is biased on other curves, so with many runs the thresholds that fit must confine it.
    low, high = budgets[max(close[0] - 1, 0)], budgets[min(close[-1], len(budgets) - 1)]
    return min(max(_regression_median(outcomes), math.log2(low)), math.log2(high))


def _regression_median(outcomes: OutcomeCounts) -> float:
    """The median of t under a fractional logistic regression of the runs' credits, with one fixed shape.

    More credit multiplies the likelihood by the odds of a pass, which fall with t, so the median falls.
    """
    smallest, largest = outcomes[0][0], outcomes[-1][0]
    grid = grid_around(smallest, largest)
    x, credit, runs = np.transpose(
        [(math.log2(budget), _CREDITS[slice(*outcome)].mean(), runs) for budget, outcome, runs in outcomes]
    )
    lead = (x[:, None] - grid) / _POINT_WIDTH - math.log((0.5 - _POINT_STUCK) / (0.5 - _POINT_FLOOR))
    passing = _POINT_FLOOR + (1 - _POINT_STUCK - _POINT_FLOOR) * (1 + np.tanh(lead / 2)) / 2
    fit = (runs * credit) @ np.log(passing) + (runs * (1 - credit)) @ np.log1p(-passing)
    below = np.cumsum(np.exp(_RUN_WEIGHT * (fit - fit.max())) * location_prior(grid, smallest, largest))
    return float(np.interp(below[-1] / 2, below, grid + STEP / 2))


# Distributions as quantiles, for sums and ratios of independent N*

# Neighbouring quantiles are merged into blocks of these sizes, which stay small in the tails.
_LOWER_BLOCKS = [1] * 6 + [3] * 8 + [5] * 14
_BLOCKS = np.array(_LOWER_BLOCKS + _LOWER_BLOCKS[::-1])
_MIDDLES = np.cumsum(_BLOCKS) - 1 - _BLOCKS // 2

QUANTILES = int(_BLOCKS.sum())
"""The number of evenly spaced quantiles that represent a distribution."""
SHARES = (np.arange(QUANTILES) + 0.5) / QUANTILES

_WEIGHTS = np.outer(_BLOCKS, _BLOCKS).ravel() / QUANTILES**2


def combine_quantiles(join: np.ufunc, first: Floats, second: Floats, shares: ArrayLike = SHARES) -> Floats:
    """The quantiles of `join(first, second)` at `shares`."""
    with np.errstate(divide="ignore"):
        values = join.outer(first[_MIDDLES], second[_MIDDLES]).ravel()
    order = np.argsort(values)
    return values[order[np.searchsorted(np.cumsum(_WEIGHTS[order]), shares)]]


# The posterior

TAIL = 0.025
"""The probability beyond each end of an interval."""
NEVER = 300
"""Where t is put if there is no N*. Two such curves can still be ranked, at even odds."""
STAGE_PRIOR = {0.25: 0.4, 0.5: 0.4, 1.0: 0.2}
"""The prior of the standard deviation of t between first stages, in doublings."""

Reading = Literal["least", "likely", "most"]
"""How to read a bound: with N* as small as it allows, spread by the prior, or as large as it allows."""


@dataclass(frozen=True, eq=False)
class Posterior:
    """A density over t that is constant around each grid value."""

    counts: PassCounts
    point: float
    """The `point_estimate` of t."""
    grid: Floats
    likelihood: Floats
    """The likelihood of each grid value, averaged over shapes. Beyond the grid it stays at its end values."""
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

    @property
    def beyond(self) -> Censored:
        """The side on which N* lies outside the tested budgets, where the posterior only echoes the prior."""
        # Undecided runs leave N* without an upper bound, but do not show that it is over their budgets.
        if self.undecided and self.point == math.inf and self.chance_below(self.largest) >= 0.5:
            return None
        return self.censored

    @property
    def censored(self) -> Censored:
        """The side on which N* is censored, so that it has only a bound."""
        return None if math.isfinite(self.point) else "above" if self.point > 0 else "below"

    @property
    def open_ended(self) -> bool:
        """Whether the runs give N* no upper bound."""
        return self.censored == "above" or (not self.censored and self.never > TAIL)

    def quantile(self, share: float) -> float:
        return float(np.interp(share, self.cumulative, self.edges))

    def chance_below(self, budget: float) -> float:
        return float(np.interp(math.log2(budget), self.edges, self.cumulative))

    def estimate(self) -> Estimate:
        """N* with its interval, or its bound."""
        low, high = (_samples(self.quantile(share)) for share in (TAIL, 1 - TAIL))
        match self.censored:
            case "above":
                return Estimate(None, self.largest if self.unanimous else min(low, self.largest), None)
            case "below":
                # Most runs pass at the smallest budget, so this end is given that there is an N*.
                high = _samples(self.quantile((1 - TAIL) * (1 - self.never)))
                return Estimate(None, None, self.smallest if self.unanimous else max(high, self.smallest))
        value = _samples(self.point)
        return Estimate(value, min(low, value), None if self.open_ended else max(high, value))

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


def _samples(t: float) -> float:
    # Rounded, so that an end which lies on a budget equals that budget.
    return max(1.0, float(f"{2**t:.12g}"))


@lru_cache(maxsize=256)
def posterior_of(outcomes: OutcomeCounts, shared: float = 0) -> Posterior:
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
        point=point_estimate(outcomes),
        grid=grid,
        # A scaling law has no place for an infinite N*, so there it counts as one above the budgets.
        likelihood=mass / prior + above * never / prior[above].sum(),
        edges=np.append(grid - STEP / 2, [grid[-1] + STEP / 2, NEVER, NEVER + 1]),
        cumulative=cumulative / cumulative[-1],
        never=never,
        rises=fit.rises.mass.sum(axis=0).astype(np.float64) if fit.rises and fit.jump_weight < 0.5 else None,
    )
    return _spanning_the_gap(posterior) if posterior.rises is None else posterior


def mixture(failing: Posterior, passing: Posterior) -> Posterior:
    """A mixture of the posteriors with the censored runs failing and passing. Its interval spans both."""
    # Just under half, which keeps the median among the values that the runs support.
    weight, edges = 0.49, np.union1d(failing.edges, passing.edges)
    unbounded = failing.beyond == "above"
    later = edges > NEVER if unbounded else np.interp(edges, failing.edges, failing.cumulative)
    return replace(
        failing,
        point=(failing.point + max(math.log2(failing.smallest), passing.point)) / 2,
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
