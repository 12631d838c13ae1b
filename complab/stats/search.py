"""Where to place the next run of a curve, and when to stop. Pure functions of the outcomes so far."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from complab.stats.estimates import Floats
from complab.stats.hypotheses import probabilities
from complab.stats.likelihood import (
    STEP,
    Tally,
    grid_around,
    location_prior,
    pass_chance,
    reaches,
    shape_likelihood,
    tally,
)
from complab.stats.posterior import TAIL, posterior_of

Outcome = tuple[int, float | None]
"""A run's budget and its test accuracy, which is None if the run crashed."""

SETTLED_FROM = 0.95
"""Stricter than a conclusive verdict: a search looks after every run, so it gets many chances to be lucky."""

_LATTICE = (100, 125, 160, 200, 250, 320, 400, 500, 640, 800)
_BETWEEN = (110, 140, 180, 220, 280, 360, 450, 560, 720, 900)
_FINE_BELOW = 1.5
"""A precision under this needs the budgets in `_BETWEEN` too."""
_LEAP = 8
"""Outside `low` to `high`, a run goes at most this factor beyond the last budget that pointed outwards."""
_RUNS_FOR_A_BOUND = 3
_CRASHES_TO_GIVE_UP = 3
_PENDING_FORESEEN = 3


@dataclass(frozen=True)
class Stop:
    """Start no more runs on this curve."""

    reason: Literal["precision", "ceiling", "floor", "max_runs", "crashes"]

    def __str__(self) -> str:
        return {
            "precision": "reached the wanted precision",
            "ceiling": "N* lies above the largest budget allowed",
            "floor": "N* lies at or below the smallest budget allowed",
            "max_runs": "reached the cap on runs",
            "crashes": "too many runs crashed",
        }[self.reason]


def next_budget(
    known: Sequence[Outcome],
    pending: Sequence[int],
    low: int,
    high: int,
    floor: int = 1,
    ceiling: int = 10**9,
    target: float = 0.95,
    precision: float = 2.0,
    min_runs: int = 8,
    max_runs: int = 24,
) -> int | Stop:
    """The budget of the next run, or why there is none.

    `known` holds the runs whose outcome may be used and `pending` the budgets of those started since,
    oldest first. N* is sought between `low` and `high`, and outside them once runs point there, but
    never outside `floor` to `ceiling`. The search ends when the 95% interval's high end is within
    `precision` times its low end after at least `min_runs` results, or after `max_runs` starts.
    """
    if not (1 <= floor <= ceiling and 1 <= low <= high and precision > 1):
        raise ValueError("A search needs 1 <= floor <= ceiling, 1 <= low <= high and precision > 1.")
    low, high = (min(max(end, floor), ceiling) for end in (low, high))
    counts = _counts(known, target)
    crashes = Counter(budget for budget, accuracy in known if accuracy is None)
    finished = len(known) - crashes.total()
    if counts and (stop := _answered(counts, floor, ceiling, precision if finished >= min_runs else 0)):
        return stop
    if len(known) + len(pending) >= max_runs:
        return Stop("max_runs")
    # A budget that crashed twice will crash again, as when its data does not fit in memory.
    candidates = [b for b in _candidates(counts, low, high, floor, ceiling, precision) if crashes[b] < 2]
    if not candidates or crashes.total() >= max(_CRASHES_TO_GIVE_UP, finished + 1):
        return Stop("crashes")
    return _most_telling(candidates, counts, pending, low, high)


def verdict_is_settled(
    composed: Sequence[Outcome],
    subtasks: Sequence[Sequence[Outcome]],
    target: float = 0.95,
    constant: float = 10,
    min_runs: int = 6,
) -> bool:
    """Whether a search may stop for its verdict. If so, the analysis of these runs is conclusive,
    unless they were trained on test problems.

    Every curve needs `min_runs` results first.
    """
    tallies = [_counts(outcomes, target) for outcomes in (composed, *subtasks)]
    if not subtasks or any(sum(row[1] + row[2] for row in counts) < max(1, min_runs) for counts in tallies):
        return False
    whole, *parts = map(posterior_of, tallies)
    return max(probabilities(whole, parts, constant).values()) >= SETTLED_FROM


