"""One curve's requirement: N* in samples and tokens, its fitted accuracy line, and its warnings."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import fmean, median

import numpy as np

from complab.columns import (
    BASELINE_ARM,
    BUDGET_TOKENS,
    FIRST_STAGE_CUT,
    OTHER_SAMPLES,
    PARAMETERS,
    STOPPING_RULE,
    SUPPLY,
)
from complab.inputs.fields import format_count
from complab.stats.curves import (
    FIT_UNKNOWN,
    GAVE_UP,
    NO_PROGRAM,
    STAGE_CUT,
    STOPPED_CLOSE,
    STOPPED_EARLY,
    UNFITTED,
    CurveRuns,
    FinishedRun,
    lower_caps,
    posterior_after,
)
from complab.stats.estimates import Estimate, Floats, Line, Requirement
from complab.stats.estimator import (
    EDGES,
    NEVER_PASSES,
    PassCounts,
    Posterior,
    accuracy_of,
    log_odds,
    median_scores,
    reaches,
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
    rate, is_proportional = _tokens_per_sample(curve)
    sizes = [run.measures[PARAMETERS] for run in curve.runs if run.measures.get(PARAMETERS, 0) >= 1]
    warnings = [
        *_overlap(curve),
        *_missing_runs(curve),
        *_step_budgets(curve),
        *_stopped_early(curve, target),
        *(_cut_short(curve, posterior, target) if posterior else ()),
        *(_diverged(curve, posterior, target) if posterior else ()),
        *_training(curve, target),
        *_stages(curve),
    ]
    if not is_proportional:
        warnings.append(
            "budget_tokens is not in proportion to the budget, so N* is not given in tokens. Count one epoch."
        )
    if posterior and not posterior.undecided:
        warnings += [*_falls(posterior.counts), *_levels_off(posterior.counts)]
        warnings += _thin_support(posterior, supply)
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
        curve=_accuracy_line(curve.runs, posterior, target) if posterior else None,
        tokens_per_sample=rate if is_proportional else None,
        warnings=tuple(f"{curve.label}: {text}" for text in warnings),
        overlap=max((run.overlap for run in curve.runs), default=0.0),
        total=_total_samples(curve, estimate),
        by_steps=by_steps,
        falling=_is_falling(curve, by_steps, target),
        tuned=curve.tuned,
        tuning_trials=curve.tuning_trials,
        setup=curve.setup,
        parameters=median(sizes) if sizes else None,
    )


# N* in other units, and under lower step caps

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


def _total_samples(curve: CurveRuns, need: Estimate) -> Estimate | None:
    """N* plus the samples of mixed-in tasks and of a first stage. None where the table has no counts."""
    counts = _mean_by_budget(curve, OTHER_SAMPLES)
    if not counts:
        is_alone = curve.arm == BASELINE_ARM and not any(run.mixed or run.first_stage for run in curve.runs)
        return need if is_alone else None
    budgets, others = list(counts), list(counts.values())
    # Other samples may be a fixed number or grow with the budget. Beyond the budgets, their trend goes on.
    trend = (others[-1] - others[0]) / max(1, budgets[-1] - budgets[0])

    def total(samples: float) -> float:
        beyond = samples - min(max(samples, budgets[0]), budgets[-1])
        return samples + max(0.0, float(np.interp(samples, budgets, others)) + trend * beyond)

    return Estimate(*(end and total(end) for end in (need.value, need.low, need.high)))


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


# The fitted accuracy line

_LINE_POINTS = 80
_BAND = (0.1, 0.9)
_NEIGHBOURS = 0.5
"""Runs within this many doublings of a budget show how far the line may lie from its own runs."""

Knots = list[tuple[float, float]]
"""(log2 of the budget, log-odds of the accuracy). Straight lines between them are power laws of the error."""


def _accuracy_line(runs: Sequence[FinishedRun], posterior: Posterior, target: float) -> Line | None:
    """The median run's accuracy against the budget, in a band from the 10% to the 90% run.

    The line follows the model near the target, and the runs further off. None with fewer than two budgets.
    """
    groups = [
        (math.log2(budget), sorted(run.accuracy for run in same))
        for budget, same in groupby(runs, key=lambda run: run.budget)
    ]
    if len(groups) < 2:
        return None
    x = np.linspace(groups[0][0], groups[-1][0], _LINE_POINTS)
    low, middle, high = (_rising_quantile(groups, share) for share in (_BAND[0], 0.5, _BAND[1]))
    if not posterior.censored:
        t = posterior.point
        x = np.union1d(x, [t, *(place for place, _ in groups)])
        near = _near_the_target(posterior, t, x, groups, log_odds(target))
        before = [knot for knot in middle if knot[0] < near[0][0] and knot[1] < near[0][1]]
        after = [knot for knot in middle if knot[0] > near[-1][0] and knot[1] > near[-1][1]]
        middle = before + near + after
    line, places = np.interp(x, *np.transpose(middle)), [place for place, _ in groups]
    # Between budgets the band follows the line, so that it shows no spread where the runs have none.
    at_budgets = [np.interp(places, *np.transpose(knots)) for knots in (low, middle, high)]
    below, y, above = (accuracy_of(line + np.interp(x, places, own - at_budgets[1])) for own in at_budgets)
    return Line(np.exp2(x), y, np.minimum(below, y), np.maximum(above, y))


def _near_the_target(
    posterior: Posterior, t: float, x: Floats, groups: list[tuple[float, list[float]]], at_target: float
) -> Knots:
    """The model's median run between the budgets where it tells levels apart. A jump gives only t."""
    if posterior.rises is None:
        return [(t, at_target)]
    weights = posterior.rises * ~NEVER_PASSES
    scores = median_scores(x - t) @ weights / weights.sum()
    # The model reads only levels, so it can pass beside the runs. There it is moved to the nearest of them.
    shifts = {t: 0.0}
    for place, _ in groups:
        score = float(np.interp(place, x, scores))
        if EDGES[0] <= score <= EDGES[-1]:
            close = [each for other, some in groups if abs(other - place) < _NEIGHBOURS for each in some]
            moved = min(max(score, log_odds(min(close)) - at_target), log_odds(max(close)) - at_target)
            shifts[place] = moved - score if moved * score > 0 else 0
    places, sizes = np.transpose(sorted(shifts.items()))
    scores += np.interp(x, places, sizes)
    below, above = (places[0] <= x) & (x < t), (t <= x) & (x <= places[-1])
    rising = np.append(
        np.maximum.accumulate(np.minimum(scores[below], 0)),
        np.minimum.accumulate(np.maximum(scores[above], 0)[::-1])[::-1],
    )
    return list(zip(x[below | above], rising + at_target, strict=True))


