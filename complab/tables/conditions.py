"""Finding the columns whose values are conditions of an experiment, so that their runs are not pooled.

Only values count, never a column's name. A condition is *planned*: its values meet at budget after budget,
where a measurement's drift with the budget or differ in every run. And accuracy *depends* on it, which it
does not on a host name that happens to alternate. A randomly searched setting has a test of its own.
"""

import shlex

import numpy as np
import pandas as pd
from scipy.special import fdtrc, ndtr

from complab import columns as c
from complab.errors import InputError
from complab.inputs.tabular import list_names
from complab.tables.cells import STATUSES

SIGNIFICANCE = 0.1
NOISE_FLOOR = 0.01
"""The least standard deviation of accuracy between runs, so that a trifling gap is never significant."""
_POINT = ["curve", "budget"]


def other_columns(table: pd.DataFrame) -> list[str]:
    """The columns that have no meaning of their own here."""
    known = {*c.NAMED, c.RECIPE, c.SAMPLES_DIGEST, "original seed"}
    # Without `stopped` beside it, `max_steps` is another trainer's fixed length, and so a setting.
    known -= set() if c.STOPPED in table else {c.MAX_STEPS}
    known -= {c.SUPPLY}  # in another trainer's table it may be a setting too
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
    runs = table[["budget", "accuracy"]].assign(curve=curve[table.index])
    searched, problems, warnings = _searched(table, curve), [], []
    for name in other_columns(table):
        column, quoted = table[name], shlex.quote(name)
        values = list(map(str, column.dropna().unique()))
        statuses = {STATUSES.get(value.lower()) for value in values}
        if None not in statuses and statuses - {"done"}:
            fix = f"If it is their status, add --column status={quoted}. If not, add --ignore {quoted}."
            problems.append(f"{source}: column {name!r} says that some runs did not finish. {fix}")
        readings = [column] if 1 < len(values) < len(table) else []
        # In a column with few values, an empty cell may also mean "as above" or "off".
        if column.hasnans and not is_merged and 2 * len(values) <= len(table):
            readings += [column.ffill(), column.map(str)]
        designs = [runs.assign(value=pd.factorize(reading)[0])[reading.notna()] for reading in readings]
        planned = list(filter(_is_planned, designs))
        flags = f"--column arm={quoted} or --column {shlex.quote(f'axis.{name}={name}')}"
        fix = f"({list_names(values, 4)}). If these are conditions, keep them apart with {flags}."
        is_index = column.dtype.kind == "i" and len(values) > 2
        if any(_matters(design, is_index) for design in planned) or name in searched:
            problems.append(
                f"{source}: column {name!r} splits a curve into runs of different accuracy {fix} If they "
                f"number repeats, add --column seed={quoted}. If they are the epochs of a log, use --last. "
                f"Only if they are results of a run or bookkeeping, add --ignore {quoted}."
            )
        elif planned or (column.dtype.kind == "O" and designs and _recurs(designs[0])):
            warnings.append(f"A curve pools runs that differ in {name!r} {fix}")
    if problems:
        raise InputError("\n".join(problems[:12]))
    return warnings


def _recurs(runs: pd.DataFrame) -> bool:
    """Whether some curve has several values, each in more than one run."""
    sizes = runs.groupby(["curve", "value"]).size().groupby("curve")
    return bool(((sizes.size() > 1) & (sizes.min() > 1)).any())


def _is_planned(runs: pd.DataFrame) -> bool:
    """Whether, at the budgets with several values, most runs belong to values that come back there.

    A value comes back if it is at most of those budgets, and either at nearly every budget of its curve
    or with its usual number of runs. An outcome such as "converged" instead shares out a budget's runs.
    """
    groups = runs.groupby([*_POINT, "value"]).size().reset_index(name="size")
    is_mixed = groups.duplicated(_POINT, keep=False)
    groups = groups.assign(mixed=groups["budget"].where(is_mixed), size_alone=groups["size"].mask(is_mixed))
    value, curve = groups.groupby(["curve", "value"]), groups.groupby("curve")
    is_frequent = 2 * value["mixed"].transform("count") > curve["mixed"].transform("nunique")
    is_everywhere = value["budget"].transform("count") > 0.8 * curve["budget"].transform("nunique")
    is_usual = groups["size"] == value["size_alone"].transform("last").fillna(
        value["size"].transform("median")
    )
    back = groups[is_frequent & (value["size"].transform("sum") > 1) & (is_everywhere | is_usual)]
    return bool(
        back["size"][back.duplicated(_POINT, keep=False)].sum() > 0.6 * groups["size"][is_mixed].sum()
    )


def _matters(runs: pd.DataFrame, is_index: bool) -> bool:
    """Whether F tests find gaps in accuracy between the values: consistent ones, or ones at some budgets.

    Without replicates any clear gap counts, unless the values may only number repeats (`is_index`).
    """
    runs = runs[runs.groupby(_POINT)["value"].transform("nunique") > 1]
    points = runs.groupby(_POINT)["accuracy"]
    runs = runs.assign(gap=runs["accuracy"] - points.transform("mean"))
    for scope in (["curve"], _POINT):
        groups = runs.groupby([*scope, "value"])["gap"]
        effects = groups.transform("mean")
        between_df = groups.ngroups - runs.groupby(scope).ngroups
        within_df = len(runs) - points.ngroups - between_df
        if within_df <= 0 and is_index:
            continue
        variance = max(((runs["gap"] - effects) ** 2).sum() / max(within_df, 1), NOISE_FLOOR**2)
        statistic = (effects**2).sum() / between_df / variance
        if fdtrc(between_df, within_df if within_df > 0 else 1e6, statistic) < SIGNIFICANCE:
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
