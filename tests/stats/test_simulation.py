"""A small slice of `benchmarks.coverage`, and a check that its learners have the N* they claim."""

from statistics import fmean

import numpy as np
import pytest
from scipy.stats import binomtest

from benchmarks.coverage import grid_score, pooled, search_score
from benchmarks.true_curves import SCENARIOS, TARGET
from complab.stats.estimator import reaches


@pytest.mark.parametrize(
    "scenario", [s for s in SCENARIOS if s.name != "step" and not s.never], ids=lambda s: s.name
)
def test_half_of_a_learners_runs_pass_at_its_requirement(scenario):
    rng = np.random.default_rng(0)
    rate = fmean(reaches(scenario.learner(0, rng), TARGET) for _ in range(4000))
    assert rate == pytest.approx(0.5, abs=0.025)


@pytest.mark.parametrize(
    "study",
    [lambda s: grid_score(s, 1, 3), lambda s: grid_score(s, 5, 3), lambda s: search_score(s, 1, short=True)],
    ids=["1 seed", "5 seeds", "search"],
)
def test_intervals_cover_and_verdicts_hold(study):
    scores = [study(scenario) for scenario in SCENARIOS]
    assert fmean(pooled(scores, "covered")) >= 0.9
    # So few verdicts can only show an error rate that is well over the target.
    wrong = pooled(scores, "wrong")
    assert binomtest(sum(wrong), max(1, len(wrong)), 0.05, alternative="greater").pvalue > 0.05


def test_passes_that_stop_early_do_not_hide_a_jump():
    (scenario,) = (s for s in SCENARIOS if s.name == "slow rise, then a jump")
    assert fmean(grid_score(scenario, 5, 200, auto=True).covered) >= 0.9
