"""Simulated learners whose N* is known. Each maps x - t, in doublings of the budget, to an accuracy."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

TARGET = 0.95

Learner = Callable[[float, np.random.Generator], float]
"""Half of its runs reach TARGET at distance 0."""


def _all_or_nothing(passed: bool, rng: np.random.Generator, misses: tuple[float, float] = (0, 0.6)) -> float:
    return float(rng.uniform(0.96, 1) if passed else rng.uniform(*misses))


def logistic(width: float, stuck: float = 0, misses: tuple[float, float] = (0, 0.6)) -> Learner:
    """The analysis's own model of a jump. A share `stuck` of the runs never learns."""

    def run(distance: float, rng: np.random.Generator) -> float:
        learned = rng.logistic() < distance / width - math.log(1 - 2 * stuck)
        return _all_or_nothing(learned and rng.random() >= stuck, rng, misses)

    return run


def threshold(offset: Callable[[np.random.Generator], float]) -> Learner:
    """Each run has its own requirement, `offset` doublings from N*. The median offset must be 0."""
    return lambda distance, rng: _all_or_nothing(distance >= offset(rng), rng)


def power_law(exponent: float, noise: float, floor: float = 0, test_items: int = 1000) -> Learner:
    """The error falls as a power of the budget, down to `floor`, and is measured on a finite test set.

    `noise` is the standard deviation of the log error between runs. With a floor above the target's error
    there is no N*, and distance 0 is only where the curve levels off.
    """

    def run(distance: float, rng: np.random.Generator) -> float:
        # A run passes with up to 5% of the items wrong, so even odds lie half an item above 5%.
        at_even_odds = 1 - TARGET + 0.5 / test_items
        error = floor + abs(at_even_odds - floor) * 2 ** (-exponent * distance)
        return 1 - rng.binomial(test_items, min(1, error * math.exp(rng.normal(0, noise)))) / test_items

    return run


def _measured(error: float, noise: float, rng: np.random.Generator) -> float:
    return 1 - rng.binomial(1000, min(1, error * math.exp(rng.normal(0, noise)))) / 1000


def stalling(share: float, accuracy: float) -> Learner:
    """Power-law error, but a share of the runs gets no further than `accuracy`."""
    learner, noise = power_law(1.5, noise=0.3), math.hypot(0.3, 0.14)  # with the test set's own noise
    # The other runs must pass more often than not, for half of all runs to pass.
    ahead = NormalDist().inv_cdf(0.5 / (1 - share)) * noise / (1.5 * math.log(2))

    def run(distance: float, rng: np.random.Generator) -> float:
        reached = learner(distance + ahead, rng)
        return min(reached, _measured(1 - accuracy, 0.05, rng)) if rng.random() < share else reached

    return run


def jump(before: Callable[[float], float], after: float) -> Learner:
    """The error is `before(distance)` until a run's own requirement, close to N*, and then `after`."""

    def run(distance: float, rng: np.random.Generator) -> float:
        return _measured(after if distance >= rng.normal(0, 0.15) else before(distance), 0.05, rng)

    return run


def bent(below: float, above: float, noise: float) -> Learner:
    """Power-law error whose exponent changes at N*."""
    return lambda distance, rng: power_law(below if distance < 0 else above, noise)(distance, rng)


def exponential_error(noise: float) -> Learner:
    """The error falls exponentially with the budget, so ever faster with each doubling."""
    return lambda distance, rng: _measured(0.0505 ** (2**distance), noise, rng)


def two_power_laws(fast: float, slow: float, noise: float) -> Learner:
    """Two kinds of error, equally common at N*, of which one falls fast and the other slowly."""
    return lambda distance, rng: _measured(
        0.0505 * (2 ** (-fast * distance) + 2 ** (-slow * distance)) / 2, noise, rng
    )


def shifted_s_curve(width: float, spread: float) -> Learner:
    """Accuracy follows a normal distribution function up to 0.995, which each run shifts along the budget."""
    shape = NormalDist(sigma=width)
    at_target = shape.inv_cdf(0.9495 / 0.995)
    return lambda distance, rng: _measured(
        1 - 0.995 * shape.cdf(at_target + distance + rng.normal(0, spread)), 0.05, rng
    )


def stopped_early(accuracy: float, rng: np.random.Generator) -> tuple[float, str]:
    """What `steps: auto` leaves of a run that would have reached `accuracy`, and why it stopped.

    It stops at the first cycle end that is clear of the target, or gives up with a fifth more errors at most.
    """
    if accuracy >= 0.97:
        return min(accuracy, float(rng.uniform(0.96, 1))), "success"
    if accuracy < 0.9:
        return max(0, 1 - (1 - accuracy) * float(rng.uniform(1, 1.2))), "converged"
    return accuracy, "limit"


@dataclass(frozen=True)
class Scenario:
    name: str
    learner: Learner
    outside: bool = False
    """N* often lies beyond the budgets, on either side."""
    never: bool = False
    """It levels off under the target, so N* is infinite."""
    smooth: bool = False
    """Its accuracy tells how far N* is."""
    tuned: bool = False
    """The estimator's priors were chosen with its results in view."""


SCENARIOS = (
    Scenario("steep", logistic(0.1), tuned=True),
    Scenario("moderate", logistic(0.4)),
    Scenario("shallow", logistic(1.0)),
    Scenario("bimodal", logistic(0.3, stuck=0.25), tuned=True),
    Scenario("censored", logistic(0.4, stuck=0.05), outside=True),
    Scenario("step", threshold(lambda rng: 0), tuned=True),
    Scenario("heavy tails", threshold(lambda rng: 0.3 * rng.standard_cauchy())),
    Scenario("skewed", threshold(lambda rng: rng.exponential() - math.log(2))),
    # In measured curves the error falls by a factor of 2 to 3 with each doubling.
    Scenario("power law", power_law(1.5, noise=0.3), smooth=True, tuned=True),
    Scenario("noisy power law", power_law(1.0, noise=0.7), smooth=True, tuned=True),
    Scenario("power law with a floor", power_law(1.5, noise=0.5, floor=0.025), smooth=True),
    Scenario("stalling seeds", stalling(0.3, 0.87), smooth=True, tuned=True),
    Scenario("jump to 0.965", jump(lambda distance: 0.7, 0.035)),
    Scenario("plateau at 0.96", power_law(1.5, noise=0.3, floor=0.04)),
    Scenario("plateau at 0.935", power_law(1.5, noise=0.3, floor=0.065), never=True, tuned=True),
    Scenario(
        "slow rise, then a jump", jump(lambda distance: 0.12 * 2 ** (-0.5 * distance), 0.01), tuned=True
    ),
    Scenario("steepening power law", bent(0.7, 2.5, noise=0.3), smooth=True, tuned=True),
    Scenario("plateau at 0.92", power_law(1.0, noise=0.5, floor=0.08), never=True),
    Scenario("flattening power law", bent(2.5, 0.7, noise=0.3), smooth=True, tuned=True),
    Scenario("exponential error", exponential_error(noise=0.3), smooth=True),
    Scenario("moderate, with near misses", logistic(0.4, misses=(0.5, 0.94))),
    Scenario("two power laws", two_power_laws(3.0, 0.4, noise=0.3), smooth=True),
    Scenario("S-curve, shifted by seed", shifted_s_curve(1.2, spread=0.3), smooth=True),
)
