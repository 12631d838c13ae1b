"""The typed columns of a table: counts, accuracies, statuses, axes and the user's own."""

import math
import re
from dataclasses import replace
from decimal import Decimal
from functools import partial

import pandas as pd

from complab.errors import excerpt
from complab.tables import numbers
from complab.tables.cells import Cells
from complab.tables.columns import MISSING_STATUSES, OVERLAP, RUN_ID, STATUS
from complab.tables.names import check_spellings, parse_name

_STATUSES = {
    **dict.fromkeys(("done", "finished", "complete", "completed", "success", "succeeded", "ok"), "done"),
    **dict.fromkeys(("failed", "crashed", "killed", "preempted", "cancelled", "canceled", "error"), "failed"),
    **dict.fromkeys(("running", "preempting"), "running"),
    **dict.fromkeys(("waiting", "pending", "queued"), "waiting"),
    "diverged": "diverged",
    "": "done",
}
_FLAGS = {
    **dict.fromkeys(("true", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("false", "no", "n", "0", "0.0", "falsch", "faux", "falso"), False),
}
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}", re.ASCII)
_FLOAT = re.compile(r"-?((0|[1-9]\d{0,15})(\.\d+)?(e[-+]\d{2,3})?|inf)", re.ASCII)


def read_integers(cells: Cells, name: str, least: int | None = None) -> list[int]:
    mark = numbers.decimal_mark(cells.column(name))
    if mark is None:
        # The table's decimal mark shows that the other one groups thousands. It cannot show that
        # `20.000` is twenty: a count has no need of decimals, so that may be a column pasted in.
        table_mark = _table_mark(cells)
        mark = None if table_mark and table_mark in "".join(_ambiguous(cells, name)) else table_mark

    def parse(text: str) -> int:
        value = numbers.parse_integer(text, mark)
        if least is not None and value < least:
            raise ValueError(f"{excerpt(text)} is too small. Write a number of {least} or more")
        return value

    return cells.parse(name, parse)


def read_statuses(cells: Cells) -> list[str]:
    def parse(text: str) -> str:
        if text.lower() not in _STATUSES:
            known = ", ".join(dict.fromkeys(_STATUSES.values()))
            raise ValueError(f"{excerpt(text)} is not a status. Write one of {known}, or rename the column")
        return _STATUSES[text.lower()]

    return cells.parse(STATUS, parse)


def is_missing(cells: Cells) -> list[bool]:
    """Whether each run crashed or is unfinished."""
    return [_STATUSES.get(cell.strip().lower()) in MISSING_STATUSES for cell in cells.column(STATUS)]


def read_seeds(cells: Cells) -> pd.Series:
    """A run that has an id needs no seed. A table without either has one run at each budget."""
    has_id = [bool(cell.strip()) for cell in cells.column(RUN_ID)]
    default = "" if "seed" in cells.columns else "0"
    seeds = [
        cell.strip() or ("0" if named else default)
        for cell, named in zip(cells.column("seed"), has_id, strict=True)
    ]
    found = pd.Series(read_integers(replace(cells, columns={**cells.columns, "seed": seeds}), "seed"))
    unknown = [named and not cell.strip() for cell, named in zip(cells.column("seed"), has_id, strict=True)]
    return found.astype("Int64").mask(pd.Series(unknown)) if any(unknown) else found


def read_overlaps(cells: Cells) -> list[float]:
    """Unlike other measures, one that cannot be read is an error: leaving it out would hide a leak."""

    def parse(text: str) -> float:
        try:
            return numbers.parse_share(text, "%" in cells.headers.get(OVERLAP, ""))
        except ValueError:
            raise ValueError(
                f"{excerpt(text)} is not a share of test problems that were trained on. Write it like 0.05 "
                "or 5%, or add --ignore overlap if the column means something else"
            ) from None

    return cells.parse(OVERLAP, parse)


