"""The budget that a sub-task was measured to need."""

from collections.abc import Sequence

from complab.stats.runs import FinishedRun, posterior_after


def needed_budget(runs: Sequence[FinishedRun], target: float) -> int | None:
    """N* to two digits, or its upper bound. None if no tested budget was enough."""
    if not runs or (posterior := posterior_after(runs, target)).beyond == "above":
        return None
    samples = posterior.estimate().high if posterior.beyond else 2 ** posterior.quantile(0.5)
    return max(1, round(float(f"{samples:.2g}")))
