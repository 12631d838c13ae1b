"""What the estimator reads of a run: its budget, and how far its accuracy lies from the target.

A run's *score* is the log-odds of its accuracy less those of the target, so it passes from a score of 0.
Scores are cut into *levels*. The first and last are open-ended, since far from the target an accuracy says
little about N*.
"""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from complab.stats.estimates import Floats

EDGES = (-2.2, -1.6, -1.1, -0.7, -0.4, -0.2, 0.0, 0.2, 0.4, 0.7, 1.1, 1.6)
"""The scores between levels. For a target of 0.95 they run from an accuracy of 0.67 to one of 0.99."""
LEVELS = len(EDGES) + 1
FIRST_PASSING = EDGES.index(0) + 1

# Keeps the log-odds of accuracies 0 and 1 finite.
_PAD = 0.002
# A float32 accuracy of 0.95 is 0.94999999, and no test set is large enough to resolve that.
_ROUNDING = 1e-7


class Outcome(NamedTuple):
    """The levels that a run may have: from `first` up to, but not including, `end`."""

    first: int
    end: int

    @property
    def passed(self) -> bool:
        return self.first >= FIRST_PASSING


SOME_MISS, SOME_PASS = Outcome(0, FIRST_PASSING), Outcome(FIRST_PASSING, LEVELS)

Tally = tuple[tuple[int, Outcome, int], ...]
"""(budget, outcome, runs), in order: all that the model reads of a curve."""
PassCounts = tuple[tuple[int, int, int], ...]
"""(budget, passes, failures), by budget."""


def reaches(accuracy: float, target: float) -> bool:
    return accuracy >= target - _ROUNDING


def log_odds(accuracy: float) -> float:
    return math.log((accuracy + _PAD) / (1 - accuracy + _PAD))


def accuracy_of(odds: ArrayLike) -> Floats:
    """The inverse of `log_odds`."""
    return np.clip((1 + 2 * _PAD) / (1 + np.exp(-np.asarray(odds))) - _PAD, 0, 1)


@lru_cache(maxsize=4096)
def outcome_of(accuracy: float, target: float) -> Outcome:
    level = bisect_right(EDGES, log_odds(max(accuracy, 0)) - log_odds(target))
    level = max(level, FIRST_PASSING) if reaches(accuracy, target) else level
    # A test set cannot show more than no errors, so under a high target these must not look like a plateau.
    return Outcome(level, LEVELS if accuracy >= 1 else level + 1)


def tally(outcomes: Iterable[tuple[int, Outcome]]) -> Tally:
    """Counts (budget, outcome) pairs."""
    return tuple(
        (int(budget), outcome, runs) for (budget, outcome), runs in sorted(Counter(outcomes).items())
    )


def pass_counts(outcomes: Tally) -> PassCounts:
    counts: dict[int, list[int]] = {}
    for budget, outcome, runs in outcomes:
        counts.setdefault(budget, [0, 0])[0 if outcome.passed else 1] += runs
    return tuple((budget, passes, failures) for budget, (passes, failures) in counts.items())
