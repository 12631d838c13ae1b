"""Warnings about one curve. Each names its curve, so it can be shown anywhere."""

from collections import Counter
from collections.abc import Iterable, Iterator

from complab.inputs.counts import format_count
from complab.stats.curves import AT_THE_CAP, GAVE_UP, STOPPED_CLOSE, STOPPED_EARLY, CurveRuns
from complab.stats.estimator import PassCounts, Posterior, reaches
from complab.stats.tokens import is_uneven
from complab.tables.columns import FIRST_STAGE_CUT, MAX_STEPS, OTHER_SAMPLES, STOPPING_RULE

# Closer budgets trade places by chance, above all in a search, which crowds them around N*.
_CLEARLY_LARGER = 1.4
_CLEAR_DROP = 0.4
_ENOUGH_STAGES = 3


def curve_warnings(curve: CurveRuns, posterior: Posterior | None, target: float) -> tuple[str, ...]:
    found = [
        *_overlap(curve),
        *_missing_runs(curve),
        *_stopped_early(curve, target),
        *(_cut_short(curve, posterior, target) if posterior else ()),
        *_training(curve, target),
        *_stages(curve),
    ]
    if is_uneven(curve):
        found.append("budget_tokens is not in proportion to the budget, so N* is not given in tokens.")
    if posterior and not posterior.undecided:
        found += [*_falls(posterior.counts), *_levels_off(posterior.counts), *_thin_support(posterior)]
    return tuple(f"{curve.label}: {text}" for text in found)


def _missing_runs(curve: CurveRuns) -> Iterator[str]:
    planned = len(curve.runs) + len(curve.missing)
    crashed = curve.missing.count("failed")
    unfinished = curve.missing.count("running") + curve.missing.count("waiting")
    bias = "Successes stop early and finish first, so an unfinished sweep can understate N*."
    if crashed:
        yield f"{crashed} of {planned} runs crashed. They count as missing, not as failures."
    if unfinished:
        yield f"{unfinished} of {planned} runs are unfinished. {bias}"
    if unexplained := len(curve.missing) - crashed - unfinished:
        yield f"{unexplained} of {planned} runs have no accuracy and count as missing. {bias}"


def _stopped_early(curve: CurveRuns, target: float) -> Iterator[str]:
    if count := sum(run.cut_short(target) == STOPPED_EARLY for run in curve.runs):
        yield (
            f"{count} of {len(curve.runs)} runs stopped at a lower target and say nothing about {target:g}, "
            f"so N* allows for both of their outcomes. {_advice(STOPPED_EARLY, target)}"
        )


def _cut_short(curve: CurveRuns, posterior: Posterior, target: float) -> Iterator[str]:
    """Only if, as passes, they would move N* out of its interval. A verdict has a check of its own."""
    reasons = Counter(run.cut_short(target) for run in curve.runs if not run.passed(target))
    misses = reasons.total()
    del reasons[None], reasons[STOPPED_EARLY]
    if (
        not reasons
        or (hoped := curve.posterior(target, "well")).chance_below(posterior.estimate().low or 1) < 0.5
    ):
        return
    listed = ", ".join(f"{count} {reason}" for reason, count in reasons.most_common())
    best = hoped.estimate()
    need, bound = (
        (best.value, "") if best.value else (best.high, "at most ") if best.high else (best.low, "over ")
    )
    yield (
        f"{reasons.total()} of {misses} runs that missed the target were cut short ({listed}). Had they "
        f"passed, N* would be {bound}{format_count(need or 1)}. {advice_on_steps([curve], target)}"
    )


def advice_on_steps(curves: Iterable[CurveRuns], target: float) -> str:
    """How to let the runs that were cut short go on."""
    reasons = Counter(reason for curve in curves for run in curve.runs if (reason := run.cut_short(target)))
    return " ".join(dict.fromkeys(_advice(reason, target) for reason, _ in reasons.most_common()))


def _advice(reason: str, target: float) -> str:
    if reason in (STOPPED_EARLY, GAVE_UP):
        return f"Train with `target: {target:g}`."
    return {
        AT_THE_CAP: "Raise `train.max_steps`, which trains the runs anew.",
        STOPPED_CLOSE: "Raise `train.target`, so that runs stop later.",
    }.get(reason, "Train longer, as `train.steps: auto` does.")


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
            "share one. They count as independent, so the interval may be too narrow."
        )


def _training(curve: CurveRuns, target: float) -> Iterator[str]:
    if diverged := sum(run.diverged for run in curve.runs):
        yield f"{diverged} of {len(curve.runs)} runs diverged. They count as failures."
    if len({run.measures.get(STOPPING_RULE) for run in curve.runs if MAX_STEPS in run.measures}) > 1:
        yield (
            "its runs may have ended by different stopping rules. Repeat `complab run` in the older sweep, "
            "which checks its runs and trains again those that today's rule would end otherwise."
        )
    trained = Counter(task for run in curve.runs for task, _ in run.mixed)
    unlearned = Counter(task for run in curve.runs for task, score in run.mixed if not reaches(score, target))
    if unlearned:
        listed = ", ".join(f"{task} in {n} of {trained[task]} runs" for task, n in sorted(unlearned.items()))
        yield f"mixed-in sub-tasks were not learned ({listed}). The hypotheses assume that they are."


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
        if rate <= 0.5 <= best_rate and best_rate - rate >= _CLEAR_DROP - 1e-9:
            yield (
                f"success falls again at larger budgets: {best_rate:.0%} of runs pass at "
                f"{format_count(best_budget)}, but {passes} of {passes + failures} at "
                f"{format_count(budget)}. N* assumes that more data never hurts."
            )
            return


def _levels_off(counts: PassCounts) -> Iterator[str]:
    """Looks at the top of the curve: the fewest budgets that span a factor of 4 and hold 6 runs."""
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
            f"{format_count(counts[start][0])} up. N* is where half pass, so it is poorly defined here."
        )


def _thin_support(posterior: Posterior) -> Iterator[str]:
    smallest, largest = format_count(posterior.smallest), format_count(posterior.largest)
    if posterior.unanimous:
        budget, passes, failures = posterior.counts[0 if posterior.censored == "below" else -1]
        if passes + failures == 1:
            yield f"the bound rests on one run at {format_count(budget)}. Add seeds there."
    elif posterior.censored and not posterior.beyond:
        yield (
            f"accuracy may level off under the target (probability {posterior.never:.2f}), so N* is only a "
            f"bound. Test above {largest}."
        )
    elif posterior.censored == "above":
        yield f"some runs pass, but probably under half even at {largest}, so N* is only a bound."
    elif posterior.censored == "below":
        yield f"some runs fail, but probably under half even at {smallest}, so N* is only a bound."
    else:
        estimate = posterior.estimate()
        if estimate.low and estimate.low * _CLEARLY_LARGER < posterior.smallest:
            yield f"the interval reaches below the smallest budget, {smallest}; that end leans on the prior."
        if estimate.high and estimate.high > posterior.largest * _CLEARLY_LARGER:
            yield f"the interval reaches above the largest budget, {largest}; that end leans on the prior."
