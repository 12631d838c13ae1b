"""Finding a row of totals or averages, which would otherwise pass for a run or a sample."""

import re
from collections.abc import Sequence
from decimal import Decimal

from complab.errors import InputError, excerpt
from complab.tables.numbers import parse_number

_TOTAL = re.compile(r"(grand |sub-? ?)?totals?|gesamt(summe|ergebnis)?|totale|totaal|合计|合計")
_SUMMARY = re.compile(
    rf"{_TOTAL.pattern}|.+ total|total .+|sum|summe|somme|suma|mean|average|avg|median|std|count|overall|all"
)
_LABEL_WITHIN_COLUMNS = 5
_MOST_CANDIDATES = 5


def refuse_totals(rows: Sequence[Sequence[str]], places: Sequence[str]) -> None:
    """A label alone proves little, since a task may be called `sum`. So it takes a second sign."""
    labelled = [
        (row, column)
        for column, cells in zip(range(_LABEL_WITHIN_COLUMNS), zip(*rows, strict=True), strict=False)
        for row in _lone_labels(cells)
        if row >= 2
    ]
    for row, column in labelled[:_MOST_CANDIDATES]:
        above, label = list(zip(*rows[:row], strict=True)), rows[row][column]
        has_gap = any(
            not cell.strip() and all(map(str.strip, cells))
            for cell, cells in zip(rows[row], above, strict=True)
        )
        is_total = _TOTAL.fullmatch(_plain(label)) and not _is_word_list(above[column])
        if is_total or has_gap or 2 * _summed(rows[row], above) >= max(1, _count_numbers(rows[row])):
            raise _error(places[row], f"the row {excerpt(label.strip())}")
    filled = sum(bool(cell.strip()) for cell in rows[-1]) if len(rows) > 3 else 0
    if 2 <= filled == _count_numbers(rows[-1]) < len(rows[-1]):
        above = list(zip(*rows[:-1], strict=True))
        if _summed(rows[-1], above) == filled:
            raise _error(places[-1], "the last row")


def _error(place: str, row: str) -> InputError:
    return InputError(
        f"{place}: {row} looks like a total or an average of the rows above. Remove it. "
        "If it is data, move it to the top."
    )


def _plain(cell: str) -> str:
    return cell.strip(" :*.\xa0").casefold()


def _lone_labels(cells: Sequence[str]) -> list[int]:
    labels = {cell for cell in set(cells) if len(cell) <= 40 and _SUMMARY.fullmatch(_plain(cell))}
    # Many such cells are the column's content, as prompts that end in "in total" are.
    if len(labels) > max(3, len(cells) / 3) or len(labels) > 100:
        return []
    return sorted(cells.index(label) for label in labels if cells.count(label) == 1)


def _is_word_list(cells: Sequence[str]) -> bool:
    """Among prompts that are single words, `total` is one more."""
    return len({cell for cell in cells if cell.strip().isalpha()}) > 0.8 * len(cells)


def _number(cell: str) -> Decimal | None:
    try:
        return parse_number(cell.strip(), ".")
    except ValueError:
        return None


def _count_numbers(cells: Sequence[str]) -> int:
    return sum(_number(cell) is not None for cell in cells)


def _summed(cells: Sequence[str], above: Sequence[Sequence[str]]) -> int:
    """How many of the cells are the sum or the mean of their column, to the digits that they show."""
    count = 0
    for cell, column in zip(cells, above, strict=True):
        if (shown := _number(cell)) is None:
            continue
        numbers = [number for number in map(_number, column) if number is not None]
        if len(set(numbers)) > 1:
            total, rounding = sum(numbers, Decimal(0)), Decimal(5).scaleb(int(shown.as_tuple().exponent) - 1)
            # A short number such as 1 is near the mean of too many columns to go by its rounding alone.
            slack = min(max(rounding, abs(shown) / 10**9), abs(shown) / 20)
            count += min(abs(shown - total), abs(shown - total / len(numbers))) <= slack
    return count
