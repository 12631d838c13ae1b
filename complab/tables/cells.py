"""The schema of the results table: how the text of each column becomes values, or a message."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from complab import columns as c
from complab.errors import InputError, excerpt

MAX_NAME_LENGTH = 200
NO_VALUE = {"", "-", "\u2013", "\u2014", "nan", "na", "n/a", "#n/a", "<na>", "none", "null"}
STATUSES = {
    **dict.fromkeys(("done", "", "finished", "complete", "completed", "success", "succeeded", "ok"), "done"),
    **dict.fromkeys(("failed", "crashed", "killed", "preempted", "cancelled", "canceled", "error"), "failed"),
    **dict.fromkeys(("running", "preempting"), "running"),
    **dict.fromkeys(("waiting", "pending", "queued"), "waiting"),
    "diverged": "diverged",
}
ROLES = {
    **dict.fromkeys(("subtask", "subtasks", "sub"), c.SUBTASK),
    **dict.fromkeys(("composed", "composedtask", "composite", "composition", "compositional"), c.COMPOSED),
    "": "",
}
_FLAGS = {
    **dict.fromkeys(("true", "yes", "y", "1", "1.0", "wahr", "vrai", "verdadero"), True),
    **dict.fromkeys(("false", "no", "n", "0", "0.0", "falsch", "faux", "falso", *NO_VALUE), False),
}
_NUMBER = re.compile(r"([-+]?(?:\d{1,40}\.?\d{0,60}|\.\d{1,60})(?:e[-+]?\d{1,3})?)\s?([kmb%]?)")
_THOUSANDS = {
    ".": re.compile(r"[1-9]\d{0,2}([,\s'\u2019_]\d{3})+(?=$|\.|\s?[kmb])"),
    ",": re.compile(r"[1-9]\d{0,2}([.\s'\u2019_]\d{3})+(?=$|,)"),
}
"""The whole part of a number with thousands separators, by decimal mark."""
_UNITS: dict[str, int | Decimal] = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "%": Decimal("0.01")}
_IF_TOTAL = "If the row is no run, but a total or units, remove it."


@dataclass
class Cells:
    """A table as stripped text under our column names. Each row's label is its position in `places`."""

    source: str
    text: pd.DataFrame
    places: list[str]
    """Addresses for messages, such as `results.csv, line 7`."""
    headers: dict[str, str] = field(default_factory=dict)
    """The source's own header for a column, where it is not ours."""
    percent: bool = False
    total: int | None = None
    delimiter: str | None = None

    def __contains__(self, name: str) -> bool:
        return name in self.text

    def __iter__(self) -> Iterator[str]:
        return iter(self.text.columns)

    def __getitem__(self, name: str) -> pd.Series:
        """The cells of a column. An absent column reads as empty."""
        return self.text[name] if name in self.text else pd.Series("", self.text.index, object)

    def error(self, row: Any, name: str, problem: str) -> InputError:
        return InputError(f"{self.places[row]}, column {self.headers.get(name, name)!r}: {problem}")

    def refuse(self, is_bad: pd.Series, name: str, problem: str) -> None:
        """Raise for the first bad row. `{cell}` in the problem stands for its text."""
        if is_bad.any():
            row: Any = is_bad.idxmax()
            raise self.error(row, name, problem.replace("{cell}", excerpt(self[name][row]), 1))

    def parse(self, name: str, parser: Callable[[str], Any], dtype: Any = None) -> pd.Series:
        """Apply `parser` to a column, and add the cell's address to its ValueError."""
        cells, parsed = self[name].tolist(), {}
        for cell in dict.fromkeys(cells):
            try:
                parsed[cell] = parser(cell)
            except ValueError as error:
                raise self.error(self.text.index[cells.index(cell)], name, f"{error}.") from None
        return pd.Series([parsed[cell] for cell in cells], self.text.index, dtype)

    def decimal_mark(self, name: str) -> str:
        """The decimal mark under which most of a column's cells are numbers. In a tie, the accuracies'."""
        accuracies = "".join(self["accuracy"].tolist())
        is_comma = "," in accuracies or (self.delimiter == ";" and "." not in accuracies)
        marked = self[name][self[name].str.contains("[.,]")]
        return max(",." if is_comma else ".,", key=lambda mark: _as_floats(marked, mark).count())

    def numbers(self, name: str) -> pd.Series:
        """A column as floats, with NaN for each cell that is no number."""
        return _as_floats(self[name], self.decimal_mark(name))


def as_text(column: pd.Series) -> list[str]:
    """The cells as a file would hold them, so that DataFrames and files pass the same checks."""
    # Widening float32 would turn 0.95 into 0.949999988, which misses a target of 0.95.
    dtype = str(column.dtype).lower().removesuffix("[pyarrow]")
    narrow = {"float16": "float16", "float32": "float32", "float": "float32"}.get(dtype)
    values = column.to_numpy(narrow, na_value=np.nan) if narrow else column.tolist()
    return [
        "" if is_empty else str(value).replace("\r\n", "\n").replace("\r", "\n")
        for value, is_empty in zip(values, column.isna().tolist(), strict=True)
    ]


