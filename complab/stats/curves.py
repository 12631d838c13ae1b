"""Splits a results table into curves: the runs of one family, task, arm and combination of axis values."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from complab.errors import InputError
from complab.stats.estimates import Axes
from complab.stats.likelihood import Tally, reaches, tally
from complab.tables.columns import (
    AXIS_PREFIX,
    COMPOSED,
    IMPROVING,
    MEASURES,
    MISSING_STATUSES,
    MIXED_PREFIX,
    OVERLAP,
    RUN_ID,
    STATUS,
)


@dataclass(frozen=True, order=True)
class FinishedRun:
    """A finished run."""

    budget: int
    seed: int
    accuracy: float
    diverged: bool
    improving: bool
    mixed: tuple[tuple[str, float], ...]
    """Accuracy on each sub-task that was trained beside the curve's task."""
    id: str
    """Empty where the table gives none."""
    measures: dict[str, float] = field(compare=False)
    """Those of MEASURES that its row holds."""

    def passed(self, target: float) -> bool:
        return not self.diverged and reaches(self.accuracy, target)

    @property
    def overlap(self) -> float:
        return self.measures.get(OVERLAP, 0)

    def passed_unseen(self, target: float) -> bool:
        """Whether it passed on the test problems it was not trained on, even if it got all others right."""
        unseen = (self.accuracy - self.overlap) / (1 - self.overlap) if self.overlap < 1 else 0
        return not self.diverged and reaches(unseen, target)


@dataclass(frozen=True, eq=False)
class CurveRuns:
    """The runs that share one N*."""

    family: str
    task: str
    role: str
    arm: str
    axes: Axes
    runs: tuple[FinishedRun, ...]
    missing: tuple[str, ...]
    """The status of each run that has no accuracy; empty strings where the table gives none."""
    running: tuple[int, ...]
    """The budgets of those that are still training."""

    def counts(self, target: float) -> Tally:
        return tally((run.budget, run.passed(target)) for run in self.runs)

    def worst_counts(self, target: float) -> Tally:
        """The counts if every leaked test problem was memorised, and every run in progress fails."""
        finished = [(run.budget, run.passed_unseen(target)) for run in self.runs]
        return tally([*finished, *((budget, False) for budget in self.running)])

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
    """Columns among MEASURES that hold something other than numbers, such as `1,200` or `95%`."""
    return [
        name
        for name in MEASURES
        if name in table and not all(_is_number(cell) or cell == "" for cell in table[name].dropna().tolist())
    ]


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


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
        return str(value) if math.isinf(value) else int(value) if value.is_integer() else value
    return value if isinstance(value, int | str) else str(value)


def _runs_of(rows: list[dict[str, Any]]) -> tuple[tuple[FinishedRun, ...], tuple[str, ...], tuple[int, ...]]:
    finished: list[FinishedRun] = []
    unfinished: list[tuple[str, str, int]] = []
    for row in rows:
        status, run_id = row.get(STATUS, ""), str(row.get(RUN_ID, ""))
        diverged = status == "diverged"
        if status in MISSING_STATUSES or not (diverged or "accuracy" in row):
            unfinished.append((status, run_id, int(row["budget"])))
            continue
        mixed = sorted(
            (name.removeprefix(MIXED_PREFIX), float(value))
            for name, value in row.items()
            if name.startswith(MIXED_PREFIX)
        )
        accuracy, improving = float(row.get("accuracy", 0)), bool(row.get(IMPROVING))
        measures = {name: float(row[name]) for name in MEASURES if _is_number(row.get(name))}
        budget, seed = int(row["budget"]), int(row.get("seed", 0))
        finished.append(
            FinishedRun(budget, seed, accuracy, diverged, improving, tuple(mixed), run_id, measures)
        )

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
