"""Reading and merging results tables."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from complab.errors import InputError
from complab.tables import values
from complab.tables.cells import Cells, as_text
from complab.tables.columns import (
    AXIS_PREFIX,
    IMPROVING,
    MIXED_PREFIX,
    RUN_ID,
    STATUS,
    SWEEP_CONSTANT,
    SWEEP_TARGET,
)
from complab.tables.names import parse_name, read_names, spelling_key
from complab.tables.repeats import drop_repeats
from complab.tables.sources import load_cells


def read_table(source: Path | pd.DataFrame, columns: Mapping[str, str] | None = None) -> pd.DataFrame:
    """The validated table: `complab.tables.columns.COLUMNS`, then the source's other columns.

    `columns` maps our names to the source's headers, as in `{"budget": "train_size", "axis.lr": "lr"}`.
    The first cell that is ambiguous, impossible or missing raises an InputError with its address.
    """
    return _validate(load_cells(source, columns or {}))


def merge_tables(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """One table from several that `read_table` gave. A run that is in two of them counts once."""
    frames = list(tables)
    if not frames:
        raise InputError("There are no tables to merge. Give at least one.")
    columns: dict[str, list[str]] = {name: [] for frame in frames for name in frame.columns}
    places: list[str] = []
    for number, frame in enumerate(frames, start=1):
        for name, column in columns.items():
            column += as_text(frame[name]) if name in frame else [""] * len(frame)
        places += [f"source {number}, run {row}" for row in range(1, len(frame) + 1)]
    return _validate(Cells(columns, places))


def _validate(cells: Cells) -> pd.DataFrame:
    _check_axis_names(cells)
    columns: dict[str, Any] = dict(read_names(cells))
    statuses = values.read_statuses(cells)
    columns["budget"] = values.read_integers(cells, "budget", least=1)
    # With one run at each budget the seeds do not matter. With more, `drop_repeats` asks for them.
    columns["seed"] = values.read_integers(cells, "seed") if "seed" in cells.columns else 0
    columns["accuracy"] = values.read_accuracies(cells, statuses)
    for name in cells.columns:
        if name not in columns:
            columns[name] = _read_optional(cells, name, statuses)
    return drop_repeats(pd.DataFrame(columns), cells)


def _check_axis_names(cells: Cells) -> None:
    spellings: dict[str, str] = {}
    for name in cells.columns:
        if name.startswith(AXIS_PREFIX) and (other := spellings.setdefault(spelling_key(name), name)) != name:
            row = next((row for row, cell in enumerate(cells.column(name)) if cell), 0)
            raise cells.error(row, name, f"there is also an axis {other!r}. Spell them alike, or rename one.")


def _read_optional(cells: Cells, name: str, statuses: list[str]) -> Any:
    if name == STATUS:
        return statuses
    if name == IMPROVING:
        return values.read_flags(cells, name)
    if name == RUN_ID:
        return values.text_column(cells.parse(name, parse_name))
    if name == SWEEP_TARGET:
        return values.read_targets(cells, name)
    if name == SWEEP_CONSTANT:
        return values.read_optional_integers(cells, name)
    if name.startswith(AXIS_PREFIX):
        return values.read_axis(cells, name)
    if name.startswith(MIXED_PREFIX):
        return values.read_shares(cells, name, statuses)
    return values.read_other(cells.columns[name])
