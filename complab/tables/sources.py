"""From a file or a data frame to cells under our column names."""

import re
from collections.abc import Mapping
from difflib import get_close_matches
from pathlib import Path

import pandas as pd

from complab.errors import InputError, excerpt, suggest
from complab.tables.cells import Cells, as_text
from complab.tables.columns import (
    AXIS_PREFIX,
    COLUMNS,
    FORMAT_VERSION,
    IMPROVING,
    MIXED_PREFIX,
    RUN_ID,
    STATUS,
    SWEEP_CONSTANT,
    SWEEP_TARGET,
)
from complab.tables.delimited import MissingColumnError, check_size, header_key, match_header, read_records
from complab.tables.formulas import unguard

VERSION_COLUMN = "format_version"

_REQUIRED = ("task", "budget", "accuracy")
_NAMED = (*COLUMNS, STATUS, IMPROVING, RUN_ID, SWEEP_TARGET, SWEEP_CONSTANT)
_PREFIXES = (AXIS_PREFIX, MIXED_PREFIX)
_WANDB_STATUS = "State"
_NEAR_MISSES = {"arms": "arm", "armname": "arm", "statuses": STATUS, "runstatus": STATUS}
_NEARLY_AXIS = re.compile(r"(?:axes[._:/ ]|axis[_:/ ])\s*(.+)", re.IGNORECASE)
_PERCENT_HEADER = re.compile(r"accuracy[(\[]?%[)\]]?")


def load_cells(source: Path | pd.DataFrame, mapping: Mapping[str, str]) -> Cells:
    headers = _check_mapping(mapping)
    # A header mapped to two of our names is asked for once, in one spelling.
    spellings = {header_key(theirs): theirs for theirs in (*_REQUIRED, *headers.values())}
    headers = {ours: spellings[header_key(theirs)] for ours, theirs in headers.items()}
    required = [spellings[header_key(headers.get(name, name))] for name in (*_REQUIRED, *headers)]
    optional = [name for name in (*_NAMED, _WANDB_STATUS, VERSION_COLUMN) if name not in headers]
    try:
        if isinstance(source, pd.DataFrame):
            cells = _frame_cells(source, required, optional)
        else:
            cells = _file_cells(Path(source), required, optional)
    except MissingColumnError as error:
        in_percent = [name for name in error.found if _PERCENT_HEADER.fullmatch(header_key(name))]
        if error.name == "accuracy" and in_percent and "accuracy" not in headers:
            return load_cells(source, {**mapping, "accuracy": in_percent[0]})
        raise InputError(f"{error.problem} {_missing_column_fix(error, headers)}") from None
    cells = _rename(_undo_our_format(cells), headers)
    _refuse_near_misses(cells)
    return cells


def _refuse_near_misses(cells: Cells) -> None:
    """Passing over such a header would pool curves, or count crashed runs as failures."""
    for theirs, column in cells.columns.items():
        if len({cell.strip() for cell in column}) < 2:
            continue
        axis = _NEARLY_AXIS.fullmatch(theirs.strip())
        ours = f"{AXIS_PREFIX}{axis[1]}" if axis else _NEAR_MISSES.get(header_key(theirs))
        if ours and ours not in cells.columns:
            flag = f"--column {f'{ours}={theirs}'!r}"
            raise cells.error(
                0, theirs, f"the header is nearly {ours!r}. If so, add {flag}; if not, rename it."
            )


def _check_mapping(mapping: Mapping[str, str]) -> dict[str, str]:
    named = {header_key(name): name for name in _NAMED}
    headers = {}
    for key, theirs in mapping.items():
        ours = named.get(header_key(key)) or _prefixed(key.strip())
        if ours is None:
            fix = suggest(key, [*_NAMED, *(f"{prefix}NAME" for prefix in _PREFIXES)])
            raise InputError(f"--column {key}={theirs}: our name comes first, and {key!r} is not one. {fix}")
        if not header_key(theirs):
            raise InputError(f"--column {key}=: name the table's header, as in --column budget=train_size.")
        headers[ours] = theirs.strip()
    return headers


def _prefixed(name: str) -> str | None:
    for prefix in _PREFIXES:
        if name.lower().startswith(prefix) and name[len(prefix) :].strip():
            return prefix + name[len(prefix) :].strip()
    return None


def _missing_column_fix(error: MissingColumnError, headers: Mapping[str, str]) -> str:
    ours = next((ours for ours, theirs in headers.items() if theirs == error.name), error.name)
    similar = [name for name in error.found if error.name[:3].lower() in name.lower()]
    nearest = get_close_matches(error.name, error.found, n=1) or similar or ["HEADER"]
    return f"Name the column that holds it, as in --column {f'{ours}={nearest[0]}'!r}."


def _file_cells(path: Path, required: list[str], optional: list[str]) -> Cells:
    sheet = read_records(path, required, optional)
    columns = {name: [record.cells[name] for record in sheet.records] for name in sheet.header}
    return Cells(columns, [f"{path}, line {record.line}" for record in sheet.records], {}, sheet.delimiter)


def _frame_cells(frame: pd.DataFrame, required: list[str], optional: list[str]) -> Cells:
    source = "the data frame"
    check_size(source, *frame.shape)
    positions = match_header([str(name) for name in frame.columns], source, required, optional)
    if frame.empty:
        raise InputError(f"{source}: there are no rows. Add at least one.")
    columns = {name: as_text(frame.iloc[:, position]) for name, position in positions.items()}
    labels = frame.index if frame.index.is_unique else range(len(frame))
    return Cells(columns, [f"{source}, row {label}" for label in labels])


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
    return Cells(columns, cells.places, {}, cells.delimiter)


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
    is_free = _WANDB_STATUS in cells.columns and _WANDB_STATUS not in headers.values()
    if is_free and STATUS not in cells.columns and STATUS not in headers:
        headers = {**headers, STATUS: _WANDB_STATUS}
    columns = {ours: cells.columns[theirs] for ours, theirs in headers.items()}
    for theirs, column in cells.columns.items():
        # `--column axis.size=budget` must not take the budget away.
        if theirs in headers.values() and (theirs not in _REQUIRED or theirs in headers):
            continue
        name = _prefixed(theirs) or theirs
        is_displaced = name in columns or any(header_key(name) == header_key(ours) for ours in headers)
        columns[f"original {theirs}" if is_displaced else name] = column
    return Cells(columns, cells.places, headers, cells.delimiter)
