"""Joining the rows of a table with what their sweep folders add."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from complab.report.wording import axes_text, place_text, task_text
from complab.tables.columns import AXIS_PREFIX, COMPOSED, RUN_ID, TRACE_ACCURACY, RunDetail, SweepDetail


@dataclass(frozen=True)
class DetailedRun:
    family: str
    task: str
    arm: str
    place: str
    """The family, task and setting in words."""
    budget: int
    seed: int
    accuracy: float
    """NaN for a run that crashed or has not finished."""
    has_steps: bool
    """False also for a run that has no result yet."""
    detail: RunDetail


def runs_by_curve(table: pd.DataFrame, sweeps: Sequence[SweepDetail]) -> dict[str, list[DetailedRun]]:
    """The runs that have a folder, by budget, under the title of their curve. Composed tasks lead."""
    details = {run_id: detail for sweep in sweeps for run_id, detail in sweep.runs.items()}
    if RUN_ID not in table or not details:
        return {}
    axes = [name for name in table.columns if name.startswith(AXIS_PREFIX)]
    rows = table[table[RUN_ID].isin(details)].sort_values(["family", *axes, "arm", "task", "budget", "seed"])
    curves: dict[str, list[DetailedRun]] = {}
    for row in sorted(rows.to_dict("records"), key=lambda row: row["role"] != COMPOSED):
        setting = {name.removeprefix(AXIS_PREFIX): _tidy(row[name]) for name in axes if pd.notna(row[name])}
        family = f"{row['family']}: " if row["family"] != row["task"] else ""
        title = f"{family}{row['task']} ({place_text(row['arm'], axes_text(setting))})"
        run = DetailedRun(
            family=row["family"],
            task=row["task"],
            arm=row["arm"],
            place=task_text(row["family"], row["task"], setting),
            budget=row["budget"],
            seed=row["seed"],
            accuracy=row["accuracy"],
            has_steps=pd.notna(row.get(TRACE_ACCURACY)) or row.get("format") in ("scratchpad", "pencil"),
            detail=details[row[RUN_ID]],
        )
        curves.setdefault(title, []).append(run)
    return curves


def _tidy(value: Any) -> Any:
    # A column of whole numbers becomes floats as soon as one of its cells is empty.
    return int(value) if isinstance(value, float) and value.is_integer() else value