def _rising_quantile(groups: list[tuple[float, list[float]]], share: float) -> Knots:
    """Isotonic regression: pools neighbouring budgets until the quantile never falls."""
    blocks: list[tuple[float, list[float]]] = []
    for place, values in groups:
        while blocks and _quantile(blocks[-1][1], share) > _quantile(values, share):
            earlier_place, earlier = blocks.pop()
            place = (earlier_place * len(earlier) + place * len(values)) / (len(earlier) + len(values))
            values = sorted(earlier + values)
        blocks.append((place, values))
    return [(place, log_odds(_quantile(values, share))) for place, values in blocks]


def _quantile(ordered: list[float], share: float) -> float:
    """`np.quantile` of a sorted list, without the overhead that would dominate on a few values."""
    position = share * (len(ordered) - 1)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)


# Warnings

# Closer budgets trade places by chance, above all in a search, which crowds them around N*.
_CLEARLY_LARGER = 1.4
_CLEAR_DROP = 0.4
_ENOUGH_STAGES = 3
_LONGER = (
    "Train longer (`train.max_steps`, or a fixed `train.steps`), or with a better recipe (`tune: auto`)."
)
_ADVICE = {
    STOPPED_EARLY: "Train with `target: {target:g}`.",
    STOPPED_CLOSE: "Raise `train.target`, so that runs stop later.",
    STAGE_CUT: "Train the first stage longer.",
    GAVE_UP: "Train those that ended early on to the step budget.",
    UNFITTED: _LONGER,
    NO_PROGRAM: "If its primitives can give the answers at these sizes, raise the search's limits.",
    FIT_UNKNOWN: "Train longer. If they did fit their training set, say so in a column `train_accuracy`.",
}


def _missing_runs(curve: CurveRuns) -> Iterator[str]:
    planned = len(curve.runs) + len(curve.missing)
    crashed = curve.missing.count("failed")
    unfinished = curve.missing.count("running") + curve.missing.count("waiting")
    bias = "Successes stop early and finish first, so an unfinished sweep can understate N*. Finish it."
    if crashed:
        yield f"{crashed} of {planned} runs crashed. They count as missing, not as failures. Run them again."
    if unfinished:
        yield f"{unfinished} of {planned} runs are unfinished. {bias}"
    if unexplained := len(curve.missing) - crashed - unfinished:
        yield f"{unexplained} of {planned} runs have no accuracy and count as missing. {bias}"


