"""Warnings about one curve: what could change its N*, and what to do about it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace

from complab.columns import (
    FIRST_STAGE_CUT,
    OTHER_SAMPLES,
    STOPPING_RULE,
)
from complab.inputs.fields import format_count
from complab.stats.curves import (
    FIT_UNKNOWN,
    GAVE_UP,
    NO_PROGRAM,
    STAGE_CUT,
    STOPPED_CLOSE,
    STOPPED_EARLY,
    SUBTASKS_UNLEARNED,
    UNFITTED,
    CurveRuns,
    posterior_after,
)
from complab.stats.estimator import (
    PassCounts,
    Posterior,
)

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
    SUBTASKS_UNLEARNED: "Give the arm's `subtasks` more samples or steps.",
    UNFITTED: _LONGER,
    NO_PROGRAM: "If its primitives can give the answers at these sizes, raise the search's limits.",
    FIT_UNKNOWN: "Train longer. If they did fit their training set, say so in a column `train_accuracy`.",
}


def curve_warnings(
    curve: CurveRuns, posterior: Posterior | None, target: float, supply: float
) -> Iterator[str]:
    """`supply` is the number of training problems that exist."""
    yield from _overlap(curve)
    yield from _missing_runs(curve)
    yield from _step_budgets(curve)
    yield from _stopped_early(curve, target)
    if posterior:
        yield from _cut_short(curve, posterior, target)
        yield from _diverged(curve, posterior, target)
    yield from _stopping_rules(curve)
    yield from _stages(curve)
    if posterior and not posterior.undecided:
        yield from _falls(posterior.counts)
        yield from _levels_off(posterior.counts)
        yield from _thin_support(posterior, supply)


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


def _stopping_rules(curve: CurveRuns) -> Iterator[str]:
    if len({run.measures.get(STOPPING_RULE) for run in curve.runs if run.max_steps}) > 1:
        yield (
            "its runs may have ended by different stopping rules. Repeat `complab run` in the older sweep, "
            "which checks its runs and trains again those that today's rule would end otherwise."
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
