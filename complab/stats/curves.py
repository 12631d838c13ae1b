"""Splits a results table into curves: the runs of one family, task, arm and combination of axis values."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from complab.errors import InputError
from complab.stats.estimates import Axes
from complab.stats.posterior import Posterior
from complab.stats.runs import Ending, FinishedRun, finished_run, is_number, posterior_after
from complab.tables.columns import (
    AXIS_PREFIX,
    COMPOSED,
    MEASURES,
    MISSING_STATUSES,
    OTHER_SAMPLES,
    RUN_ID,
    STATUS,
)


@dataclass(frozen=True, eq=False)
class CurveRuns:
    """The runs that share one N*."""

    family: str
    task: str
    role: str
    arm: str
    axes: Axes
    runs: tuple[FinishedRun, ...]
    missing: tuple[str, ...] = ()
    """The status of each run that has no accuracy; empty strings where the table gives none."""
    running: tuple[int, ...] = ()
    """The budgets of those that are still training."""

    def posterior(self, target: float, ending: Ending = "as measured") -> Posterior:
        return posterior_after(self.runs, target, ending, self.running)

    def holds_for(self, axes: Axes) -> bool:
        """An axis that this curve leaves empty matches every value."""
        return all(axes.get(name) == value for name, value in self.axes.items())

    @property
    def label(self) -> str:
        return f"{self.task} ({', '.join([self.arm, *(f'{k}={v}' for k, v in self.axes.items())])})"


def split_families(table: pd.DataFrame) -> dict[str, list[CurveRuns]]:
    """The curves of each family, in an order that does not depend on the order of the rows."""
    axis_columns = sorted(str(name) for name in table.columns if str(name).startswith(AXIS_PREFIX))
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    for row in _filled_cells(table):
        axes = tuple(
            (name.removeprefix(AXIS_PREFIX), _plain(row[name])) for name in axis_columns if name in row
        )
        groups[str(row["family"]), str(row["task"]), str(row["role"]), str(row["arm"]), axes].append(row)
    curves = [
        CurveRuns(family, task, role, arm, dict(axes), *_runs_of(rows))
        for (family, task, role, arm, axes), rows in groups.items()
    ]
    families: dict[str, list[CurveRuns]] = defaultdict(list)
    for curve in sorted(curves, key=_position):
        families[curve.family].append(curve)
    for family, members in families.items():
        _check_roles(family, members)
    return dict(families)


def unreadable_measures(table: pd.DataFrame) -> list[str]:
    """Columns of numbers that hold something else, such as `1,200` or `95%`."""
    return [
        name
        for name in (*MEASURES, OTHER_SAMPLES)
        if name in table and not all(is_number(cell) or cell == "" for cell in table[name].dropna().tolist())
    ]


def _filled_cells(table: pd.DataFrame) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [{} for _ in range(len(table))]
    for name, column in table.items():
        for row, value, filled in zip(rows, column.tolist(), column.notna().tolist(), strict=True):
            if filled and not (isinstance(value, str) and not value):
                row[str(name)] = value
    return rows


def _plain(value: Any) -> str | int | float | bool:
    """An axis value fit for JSON. pandas turns a column of integers with an empty cell into floats."""
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float):
        is_count = value.is_integer() and abs(value) < 1e15
        return str(value) if math.isinf(value) else int(value) if is_count else value
    return value if isinstance(value, int | str) else str(value)


def _runs_of(rows: list[dict[str, Any]]) -> tuple[tuple[FinishedRun, ...], tuple[str, ...], tuple[int, ...]]:
    finished: list[FinishedRun] = []
    unfinished: list[tuple[str, str, int]] = []
    for row in rows:
        status, run_id = row.get(STATUS, ""), str(row.get(RUN_ID, ""))
        if status in MISSING_STATUSES or not (status == "diverged" or "accuracy" in row):
            unfinished.append((status, run_id, int(row["budget"])))
        else:
            finished.append(finished_run(row))

    seen: set[str] = set()

    def is_new(run_id: str) -> bool:
        new = not run_id or run_id not in seen
        seen.add(run_id)
        return new

    # Finished rows go first, so a run that one folder lists as waiting and another as done is done.
    runs = tuple(run for run in sorted(finished) if is_new(run.id))
    missing = [(status, budget) for status, run_id, budget in sorted(unfinished) if is_new(run_id)]
    running = tuple(budget for status, budget in missing if status == "running")
    return runs, tuple(status for status, _ in missing), running


def _position(curve: CurveRuns) -> tuple[Any, ...]:
    axes = [(name, isinstance(value, str), value) for name, value in curve.axes.items()]
    return curve.family, curve.arm, axes, curve.task, curve.role


def _check_roles(family: str, curves: list[CurveRuns]) -> None:
    composed = sorted({curve.task for curve in curves if curve.role == COMPOSED})
    if len(composed) > 1:
        raise InputError(
            f"Family '{family}' has {len(composed)} composed tasks: {', '.join(composed)}. A family has "
            "one. Give each its own family, or set the role of the others to 'subtask'."
        )
    if any(curve.task in composed and curve.role != COMPOSED for curve in curves):
        raise InputError(
            f"Task '{composed[0]}' of family '{family}' is 'composed' in some rows and 'subtask' in "
            "others. Give it one role."
        )
