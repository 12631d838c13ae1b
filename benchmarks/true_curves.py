"""Simulated learners whose N* is known. Each maps x - t, in doublings of the budget, to an accuracy."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

TARGET = 0.95

Learner = Callable[[float, np.random.Generator], float]
"""Half of its runs reach TARGET at distance 0."""


def _all_or_nothing(passed: bool, rng: np.random.Generator) -> float:
    return float(rng.uniform(0.96, 1) if passed else rng.uniform(0, 0.6))


def logistic(width: float, stuck: float = 0) -> Learner:
    """The family that the analysis fits. A share `stuck` of the runs never learns."""

    def run(distance: float, rng: np.random.Generator) -> float:
        learned = rng.logistic() < distance / width - math.log(1 - 2 * stuck)
        return _all_or_nothing(learned and rng.random() >= stuck, rng)

    return run


def threshold(offset: Callable[[np.random.Generator], float]) -> Learner:
    """Each run has its own requirement, `offset` doublings from N*. The median offset must be 0."""
    return lambda distance, rng: _all_or_nothing(distance >= offset(rng), rng)


def power_law(exponent: float, noise: float, floor: float = 0, test_items: int = 1000) -> Learner:
    """The error falls as a power of the budget, down to `floor`, and is measured on a finite test set.

    `noise` is the standard deviation of the log error between runs.
    """

    def run(distance: float, rng: np.random.Generator) -> float:
        # A run passes with up to 5% of the items wrong, so even odds lie half an item above 5%.
        at_even_odds = 1 - TARGET + 0.5 / test_items
        error = floor + (at_even_odds - floor) * 2 ** (-exponent * distance)
        return 1 - rng.binomial(test_items, min(1, error * math.exp(rng.normal(0, noise)))) / test_items

    return run


@dataclass(frozen=True)
class Scenario:
    name: str
    learner: Learner
    outside: bool = False
    """N* often lies beyond the budgets, on either side."""


SCENARIOS = (
    Scenario("steep", logistic(0.1)),
    Scenario("moderate", logistic(0.4)),
    Scenario("shallow", logistic(1.0)),
    Scenario("bimodal", logistic(0.3, stuck=0.25)),
    Scenario("censored", logistic(0.4, stuck=0.05), outside=True),
    # The rest lie outside the fitted family.
    Scenario("step", threshold(lambda rng: 0)),
    Scenario("heavy tails", threshold(lambda rng: 0.3 * rng.standard_cauchy())),
    Scenario("skewed", threshold(lambda rng: rng.exponential() - math.log(2))),
    # In measured curves the error falls by a factor of 2 to 3 with each doubling.
    Scenario("power law", power_law(1.5, noise=0.3)),
    Scenario("noisy power law", power_law(1.0, noise=0.7)),
    Scenario("power law with a floor", power_law(1.5, noise=0.5, floor=0.025)),
)
