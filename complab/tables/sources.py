"""From a file or a data frame to cells under our column names."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from complab.errors import InputError, excerpt, suggest
from complab.tables.cells import Cells, as_text
from complab.tables.columns import AXIS_PREFIX, FORMAT_VERSION, MIXED_PREFIX, NAMED, RECIPE, RUN_ID, STATUS
from complab.tables.damage import refuse_merged_cells, refuse_split_numbers
from complab.tables.delimited import check_size, header_key, match_header, read_records
from complab.tables.formulas import unguard
from complab.tables.layout import Layout
from complab.tables.names import complete_names
from complab.tables.totals import refuse_totals

VERSION_COLUMN = "format_version"

_REQUIRED = ("budget", "accuracy")
_KEPT_WHEN_MAPPED = ("task", *_REQUIRED)
_PREFIXES = (AXIS_PREFIX, MIXED_PREFIX)
_WANDB_STATUS, _WANDB_NAME = "State", "Name"
_PERCENT_HEADER = re.compile(r"accuracy[(\[]?%[)\]]?")


def load_cells(source: Path | pd.DataFrame, layout: Layout, name: str) -> tuple[Cells, dict[str, str]]:
    """The cells, and by our name each header that is needed but absent."""
    headers = _under_our_names(layout.columns, "--column")
    fill = _under_our_names(layout.fill, "--fill")
    # A header mapped to two of our names is asked for once, in one spelling.
    spellings = {header_key(theirs): theirs for theirs in (*headers.values(), *NAMED)}
    headers = {ours: spellings[header_key(theirs)] for ours, theirs in headers.items()}
    wanted = [
        *(ours for ours in (*NAMED, _WANDB_STATUS, VERSION_COLUMN) if ours not in headers),
        *headers.values(),
    ]
    is_frame = isinstance(source, pd.DataFrame)
    found = (
        _frame_cells(source, name, wanted)
        if isinstance(source, pd.DataFrame)
        else _file_cells(Path(source), wanted)
    )
    is_ours = VERSION_COLUMN in found.columns
    cells = _without(_undo_our_format(found), layout, headers)
    headers = _implied_headers(cells, headers) | headers
    absent = {ours: ours for ours in _REQUIRED if ours not in (*cells.columns, *headers, *fill)}
    absent |= {ours: theirs for ours, theirs in headers.items() if theirs not in cells.columns}
    cells = _rename(cells, {ours: theirs for ours, theirs in headers.items() if ours not in absent})
    if found.delimiter == ",":
        refuse_split_numbers(found.columns, cells)
    filled = {
        ours: [cell if cell.strip() else value for cell in cells.column(ours)] for ours, value in fill.items()
    }
    cells = replace(cells, columns=cells.columns | filled, percent=layout.percent and not is_ours)
    refuse_merged_cells(cells)
    if layout.distinct_runs and not is_ours:
        cells = _as_distinct_runs(cells)
    return complete_names(cells, layout.composed, "task" if is_frame else Path(cells.source).stem), absent


def _without(cells: Cells, layout: Layout, headers: Mapping[str, str]) -> Cells:
    ignored = set(map(header_key, layout.ignore)) - set(map(header_key, headers.values()))
    kept = {name: column for name, column in cells.columns.items() if header_key(name) not in ignored}
    return replace(cells, columns=kept)


def _implied_headers(cells: Cells, headers: Mapping[str, str]) -> dict[str, str]:
    """Other people's names for our columns, where they can mean nothing else."""
    free = {name: column for name, column in cells.columns.items() if name not in headers.values()}
    taken = {*cells.columns, *headers}
    implied = {}
    if _WANDB_STATUS in free:
        implied[STATUS] = _WANDB_STATUS
    for name, column in free.items():
        if _PERCENT_HEADER.fullmatch(header_key(name)):
            implied["accuracy"] = name
        is_id = header_key(name) == "id" or (name == _WANDB_NAME and STATUS in implied)
        if is_id and "seed" not in taken and len(set(column) - {""}) == len(column):
            implied[RUN_ID] = name
    return {ours: theirs for ours, theirs in implied.items() if ours not in taken}