def lattice(smallest: int, largest: int, fine: bool = False) -> list[int]:
    """The round budgets in a range: 10 for each factor of 10, or 20 if `fine`."""
    steps = _LATTICE + _BETWEEN if fine else _LATTICE
    budgets = {step * 10**power // 100 for power in range(len(str(largest))) for step in steps}
    return sorted(budget for budget in budgets if smallest <= budget <= largest)


def _counts(outcomes: Sequence[Outcome], target: float) -> Tally:
    return tally((budget, reaches(accuracy, target)) for budget, accuracy in outcomes if accuracy is not None)


def _answered(counts: Tally, floor: int, ceiling: int, precision: float) -> Stop | None:
    posterior = posterior_of(counts)
    estimate = posterior.estimate()
    if estimate.low and estimate.high and estimate.high <= precision * estimate.low:
        return Stop("precision")
    failures_at_ceiling = sum(failures for budget, _, failures in counts if budget >= ceiling)
    if failures_at_ceiling >= _RUNS_FOR_A_BOUND and posterior.chance_below(ceiling) <= 2 * TAIL:
        return Stop("ceiling")
    passes_at_floor = sum(passes for budget, passes, _ in counts if budget <= floor)
    if passes_at_floor >= _RUNS_FOR_A_BOUND and posterior.chance_below(floor) >= 1 - 2 * TAIL:
        return Stop("floor")
    return None


def _candidates(counts: Tally, low: int, high: int, floor: int, ceiling: int, precision: float) -> list[int]:
    fine = precision < _FINE_BELOW
    inside = lattice(low, high, fine) or [low, high]
    smallest, largest = inside[0], inside[-1]
    for budget, passes, failures in counts:
        if passes and budget <= inside[0]:
            smallest = min(smallest, max(floor, math.ceil(budget / _LEAP)))
        if failures and budget >= inside[-1]:
            largest = max(largest, min(ceiling, budget * _LEAP))
    limits = {floor, ceiling} & {smallest, largest, low, high}
    return sorted({*inside, *lattice(smallest, largest, fine), *limits})


def _most_telling(candidates: list[int], counts: Tally, pending: Sequence[int], low: int, high: int) -> int:
    """The budget that leaves the least doubt about t, averaged over its outcome and those pending."""
    span = [low, high, *(row[0] for row in counts)]
    grid = grid_around(min(span), max(span))
    joint = shape_likelihood(counts, grid) * location_prior(grid, min(span), max(span))[:, None]
    held = joint.sum(axis=1) > 1e-5 * joint.sum() / len(grid)
    grid, futures = grid[held], (joint[held] / joint.sum()).astype(np.float32)[:, None, :]
    for budget in pending[-_PENDING_FORESEEN:]:
        passed = futures * pass_chance(budget, grid)[:, None, :]
        futures = np.concatenate([passed, futures - passed], axis=1)  # (t, future, shape)
    chances = np.stack([pass_chance(budget, grid) for budget in candidates])  # (candidate, t, shape)
    if_passed = (futures @ chances.transpose(1, 2, 0)).astype(np.float64)  # (t, future, candidate)
    if_failed = np.maximum(futures.sum(axis=2, keepdims=True) - if_passed, 0)
    doubt = sum(_weighted_log_spread(grid, mass).sum(axis=0) for mass in (if_passed, if_failed))
    # Near-ties go to the smaller budget, so that rounding on another machine picks the same one.
    return candidates[int(np.argmax(doubt <= np.min(doubt) + 1e-3))]


def _weighted_log_spread(grid: Floats, mass: Floats) -> Floats:
    """The chance of each case times the log standard deviation of t in it, from `mass` by (t, *cases)."""
    centred = grid - grid.mean()
    chance, first, second = (np.tensordot(centred**power, mass, axes=1) for power in range(3))
    divisor = np.maximum(chance, 1e-12)
    variance = np.maximum(second / divisor - (first / divisor) ** 2, 0)
    return chance * np.log(variance + STEP**2 / 12) / 2
