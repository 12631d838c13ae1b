"""Users' files of rows (delimited text, JSON Lines, a JSON array, Parquet) as a DataFrame of text."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from complab.errors import InputError, excerpt
from complab.inputs.text import read_text

MAX_MEGABYTES = 50
MAX_ROWS = 200_000
MAX_COLUMNS = 16_384
MAX_CELLS = 10_000_000
MAX_LINES = 2_000_000
MAX_KEY_LENGTH = 1000
HEADER_WITHIN_LINES = 50

# Array punctuation, comment lines and Markdown fences.
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\[\]\ufeff]+|(?:#|//|```).*)*+")
_JSON_START = re.compile(_BETWEEN_OBJECTS.pattern + r"\{")
_Record = tuple[int, dict[str, Any]]


class JsonList(str):
    """A cell that held a JSON or Parquet list. The text is its JSON, so `json.loads` gives the items."""


def read_rows(path: Path, names: Collection[str] = ()) -> pd.DataFrame:
    """A file's rows as exact text, with "" for an empty or null cell. The content decides the format.

    `names` are the headers that the caller looks for. They locate the header line and the delimiter, and a
    column that matches one in any case or spacing is given that spelling. None of them is required.
    Nested objects become columns such as `config.lr`, and a list becomes a `JsonList`.

    The index holds each row's number in the file, and `index.name` is its unit for messages: "line", or
    "row" for Parquet. `attrs["delimiter"]` is set for delimited text.
    """
    if is_parquet(path):
        rows = _from_records(_parquet_records(path), path, "row", names)
    elif _JSON_START.match(text := read_rows_text(path)):
        rows = _from_records(_json_records(text, path), path, "line", names)
    else:
        rows = _from_delimited(text, path, names)
    if rows.empty:
        raise InputError(f"{path}: there are no rows. Expected a header and at least one row.")
    return rows


def is_parquet(path: Path) -> bool:
    try:
        # A pipe can be read only once.
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(5) == b"PAR1\x15"
    except OSError:
        return False


def read_rows_text(path: Path) -> str:
    """The text of a file of rows, within the size limits."""
    text = read_text(path, MAX_MEGABYTES)
    if not text or text.isspace():
        raise InputError(f"{path}: the file is empty. Expected a header and rows.")
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{path}: more than the limit of {MAX_LINES:,} lines. Split the file.")
    return text


def check_size(source: object, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{source}: more than the limit of {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or "
            f"{MAX_CELLS:,} cells. Split the table, or remove columns."
        )


def header_key(name: str) -> str:
    """A key that is equal for spellings of one header: `Run ID`, `run_id` and ` RUN-ID `."""
    return re.sub(r"[\s_\-\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def match_header(header: Sequence[str], names: Collection[str], source: object) -> dict[str, int]:
    """The position of each column that has a header. A repeated header outside `names` gets a number."""
    wanted = {header_key(name): name for name in names}
    positions: dict[str, int] = {}
    for position, cell in enumerate(header):
        name = wanted.get(header_key(cell), cell.strip())
        if name in positions and header_key(cell) in wanted:
            raise InputError(
                f"{source}: columns {positions[name] + 1} and {position + 1} are both called {name!r}. "
                "Rename or remove one."
            )
        if name:
            positions[f"{name} ({position + 1})" if name in positions else name] = position
    return positions


def list_names(names: Collection[str], most: int = 12) -> str:
    """Headers or cells, quoted for a message."""
    return ", ".join(excerpt(name, 40) for name in islice(names, most)) + ", ..." * (len(names) > most)


def _from_delimited(text: str, path: Path, names: Collection[str]) -> pd.DataFrame:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_MEGABYTES * 2**20))
    lines = io.StringIO(text).readlines()
    start, delimiter = _find_header(lines[:HEADER_WITHIN_LINES], names)
    # Where the header has a space after every delimiter, the space is layout and not text.
    is_spaced = 0 < lines[start].count(delimiter) == lines[start].count(f"{delimiter} ")
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    rows: dict[int, list[str]] = {}
    line = start + 1
    try:
        header = next(reader)
        line = start + reader.line_num + 1
        for row in reader:
            check_size(path, len(rows), max(len(header), len(row)))
            # Files joined with `cat` repeat their header, and one pasted from Markdown ends in a fence.
            is_blank = not "".join(row).strip(" \t\n\xa0\x1a")
            if not is_blank and [row[0].lstrip("\ufeff"), *row[1:]] not in (header, ["```"]):
                rows[line] = row
            line = start + reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {line}: a quoted cell does not end at its closing quote. "
            'Close the quote, and write a quote inside a cell as "".'
        ) from None
    check_size(path, len(rows), len(header))
    # A delimiter at the end of every row is a habit. On only some rows, it shows a cell split in two.
    is_even = len(set(map(len, rows.values()))) == 1
    for line, row in rows.items():
        if len(row) > len(header) and (not is_even or "".join(row[len(header) :]).strip()):
            raise InputError(
                f"{path}, line {line}: {len(row)} cells, but the header has {len(header)}. "
                f"Put quotes around any cell that contains {delimiter!r}, such as a number with a decimal "
                "comma or thousands separator, or remove the extra cells."
            )
        row[:] = row[: len(header)] + [""] * (len(header) - len(row))
    positions = match_header(header, names, f"{path}, line {start + 1}")
    frame = pd.DataFrame(list(rows.values()), pd.Index(rows, name="line"), range(len(header)), dtype=object)
    frame = frame[list(positions.values())].set_axis(list(positions), axis="columns")
    frame.attrs["delimiter"] = delimiter
    return frame


def _find_header(lines: list[str], names: Collection[str]) -> tuple[int, str]:
    """The first line and delimiter that give the most of `names`, or else the most cells with letters.

    Dialect sniffers go by the body, and so split or unquote prompts that are full of punctuation.
    """
    declared = re.match(r'"?sep=(.)"?[,;\t]*\n', lines[0], re.IGNORECASE)
    wanted = set(map(header_key, names))

    def score(candidate: tuple[int, str]) -> tuple[int, int]:
        line, delimiter = lines[candidate[0]][: 2**20], candidate[1]
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        keys = set(map(header_key, set(cells)))
        found = len(keys & wanted)
        return found, 0 if found else min(3, sum(key[:1].isalpha() for key in keys))

    candidates = [
        (start, delimiter)
        for start, line in enumerate(lines)
        for delimiter in ([declared[1]] if declared else sorted(",\t;|", key=line.count, reverse=True))
    ]
    return max(candidates, key=score)


def _json_records(text: str, path: Path) -> list[_Record]:
    """The objects by line, whether they come one a line, indented or in an array."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    records: list[_Record] = []
    start, end, line = 0, 0, 1
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            record, end = decoder.raw_decode(text, start)
            if not isinstance(record, dict):
                raise ValueError("not an object")
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise InputError(
                f'{path}, line {line}: bad JSON ({reason}). Write one object a line, like {{"name": 1}}.'
            ) from None
        records.append((line, record))
        check_size(path, len(records), len(record))
    return records


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"the key {excerpt(key)} appears twice")
    return record