def _as_distinct_runs(cells: Cells) -> Cells:
    """The ids hash the table, so that they differ between sources, and a source given twice counts once."""
    digest = hashlib.sha256(repr(cells.columns).encode()).hexdigest()[:8]
    ids = [cell.strip() or f"{digest}-{row}" for row, cell in enumerate(cells.column(RUN_ID), start=1)]
    columns = {"original seed" if name == "seed" else name: column for name, column in cells.columns.items()}
    return replace(cells, columns=columns | {RUN_ID: ids})


def _under_our_names(mapping: Mapping[str, object], flag: str) -> dict[str, str]:
    named = {header_key(name): name for name in NAMED}
    found = {}
    for key, value in mapping.items():
        ours = named.get(header_key(str(key))) or _prefixed(str(key).strip())
        if ours is None:
            fix = suggest(str(key), [*NAMED, *(f"{prefix}NAME" for prefix in _PREFIXES)])
            raise InputError(f"{flag} {key}={value}: our name comes first, and {key!r} is not one. {fix}")
        if value is None or not header_key(str(value)):
            raise InputError(f"{flag} {key}=: something must follow the `=`, as in {flag} task=name.")
        found[ours] = str(value).strip()
    return found


def _prefixed(name: str) -> str | None:
    for prefix in _PREFIXES:
        if name.lower().startswith(prefix) and name[len(prefix) :].strip():
            return prefix + name[len(prefix) :].strip()
    return None


def _file_cells(path: Path, wanted: list[str]) -> Cells:
    sheet = read_records(path, (), wanted)
    columns = {name: [record.cells[name] for record in sheet.records] for name in sheet.header}
    places = [f"{path}, line {record.line}" for record in sheet.records]
    return Cells(str(path), columns, places, {}, sheet.delimiter, sheet.header)


def _frame_cells(frame: pd.DataFrame, source: str, wanted: list[str]) -> Cells:
    check_size(source, *frame.shape)
    positions = match_header([str(name) for name in frame.columns], source, (), wanted)
    if frame.empty:
        raise InputError(f"{source}: there are no rows. Add at least one.")
    columns = {name: as_text(frame.iloc[:, position]) for name, position in positions.items()}
    labels = frame.index if frame.index.is_unique else range(len(frame))
    places = [f"{source}, row {label}" for label in labels]
    if RECIPE not in columns:
        refuse_totals(list(zip(map(str, frame.index), *columns.values(), strict=True)), places)
    return Cells(source, columns, places, original_headers=list(columns))


def _undo_our_format(cells: Cells) -> Cells:
    """Check the version of a table that `write_table` wrote, and take back what it added."""
    if VERSION_COLUMN not in cells.columns:
        return cells
    cells.parse(VERSION_COLUMN, _check_version)
    columns = {
        unguard(name): [unguard(cell) for cell in column]
        for name, column in cells.columns.items()
        if name != VERSION_COLUMN
    }
    return replace(cells, columns=columns)


def _check_version(text: str) -> None:
    # Rows that someone added by hand have no version.
    number = text.removesuffix(".0") or str(FORMAT_VERSION)
    if not (number.isascii() and number.isdigit() and len(number) < 10):
        raise ValueError(f"{excerpt(text)} is not a format version. Write {FORMAT_VERSION}")
    if int(number) > FORMAT_VERSION:
        raise ValueError(
            f"the table has format {number}, and this complab reads up to {FORMAT_VERSION}. Upgrade complab"
        )


def _rename(cells: Cells, headers: dict[str, str]) -> Cells:
    columns = {ours: cells.columns[theirs] for ours, theirs in headers.items()}
    for theirs, column in cells.columns.items():
        # `--column axis.size=budget` must not take the budget away.
        if theirs in headers.values() and (theirs not in _KEPT_WHEN_MAPPED or theirs in headers):
            continue
        name = _prefixed(theirs) or theirs
        is_displaced = name in columns or any(header_key(name) == header_key(ours) for ours in headers)
        columns[f"original {theirs}" if is_displaced else name] = column
    return replace(cells, columns=columns, headers=headers)