def _step_budgets(curve: CurveRuns) -> Iterator[str]:
    # Version 0.2 gave no step budget for a fixed-length run that ended sooner.
    limits = {run.max_steps for run in curve.runs if run.max_steps or not (run.stopped or run.diverged)}
    if len(limits) > 1:
        yield (
            f"its runs differ in their step budget, from {min(limit or 0 for limit in limits) or 'none'} to "
            f"{curve.max_steps}. N* is for the largest, so a miss under any other counts as cut short. "
            "Analyse them apart, or `--ignore` a table's `max_steps` and `steps` to judge them as trained."
        )


def _stopped_early(curve: CurveRuns, target: float) -> Iterator[str]:
    if count := sum(run.cut_short(target) == STOPPED_EARLY for run in curve.runs):
        yield (
            f"{count} of {len(curve.runs)} runs stopped at a lower target and say nothing about {target:g}, "
            f"so N* allows for both of their outcomes. {_ADVICE[STOPPED_EARLY].format(target=target)}"
        )


def _cut_short(curve: CurveRuns, posterior: Posterior, target: float) -> Iterator[str]:
    """Warn of runs that were cut short, if as passes they would move N* out of its interval."""
    reasons = Counter(run.cut_short(target) for run in curve.runs if not run.passed(target))
    misses = reasons.total()
    del reasons[None], reasons[STOPPED_EARLY]
    if reasons and (moved := _moved(posterior, curve.posterior(target, "optimistic"))):
        listed = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common())
        yield (
            f"{reasons.total()} of {misses} runs that missed the target were cut short ({listed}). {moved} "
            f"{advice_on_steps([curve], target)}"
        )


def _diverged(curve: CurveRuns, posterior: Posterior, target: float) -> Iterator[str]:
    if count := sum(run.diverged for run in curve.runs):
        hoped = [replace(run, diverged=False, accuracy=1.0) if run.diverged else run for run in curve.runs]
        if moved := _moved(posterior, posterior_after(hoped, target)):
            yield (
                f"{count} of {len(curve.runs)} runs diverged, and count as misses. {moved} "
                "Lower the learning rate."
            )


def _moved(posterior: Posterior, hoped: Posterior) -> str | None:
    """A sentence on N* with some misses read as passes, if that moves it out of its interval."""
    best, low = hoped.estimate(), posterior.estimate().low or 1
    if best.value >= low if best.value else hoped.chance_below(low) < 0.5:
        return None
    need, bound = (
        (best.value, "") if best.value else (best.high, "at most ") if best.high else (best.low, "over ")
    )
    return f"Had they passed, N* would be {bound}{format_count(need or 1)}."


def advice_on_steps(curves: Iterable[CurveRuns], target: float) -> str:
    """What to change so that no run is cut short."""
    reasons = Counter(reason for curve in curves for run in curve.runs if (reason := run.cut_short(target)))
    advice = dict.fromkeys(_ADVICE[reason] for reason, _ in reasons.most_common())
    return " ".join(advice).format(target=target)


def _stages(curve: CurveRuns) -> Iterator[str]:
    stages = Counter(run.first_stage for run in curve.runs if run.first_stage)
    if 0 < len(stages) < _ENOUGH_STAGES and len(stages) < stages.total():
        named = "one first stage" if len(stages) == 1 else "two first stages"
        yield (
            f"{stages.total()} runs start from {named}, so the interval is widened for how first stages may "
            "differ. Add seeds to narrow it."
        )
    # Samples of other tasks that were not mixed in can only have come from a first stage.
    unnamed = sum(
        run.measures.get(OTHER_SAMPLES, 0) > 0
        and not (run.first_stage or run.mixed or run.diverged or FIRST_STAGE_CUT in run.measures)
        for run in curve.runs
    )
    if unnamed > 1:
        yield (
            f"{unnamed} runs seem to start from a first stage, but no `first_stage` says which of them "
            "share one. They count as independent, so the interval may be too narrow. Add that column."
        )