def read_column(cells: Cells, name: str) -> pd.Series:
    """The values of any column but `family`, `task`, `role` and `arm`."""
    if name == "budget":
        return _read_budgets(cells)
    if name == "seed":
        # A run that has an id needs no seed. A table without either has one run at each budget.
        seeds, unnamed = _read_counts(cells, name), cells[c.RUN_ID] == ""
        cells.refuse(seeds.isna() & unnamed & (name in cells), name, f"no value. Give one. {_IF_TOTAL}")
        seeds = seeds.mask(seeds.isna() & unnamed, 0)
        return seeds if seeds.hasnans else seeds.astype("int64")
    if c.is_share(name):
        return _read_shares(cells, name)
    if name in (c.SWEEP_TARGET, c.TRAIN_TARGET):
        return cells.parse(name, parse_share, float)
    if name == c.SWEEP_CONSTANT:
        return _read_counts(cells, name)
    if name == c.STATUS:
        return cells.parse(name, lambda text: parse_word(text, STATUSES, "a status"))
    if name == c.IMPROVING:
        return cells.parse(name, lambda text: parse_word(text, _FLAGS, "true or false"), bool)
    if name == c.FIRST_STAGE_CUT:
        return cells.parse(name, lambda text: int(parse_word(text, _FLAGS, "1 or 0")) if text else math.nan)
    if name == c.RUN_ID:
        return cells.parse(name, lambda text: parse_name(text) or None)
    if name.startswith(c.AXIS_PREFIX):
        return _read_axis(cells, name)
    # No N* depends on these, and in someone else's table they may mean something else.
    if name in c.COUNTS and cells.numbers(name).isna().equals(cells[name].str.lower().isin(NO_VALUE)):
        return _integers_if_whole(cells.numbers(name))
    if name.startswith("aux."):
        with suppress(InputError):
            return _read_shares(cells, name)
    return _read_other(cells, name)


def parse_name(text: str) -> str:
    if len(text) > MAX_NAME_LENGTH:
        raise ValueError(f"{excerpt(text)} is over {MAX_NAME_LENGTH} characters long. Shorten it")
    if re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", text):
        raise ValueError(f"{excerpt(text)} contains a line break or control character. Remove it")
    return unicodedata.normalize("NFC", text)


def parse_word(text: str, words: dict[str, Any], kind: str) -> Any:
    for spelling in (text.lower(), re.sub(r"[-_]", "", c.spelling_key(text))):
        if spelling in words:
            return words[spelling]
    choices = ", ".join(str(word).lower() for word in dict.fromkeys(words.values()) if word != "")
    raise ValueError(f"{excerpt(text)} is not {kind}. Write one of {choices}, or --ignore the column")


def check_spellings(cells: Cells, name: str, names: pd.Series, scopes: Iterable[str] | None = None) -> None:
    """Refuse two spellings of one name, which would split a curve in two."""
    keys = names.map({text: c.spelling_key(text) for text in set(names)})
    first = names.groupby([keys] if scopes is None else [scopes, keys]).transform("first")
    for row in names.index[names != first][:1]:
        problem = f"{excerpt(names[row])} is nearly the same as {excerpt(first[row])}"
        raise cells.error(row, name, f"{problem}. Spell them alike, or give them clearly different names.")


def parse_number(text: str, mark: str) -> Decimal:
    """A number with the decimal mark `mark`, optional thousands separators, and a unit such as `k` or `%`."""
    plain = text.lower()
    if whole := _THOUSANDS[mark].match(plain):
        plain = re.sub(r"\D", "", whole[0]) + plain[whole.end() :]
    number = _NUMBER.fullmatch(plain.replace(mark, "."))
    if not number or (mark == "," and "." in plain):
        raise ValueError(f"{excerpt(text)} is not a number. Write it like 2000 or 0{mark}95")
    return Decimal(number[1]) * _UNITS[number[2]]


def parse_share(text: str, is_percent: bool = False) -> float:
    """A share from 0 to 1, or NaN for none. `is_percent` gives the unit of a bare number."""
    if text.lower() in NO_VALUE:
        return math.nan
    # No share reaches a thousand, so a lone mark is always the decimal one.
    number = parse_number(text, "," if "," in text else ".")
    if is_percent and "%" not in text:
        number /= 100
    if not 0 <= number <= 1:
        raise ValueError(f"{excerpt(text)} is not a share from 0 to 1, or from 0% to 100%")
    return float(abs(number))


def _as_floats(column: pd.Series, mark: str) -> pd.Series:
    numbers = {}
    for cell in set(column.tolist()):
        with suppress(ValueError):
            numbers[cell] = float(parse_number(cell, mark))
    return column.map(numbers).astype(float)


