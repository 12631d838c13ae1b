"""Runs, and curves: the runs of one family, task, arm and combination of axis values."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from complab.columns import (
    ACCURACY_AT_PREFIX,
    AXIS_PREFIX,
    BATCH_SIZE,
    COMPOSED,
    EVALUATIONS,
    FIRST_STAGE,
    FIRST_STAGE_CUT,
    FITTED_FROM,
    FITTED_STEP,
    HELD_OUT_PREFIX,
    IMPROVING,
    MAX_STEPS,
    MEASURES,
    MISSING_STATUSES,
    MIXED_PREFIX,
    MODEL,
    OPTIMIZER,
    OTHER_SAMPLES,
    OVERLAP,
    PARAMETERS,
    PROGRAM,
    RUN_ID,
    STATUS,
    STEPS,
    STOPPED,
    STOPPING_RULE,
    SUPPLY,
    SWEEP_TARGET,
    TEST_PREFIX,
    TRAIN_ACCURACY,
    TRAIN_ACCURACY_AT_PREFIX,
    TRAIN_TARGET,
    TRAINED_PREFIX,
    TUNED,
    TUNING_TRIALS,
    VALIDATION_SIZE,
)
from complab.errors import InputError
from complab.stats.estimates import Axes
from complab.stats.estimator import (
    LEVELS,
    SOME_MISS,
    SOME_PASS,
    LevelRange,
    OutcomeCounts,
    Posterior,
    count_outcomes,
    mixture,
    outcome_of,
    posterior_of,
    reaches,
)

Assumption = Literal["as measured", "optimistic", "pessimistic"]
"""How to read doubtful runs. Optimistic: runs that were cut short pass. Pessimistic: runs still training
fail, and every test problem that was trained on was only memorised."""

NEAR_MISS = 4
"""Longer training has cut the error of a run that had fitted its training set by this factor."""

# Why a miss can be cut short. Each follows a number of runs in a warning.
STOPPED_EARLY = "stopped at a lower target"
STOPPED_CLOSE = "were close to it when validation ended them"
STAGE_CUT = "had a first stage that ran out of steps"
GAVE_UP = "ended before the step budget"
SUBTASKS_UNLEARNED = "had not learned their sub-tasks"
UNFITTED = "had not fitted their own training set"
NO_PROGRAM = "found no program that fits their training set"
FIT_UNKNOWN = "ran out of steps with an unknown training accuracy"

_USUAL_TARGET = 0.95
_OF_NAMED_TESTS = (TEST_PREFIX, TRAINED_PREFIX, HELD_OUT_PREFIX)
_NUMBERS = (
    *(*MEASURES, EVALUATIONS, OTHER_SAMPLES, PARAMETERS, STEPS, STOPPING_RULE, SUPPLY),
    *(SWEEP_TARGET, TRAIN_TARGET, FIRST_STAGE_CUT, TUNING_TRIALS, VALIDATION_SIZE),
)


@dataclass(frozen=True, order=True)
class FinishedRun:
    """The row of a run that has a result. Text fields are empty where the table gives none."""

    budget: int
    seed: int
    accuracy: float
    diverged: bool = False
    improving: bool = False
    mixed: tuple[tuple[str, float], ...] = ()
    """Accuracy on each sub-task that was mixed in, or that the composer's network learned."""
    id: str = ""
    stopped: str = ""
    first_stage: str = ""
    program: str = ""
    max_steps: int | None = field(default=None, compare=False)
    """The run's step budget T. None where the table gives none."""
    ended_early: bool = False
    """Whether training ended before the step budget of the run's curve."""
    measures: dict[str, float] = field(default_factory=dict, compare=False)
    """The row's other numbers, by column."""
    earlier: dict[int, float] = field(default_factory=dict, compare=False)
    """The accuracy that the run would have had under each step cap."""
    earlier_fit: dict[int, float] = field(default_factory=dict, compare=False)
    """The training accuracy that it would have had."""
    named: dict[str, Any] = field(default_factory=dict, compare=False)
    """The row's cells about named test sets, by column."""

    def passed(self, target: float) -> bool:
        return not self.diverged and reaches(self.accuracy, target)

    @property
    def overlap(self) -> float:
        return self.measures.get(OVERLAP, 0.0)

    @property
    def stopped_at_target(self) -> bool:
        """Whether the run stopped early on success, so that its accuracy is only a lower bound."""
        own_target = self.measures.get(TRAIN_TARGET, self.measures.get(SWEEP_TARGET, _USUAL_TARGET))
        return self.stopped == "success" and self.passed(own_target)

    def cut_short(self, target: float) -> str | None:
        """Why this miss does not show a lack of data at the step budget. None for a pass or a true miss."""
        if self.passed(target) or self.diverged:
            return None
        if self.stopped_at_target:
            return STOPPED_EARLY
        if self.measures.get(FIRST_STAGE_CUT):
            return STAGE_CUT
        if self.stopped == "success":  # by validation's luck, or on a named test set that is harder
            return STOPPED_CLOSE if reaches(self.accuracy, 1 - NEAR_MISS * (1 - target)) else None
        if self.ended_early:
            return GAVE_UP
        if not all(reaches(accuracy, target) for _, accuracy in self.mixed):
            return SUBTASKS_UNLEARNED
        if TRAIN_ACCURACY in self.measures:
            unfitted = NO_PROGRAM if EVALUATIONS in self.measures else UNFITTED
            return None if reaches(self.measures[TRAIN_ACCURACY], target) else unfitted
        return FIT_UNKNOWN if self.stopped == "limit" or self.improving else None

    def within(self, cap: int) -> "FinishedRun | None":
        """The run as it would have ended under a lower step budget. None if the table does not tell."""
        if cap not in self.earlier:
            steps = self.measures.get(STEPS, max(self.earlier) + 1 if self.earlier else self.max_steps or 0)
            early = self.ended_early and steps < cap
            return replace(self, max_steps=cap, ended_early=early) if steps <= cap else None
        measures = {name: value for name, value in self.measures.items() if name != TRAIN_ACCURACY}
        if cap in self.earlier_fit or measures.get(FITTED_STEP, math.inf) <= cap:
            measures[TRAIN_ACCURACY] = self.earlier_fit.get(cap, FITTED_FROM)
        return replace(
            self,
            accuracy=self.earlier[cap],
            diverged=False,
            stopped="success" if (self.stopped, self.accuracy) == ("success", self.earlier[cap]) else "limit",
            max_steps=cap,
            ended_early=False,
            measures=measures,
        )

    def outcome(self, target: float, assume: Assumption = "as measured") -> LevelRange:
        if self.diverged:
            return LevelRange(0, 1)
        if assume == "optimistic" and self.cut_short(target):
            return SOME_PASS
        accuracy = self.accuracy
        if assume == "pessimistic":
            accuracy = (accuracy - self.overlap) / (1 - self.overlap) if self.overlap < 1 else 0
        outcome = outcome_of(accuracy, target)
        # A run that stopped once it was good enough may have had further to go.
        return outcome._replace(end=LEVELS) if outcome.passed and self.stopped == "success" else outcome


