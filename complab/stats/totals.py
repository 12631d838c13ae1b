"""From N* to the samples that a run takes in all, those of mixed-in tasks and of a first stage included."""

from collections import defaultdict
from statistics import fmean

import numpy as np

from complab.stats.curves import CurveRuns
from complab.stats.estimates import Estimate
from complab.tables.columns import BASELINE_ARM, OTHER_SAMPLES


def with_other_samples(curve: CurveRuns, need: Estimate) -> Estimate | None:
    """None where the table does not count them, unless the task was trained alone."""
    counts = defaultdict(list)
    for run in curve.runs:
        if OTHER_SAMPLES in run.measures:
            counts[run.budget].append(run.measures[OTHER_SAMPLES])
    if not counts:
        is_alone = curve.arm == BASELINE_ARM and not any(run.mixed or run.first_stage for run in curve.runs)
        return need if is_alone else None
    budgets, others = list(counts), [fmean(some) for some in counts.values()]
    # Other samples may be a fixed number or grow with the budget. Beyond the budgets, their trend goes on.
    trend = (others[-1] - others[0]) / max(1, budgets[-1] - budgets[0])

    def total(samples: float) -> float:
        beyond = samples - min(max(samples, budgets[0]), budgets[-1])
        return samples + max(0.0, float(np.interp(samples, budgets, others)) + trend * beyond)

    return Estimate(*(end and total(end) for end in (need.value, need.low, need.high)))