def _training(curve: CurveRuns, target: float) -> Iterator[str]:
    if len({run.measures.get(STOPPING_RULE) for run in curve.runs if run.max_steps}) > 1:
        yield (
            "its runs may have ended by different stopping rules. Repeat `complab run` in the older sweep, "
            "which checks its runs and trains again those that today's rule would end otherwise."
        )
    # Better sub-tasks could not change a run that passed.
    mixed = [pair for run in curve.runs if not run.passed(target) for pair in run.mixed]
    trained = Counter(task for task, _ in mixed)
    unlearned = Counter(task for task, score in mixed if not reaches(score, target))
    if unlearned:
        listed = ", ".join(
            f"{task} in {n} of {trained[task]} misses" for task, n in sorted(unlearned.items())
        )
        yield (
            f"mixed-in sub-tasks were not learned ({listed}). The hypotheses assume that they are. Give them "
            "more samples or steps."
        )


def _overlap(curve: CurveRuns) -> Iterator[str]:
    if shares := [run.overlap for run in curve.runs if run.overlap > 0]:
        yield (
            f"{len(shares)} of {len(curve.runs)} runs were trained on some of their test problems, up to "
            f"{100 * max(shares):.3g}% of them. N* may be too low: test on problems that no run trains on. "
            "In complab that takes the disjoint split, and under `data.relabel` larger sizes."
        )


def _falls(counts: PassCounts) -> Iterator[str]:
    best_rate, best_budget, behind = 0.0, 0, 0
    for budget, passes, failures in counts:
        while counts[behind][0] * _CLEARLY_LARGER <= budget:
            smaller, its_passes, its_failures = counts[behind]
            best_rate, best_budget = max(
                (best_rate, best_budget), (its_passes / (its_passes + its_failures), smaller)
            )
            behind += 1
        rate = passes / (passes + failures)
        is_one_run = best_rate == 0.5 and failures == 1  # where half pass, one miss is no surprise
        if rate <= 0.5 <= best_rate and not is_one_run and best_rate - rate >= _CLEAR_DROP - 1e-9:
            yield (
                f"success falls again at larger budgets: {best_rate:.0%} of runs pass at "
                f"{format_count(best_budget)}, but {passes} of {passes + failures} at "
                f"{format_count(budget)}. N* assumes that more data never hurts. Add seeds at both."
            )
            return


def _levels_off(counts: PassCounts) -> Iterator[str]:
    """Warn of a pass rate near one half over the top budgets that span a factor of 4 and hold 6 runs."""
    passes = runs = 0
    for start in reversed(range(len(counts))):
        passes, runs = passes + counts[start][1], runs + sum(counts[start][1:])
        if runs >= 6 and 4 * counts[start][0] <= counts[-1][0]:
            break
    else:
        return
    middle = (start + len(counts)) // 2
    halves = [counts[start:middle], counts[middle:]]
    lower, upper = (sum(row[1] for row in half) / sum(row[1] + row[2] for row in half) for half in halves)
    if 0.3 <= passes / runs <= 0.7 and abs(upper - lower) < _CLEAR_DROP:
        yield (
            f"success levels off near one half: {passes} of {runs} runs pass from "
            f"{format_count(counts[start][0])} up. N* is where half pass, so it is poorly defined here. "
            f"{_LONGER}"
        )


def _thin_support(posterior: Posterior, supply: float) -> Iterator[str]:
    smallest, largest = format_count(posterior.smallest), format_count(posterior.largest)
    above = f"Test above {largest}."
    if supply < posterior.largest * _CLEARLY_LARGER:
        above = (
            f"Only {format_count(supply)} training problems exist, so that takes larger sizes or more data."
        )
    if posterior.unanimous:
        budget, passes, failures = posterior.counts[0 if posterior.censored == "below" else -1]
        if passes + failures == 1:
            yield f"the bound rests on one run at {format_count(budget)}. Add seeds there."
    elif posterior.open_ended and not posterior.censored:
        yield (
            f"accuracy may level off under the target (probability {posterior.never:.2f}), so N* has no "
            f"upper bound. {above}"
        )
    elif posterior.censored == "above":
        yield f"some runs pass, but probably under half even at {largest}, so N* is only a bound. {above}"
    elif posterior.censored == "below":
        if posterior.smallest > 1:
            yield f"some runs fail, but probably under half even at {smallest}, so N* is a bound. Test lower."
    else:
        estimate, prior = posterior.estimate().at_most(supply), "that end leans on the prior"
        if estimate.low and estimate.low * _CLEARLY_LARGER < posterior.smallest:
            yield f"the interval reaches below the smallest budget, {smallest}; {prior}. Test lower."
        if estimate.high and estimate.high > posterior.largest * _CLEARLY_LARGER:
            yield f"the interval reaches above the largest budget, {largest}; {prior}. {above}"