def finished_run(row: Mapping[str, Any]) -> FinishedRun:
    """The run that a row's filled cells describe."""
    numbers = {name: float(value) for name, value in row.items() if is_number(value)}

    def named(prefix: str) -> list[tuple[str, float]]:
        return sorted(
            (name.removeprefix(prefix), numbers[name]) for name in numbers if name.startswith(prefix)
        )

    def by_cap(prefix: str) -> dict[int, float]:
        return {int(cap): value for cap, value in named(prefix) if cap.isdecimal() and int(cap)}

    stopped = str(row.get(STOPPED, "")).strip().lower()
    # Tables of version 0.2 give a fixed length only as the steps of the runs that reached it.
    limit = numbers.get(MAX_STEPS, numbers.get(STEPS, 0) if stopped == "limit" else 0)
    steps = numbers.get(STEPS, 0 if stopped == "converged" else limit)
    return FinishedRun(
        budget=int(row["budget"]),
        seed=int(row.get("seed", 0)),
        accuracy=float(row.get("accuracy", 0)),
        diverged="diverged" in (row.get(STATUS), stopped),
        improving=bool(row.get(IMPROVING)),
        mixed=tuple(named(MIXED_PREFIX)),
        id=str(row.get(RUN_ID, "")),
        stopped=stopped,
        first_stage=str(row.get(FIRST_STAGE, "")),
        program=str(row.get(PROGRAM, "")),
        max_steps=int(limit) if limit >= 1 else None,
        ended_early=limit >= 1 and steps < limit,
        measures={name: numbers[name] for name in _NUMBERS if name in numbers},
        earlier=by_cap(ACCURACY_AT_PREFIX),
        earlier_fit=by_cap(TRAIN_ACCURACY_AT_PREFIX),
        named={name: cell for name, cell in row.items() if name.startswith(_OF_NAMED_TESTS)},
    )


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def outcomes_of(
    runs: Sequence[FinishedRun],
    target: float,
    assume: Assumption = "as measured",
    running: Sequence[int] = (),
) -> OutcomeCounts:
    """`running` holds the budgets of runs that are still training."""
    unfinished = [(budget, SOME_MISS) for budget in running if assume == "pessimistic"]
    return count_outcomes([*((run.budget, run.outcome(target, assume)) for run in runs), *unfinished])


