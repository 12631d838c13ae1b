"""The budget search: where to place a curve's next run, and when to stop."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from complab.stats.curves import FinishedRun, outcomes_of, posterior_after
from complab.stats.estimates import Floats
from complab.stats.estimator import STEP, TAIL, OutcomeCounts, fit_model, pass_counts, posterior_of


def needed_budget(runs: Sequence[FinishedRun], target: float) -> int | None:
    """The posterior median of N* to two digits, or its upper bound. None if no tested budget was enough."""
    if not runs or (posterior := posterior_after(runs, target)).beyond == "above":
        return None
    # Not the point estimate: this budget is part of run ids, which stored sweeps must keep.
    median = min(2 ** posterior.quantile(0.5), posterior.largest)
    samples = posterior.estimate().high if posterior.beyond else median
    return max(1, round(float(f"{samples:.2g}")))


_LATTICE = (100, 125, 160, 200, 250, 320, 400, 500, 640, 800)
_BETWEEN = (110, 140, 180, 220, 280, 360, 450, 560, 720, 900)
_FINE_BELOW = 1.5
"""A precision under this needs the budgets in `_BETWEEN` too."""
_LEAP = 8
"""Outside `low` to `high`, a run goes at most this factor beyond the last budget that pointed outwards."""
_RUNS_FOR_A_BOUND = 3
_CRASHES_TO_GIVE_UP = 3
_PENDING_FORESEEN = 3
_REPEATS_FORESEEN = 4


@dataclass(frozen=True)
class Stop:
    """The decision to start no more runs on a curve."""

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
    finished: Sequence[FinishedRun],
    pending: Sequence[int],
    low: int,
    high: int,
    floor: int = 1,
    ceiling: int = 10**9,
    target: float = 0.95,
    precision: float = 2.0,
    min_runs: int = 8,
    max_runs: int = 24,
    crashed: Sequence[int] = (),
) -> int | Stop:
    """The budget of the next run, or why there is none.

    `finished` holds the runs whose outcome may be used, `crashed` the budgets of those that have none, and
    `pending` the budgets of those started since, oldest first.

    N* is sought between `low` and `high`, and outside them once runs point there, but
    never outside `floor` to `ceiling`. The search ends when the 95% interval's high end is within
    `precision` times its low end after at least `min_runs` results, or after `max_runs` starts.
    """
    if not (1 <= floor <= ceiling and 1 <= low <= high and precision > 1):
        raise ValueError("A search needs 1 <= floor <= ceiling, 1 <= low <= high and precision > 1.")
    low, high = (min(max(end, floor), ceiling) for end in (low, high))
    outcomes, crashes = outcomes_of(finished, target), Counter(crashed)
    if outcomes and (
        stop := _answered(outcomes, floor, ceiling, precision if len(finished) >= min_runs else 0)
    ):
        return stop
    if len(finished) + len(crashed) + len(pending) >= max_runs:
        return Stop("max_runs")
    allowed = _candidates(outcomes, low, high, floor, ceiling, precision)
    # A budget that crashed twice will crash again, as when its data does not fit in memory.
    candidates = [budget for budget in allowed if crashes[budget] < 2]
    if not candidates or len(crashed) >= max(_CRASHES_TO_GIVE_UP, len(finished) + 1):
        return Stop("crashes")
    return _most_informative(candidates, outcomes, pending[-_PENDING_FORESEEN:], low, high)


def likely_runs(placed: Sequence[int], low: int, high: int, precision: float) -> Iterator[tuple[int, int]]:
    """Guesses at the runs to come after those with the `placed` budgets, the likeliest first.

    Each is a budget and the number of runs before it on that budget. A search keeps near its latest budgets,
    and tries a neighbour more often than it repeats one.
    """
    centre, taken = np.median(np.log2(placed[-4:])), Counter(placed)
    budgets = {*lattice(low, high, precision < _FINE_BELOW), *placed}
    ranked = sorted(
        (abs(math.log2(budget) - centre) + 2 * repeat, budget, taken[budget] + repeat)
        for budget in budgets
        for repeat in range(_REPEATS_FORESEEN)
    )
    return (guess[1:] for guess in ranked)


def lattice(smallest: int, largest: int, fine: bool = False) -> list[int]:
    """The round budgets in a range: 10 for each factor of 10, or 20 if `fine`."""
    steps = _LATTICE + _BETWEEN if fine else _LATTICE
    budgets = {step * 10**power // 100 for power in range(len(str(largest))) for step in steps}
    return sorted(budget for budget in budgets if smallest <= budget <= largest)


def _answered(outcomes: OutcomeCounts, floor: int, ceiling: int, precision: float) -> Stop | None:
    posterior = posterior_of(outcomes)
    counts, estimate = posterior.counts, posterior.estimate()
    if estimate.low and estimate.high and estimate.high <= precision * estimate.low:
        return Stop("precision")
    failures_at_ceiling = sum(failures for budget, _, failures in counts if budget >= ceiling)
    if failures_at_ceiling >= _RUNS_FOR_A_BOUND and posterior.chance_below(ceiling) <= 2 * TAIL:
        return Stop("ceiling")
    passes_at_floor = sum(passes for budget, passes, _ in counts if budget <= floor)
    if passes_at_floor >= _RUNS_FOR_A_BOUND and posterior.chance_below(floor) >= 1 - 2 * TAIL:
        return Stop("floor")
    return None


def _candidates(
    outcomes: OutcomeCounts, low: int, high: int, floor: int, ceiling: int, precision: float
) -> list[int]:
    fine = precision < _FINE_BELOW
    inside = lattice(low, high, fine) or [low, high]
    smallest, largest = inside[0], inside[-1]
    # Narrow passes leave open whether accuracy levels off under the target, and only more data can tell.
    may_level_off = bool(outcomes) and posterior_of(outcomes).never > TAIL
    for budget, passes, failures in pass_counts(outcomes):
        if passes and budget <= inside[0]:
            smallest = min(smallest, max(floor, math.ceil(budget / _LEAP)))
        if (failures or may_level_off) and budget >= inside[-1]:
            largest = max(largest, min(ceiling, budget * _LEAP))
    limits = {floor, ceiling} & {smallest, largest, low, high}
    return sorted({*inside, *lattice(smallest, largest, fine), *limits})


def _most_informative(
    candidates: list[int], outcomes: OutcomeCounts, pending: Sequence[int], low: int, high: int
) -> int:
    """The budget that minimises the expected log standard deviation of t, given the pending runs."""
    # Once runs have both passed and failed, they know more than the range that the search was given.
    is_open = len({outcome.passed for _, outcome, _ in outcomes}) < 2
    span = [*(row[0] for row in outcomes), *((low, high) if is_open else ())]
    weights, t, passes, chances = fit_model(outcomes, min(span), max(span)).cases([*pending, *candidates])
    futures = weights[:, None]  # (case, future)
    for passing in passes[:, : len(pending)].T:
        futures = np.concatenate([futures * passing[:, None], futures * (1 - passing[:, None])], axis=1)
    doubt = _weighted_log_spread(t, futures, chances[:, len(pending) :]).sum(axis=(0, 2))
    # Near-ties go to the smaller budget, so that rounding on another machine picks the same one.
    return candidates[int(np.argmax(doubt <= np.min(doubt) + 1e-3))]


def _weighted_log_spread(t: Floats, futures: Floats, chances: Floats) -> Floats:
    """Each (future, candidate, level)'s probability times the log standard deviation of t after it."""
    centred = (t - t.mean())[:, None]
    chance, first, second = (
        np.tensordot(futures * centred**power, chances, axes=(0, 0)) for power in range(3)
    )
    divisor = np.maximum(chance, 1e-12)
    variance = np.maximum(second / divisor - (first / divisor) ** 2, 0)
    return chance * np.log(variance + STEP**2) / 2