def _parquet_records(path: Path) -> list[_Record]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path) as file:
            check_size(path, file.metadata.num_rows, file.metadata.num_columns)
            size = sum(file.metadata.row_group(n).total_byte_size for n in range(file.num_row_groups))
            if size > MAX_MEGABYTES * 2**20:
                raise InputError(f"{path}: uncompressed, over the limit of {MAX_MEGABYTES} MB. Split it.")
            table = file.read()
        # Widening float32 directly would turn 0.95 into 0.949999988, which misses a target of 0.95.
        columns = [
            column.cast(pa.string()).cast(pa.float64()) if column.type == pa.float32() else column
            for column in table.columns
        ]
        return list(enumerate(pa.table(columns, table.column_names).to_pylist(), start=1))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: bad Parquet ({excerpt(str(error), 100)}). Save it again.") from None


def _from_records(records: list[_Record], path: Path, unit: str, names: Collection[str]) -> pd.DataFrame:
    wanted = {header_key(name): name for name in names}
    headers: dict[str, str] = {}
    rows = []
    for number, record in records:
        row: dict[str, str] = {}
        try:
            for key, cell in _flatten(record):
                if key not in headers:
                    headers[key] = wanted.get(header_key(key), key.strip())
                    check_size(path, len(records), len(headers))
                if headers[key] in row:
                    raise InputError(f"{path}, {unit} {number}: {excerpt(key)} appears twice. Remove one.")
                row[headers[key]] = cell
            # An escape can spell half a character, which no file or terminal would take later.
            "".join([*row, *row.values()]).encode()
        except (UnicodeError, RecursionError, OverflowError) as error:
            raise InputError(f"{path}, {unit} {number}: bad JSON ({error}). Correct the record.") from None
        rows.append(row)
    columns = {name: [row.get(name, "") for row in rows] for name in dict.fromkeys(headers.values()) if name}
    return pd.DataFrame(columns, pd.Index([number for number, _ in records], name=unit), dtype=object)


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in record.items():
        if len(prefix) + len(key) > MAX_KEY_LENGTH:
            raise OverflowError(f"a key is past the limit of {MAX_KEY_LENGTH:,} characters")
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield prefix + key, JsonList(json.dumps(value, ensure_ascii=False, default=str))
        elif isinstance(value, bool):
            yield prefix + key, str(value).lower()
        else:
            yield prefix + key, "" if value is None else str(value)
