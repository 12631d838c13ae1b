"""Comparisons between the arms of a family, task by task."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import numpy as np
import pandas as pd

from complab.columns import BASELINE_ARM, COMPARE_TO, COMPOSED
from complab.stats.curves import CurveRuns, FinishedRun
from complab.stats.estimates import Comparison, Estimate, Gain
from complab.stats.estimator import TAIL
from complab.stats.ratios import chance_fewer, ratio
from complab.stats.requirements import FittedCurve


@dataclass(frozen=True)
class _Pair:
    """The runs of two arms at one budget and seed."""

    gain: float
    stages: frozenset[str]
    """The first stages that the runs started from."""


def paired_gains(
    runs: Sequence[FinishedRun], baseline: Sequence[FinishedRun]
) -> tuple[Estimate | None, tuple[Gain, ...]]:
    """The mean gain over all pairs, which is None without any, and the gain at each budget."""
    mine, theirs = _by_budget_and_seed(runs), _by_budget_and_seed(baseline)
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
    """The difference in accuracy, or 0 if the lower side stopped at its target and so is censored."""
    gain = fmean(run.accuracy for run in mine) - fmean(run.accuracy for run in theirs)
    return 0 if all(run.stopped_at_target for run in (mine if gain < 0 else theirs)) else gain


def _by_budget_and_seed(runs: Sequence[FinishedRun]) -> dict[tuple[int, int], list[FinishedRun]]:
    places = defaultdict(list)
    for run in runs:
        places[run.budget, run.seed].append(run)
    return places


def _mean_gain(pairs: list[_Pair]) -> Estimate:
    """The mean gain, with a jackknife interval over independent groups: for single pairs, the paired t."""
    from scipy.special import stdtrit  # slow to import, and most commands never need it

    mean, groups = fmean(pair.gain for pair in pairs), _independent_groups(pairs)
    # Nothing but ties would give an interval of no width, and claim that the arms are equal.
    if len(groups) < 2 or not any(pair.gain for pair in pairs):
        return Estimate(mean, None, None)
    without = np.array([(mean * len(pairs) - sum(group)) / (len(pairs) - len(group)) for group in groups])
    reach = float(stdtrit(len(groups) - 1, 1 - TAIL) * math.sqrt(len(groups) - 1) * without.std())
    return Estimate(mean, max(-1.0, mean - reach), min(1.0, mean + reach))


def _independent_groups(pairs: list[_Pair]) -> list[list[float]]:
    """The gains, grouped so that no two groups share a first stage."""
    linked: dict[frozenset[str], list[float]] = {}
    for pair in pairs:
        if pair.stages:
            touched = [stages for stages in linked if stages & pair.stages]
            gains = [pair.gain, *(gain for stages in touched for gain in linked.pop(stages))]
            linked[pair.stages.union(*touched)] = gains
    return [*linked.values(), *([pair.gain] for pair in pairs if not pair.stages)]


def reference_arms(table: pd.DataFrame) -> dict[str, str]:
    """The arm that each family's others are compared with: `compare_to`, else `alone`, else the first."""
    found = {}
    for family, every in table.groupby("family") if len(table) else ():
        rows = every[is_composed] if (is_composed := every["role"] == COMPOSED).any() else every
        arms = list(map(str, rows["arm"].unique()))
        asked = sorted(map(str, rows[COMPARE_TO].dropna().unique())) if COMPARE_TO in rows else []
        found[str(family)] = next(arm for arm in (*asked, BASELINE_ARM, *arms) if arm in arms)
    return found


def compare_arms(fits: Iterable[FittedCurve], reference: str) -> Iterator[Comparison]:
    """Every pair of arms that ran one task under the same axis values."""
    baseline_first = sorted(fits, key=lambda fit: (fit.curve.arm != reference, fit.curve.arm != BASELINE_ARM))
    present = {(fit.curve.task, fit.curve.arm, tuple(fit.curve.axes.items())) for fit in baseline_first}
    for base, other in combinations(baseline_first, 2):
        if base.curve.task != other.curve.task or base.curve.arm == other.curve.arm:
            continue
        general, specific = sorted((base.curve, other.curve), key=lambda curve: len(curve.axes))
        is_same = _same_runs(general, specific)
        if not general.holds_for(specific.axes) or (is_same and specific.role != COMPOSED):
            continue
        if (
            general.axes != specific.axes
            and (general.task, general.arm, (*specific.axes.items(),)) in present
        ):
            continue
        estimate = Estimate(1, 1, 1) if is_same else ratio(other.posterior, [base.posterior])
        informative = not is_same and (estimate.low is not None or estimate.high is not None)
        rate, base_rate = other.requirement.tokens_per_sample, base.requirement.tokens_per_sample
        accuracy_gain, gains = paired_gains(other.curve.runs, base.curve.runs)
        yield Comparison(
            family=specific.family,
            task=specific.task,
            axes=specific.axes,
            arm=other.curve.arm,
            baseline=base.curve.arm,
            ratio=estimate,
            probability_fewer=chance_fewer(other.posterior, base.posterior) if informative else None,
            token_ratio=estimate.times(rate / base_rate) if rate and base_rate else None,
            total_ratio=None if is_same else _total_ratio(other, base),
            accuracy_gain=accuracy_gain,
            gains=gains,
            parts=(other.requirement, base.requirement),
            is_main=base.curve.arm == reference,
        )


def _total_ratio(arm: FittedCurve, baseline: FittedCurve) -> Estimate | None:
    mine, theirs = arm.requirement.other_samples, baseline.requirement.other_samples
    if mine is None or theirs is None or mine == theirs == 0:
        return None
    return ratio(arm.posterior, [baseline.posterior], (mine, theirs))


def _same_runs(first: CurveRuns, second: CurveRuns) -> bool:
    """Whether two arms share every run, as they do once tuning has chosen the untuned settings."""
    ids = {run.id for run in first.runs}
    return "" not in ids and ids == {run.id for run in second.runs}
