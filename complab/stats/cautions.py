"""Warnings about one curve. Each names its curve, so it can be shown anywhere."""

from collections import Counter
from collections.abc import Iterator

from complab.inputs.counts import format_count
from complab.stats.curves import CurveRuns
from complab.stats.likelihood import Tally, reaches
from complab.stats.posterior import Posterior
from complab.stats.tokens import is_uneven
from complab.tables.columns import TRAIN_ACCURACY

# Closer budgets trade places by chance, above all in a search, which crowds them around N*.
_CLEARLY_LARGER = 1.4
_CLEAR_DROP = 0.4


def curve_warnings(curve: CurveRuns, posterior: Posterior | None, target: float) -> tuple[str, ...]:
    found = [*_overlap(curve), *_missing_runs(curve), *_training(curve, target)]
    if is_uneven(curve):
        found.append("budget_tokens is not in proportion to the budget, so N* is not given in tokens.")
    if posterior:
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


def _training(curve: CurveRuns, target: float) -> Iterator[str]:
    failed = [run for run in curve.runs if not run.passed(target)]
    if improving := [run for run in failed if run.improving]:
        yield (
            f"{len(improving)} of {len(failed)} runs that missed the target were still improving at the "
            f"step limit, at budgets up to {format_count(improving[-1].budget)}. N* may measure that "
            "limit and not the data: train for more steps."
        )
    if unfit := [run for run in failed if not reaches(run.measures.get(TRAIN_ACCURACY, 1), target)]:
        yield (
            f"{len(unfit)} of {len(failed)} runs that missed the target did not reach it on their own "
            f"training set either, at budgets up to {format_count(unfit[-1].budget)}. Steps or model size "
            "were their limit, not data, so N* may be too high."
        )
    if diverged := sum(run.diverged for run in failed):
        yield f"{diverged} of {len(curve.runs)} runs diverged. They count as failures."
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


def _falls(counts: Tally) -> Iterator[str]:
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


def _levels_off(counts: Tally) -> Iterator[str]:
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
