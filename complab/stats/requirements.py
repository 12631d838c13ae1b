"""One curve's requirement: N* in samples and in tokens, and under lower step caps."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import astuple, dataclass, replace
from statistics import fmean, median

import numpy as np

from complab.columns import (
    BASELINE_ARM,
    BUDGET_TOKENS,
    OTHER_SAMPLES,
    PARAMETERS,
    SUPPLY,
)
from complab.stats.accuracy_line import accuracy_line
from complab.stats.caveats import curve_warnings
from complab.stats.curves import (
    GAVE_UP,
    STOPPED_EARLY,
    CurveRuns,
    lower_caps,
)
from complab.stats.estimates import Estimate, Requirement
from complab.stats.estimator import (
    Posterior,
)


@dataclass(frozen=True, eq=False)
class FittedCurve:
    """A curve that has runs, with what is known of its N*."""

    curve: CurveRuns
    posterior: Posterior
    requirement: Requirement


def fit_curves(
    curves: list[CurveRuns], target: float
) -> tuple[list[Requirement], dict[CurveRuns, FittedCurve]]:
    """A requirement for every curve, and a fit for those that have a finished run."""
    requirements, fits = [], {}
    for curve in curves:
        if curve.runs:
            fits[curve] = fit_curve(curve, target)
        requirements.append(fits[curve].requirement if curve.runs else _requirement(curve, None, target))
    return requirements, fits


def fit_curve(curve: CurveRuns, target: float) -> FittedCurve:
    posterior = curve.posterior(target)
    return FittedCurve(curve, posterior, _requirement(curve, posterior, target))


def _requirement(curve: CurveRuns, posterior: Posterior | None, target: float) -> Requirement:
    supply = _supply(curve)
    estimate = posterior.estimate().at_most(supply) if posterior else Estimate(None, None, None)
    by_steps = {cap: need.at_most(supply) for cap, need in _by_step_cap(curve, target).items()}
    others, need = _other_samples(curve), estimate.value or estimate.low or estimate.high
    rate, is_proportional = _tokens_per_sample(curve)
    sizes = [run.measures[PARAMETERS] for run in curve.runs if run.measures.get(PARAMETERS, 0) >= 1]
    warnings = list(curve_warnings(curve, posterior, target, supply))
    if not is_proportional:
        warnings.append(
            "budget_tokens is not in proportion to the budget, so N* is not given in tokens. Count one epoch."
        )
    return Requirement(
        family=curve.family,
        task=curve.task,
        role=curve.role,
        arm=curve.arm,
        axes=curve.axes,
        max_steps=curve.max_steps,
        samples=estimate.value,
        low=estimate.low,
        high=estimate.high,
        censored=posterior.censored if posterior else None,
        runs=len(curve.runs),
        missing=len(curve.missing),
        budgets=tuple(run.budget for run in curve.runs),
        accuracies=tuple(run.accuracy for run in curve.runs),
        curve=accuracy_line(curve.runs, posterior, target) if posterior else None,
        tokens_per_sample=rate if is_proportional else None,
        warnings=tuple(f"{curve.label}: {text}" for text in warnings),
        overlap=max((run.overlap for run in curve.runs), default=0.0),
        other_samples=round(others(need)) if others and need else None,
        total=Estimate(*(end and end + others(end) for end in astuple(estimate))) if others else None,
        by_steps=by_steps,
        falling=_is_falling(curve, by_steps, target),
        tuned=curve.tuned,
        tuning_trials=curve.tuning_trials,
        setup=curve.setup,
        parameters=median(sizes) if sizes else None,
    )


# In a smaller training set, the mean length of a sample is too much a matter of chance to check.
_STEADY_FROM = 100
_TOKEN_TOLERANCE = 1.25
_FALLS_FROM = 1.1
"""N* is still falling if it was larger by this factor under the step cap before T."""


def _supply(curve: CurveRuns) -> float:
    """How many training problems exist. Infinite unless the runs agree on a number that holds each budget."""
    counts = {run.measures[SUPPLY] for run in curve.runs if SUPPLY in run.measures}
    return min(counts) if len(counts) == 1 and min(counts) >= curve.runs[-1].budget else math.inf


def _mean_by_budget(curve: CurveRuns, column: str) -> dict[int, float]:
    values = defaultdict(list)
    for run in curve.runs:
        if column in run.measures:
            values[run.budget].append(run.measures[column])
    return {budget: fmean(some) for budget, some in values.items()}


def _tokens_per_sample(curve: CurveRuns) -> tuple[float | None, bool]:
    """The mean supervised tokens per sample, and whether tokens are in proportion to the budget.

    They are not when a table counts the tokens of every epoch.
    """
    runs = tuple(run for run in curve.runs if run.measures.get(BUDGET_TOKENS, 0) > 0)
    if not runs:
        return None, True
    rate = sum(run.measures[BUDGET_TOKENS] for run in runs) / sum(run.budget for run in runs)
    return rate, all(
        1 / _TOKEN_TOLERANCE <= tokens / budget / rate <= _TOKEN_TOLERANCE
        for budget, tokens in _mean_by_budget(replace(curve, runs=runs), BUDGET_TOKENS).items()
        if budget >= _STEADY_FROM
    )


def _other_samples(curve: CurveRuns) -> Callable[[float], float] | None:
    """The samples of mixed-in tasks and of a first stage, by budget. None where the table has no counts."""
    counts = _mean_by_budget(curve, OTHER_SAMPLES)
    if not counts:
        is_alone = curve.arm == BASELINE_ARM and not any(run.mixed or run.first_stage for run in curve.runs)
        return (lambda _: 0) if is_alone else None
    budgets, others = list(counts), list(counts.values())
    # Other samples may be a fixed number or grow with the budget. Beyond the budgets, their trend goes on.
    trend = (others[-1] - others[0]) / max(1, budgets[-1] - budgets[0])

    def at(samples: float) -> float:
        beyond = samples - min(max(samples, budgets[0]), budgets[-1])
        return max(0.0, float(np.interp(samples, budgets, others)) + trend * beyond)

    return at


def _by_step_cap(curve: CurveRuns, target: float) -> dict[int, Estimate]:
    """N* under each lower step cap that the table tells of, and then under the step budget."""
    capped = {cap: lower for cap in lower_caps([curve], curve.max_steps) if (lower := curve.within(cap))}
    if capped and curve.max_steps:
        capped[curve.max_steps] = curve
    return {cap: each.posterior(target).estimate() for cap, each in capped.items()}


def _is_falling(curve: CurveRuns, by_steps: dict[int, Estimate], target: float) -> bool | None:
    if curve.max_steps not in by_steps:
        return None
    *_, before, now = by_steps.values()
    # A bound stands in for N* only on the side where that understates the fall.
    most, least = now.value or now.high, before.value or before.low
    if most and least and least >= _FALLS_FROM * most:
        return True
    gave_up = any(run.cut_short(target) in (GAVE_UP, STOPPED_EARLY) for run in curve.runs)
    return False if now.value and before.value and not gave_up else None