def read_shares(cells: Cells, name: str) -> list[float]:
    """Accuracies. What a crashed or unfinished run last logged is no result, so it is left out."""
    column = [
        "" if missing else cell for cell, missing in zip(cells.column(name), is_missing(cells), strict=True)
    ]
    is_percent = cells.is_percent(name)
    shares = cells.parse(name, partial(numbers.parse_share, is_percent=is_percent), column)
    bare = [row for row, cell in enumerate(column) if "%" not in cell and shares[row] > 0]
    if is_percent and bare and max(shares[row] for row in bare) <= 0.01:
        problem = f"{excerpt(column[bare[0]])} could be a share or a percentage, as no value is above 1."
        fix = "drop --percent" if cells.percent else "take it out of the header"
        raise cells.error(bare[0], name, f"{problem} Put % in the cells, or {fix}.")
    return shares


def read_accuracies(cells: Cells) -> list[float]:
    accuracies = read_shares(cells, "accuracy")
    for row, (accuracy, missing) in enumerate(zip(accuracies, is_missing(cells), strict=True)):
        if math.isnan(accuracy) and not missing:
            raise cells.error(
                row,
                "accuracy",
                "no value. Give one (0 for a run that diverged), remove the row, "
                f"or write failed, running or waiting in a column {STATUS!r}.",
            )
    return accuracies


def read_targets(cells: Cells, name: str) -> list[float]:
    return cells.parse(name, partial(numbers.parse_share, is_percent=False))


def read_optional_integers(cells: Cells, name: str) -> pd.Series:
    mark = _table_mark(cells)
    found = cells.parse(
        name, lambda text: None if numbers.is_blank(text) else numbers.parse_integer(text, mark)
    )
    return pd.Series(found, dtype="Int64")


def read_flags(cells: Cells, name: str) -> pd.Series:
    def parse(text: str) -> bool:
        if text.lower() not in _FLAGS and not numbers.is_blank(text):
            raise ValueError(f"{excerpt(text)} is not true or false. Write one of them, or leave it empty")
        return _FLAGS.get(text.lower(), False)

    return pd.Series(cells.parse(name, parse), dtype=bool)


def read_axis(cells: Cells, name: str) -> pd.Series:
    """Numbers if every value is one, so that 3 and 3.0 are one point. Otherwise names."""
    filled = {cell.strip() for cell in cells.column(name)} - {""}
    own_mark, table_mark = numbers.decimal_mark(filled), _table_mark(cells)
    # Among decimal points, `1,2` is a list of two values.
    is_list = own_mark == "," and table_mark == "."
    if is_list or not all(numbers.is_plain_number(cell) for cell in filled):
        names = [
            text.lower() if text.lower() in ("true", "false") else text
            for text in cells.parse(name, parse_name)
        ]
        check_spellings(cells, name, names)
        return text_column(names)
    mark = own_mark or table_mark
    values = cells.parse(name, lambda text: numbers.parse_number(text, mark) if text else Decimal("nan"))
    if all(value.is_finite() and abs(value) < 2**63 and value == int(value) for value in set(values)):
        return pd.Series([int(value) for value in values], dtype="int64")
    return pd.Series([float(value) for value in values], dtype="float64")


def read_other(column: list[str]) -> pd.Series:
    """A column that we only pass on. It becomes numbers only where that loses nothing, so not `007`."""
    distinct = set(column)
    if distinct <= {"True", "False"}:
        return pd.Series([cell == "True" for cell in column], dtype=bool)
    if all(_INTEGER.fullmatch(cell) for cell in distinct):
        return pd.Series([int(cell) for cell in column], dtype="int64")
    if all(_FLOAT.fullmatch(cell) for cell in distinct - {""}):
        return pd.Series([float(cell or "nan") for cell in column], dtype="float64")
    return text_column(column)


def text_column(column: list[str]) -> pd.Series:
    return pd.Series([cell or None for cell in column])


def _ambiguous(cells: Cells, name: str) -> list[str]:
    return [cell for cell in set(cells.column(name)) if re.search(r"\d[.,]\d{3}(?!\d)", cell)]


def _table_mark(cells: Cells) -> str | None:
    """The decimal mark of the accuracies. Failing that a point, unless semicolons hint at a comma."""
    marks = set(re.findall("[.,]", "".join(cells.column("accuracy"))))
    if marks:
        return marks.pop() if len(marks) == 1 else None
    return None if cells.delimiter == ";" else "."
