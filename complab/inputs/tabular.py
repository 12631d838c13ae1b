"""Users' files of rows (delimited text, JSON Lines, a JSON array, Parquet) as a DataFrame of text."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from complab.errors import InputError, excerpt
from complab.inputs.text import read_text

if TYPE_CHECKING:
    import pandas as pd

MAX_MEGABYTES = 50
MAX_ROWS = 200_000
MAX_COLUMNS = 16_384
MAX_CELLS = 10_000_000
MAX_LINES = 2_000_000
MAX_KEY_LENGTH = 1000
HEADER_WITHIN_LINES = 50
_BLANK = " \t\n\xa0\x1a\ufeff"

# A comment or a Markdown fence may come first. A tab after the first key marks a TSV whose prompts are JSON.
JSON_START = re.compile(r'(?:\s*+(?:#|//|```).*)*+[\s\[]*+\{\s*+"[^\t\n]*+\s*$', re.MULTILINE)

_Table = tuple[list[str], dict[int, list[str]]]
"""A header, and the rows by their number in the file."""


class JsonList(str):
    """A cell that held a JSON or Parquet list. The text is its JSON, so `json.loads` gives the items."""


def read_rows(path: Path, names: Collection[str] = ()) -> "pd.DataFrame":
    """A file's rows as exact text, with "" for an empty or null cell. The content decides the format.

    `names` are the headers that the caller looks for. They locate the header line and the delimiter, and a
    column that matches one in any case or spacing is given that spelling. None of them is required.
    Nested objects become columns such as `config.lr`, and a list becomes a `JsonList`.

    The index holds each row's number in the file, and `index.name` is its unit for messages: "line", or
    "row" for Parquet and JSON arrays. `attrs["delimiter"]` is None unless the file is delimited text.
    """
    import pandas as pd  # slow to import, and most workers read no table

    unit, delimiter = "line", None
    if is_parquet(path):
        unit = "row"
        header, rows = _from_records(_parquet_records(path), path, unit)
    elif not JSON_START.match(text := read_rows_text(path)):
        lines = io.StringIO(text).readlines()
        start, delimiter = _find_header(lines[:HEADER_WITHIN_LINES], names)
        header, rows = _from_delimited(lines, start, delimiter, path)
    elif text.lstrip().startswith("["):
        unit = "row"
        header, rows = _from_records(dict(enumerate(_json(text, path), start=1)), path, unit)
    else:
        objects = numbered_lines(text)
        check_size(path, len(objects), 1)
        header, rows = _from_records({n: _json(line, path, n) for n, line in objects.items()}, path, unit)
    positions = match_header(header, names, path)
    if not (rows and positions):
        raise InputError(f"{path}: there are no rows. Expected a header and at least one row.")
    frame = pd.DataFrame(list(rows.values()), pd.Index(rows, name=unit), dtype=object)
    frame = frame[list(positions.values())].set_axis(list(positions), axis="columns")
    frame.attrs["delimiter"] = delimiter
    return frame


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


def numbered_lines(text: str) -> dict[int, str]:
    """The lines that are not blank, by number. Files joined with `cat` keep their byte-order marks."""
    return {n: line.strip("\ufeff") for n, line in enumerate(text.split("\n"), 1) if line.strip(_BLANK)}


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


def _from_delimited(lines: list[str], start: int, delimiter: str, path: Path) -> _Table:
    """The rows under the header `lines[start]`. pandas' parser would drop the quotes of `"a" or "b"`."""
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
            if "".join(row).strip(_BLANK) and [row[0].lstrip("\ufeff"), *row[1:]] not in (header, ["```"]):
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
    return header, rows


def _find_header(lines: list[str], names: Collection[str]) -> tuple[int, str]:
    """The first line and delimiter that give the most of `names`, or else the most cells with letters.

    Dialect sniffers go by the body, and so split or unquote prompts that are full of punctuation.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_MEGABYTES * 2**20))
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


def _json(text: str, path: Path, first_line: int = 1) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path}, line {first_line + getattr(error, 'lineno', 1) - 1}: bad JSON "
            f'({getattr(error, "msg", error)}). Write one object a line, like {{"name": 1}}, or one array.'
        ) from None


def _parquet_records(path: Path) -> dict[int, Any]:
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
        return dict(enumerate(pa.table(columns, table.column_names).to_pylist(), start=1))
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path}: bad Parquet ({excerpt(str(error), 100)}). Save it again.") from None


def _from_records(records: dict[int, Any], path: Path, unit: str) -> _Table:
    header: dict[str, str] = {}
    rows = {}
    for number, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"{path}, {unit} {number}: bad JSON (not an object). Correct the record.")
        check_size(path, len(records), len(record))
        try:
            rows[number] = row = dict(_flatten(record))
            # An escape can spell half a character, which no file or terminal would take later.
            "".join([*row, *row.values()]).encode()
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, {unit} {number}: bad JSON ({error}). Correct the record.") from None
        header |= row
        check_size(path, len(records), len(header))
    return list(header), {number: [row.get(key, "") for key in header] for number, row in rows.items()}


def _flatten(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """A record's cells as text. `pd.json_normalize` would turn the answer 12 into 12.0 beside a null."""
    for key, value in record.items():
        if len(prefix) + len(key) > MAX_KEY_LENGTH:
            raise ValueError(f"a key is past the limit of {MAX_KEY_LENGTH:,} characters")
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            yield prefix + key, JsonList(json.dumps(value, ensure_ascii=False, default=str))
        elif isinstance(value, bool):
            yield prefix + key, str(value).lower()
        elif isinstance(value, bytes):  # Some Parquet writers store text as binary.
            yield prefix + key, value.decode(errors="backslashreplace")
        else:
            yield prefix + key, "" if value is None else str(value)
