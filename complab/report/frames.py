"""The findings of an analysis as flat DataFrames: unrounded numbers, and a column for each axis."""

import math
from collections.abc import Callable, Iterable, Sequence

import pandas as pd

from complab.report.wording import verdict_text
from complab.stats.estimates import HYPOTHESES, Analysis, Comparison, Estimate, Requirement, Scaling, Verdict
from complab.tables.columns import AXIS_PREFIX

Columns = dict[str, pd.Series]
Item = Requirement | Verdict | Comparison | Scaling


def _requirements(analysis: Analysis) -> Columns:
    parts = analysis.requirements
    return {
        **_fields(parts, str, "family", "task", "role", "arm"),
        **_axes(analysis, parts),
        **_estimates("samples", (part.estimate for part in parts)),
        **_estimates("total_samples", (part.total for part in parts)),
        **_estimates("tokens", (part.tokens for part in parts)),
        **_fields(parts, float, "tokens_per_sample"),
        **_fields(parts, int, "runs", "missing"),
        **_fields(parts, float, "overlap"),
        **_warnings(parts),
    }


def _verdicts(analysis: Analysis) -> Columns:
    verdicts = analysis.verdicts
    return {
        **_fields([verdict.composed for verdict in verdicts], str, "family", "task"),
        **_fields(verdicts, str, "arm"),
        **_axes(analysis, verdicts),
        "verdict": pd.Series(map(verdict_text, verdicts), dtype=str),
        **_fields(verdicts, str, "hypothesis"),
        **_fields(verdicts, bool, "conclusive"),
        **{
            f"probability_{name}": pd.Series([each.probabilities[name] for each in verdicts], dtype=float)
            for name in HYPOTHESES
        },
        **_estimates("ratio_to_sum", (verdict.ratio_to_sum for verdict in verdicts)),
        **_estimates("total_samples", (verdict.composed.total for verdict in verdicts)),
        **_warnings(verdicts),
    }


def _comparisons(analysis: Analysis) -> Columns:
    pairs = analysis.comparisons
    return {
        **_fields(pairs, str, "family", "task", "arm", "baseline"),
        **_axes(analysis, pairs),
        **_estimates("ratio", (pair.ratio for pair in pairs)),
        **_estimates("token_ratio", (pair.token_ratio for pair in pairs)),
        **_fields(pairs, float, "probability_fewer"),
        **_estimates("accuracy_gain", (pair.accuracy_gain for pair in pairs)),
        **_fields(pairs, int, "pairs"),
    }


def _gains(analysis: Analysis) -> Columns:
    pairs = [pair for pair in analysis.comparisons for _ in pair.gains]
    gains = [gain for pair in analysis.comparisons for gain in pair.gains]
    return {
        **_fields(pairs, str, "family", "task", "arm", "baseline"),
        **_axes(analysis, pairs),
        **_fields(gains, int, "budget", "pairs"),
        **_estimates("accuracy_gain", (gain.accuracy_gain for gain in gains)),
    }


def _steps(analysis: Analysis) -> Columns:
    parts = [part for part in analysis.requirements for _ in part.by_steps]
    rows = [row for part in analysis.requirements for row in part.by_steps.items()]
    return {
        **_fields(parts, str, "family", "task", "arm"),
        **_axes(analysis, parts),
        "steps": pd.Series([steps for steps, _ in rows], dtype=int),
        **_estimates("samples", (need for _, need in rows)),
    }


def _scalings(analysis: Analysis) -> Columns:
    rows = [(fit, name, law) for fit in analysis.scalings for name, law in fit.laws.items()]
    fits, laws = [fit for fit, _, _ in rows], [law for _, _, law in rows]
    return {
        **_fields(fits, str, "family", "task", "arm", "axis"),
        **_axes(analysis, fits),
        "law": pd.Series([name for _, name, _ in rows], dtype=str),
        **_estimates("slope", (law.slope for law in laws)),
        **_fields(laws, float, "probability"),
        **_warnings(fits),
    }


def _generalisation(analysis: Analysis) -> Columns:
    found = analysis.generalisations
    parts = [each.named for each in found]
    return {
        **_fields(parts, str, "family", "task", "arm"),
        **_axes(analysis, parts),
        **_fields(found, str, "test", "outcome", "held_out"),
        **_estimates("samples", (part.estimate for part in parts)),
        **_estimates("usual_samples", (each.usual.estimate for each in found)),
    }


FRAMES: dict[str, Callable[[Analysis], Columns]] = {
    "requirements": _requirements,
    "verdicts": _verdicts,
    "comparisons": _comparisons,
    "gains": _gains,
    "steps": _steps,
    "scaling": _scalings,
    "generalisation": _generalisation,
}
"""By the name of the report's table. Whole columns are built, so that a frame without rows still has them."""


def _fields(items: Sequence[object], dtype: type, *names: str) -> Columns:
    return {name: pd.Series([getattr(item, name) for item in items], dtype=dtype) for name in names}


def _axes(analysis: Analysis, items: Sequence[Item]) -> Columns:
    names = dict.fromkeys(name for part in analysis.requirements for name in part.axes)
    return {
        AXIS_PREFIX + name: pd.Series([item.axes.get(name, math.nan) for item in items]) for name in names
    }


def _estimates(name: str, estimates: Iterable[Estimate | None]) -> Columns:
    """Bounds get columns of their own, so that none is averaged or plotted as if it were an estimate."""
    rows = [
        (each.value, each.low, each.high, None, None)
        if each.value is not None
        else (None, None, None, each.low, each.high)
        for each in (estimate or Estimate(None, None, None) for estimate in estimates)
    ]
    suffixes = ("", "_low", "_high", "_over", "_at_most")
    return {name + end: pd.Series([row[i] for row in rows], dtype=float) for i, end in enumerate(suffixes)}


def _warnings(items: Sequence[Requirement | Verdict | Scaling]) -> Columns:
    return {"warnings": pd.Series(["\n".join(item.warnings) for item in items], dtype=str)}
