"""What sweep folders add to a table: each curve's runs with their details, and the wrong answers to show."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

import pandas as pd

from complab.columns import (
    AXIS_PREFIX,
    COMPOSED,
    RUN_ID,
    TRACE_ACCURACY,
    VALIDATION_ACCURACY,
    Mistake,
    RunDetail,
    SweepDetail,
    curve_columns,
)
from complab.inputs.fields import format_count
from complab.report.wording import axes_text, place_text, task_text
from complab.stats.curves import axis_value


@dataclass(frozen=True)
class DetailedRun:
    """A row of the results table, finished or not, with what its folder adds."""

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
    """Whether the run's format writes steps, as far as its row shows."""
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
        setting = {
            name.removeprefix(AXIS_PREFIX): axis_value(row[name]) for name in axes if pd.notna(row[name])
        }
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


def history_frame(table: pd.DataFrame, sweeps: Sequence[SweepDetail]) -> pd.DataFrame:
    """The learning curves: a row for each run, validation and task that was validated.

    A named test set that was scored during training has a column `accuracy.NAME`.
    """
    names = {"task": "validated_task", "accuracy": VALIDATION_ACCURACY, "loss": "validation_loss"}
    details = {run_id: detail for sweep in sweeps for run_id, detail in sweep.runs.items()}
    histories = [each.history.assign(run_id=run_id) for run_id, each in details.items() if len(each.history)]
    labels = [*curve_columns(table.columns), "role", "budget", "seed", RUN_ID]
    if not histories:
        return pd.DataFrame(columns=[*labels, "step", *names.values(), "train_accuracy"])
    return table[labels].merge(pd.concat(histories).rename(columns=names), on=RUN_ID)


def tuning_frame(sweeps: Sequence[SweepDetail]) -> pd.DataFrame:
    """The sweeps' tuning trials, with a row for each."""
    if frames := [sweep.tuning for sweep in sweeps if sweep.tuning is not None and len(sweep.tuning)]:
        return pd.concat(frames, ignore_index=True).drop_duplicates(ignore_index=True)
    return pd.DataFrame(columns=["task", "arm", "settings", "budget", "seed", VALIDATION_ACCURACY, "chosen"])


_PER_CURVE = 3
_CONTEXT = 160
_PROMPT_LIMIT = 1200


@dataclass(frozen=True)
class Marked:
    """A text split around its first difference from another. `error` is empty where the text ends there."""

    before: str
    error: str
    after: str


@dataclass(frozen=True)
class Example:
    prompt: str
    expected: Marked
    got: Marked


def choose_mistakes(curves: dict[str, list[DetailedRun]]) -> list[tuple[str, str, list[Example]]]:
    """Each curve's title, its most accurate run that still errs, and that run's first wrong answers."""
    chosen = []
    for title, runs in curves.items():
        if erring := [run for run in runs if run.detail.mistakes and not math.isnan(run.accuracy)]:
            run = max(erring, key=lambda run: run.accuracy)
            about = f"budget {format_count(run.budget)}, seed {run.seed}, test accuracy {run.accuracy:.4g}"
            chosen.append((title, about, [mark(item) for item in run.detail.mistakes[:_PER_CURVE]]))
    return chosen


def mark(mistake: Mistake) -> Example:
    """Mark the first word that differs, or the first character in answers that are one word."""
    has_words = " " in mistake.expected.strip()
    pattern = r"\S+|\s" if has_words else r"(?s)."
    expected, got = re.findall(pattern, mistake.expected), re.findall(pattern, mistake.got)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(expected, got, strict=False))))
    prompt = mistake.prompt
    if len(prompt) > _PROMPT_LIMIT:
        half = _PROMPT_LIMIT // 2
        prompt = f"{prompt[:half]} [\u2026 {len(prompt) - 2 * half:,} characters \u2026] {prompt[-half:]}"
    return Example(prompt, _split(expected, shared), _split(got, shared))


def _split(pieces: list[str], index: int) -> Marked:
    before, error, after = (
        "".join(pieces[:index]),
        "".join(pieces[index : index + 1]),
        "".join(pieces[index + 1 :]),
    )
    return Marked(
        before if len(before) <= _CONTEXT else f"\u2026{before[-_CONTEXT:]}",
        error if len(error) <= _CONTEXT else f"{error[:_CONTEXT]}\u2026",
        after if len(after) <= _CONTEXT else f"{after[:_CONTEXT]}\u2026",
    )
