"""How much more accurate one arm is than another, from runs that share a budget and a seed."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from complab.stats.estimates import Estimate, Gain
from complab.stats.posterior import TAIL
from complab.stats.runs import FinishedRun


@dataclass(frozen=True)
class _Pair:
    gain: float
    stages: frozenset[str]
    """The first stages that its runs started from."""


def paired_gains(
    runs: Sequence[FinishedRun], baseline: Sequence[FinishedRun]
) -> tuple[Estimate | None, tuple[Gain, ...]]:
    """The mean gain over all pairs, which is None without any, and the gain at each budget."""
    mine, theirs = _by_place(runs), _by_place(baseline)
    by_budget = defaultdict(list)
    for place in sorted(mine.keys() & theirs.keys()):
        both = mine[place] + theirs[place]
        ids = [run.id for run in both if run.id]
        if len(set(ids)) == len(ids):  # a run that is in both arms is no evidence that they are alike
            stages = frozenset(run.first_stage for run in both if run.first_stage)
            by_budget[place[0]].append(_Pair(_gain(mine[place], theirs[place]), stages))
    pairs = [pair for some in by_budget.values() for pair in some]
    gains = tuple(Gain(budget, len(some), _mean_gain(some)) for budget, some in by_budget.items())
    return _mean_gain(pairs) if pairs else None, gains


def _gain(mine: list[FinishedRun], theirs: list[FinishedRun]) -> float:
    """A tie if the less accurate side stopped at its target, since it might have overtaken the other."""
    gain = fmean(run.accuracy for run in mine) - fmean(run.accuracy for run in theirs)
    return 0 if all(run.stopped_at_target for run in (mine if gain < 0 else theirs)) else gain


def _by_place(runs: Sequence[FinishedRun]) -> dict[tuple[int, int], list[FinishedRun]]:
    places = defaultdict(list)
    for run in runs:
        places[run.budget, run.seed].append(run)
    return places


def _mean_gain(pairs: list[_Pair]) -> Estimate:
    """With a jackknife interval over independent groups. For single pairs that is the paired t interval."""
    from scipy.special import stdtrit  # slow to import, and most commands never need it

    mean, groups = fmean(pair.gain for pair in pairs), _independent_groups(pairs)
    # Nothing but ties would give an interval of no width, and claim that the arms are equal.
    if len(groups) < 2 or not any(pair.gain for pair in pairs):
        return Estimate(mean, None, None)
    without = np.array([(mean * len(pairs) - sum(group)) / (len(pairs) - len(group)) for group in groups])
    reach = float(stdtrit(len(groups) - 1, 1 - TAIL) * math.sqrt(len(groups) - 1) * without.std())
    return Estimate(mean, max(-1.0, mean - reach), min(1.0, mean + reach))


def _independent_groups(pairs: list[_Pair]) -> list[list[float]]:
    """The gains, with those together that first stages link."""
    linked: dict[frozenset[str], list[float]] = {}
    for pair in pairs:
        if pair.stages:
            touched = [stages for stages in linked if stages & pair.stages]
            gains = [pair.gain, *(gain for stages in touched for gain in linked.pop(stages))]
            linked[pair.stages.union(*touched)] = gains
    return [*linked.values(), *([pair.gain] for pair in pairs if not pair.stages)]
