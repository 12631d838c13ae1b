"""From samples to supervised tokens, so that arms with long and short outputs can be compared."""

from collections import defaultdict

from complab.stats.curves import CurveRuns
from complab.tables.columns import BUDGET_TOKENS

# In a smaller training set, the mean length of a sample is too much a matter of chance to check.
_STEADY_FROM = 100
_TOLERANCE = 1.25


def tokens_per_sample(curve: CurveRuns) -> float | None:
    """The mean over the curve's training sets. None without counts, or where no one rate describes them."""
    totals = _totals(curve)
    return _rate(totals) if totals and not is_uneven(curve) else None


def is_uneven(curve: CurveRuns) -> bool:
    """Whether tokens are out of proportion to the budget, as when a table counts every pass."""
    totals = _totals(curve)
    return any(
        not 1 / _TOLERANCE <= tokens / samples / _rate(totals) <= _TOLERANCE
        for budget, (tokens, samples) in totals.items()
        if budget >= _STEADY_FROM
    )


def _totals(curve: CurveRuns) -> dict[int, list[float]]:
    """Tokens and samples, by budget."""
    totals: dict[int, list[float]] = defaultdict(lambda: [0, 0])
    for run in curve.runs:
        if (tokens := run.measures.get(BUDGET_TOKENS, 0)) > 0:
            totals[run.budget][0] += tokens
            totals[run.budget][1] += run.budget
    return totals


def _rate(totals: dict[int, list[float]]) -> float:
    return sum(tokens for tokens, _ in totals.values()) / sum(samples for _, samples in totals.values())
