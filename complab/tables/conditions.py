"""Finding the columns whose values are conditions of an experiment, so that their runs are not pooled.

Only values count, never a column's name. A condition is *planned*: its values meet at budget after budget,
where a measurement's drift with the budget or differ in every run. And accuracy *depends* on it, which it
does not on a host name that happens to alternate. A randomly searched setting has a test of its own.
"""

import shlex
from collections import Counter, defaultdict
from statistics import mode

import numpy as np
import pandas as pd
from scipy.special import fdtrc, ndtr

from complab.errors import InputError
from complab.inputs.tabular import list_names
from complab.tables import columns as c
from complab.tables.cells import STATUSES

SIGNIFICANCE = 0.1
NOISE_FLOOR = 0.01
"""The least standard deviation of accuracy between runs, so that a trifling gap is never significant."""

_Curve = dict[int, dict[object, list[float]]]
"""Accuracies by budget and by the column's value."""


def other_columns(table: pd.DataFrame) -> list[str]:
    """The columns that have no meaning of their own here."""
    known = {*c.NAMED, c.RECIPE, c.SAMPLES_DIGEST, "original seed"}
    # Without `stopped` beside it, `max_steps` is another trainer's fixed length, and so a setting.
    known -= set() if c.STOPPED in table else {c.MAX_STEPS}
    return [
        name for name in table.columns if name not in known and not name.startswith((*c.PREFIXES, "aux."))
    ]


def check_conditions(table: pd.DataFrame, source: str, is_merged: bool = False) -> list[str]:
    """Refuse a table whose curves pool conditions. Return a warning for each doubtful column.

    In a table that `is_merged`, an empty cell only says that a source lacks the column.
    """
    table = table[table["accuracy"].notna()]
    curve = table.groupby(c.curve_columns(table.columns), dropna=False).ngroup()
    if c.RECIPE in table:
        # The recipe hashes all of a run's settings, so a curve that has one is checked by that instead.
        table = table[table[c.RECIPE].isna().groupby(curve).transform("any")]
    runs = list(zip(curve[table.index], table["budget"].tolist(), table["accuracy"].tolist(), strict=True))
    searched, problems, warnings = _searched(table, curve), [], []
    for name in other_columns(table):
        column, quoted = table[name], shlex.quote(name)
        values = list(map(str, column.dropna().unique()))
        statuses = {STATUSES.get(value.lower()) for value in values}
        if None not in statuses and statuses - {"done"}:
            fix = f"If it is their status, add --column status={quoted}. If not, add --ignore {quoted}."
            problems.append(f"{source}: column {name!r} says that some runs did not finish. {fix}")
        splits = [_split(runs, column)] if 1 < len(values) < len(table) else []
        if column.hasnans and not is_merged:  # an empty cell may also mean "as above" or "off"
            splits += [_split(runs, column.ffill()), _split(runs, column.map(str))]
        planned = list(filter(_is_planned, splits))
        flags = f"--column arm={quoted} or --column {shlex.quote(f'axis.{name}={name}')}"
        fix = f"({list_names(values, 4)}). If these are conditions, keep them apart with {flags}."
        is_index = column.dtype.kind == "i" and len(values) > 2
        if any(_matters(curves, is_index) for curves in planned) or name in searched:
            problems.append(
                f"{source}: column {name!r} splits a curve into runs of different accuracy {fix} If they "
                f"number repeats, add --column seed={quoted}. If they are the epochs of a log, use --last. "
                f"Only if they are results of a run or bookkeeping, add --ignore {quoted}."
            )
        elif planned or (column.dtype.kind == "O" and splits and any(map(_recurs, splits[0]))):
            warnings.append(f"A curve pools runs that differ in {name!r} {fix}")
    if problems:
        raise InputError("\n".join(problems[:12]))
    return warnings