def _integers_if_whole(numbers: pd.Series) -> pd.Series:
    return numbers.astype("int64") if ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all() else numbers


def _read_counts(cells: Cells, name: str, fix: str = "") -> pd.Series:
    mark = cells.decimal_mark(name)
    # A count needs no decimals, so `20.000` is twenty only beside a cell such as `2000.000`.
    has_decimals = cells[name].str.fullmatch(rf"\d{{4,}}[{mark}]\d{{3}}").any()

    def parse(text: str) -> int | None:
        if text.lower() in NO_VALUE:
            return None
        if not has_decimals and re.fullmatch(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}", text):
            small, large = float(text.replace(mark, ".")), text.replace(mark, "")
            raise ValueError(f"{excerpt(text)} could mean {small:g} or {large}. Write the one that you mean")
        number = parse_number(text, mark)
        if "%" in text or number != number.to_integral_value() or abs(number) >= 2**63:
            raise ValueError(f"{excerpt(text)} is not a whole number below 2^63, like 2000 or 2k{fix}")
        return int(number)

    return cells.parse(name, parse, "Int64")


def _read_budgets(cells: Cells) -> pd.Series:
    is_percent = "%" in cells.headers.get("budget", "")
    fix = "If budgets are shares of N samples, add --total N"
    if cells.total is None:
        cells.refuse((cells["budget"] != "") & is_percent, "budget", f"the header says percent. {fix}.")
        budgets = _read_counts(cells, "budget", f". {fix}")
    else:
        budgets = (cells.total * cells.parse("budget", lambda text: parse_share(text, is_percent))).round()
    cells.refuse(budgets.isna(), "budget", f"no value. Give the number of training samples. {_IF_TOTAL}")
    cells.refuse(budgets < 1, "budget", "{cell} is less than one sample. Correct it, or remove the row.")
    return budgets.astype("int64")


def _read_shares(cells: Cells, name: str) -> pd.Series:
    # What a crashed or unfinished run last logged is no result.
    finished = ~read_column(cells, c.STATUS).isin(c.MISSING_STATUSES)
    cells = replace(cells, text=cells[name][finished].to_frame(name))
    is_percent = cells.percent or "%" in cells.headers.get(name, "")
    bare = pd.to_numeric(cells[name].str.replace(",", "."), errors="coerce")
    if is_percent and 0 < bare.max() <= 1:
        # No run scores at most 1% on these and more than that on its test set.
        is_percent = name not in (c.TRAIN_ACCURACY, c.VALIDATION_ACCURACY)
        fix = "drop --percent" if name == "accuracy" else "write percentages in every accuracy column"
        problem = f"{{cell}} could be a share or a percentage, as none is above 1. Add % to each, or {fix}."
        cells.refuse((bare > 0) & is_percent, name, problem)
    fix = "If all accuracies are percentages, add --percent. Else write it like 0.95 or 95%."
    cells.refuse((bare > 1) & (bare <= 100) & (not is_percent), name, f"{{cell}} is more than 1. {fix}")
    shares = cells.parse(name, lambda text: parse_share(text, is_percent), float)
    cells.refuse(
        shares.isna() & (name == "accuracy"),
        name,
        "no value. If the table is a log with a row per epoch or step, add --last COLUMN. Else give a value "
        "(0 for a run that diverged), or write failed, running or waiting in a column 'status'.",
    )
    return shares.reindex(finished.index)


def _read_axis(cells: Cells, name: str) -> pd.Series:
    """An axis as numbers, so that 3 and 3.0 are one point, or as names if any value is like `28m`."""
    numbers = cells.numbers(name)
    # Among decimal points, `1,2` is a list.
    is_list = cells.decimal_mark(name) == "," and cells["accuracy"].str.contains(".", regex=False).any()
    if numbers.isna().equals(cells[name] == "") and not (
        is_list or cells[name].str.contains("[kmbKMB%]").any()
    ):
        return _integers_if_whole(numbers)
    names = cells.parse(name, parse_name)
    names = names.mask(names.str.lower().isin(["true", "false"]), names.str.lower())
    check_spellings(cells, name, names)
    return names.where(names != "")


def _read_other(cells: Cells, name: str) -> pd.Series:
    """A column that is only passed on. It becomes numbers where that loses nothing, so not `007`."""
    distinct = set(cells[name].tolist())
    if distinct <= {"True", "False"}:
        return cells[name] == "True"
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", cell) for cell in distinct):
        return cells.parse(name, int)
    if all(re.fullmatch(r"(?a)|-?((0|[1-9]\d{0,15})(\.\d+)?(e[-+]\d{2,3})?|inf)", cell) for cell in distinct):
        return cells.parse(name, lambda text: float(text or "nan"))
    return cells.parse(name, lambda text: text or None)
