"""Raising a run's accuracy never raises N*."""

import math
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.true_curves import SCENARIOS
from complab.stats.analysis import analyze_table
from complab.stats.curves import FinishedRun, posterior_after
from complab.stats.search import lattice
from tests.stats.tables import posterior, rows, table


def position(runs, target):
    """The reported N* in doublings, or an infinity on the side where it is censored."""
    found = posterior_after(runs, target)
    if found.censored:
        return math.inf if found.censored == "above" else -math.inf
    estimate = found.estimate()
    assert estimate.low <= estimate.value <= (estimate.high or math.inf)
    return math.log2(estimate.value)


def random_runs(rng):
    """A simulated curve or plain noise, on a grid or on scattered budgets, with some runs stopped early."""
    scattered = rng.choice(lattice(100, 10_000), rng.integers(1, 12))
    budgets = scattered if rng.random() < 0.5 else np.repeat([100, 400, 1600, 6400], rng.integers(1, 5))
    learner, need, is_noise = rng.choice(SCENARIOS).learner, rng.uniform(6, 14), rng.random() < 0.3
    stopped, stage = str(rng.choice(["", "", "success"])), str(rng.choice(["", "", "shared"]))
    return [
        FinishedRun(
            int(budget),
            seed,
            1 - rng.random() ** 4 if is_noise else learner(math.log2(budget) - need, rng),
            stopped=stopped,
            first_stage=stage,
        )
        for seed, budget in enumerate(budgets)
    ]


@pytest.mark.parametrize("target", [0.8, 0.95, 0.99])
def test_raising_an_accuracy_never_raises_the_requirement(target):
    rng, falls = np.random.default_rng(0), 0
    for _ in range(60):
        runs = random_runs(rng)
        before = position(runs, target)
        for index in rng.integers(len(runs), size=8):
            accuracy = min(1, runs[index].accuracy + (1.01 - runs[index].accuracy) * rng.random())
            runs[index] = replace(runs[index], accuracy=accuracy)
            after = position(runs, target)
            assert after <= before + 1e-9, runs
            falls, before = falls + (after < before - 0.01), after
    assert falls > 50


def test_an_arm_that_is_better_at_every_budget_needs_no_more():
    better, worse = {160: [0.015], 400: [0.745], 1000: [0.985]}, {160: [0], 400: [0.05], 1000: [0.985]}
    analysis = analyze_table(table(rows("a", better, arm="better"), rows("a", worse, arm="worse")))
    first, second = analysis.requirements
    assert 400 < first.samples <= second.samples < 1000
    assert analysis.comparisons[0].ratio.value == pytest.approx(second.samples / first.samples)


@pytest.mark.parametrize(("miss", "narrow_pass"), [(0.2, 0.951), (0.949, 1)])
def test_many_runs_confine_the_estimate_to_their_gap(miss, narrow_pass):
    accuracies = {budget: [narrow_pass if budget >= 1000 else miss] * 5 for budget in lattice(200, 5000)}
    assert 800 <= round(2 ** posterior(accuracies).point) <= 1000