def posterior_after(
    runs: Sequence[FinishedRun],
    target: float,
    assume: Assumption = "as measured",
    running: Sequence[int] = (),
) -> Posterior:
    stages = Counter(run.first_stage for run in runs if run.first_stage)
    shared = sum(count * (count - 1) for count in stages.values()) / len(runs) ** 2
    found = posterior_of(outcomes_of(runs, target, assume, running), shared)
    if assume != "as measured":
        return found
    hoped = [replace(run, accuracy=target) if run.cut_short(target) == STOPPED_EARLY else run for run in runs]
    return found if hoped == list(runs) else mixture(found, posterior_of(outcomes_of(hoped, target), shared))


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
    """The budgets of the runs that are still training."""
    setup: dict[str, str] = field(default_factory=dict)
    """The model, optimiser and batch size, by column. Where the runs differ, all their values are listed."""
    tuned: dict[str, Any] = field(default_factory=dict)

    def posterior(self, target: float, assume: Assumption = "as measured") -> Posterior:
        return posterior_after(self.runs, target, assume, self.running)

    @property
    def max_steps(self) -> int | None:
        """The step budget T: the largest of the runs', since a pass within fewer steps is one within T."""
        return _largest_step_budget(self.runs)

    @property
    def tuning_trials(self) -> int:
        return self._most(TUNING_TRIALS)

    @property
    def validation_size(self) -> int:
        return self._most(VALIDATION_SIZE)

    def _most(self, column: str) -> int:
        return int(max((run.measures.get(column, 0) for run in self.runs), default=0))

    def within(self, cap: int) -> "CurveRuns | None":
        """The curve under a step budget of at most `cap`. None unless the table tells that of every run."""
        if cap >= (self.max_steps or math.inf):
            return self
        runs = tuple(capped for run in self.runs if (capped := run.within(cap)))
        return replace(self, runs=runs) if len(runs) == len(self.runs) else None

    def holds_for(self, axes: Axes) -> bool:
        """Whether the curve applies at these axis values. An axis that it leaves empty matches them all."""
        return all(axes.get(name) == value for name, value in self.axes.items())

    @property
    def label(self) -> str:
        return f"{self.task} ({', '.join([self.arm, *(f'{k}={v}' for k, v in self.axes.items())])})"


def _largest_step_budget(runs: Iterable[FinishedRun]) -> int | None:
    return max((run.max_steps for run in runs if run.max_steps), default=None)


def lower_caps(curves: Iterable[CurveRuns], limit: int | None) -> list[int]:
    """The ends of the runs' learning-rate cycles, which go on doubling after the last run, up to `limit` / 2.

    A later one could lie so close to `limit` that N* would seem to have levelled off.
    """
    caps = sorted({cap for curve in curves for run in curve.runs for cap in run.earlier})
    while caps and limit and caps[-1] < limit:
        caps.append(2 * caps[-1])
    return [cap for cap in caps if limit is None or 2 * cap <= limit]


def split_families(table: pd.DataFrame) -> dict[str, list[CurveRuns]]:
    """The curves of each family, in an order that does not depend on the order of the rows."""
    axis_columns = sorted(str(name) for name in table.columns if str(name).startswith(AXIS_PREFIX))
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = defaultdict(list)
    for row in _filled_cells(table):
        axes = tuple(
            (name.removeprefix(AXIS_PREFIX), axis_value(row[name])) for name in axis_columns if name in row
        )
        groups[str(row["family"]), str(row["task"]), str(row["role"]), str(row["arm"]), axes].append(row)
    curves = [
        CurveRuns(family, task, role, arm, dict(axes), *_runs_of(rows), _setup(rows), _tuned(rows))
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
        for name in (*MEASURES, OTHER_SAMPLES, SUPPLY)
        if name in table and not all(is_number(cell) or cell == "" for cell in table[name].dropna().tolist())
    ]


def _filled_cells(table: pd.DataFrame) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = [{} for _ in range(len(table))]
    for name, column in table.items():
        for row, value, filled in zip(rows, column.tolist(), column.notna().tolist(), strict=True):
            if filled and not (isinstance(value, str) and not value):
                row[str(name)] = value
    return rows


def axis_value(value: Any) -> str | int | float | bool:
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
    limit = _largest_step_budget(runs)
    runs = tuple(run if run.max_steps == limit else replace(run, ended_early=True) for run in runs)
    missing = [(status, budget) for status, run_id, budget in sorted(unfinished) if is_new(run_id)]
    running = tuple(budget for status, budget in missing if status == "running")
    return runs, tuple(status for status, _ in missing), running


def _distinct(rows: list[dict[str, Any]], name: str) -> list[str]:
    return sorted({str(axis_value(row[name])) for row in rows if name in row})


def _setup(rows: list[dict[str, Any]]) -> dict[str, str]:
    values = {name: _distinct(rows, name) for name in (MODEL, OPTIMIZER, BATCH_SIZE)}
    return {name: " / ".join(some[:3] + ["..."] * (len(some) > 3)) for name, some in values.items() if some}


def _tuned(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """The settings that tuning chose. Empty unless the rows agree on one JSON object."""
    with suppress(ValueError, RecursionError):
        (text,) = _distinct(rows, TUNED)
        json.dumps(chosen := json.loads(text), allow_nan=False)  # `verdicts.json` has no place for NaN
        if isinstance(chosen, dict):
            return chosen
    return {}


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
