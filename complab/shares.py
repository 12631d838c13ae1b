"""Shares with 95% intervals."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from scipy import special

_Z = float(special.ndtri(0.975))


class Share(NamedTuple):
    value: float
    low: float
    high: float


def share(right: int, total: int) -> Share | None:
    """The share of right answers in independent trials, with Wilson's interval. None without trials."""
    return _wilson(right / total, total) if total else None


def pooled_share(answers: Sequence[tuple[int, int]]) -> Share | None:
    """The share of right steps over all `answers`, each given as (right, out of).

    The steps of one answer stand or fall together, so Wilson's interval gets the number of independent
    trials that would vary as much as these answers do.
    """
    answers = [(right, steps) for right, steps in answers if steps]
    if not answers:
        return None
    count, total = len(answers), sum(steps for _, steps in answers)
    value = sum(right for right, _ in answers) / total
    squares = sum((right - value * steps) ** 2 for right, steps in answers)
    if squares < 1e-12:
        # Answers that all agree say nothing about how their steps depend on each other.
        return _wilson(value, count)
    variance = squares / total**2 * count / (count - 1)
    trials = min(value * (1 - value) / variance, total) * (_Z / float(special.stdtrit(count - 1, 0.975))) ** 2
    return _wilson(value, trials)


def _wilson(value: float, trials: float) -> Share:
    extra = _Z**2 / trials
    centre = (value + extra / 2) / (1 + extra)
    half = math.sqrt(extra * value * (1 - value) + extra**2 / 4) / (1 + extra)
    return Share(value, centre - half if value > 0 else 0.0, centre + half if value < 1 else 1.0)
