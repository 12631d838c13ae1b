"""A table as text, under our column names, that knows where each cell came from."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
import pandas as pd

from complab.errors import InputError

T = TypeVar("T")


@dataclass(frozen=True)
class Cells:
    source: str
    columns: dict[str, list[str]]
    places: list[str]
    """Each row's address for messages, such as `results.csv, line 7`."""
    headers: dict[str, str] = field(default_factory=dict)
    """The source's own name for a column, where it is not ours."""
    delimiter: str | None = None
    original_headers: list[str] = field(default_factory=list)
    """The headers as they were found, for messages."""
    percent: bool = False
    """Whether the user says that accuracies are percentages."""

    def column(self, name: str) -> list[str]:
        """The cells of a column. One that was left out reads as empty."""
        return self.columns.get(name) or [""] * len(self.places)

    def is_percent(self, name: str) -> bool:
        return self.percent or "%" in self.headers.get(name, "")

    def error(self, row: int, name: str, problem: str) -> InputError:
        return InputError(f"{self.places[row]}, column {self.headers.get(name, name)!r}: {problem}")

    def parse(self, name: str, parser: Callable[[str], T], cells: list[str] | None = None) -> list[T]:
        """`parser` over the stripped cells of a column. Its ValueError is given the cell's address."""
        cells = self.column(name) if cells is None else cells
        parsed: dict[str, T] = {}
        for cell in dict.fromkeys(cells):
            try:
                parsed[cell] = parser(cell.strip())
            except ValueError as error:
                raise self.error(cells.index(cell), name, f"{error}.") from None
        return [parsed[cell] for cell in cells]


def as_text(column: pd.Series) -> list[str]:
    """The cells as a file would hold them, so that frames and files pass the same checks."""
    # Widening float32 would turn 0.95 into 0.949999988, which misses a target of 0.95.
    is_narrow = str(column.dtype).lower() in ("float16", "float32")
    values = column.to_numpy(str(column.dtype).lower(), na_value=np.nan) if is_narrow else column.tolist()
    return [
        "" if is_empty else str(value).replace("\r\n", "\n").replace("\r", "\n")
        for value, is_empty in zip(values, column.isna().tolist(), strict=True)
    ]