def _split(runs: list[tuple[int, int, float]], column: pd.Series) -> list[_Curve]:
    curves: dict[int, _Curve] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for (curve, budget, accuracy), value, known in zip(runs, column.tolist(), column.notna(), strict=True):
        if known:
            curves[curve][budget][value].append(accuracy)
    return list(curves.values())


def _recurs(curve: _Curve) -> bool:
    """Whether the curve has several values, each in more than one run."""
    sizes = Counter(value for groups in curve.values() for value, runs in groups.items() for _ in runs)
    return len(sizes) > 1 and min(sizes.values()) > 1


def _is_planned(curves: list[_Curve]) -> bool:
    """Whether, at the budgets where values meet, most runs belong to values that come back there.

    A value comes back if it is at most of those budgets, and either at nearly every budget of its curve
    or with its usual number of runs. An outcome such as "converged" instead shares out a budget's runs.
    """
    planned = total = 0
    for curve in curves:
        mixed = [groups for groups in curve.values() if len(groups) > 1]
        meetings = Counter(value for groups in mixed for value in groups)
        sizes, alone = defaultdict(list), {}
        for groups in curve.values():
            for value, runs in groups.items():
                sizes[value].append(len(runs))
                if len(groups) == 1:
                    alone[value] = len(runs)
        usual = {
            value: alone.get(value, mode(own))
            for value, own in sizes.items()
            if sum(own) > 1 and 2 * meetings[value] > len(mixed)
        }
        for groups in mixed:
            regular = [
                len(runs)
                for value, runs in groups.items()
                if value in usual and (len(runs) == usual[value] or len(sizes[value]) > 0.8 * len(curve))
            ]
            planned += sum(regular) if len(regular) > 1 else 0
            total += sum(map(len, groups.values()))
    return planned > 0.6 * total


def _matters(curves: list[_Curve], is_index: bool) -> bool:
    """Whether F tests find gaps in accuracy between the values: consistent ones, or ones at some budgets.

    Without replicates any clear gap counts, unless the values may only number repeats (`is_index`).
    """
    gaps = pd.DataFrame(
        (number, budget, str(value), accuracy)
        for number, curve in enumerate(curves)
        for budget, groups in curve.items()
        for value, runs in groups.items()
        for accuracy in runs
        if len(groups) > 1
    ).set_axis(["curve", "budget", "value", "gap"], axis="columns")
    points = gaps.groupby(["curve", "budget"])["gap"]
    gaps["gap"] -= points.transform("mean")
    for scope in (["curve"], ["curve", "budget"]):
        groups = gaps.groupby([*scope, "value"])["gap"]
        means = groups.transform("mean")
        between_df = groups.ngroups - gaps.groupby(scope).ngroups
        within_df = len(gaps) - points.ngroups - between_df
        if within_df <= 0 and is_index:
            continue
        noise = max(((gaps["gap"] - means) ** 2).sum() / max(within_df, 1), NOISE_FLOOR**2)
        if (
            fdtrc(between_df, within_df if within_df > 0 else 1e6, (means**2).sum() / between_df / noise)
            < SIGNIFICANCE
        ):
            return True
    return False


def _searched(table: pd.DataFrame, curve: pd.Series) -> set[str]:
    """The columns of fractions that predict accuracy at a budget far better than along the curve.

    A randomly searched learning rate does. A loss follows accuracy along the curve too.
    """
    numbers = table[["accuracy", *other_columns(table)]].select_dtypes(float)
    correlations = []
    for groups in (numbers.groupby(curve), numbers.groupby([curve, table["budget"]])):
        ranks = (groups.rank() - (groups.transform("count") + 1) / 2).fillna(0).to_numpy()
        spreads = np.linalg.norm(ranks, axis=0).clip(min=1e-9)
        correlations.append(abs(ranks[:, 0] @ ranks) / spreads[0] / spreads)
    along, within = correlations
    chance = ndtr(-within * np.sqrt((numbers.count().to_numpy() - groups.ngroups).clip(min=0)))
    return set(numbers.columns[(within > along + 0.3) & (chance < 0.01 / len(numbers.columns))])
