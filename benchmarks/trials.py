"""Simulated studies, run through the product's own analysis and search, and scored against the truth."""

import math
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from benchmarks.true_curves import TARGET, Learner, Scenario, stopped_early
from complab.columns import COLUMNS, COMPOSED, STOPPED, SUBTASK
from complab.stats.analysis import analyze_table
from complab.stats.curves import CurveRuns, FinishedRun
from complab.stats.estimates import Analysis, Estimate, Requirement
from complab.stats.search import Stop, next_budget
from complab.stats.verdicts import is_settled

BUDGETS = tuple(500 * 2**doublings for doublings in range(8))
CEILING = 4 * BUDGETS[-1]
WINDOW = 2
"""Runs in flight: each is placed without the outcome of the one before it."""
WHOLE = "whole"

Truth = dict[str, float]
"""N* by task, for one family."""
Runs = dict[str, list[FinishedRun]]


@dataclass
class Score:
    covered: list[bool] = field(default_factory=list)
    """For each curve, whether its interval or bound holds the true N*."""
    ratio_covered: list[bool] = field(default_factory=list)
    wrong: list[bool] = field(default_factory=list)
    """For each conclusive verdict."""
    widths: list[float] = field(default_factory=list)
    """Of each sub-task's interval, as high over low; infinite for a bound."""
    runs: list[int] = field(default_factory=list)
    """For each curve."""


def draw_need(rng: np.random.Generator, outside: bool = False) -> float:
    return BUDGETS[0] * 2 ** (rng.uniform(-7, 12) if outside else rng.uniform(1, 6))


def draw_family(scenario: Scenario, rng: np.random.Generator) -> Truth:
    """One to three sub-tasks, and a composed task near enough to them that the verdict is hard.

    Without an N* there is no true verdict, so such a curve stands alone.
    """
    if scenario.never:
        return {"part": draw_need(rng)}
    parts = {f"part{index}": draw_need(rng, scenario.outside) for index in range(rng.integers(1, 4))}
    near = max(parts.values()) * 2 ** rng.uniform(-2, 2.5)
    return parts | {WHOLE: draw_need(rng, outside=True) if scenario.outside else near}


def true_hypothesis(truth: Truth) -> str:
    whole, parts = truth[WHOLE], [need for task, need in truth.items() if task != WHOLE]
    return "H1" if whole <= 10 else "H2" if whole < max(parts) else "H3" if whole < sum(parts) else "H4"


def _train(
    learner: Learner, need: float, budget: int, seed: int, rng: np.random.Generator, auto: bool
) -> FinishedRun:
    accuracy = learner(math.log2(budget / need), rng)
    accuracy, stopped = stopped_early(accuracy, rng) if auto else (accuracy, "")
    return FinishedRun(budget, seed, accuracy, stopped=stopped)


def run_grid(
    learner: Learner, need: float, seeds: int, rng: np.random.Generator, auto: bool = False
) -> list[FinishedRun]:
    return [_train(learner, need, budget, seed, rng, auto) for budget in BUDGETS for seed in range(seeds)]


def run_search(
    learner: Learner,
    truth: Truth,
    precision: float,
    max_runs: int,
    rng: np.random.Generator,
    auto: bool = False,
) -> Runs:
    """Searches a family's curves side by side, until each has stopped or the verdict is settled."""
    runs: Runs = {task: [] for task in truth}
    active = list(truth)
    while active:
        known = {
            task: done[: len(done) - WINDOW + 1] if task in active else done for task, done in runs.items()
        }
        if WHOLE in truth and _is_settled(known):
            break
        for task in list(active):
            pending = [run.budget for run in runs[task][len(known[task]) :]]
            budget = next_budget(
                known[task],
                pending,
                BUDGETS[0],
                BUDGETS[-1],
                1,
                CEILING,
                precision=precision,
                max_runs=max_runs,
            )
            if isinstance(budget, Stop):
                active.remove(task)
            else:
                runs[task].append(_train(learner, truth[task], budget, len(runs[task]), rng, auto))
    return runs


def _is_settled(known: Runs) -> bool:
    curves = {task: CurveRuns("", task, "", "alone", {}, tuple(runs)) for task, runs in known.items()}
    return is_settled(curves.pop(WHOLE), list(curves.values()), curves, TARGET, constant=10)


def score(truths: list[Truth], studies: list[Runs]) -> Score:
    """Analyses all the families as one table."""
    rows = [
        (
            str(family),
            task,
            COMPOSED if task == WHOLE else SUBTASK,
            "alone",
            run.budget,
            run.seed,
            run.accuracy,
            run.stopped,
        )
        for family, runs in enumerate(studies)
        for task, outcomes in runs.items()
        for run in outcomes
    ]
    analysis = analyze_table(pd.DataFrame(rows, columns=[*COLUMNS, STOPPED]))
    result = Score()
    for found in analysis.requirements:
        result.covered.append(holds(found, truths[int(found.family)][found.task]))
        result.runs.append(found.runs)
        if found.role == SUBTASK:
            result.widths.append(found.high / found.low if found.low and found.high else math.inf)
    for verdict in analysis.verdicts:
        truth = truths[int(verdict.family)]
        result.ratio_covered.append(
            holds(verdict.ratio_to_sum, truth[WHOLE] / (sum(truth.values()) - truth[WHOLE]))
        )
        if verdict.conclusive:
            result.wrong.append(verdict.hypothesis != true_hypothesis(truth))
    return result


def holds(estimate: Estimate | Requirement, truth: float) -> bool:
    return (estimate.low or 0) <= truth <= (estimate.high or math.inf)


def run_scaling(learner: Learner, needs: dict[int, float], seeds: int, rng: np.random.Generator) -> Analysis:
    """A grid at each axis value."""
    rows = [
        ("family", WHOLE, COMPOSED, "alone", run.budget, run.seed, run.accuracy, value)
        for value, need in needs.items()
        for run in run_grid(learner, need, seeds, rng)
    ]
    return analyze_table(pd.DataFrame(rows, columns=[*COLUMNS, "axis.size"]))
