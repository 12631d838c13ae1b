"""Compares the arms of a family, task by task."""

from collections.abc import Iterable, Iterator
from itertools import combinations

from complab.stats.curves import CurveRuns
from complab.stats.estimates import Comparison
from complab.stats.gains import paired_gains
from complab.stats.ratios import chance_fewer, ratio
from complab.stats.requirements import FittedCurve
from complab.tables.columns import BASELINE_ARM


def compare_arms(fits: Iterable[FittedCurve]) -> Iterator[Comparison]:
    """Every pair of arms that ran one task under the same axis values."""
    baseline_first = sorted(fits, key=lambda fit: fit.curve.arm != BASELINE_ARM)
    present = {(fit.curve.task, fit.curve.arm, tuple(fit.curve.axes.items())) for fit in baseline_first}
    for base, other in combinations(baseline_first, 2):
        if base.curve.task != other.curve.task or base.curve.arm == other.curve.arm:
            continue
        general, specific = sorted((base.curve, other.curve), key=lambda curve: len(curve.axes))
        if not general.holds_for(specific.axes) or _same_runs(general, specific):
            continue
        if (
            general.axes != specific.axes
            and (general.task, general.arm, (*specific.axes.items(),)) in present
        ):
            continue
        estimate = ratio(other.posterior, [base.posterior])
        informative = estimate.low is not None or estimate.high is not None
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
            accuracy_gain=accuracy_gain,
            gains=gains,
        )


def _same_runs(first: CurveRuns, second: CurveRuns) -> bool:
    """Arms that share every run are one curve, and their ratio is 1 by construction."""
    ids = {run.id for run in first.runs}
    return "" not in ids and ids == {run.id for run in second.runs}
