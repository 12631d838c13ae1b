"""Reading and merging results tables."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from complab.errors import InputError
from complab.tables import values
from complab.tables.cells import Cells, as_text
from complab.tables.columns import (
    ACCURACY_AT_PREFIX,
    AXIS_PREFIX,
    IMPROVING,
    MIXED_PREFIX,
    OVERLAP,
    RECIPE,
    RUN_ID,
    SAMPLES_DIGEST,
    STATUS,
    SWEEP_CONSTANT,
    SWEEP_TARGET,
    TEST_PREFIX,
)
from complab.tables.gaps import refuse_gaps, refuse_pooling
from complab.tables.layout import Layout
from complab.tables.names import parse_name, read_names, spelling_key
from complab.tables.repeats import drop_repeats
from complab.tables.sources import load_cells

_ONE_PER_CURVE = {
    RECIPE: "has other settings in one source than in another. "
    "Analyse them apart, or make them arms of one experiment.",
    SAMPLES_DIGEST: "gave other samples in one source than in another, so its code or data differed. "
    "Analyse them apart, or run both with the same version of the task.",
}


def read_table(
    source: Path | pd.DataFrame, layout: Layout | None = None, name: str = "the data frame"
) -> pd.DataFrame:
    """The validated table: `complab.tables.columns.COLUMNS`, then the source's other columns.

    `name` is what messages call a data frame. What the table leaves unsaid raises one InputError that lists
    it all. After that, the first cell that is ambiguous or impossible raises one with its address.
    """
    cells, absent = load_cells(source, layout or Layout(), name)
    refuse_gaps(cells, absent)
    return drop_repeats(_parse(cells), cells)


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
    cells = Cells("the merged sources", columns, places)
    if len(frames) > 1:
        refuse_pooling(cells)
    table = _parse(cells)
    # Before repeats are dropped: runs on different samples can have the same id.
    _refuse_unlike_runs(table)
    return drop_repeats(table, cells)


def _refuse_unlike_runs(table: pd.DataFrame) -> None:
    """Runs with different settings or samples must not be pooled in one curve."""
    curve = ["family", "task", "arm", *(name for name in table if str(name).startswith(AXIS_PREFIX))]
    for name, problem in _ONE_PER_CURVE.items():
        if name in table:
            known = table[table[name].notna() & (table[name] != "")]
            distinct = known[[*curve, name]].astype(str).drop_duplicates()
            for row in distinct[distinct.duplicated(curve)].itertuples():
                raise InputError(f"task {row.task} in arm {row.arm} {problem}")


def _parse(cells: Cells) -> pd.DataFrame:
    _check_axis_names(cells)
    columns: dict[str, Any] = dict(read_names(cells))
    statuses = values.read_statuses(cells)
    columns["budget"] = values.read_integers(cells, "budget", least=1)
    columns["seed"] = values.read_seeds(cells)
    columns["accuracy"] = values.read_accuracies(cells)
    for name in cells.columns:
        if name not in columns:
            columns[name] = statuses if name == STATUS else _read_optional(cells, name)
    return pd.DataFrame(columns)


def _check_axis_names(cells: Cells) -> None:
    spellings: dict[str, str] = {}
    for name in cells.columns:
        if name.startswith(AXIS_PREFIX) and (other := spellings.setdefault(spelling_key(name), name)) != name:
            row = next((row for row, cell in enumerate(cells.column(name)) if cell), 0)
            raise cells.error(row, name, f"there is also an axis {other!r}. Spell them alike, or rename one.")


def _read_optional(cells: Cells, name: str) -> Any:
    if name == OVERLAP:
        return values.read_overlaps(cells)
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
    if name.startswith((MIXED_PREFIX, ACCURACY_AT_PREFIX, TEST_PREFIX)):
        return values.read_shares(cells, name)
    return values.read_other(cells.columns[name])
