"""Which runs fitted their training set, when, and with what test accuracy."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from complab.report.wording import task_text
from complab.stats.curves import FinishedRun, split_families, unreadable_measures
from complab.tables.columns import (
    ACCURACY_AT_FIT,
    BEST_STEP,
    COMPOSED,
    FITTED_FROM,
    FITTED_STEP,
    TRACE_ACCURACY,
    TRAIN_ACCURACY,
    SweepDetail,
)


@dataclass(frozen=True, eq=False)
class Memorisation:
    arm: str
    budget: int
    seed: int
    step: float | None
    """None for a run that ended without fitting."""
    accuracy_then: float
    """NaN where it is not known."""
    accuracy: float
    """The result. NaN where it is of weights from before the fit, and so says nothing of what followed."""
    has_steps: bool
    """If so, both accuracies are of the exact trace: the only kind that is measured during training."""
    history: pd.DataFrame | None


def memorisation_by_task(
    table: pd.DataFrame, sweeps: Sequence[SweepDetail], families: Collection[str]
) -> dict[str, list[Memorisation]]:
    """The finished runs that were watched for fitting, under the title of their task. Composed tasks lead."""
    if FITTED_STEP not in table or FITTED_STEP in unreadable_measures(table):
        return {}
    details = {run_id: detail for sweep in sweeps for run_id, detail in sweep.runs.items()}
    curves = [curve for name, some in split_families(table).items() if name in families for curve in some]
    groups: dict[str, list[Memorisation]] = {}
    for curve in sorted(curves, key=lambda curve: curve.role != COMPOSED):
        for run in curve.runs:
            if not _was_watched(run, TRAIN_ACCURACY in table):
                continue
            history = details[run.id].history if run.id in details else None
            if history is not None:
                history = history[history["task"] == curve.task].sort_values("step")
            step = run.measures.get(FITTED_STEP)
            is_earlier = step is not None and run.measures.get(BEST_STEP, step) < step
            found = Memorisation(
                arm=curve.arm,
                budget=run.budget,
                seed=run.seed,
                # Step 0 has no place on a log scale.
                step=None if step is None else max(step, 1),
                accuracy_then=run.measures.get(ACCURACY_AT_FIT, math.nan),
                accuracy=math.nan if is_earlier else run.measures.get(TRACE_ACCURACY, run.accuracy),
                has_steps=TRACE_ACCURACY in run.measures,
                history=history if history is not None and len(history) else None,
            )
            groups.setdefault(task_text(curve.family, curve.task, curve.axes), []).append(found)
    return groups


def _was_watched(run: FinishedRun, has_train_accuracy: bool) -> bool:
    """An empty `fitted_step` means "never", but not for the climber or for rows merged from elsewhere."""
    if FITTED_STEP in run.measures:
        return True
    return run.measures.get(TRAIN_ACCURACY, 1) < FITTED_FROM if has_train_accuracy else not run.diverged
