"""The budget that a sub-task was measured to need."""

from collections.abc import Sequence

from complab.stats.likelihood import reaches, tally
from complab.stats.posterior import posterior_of
from complab.stats.search import Outcome


def needed_budget(outcomes: Sequence[Outcome], target: float) -> int | None:
    """N* to two digits, or its upper bound. None if no tested budget was enough."""
    counts = tally(
        (budget, reaches(accuracy, target)) for budget, accuracy in outcomes if accuracy is not None
    )
    estimate = posterior_of(counts).estimate() if counts else None
    samples = estimate and (estimate.value or estimate.high)
    return max(1, round(float(f"{samples:.2g}"))) if samples else None
