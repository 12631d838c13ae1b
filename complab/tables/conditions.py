"""Finding the columns that split a curve into conditions, whose runs must not be pooled."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from complab.tables.cells import Cells
from complab.tables.columns import (
    ACCURACY_AT_PREFIX,
    AXIS_PREFIX,
    FIRST_STAGE,
    FIRST_STAGE_CUT,
    MAX_STEPS,
    MEASURES,
    MIXED_PREFIX,
    NAMED,
    RECIPE,
    SAMPLES_DIGEST,
    STOPPED,
    TEST_PREFIX,
)
from complab.tables.numbers import is_blank
from complab.tables.values import is_missing


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"\b({'|'.join(pattern.split())})\b")


REPEAT = _words(r"seeds? trial repeat repetition rep replicate fold run random.state")
_BOOKKEEPING = _words(
    r"""time timestamp date created updated runtime duration elapsed host hostname node gpus? cpus? cuda
    (?<!per.)device hardware os python user username author notes? comments? remarks? description tags?
    sweep job slurm commit git compiled seeds? fold trial replicate
    converged success passed solved stopped stop diverged grokked fitted"""
)
_MEASUREMENT = _words(
    r"""loss acc accuracy f1 auc recall score errors? correct mse ppl perplexity std mean step epoch best
    last final seconds? secs? minutes hours ms memory norm flos flops tokens throughput speed
    restarts evaluations index unnamed"""
)
_SETTING = _words(
    r"""method model architecture arch algorithm algo approach variant condition treatment strategy task
    dataset optimi[sz]er format lr learning.rate weight.decay dropout batch.size layers depth width hidden"""
)
_LOCATION = _words("path dir file checkpoint url id")
_DECIMAL = re.compile(r"\s*[-+]?(inf|[\d.,]+(e[-+]?\d+)?) ?%?\s*", re.IGNORECASE)
_RECURRING_SHARE = 0.75
_NEVER_CONDITIONS = (*NAMED, RECIPE, SAMPLES_DIGEST, FIRST_STAGE, FIRST_STAGE_CUT, *MEASURES)


def header_words(header: str) -> str:
    """`trainSize` and `train_size` as `train size`."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*(?![a-z])", header)).lower()


def curve_rows(cells: Cells) -> list[list[int]]:
    """The finished runs of each curve."""
    names = ["family", "task", "arm", *(name for name in cells.columns if name.startswith(AXIS_PREFIX))]
    curves = defaultdict(list)
    keys = zip(*(map(str.strip, cells.column(name)) for name in names), strict=True)
    for row, (key, missing) in enumerate(zip(keys, is_missing(cells), strict=True)):
        if not missing:
            curves[key].append(row)
    return list(curves.values())


def find_conditions(cells: Cells, is_merged: bool = False) -> dict[str, list[str]]:
    """Such columns, each with its values on a curve that it splits.

    In a table that `is_merged`, an empty cell only says that a source lacks the column.
    """
    budgets, recipes = cells.column("budget"), cells.column(RECIPE)
    # The recipe hashes all of a run's settings, so a curve that has one is checked by that instead.
    curves = [rows for rows in curve_rows(cells) if not all(recipes[row] for row in rows)]
    found = {}
    for header, column in cells.columns.items():
        if header in _NEVER_CONDITIONS or header.startswith(
            (AXIS_PREFIX, MIXED_PREFIX, ACCURACY_AT_PREFIX, TEST_PREFIX)
        ):
            continue
        # Without `stopped` beside it, `max_steps` is another trainer's fixed length, and so a setting.
        if header == MAX_STEPS and STOPPED in cells.columns:
            continue
        words, distinct = header_words(header.rpartition(".")[2]), set(column)
        if not curves or len(distinct) < 2 or _BOOKKEEPING.search(words):
            continue
        is_numeric = all(_DECIMAL.fullmatch(cell) or is_blank(cell) for cell in distinct)
        # W&B's own counters start with an underscore, and logged metrics are named like `train/loss`.
        if is_numeric and (_MEASUREMENT.search(words) or REPEAT.search(words) or re.search("^_|/", header)):
            continue
        is_setting = bool(_SETTING.search(words)) and not _LOCATION.search(words)
        if len(distinct) == len(column) and not is_setting:
            continue
        for values in _readings([cell.strip() for cell in column], is_numeric, is_merged):
            split = (_split(rows, values, budgets, is_numeric, is_setting) for rows in curves)
            if conditions := next(filter(None, split), None):
                found[header] = conditions
                break
    return found


def _readings(column: list[str], is_numeric: bool, is_merged: bool) -> Iterator[list[str | None]]:
    """An empty cell may mean no value, "as above" or "off"."""
    values = [cell or None for cell in column]
    yield values
    if "" in column and not is_merged:
        yield [cell or None for cell in accumulate(column, _as_above)]
        if not is_numeric:
            yield list(column)


def _as_above(above: str, cell: str) -> str:
    return cell or above


def _split(
    rows: list[int], values: list[str | None], budgets: list[str], is_numeric: bool, is_setting: bool
) -> list[str]:
    """The values on one curve, if they are conditions."""
    budgets_of = defaultdict(list)
    for row in rows:
        if (value := values[row]) is not None:
            budgets_of[value].append(budgets[row])
    if len(budgets_of) < 2:
        return []
    groups = list(budgets_of.values())
    # A value that depends only on the budget, as a batch size may, does not split the runs of any budget.
    share_a_budget = sum(len(set(group)) for group in groups) > len(set().union(*groups))
    if is_setting and (share_a_budget or not is_numeric):
        return list(budgets_of)
    # A condition's values recur at several budgets, whereas names and measurements differ in every run.
    spanning = [group for group in groups if len(set(group)) > 1]
    is_strict = is_numeric or "" in budgets_of
    recurring = spanning if is_strict else [group for group in groups if len(group) > 1]
    covers = sum(map(len, recurring)) >= _RECURRING_SHARE * sum(map(len, groups))
    return list(budgets_of) if share_a_budget and spanning and len(recurring) > 1 and covers else []
