"""Records from CSV, TSV and JSON Lines files, as people and spreadsheets save them."""

import csv
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from complab.errors import InputError, excerpt
from complab.inputs.text import read_text
from complab.tables.json_extent import growing_extent
from complab.tables.totals import refuse_totals

MAX_MEGABYTES = 50
MAX_RECORDS = 200_000
MAX_CELLS = 10_000_000
MAX_LINES = 2_000_000
MAX_COLUMNS = 16_384
MAX_NESTING = 100
MAX_VALUES_IN_RECORD = 500_000
MAX_KEY_LENGTH = 1000

_DELIMITERS = ",\t;|"
HEADER_WITHIN_LINES = 50
_HEADER_WITHIN_CHARACTERS = 2**20
# splitlines() would also break at form feeds and the like, and so miscount the lines.
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_NOTES = re.compile(r"(note|comment|remark)s?")
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
# Array punctuation, comment lines and Markdown fences.
_BETWEEN_OBJECTS = re.compile(r"(?:[\s,\[\]\ufeff]+|(?:#|//|```).*)*+")
_JSON_START = re.compile(_BETWEEN_OBJECTS.pattern + r"\{")


@dataclass(frozen=True)
class Record:
    line: int
    """Where the record starts in its file, counting from 1."""
    cells: dict[str, str]
    """The exact text under each name of the header. Empty where the record has none."""


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    """Wanted names as the caller spells them, and the others as the file does."""
    records: list[Record]
    delimiter: str | None
    """None for JSON."""


def read_records(path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Sheet:
    """The records of a file that has at least one. The content decides the format, not the name."""
    return records_in(read_table_text(path), path, required, optional)


def read_table_text(path: Path) -> str:
    text = read_text(path, MAX_MEGABYTES)
    if not text or text.isspace():
        raise InputError(f"{path}: the file is empty. Expected a header and rows.")
    if text.count("\n") > MAX_LINES:
        raise InputError(f"{path}: more than the limit of {MAX_LINES:,} lines. Split the file.")
    return text


def records_in(text: str, path: Path, required: Sequence[str], optional: Sequence[str] = ()) -> Sheet:
    reader = _read_json if _JSON_START.match(text) else _read_csv
    sheet = reader(text, str(path), required, optional)
    if not sheet.records:
        raise InputError(f"{path}: there is a header but no rows. Add at least one.")
    return sheet


def header_key(name: str) -> str:
    """Equal for spellings of one header: `Run ID`, `run_id` and ` RUN-ID `."""
    return re.sub(r"[\s_\-\u200b\ufeff]", "", unicodedata.normalize("NFKC", name).casefold())


def match_header(
    cells: Sequence[str], source: str, required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, int]:
    """The position of each named column. A repeated name that nobody asked for gets a number."""
    wanted = {header_key(name): name for name in (*optional, *required)}
    positions: dict[str, int] = {}
    for position, cell in enumerate(cells):
        name = wanted.get(header_key(cell), cell.strip())
        if name in positions and header_key(cell) in wanted:
            raise InputError(
                f"{source}: columns {positions[name] + 1} and {position + 1} are both called {name!r}. "
                "Rename or remove one."
            )
        while name in positions:
            name = f"{name} ({position + 1})"
        if name:
            positions[name] = position
    if absent := [repr(name) for name in required if name not in positions]:
        raise InputError(
            f"{source}: no column {' or '.join(absent)} among {list_headers(list(positions))}. "
            "Add what is missing, correct the header, or add a header if there is none."
        )
    return positions


def list_headers(names: Sequence[str]) -> str:
    listed = ", ".join(excerpt(name, 30) for name in names[:12]) + (", ..." if names[12:] else "")
    return listed or "its headers"


def check_size(source: str, records: int, columns: int) -> None:
    if records > MAX_RECORDS or columns > MAX_COLUMNS or records * columns > MAX_CELLS:
        raise InputError(
            f"{source}: more than the limit of {MAX_RECORDS:,} rows, {MAX_COLUMNS:,} columns or "
            f"{MAX_CELLS:,} cells. Split the table, or remove columns."
        )


def _record_too_large(place: str) -> InputError:
    return InputError(
        f"{place}: past the limit of {MAX_VALUES_IN_RECORD:,} values in a record, or {MAX_NESTING} levels "
        "of nesting. Write one flat record a line."
    )


def _read_csv(text: str, source: str, required: Sequence[str], optional: Sequence[str]) -> Sheet:
    head = _LINE.findall(text, 0, _HEADER_WITHIN_CHARACTERS)
    declared = _SEPARATOR_LINE.match(text)
    start, delimiter = _find_header(head, declared[1] if declared else _DELIMITERS, required, optional)
    text = text[sum(map(len, head[:start])) :]
    # Counting the rows before keeping any spares an oversized file the memory.
    widest = 0
    for count, (_, row) in enumerate(_rows(text, start, delimiter, source)):
        check_size(source, count, widest := max(widest, len(row)))
    rows = _rows(text, start, delimiter, source)
    header_line, header = next(rows, (start + 1, []))
    positions = match_header(header, f"{source}, line {header_line}", required, optional)
    # Files joined with `cat` repeat their header, byte-order mark and all.
    body = [(line, row) for line, row in rows if [row[0].lstrip("\ufeff"), *row[1:]] != header]
    # A table that was pasted from Markdown ends in a fence.
    body = body[:-1] if body and body[-1][1] == ["```"] else body
    # A delimiter at the end of every row is a habit. On only some rows, it shows a cell split in two.
    is_even = len({len(row) for _, row in body}) == 1
    for line, row in body:
        if len(row) > len(header) and (not is_even or "".join(row[len(header) :]).strip()):
            raise InputError(
                f"{source}, line {line}: {len(row)} cells, but the header has {len(header)}. "
                f"Put quotes around any cell that contains {delimiter!r}, such as a number with a decimal "
                "comma or thousands separator, or remove the extra cells."
            )
        row[:] = row[: len(header)] + [""] * (len(header) - len(row))
    if delimiter == "," and header[1:] and _NOTES.fullmatch(header_key(header[-1])):
        _refuse_spilled_numbers(body, source)
    refuse_totals([row for _, row in body], [f"{source}, line {line}" for line, _ in body])
    records = [Record(line, {name: row[at] for name, at in positions.items()}) for line, row in body]
    return Sheet(list(positions), records, delimiter)


def _refuse_spilled_numbers(body: list[tuple[int, list[str]]], source: str) -> None:
    """A last column of notes, which rows may leave out, takes in the cell that an unquoted comma adds."""
    for line, row in body:
        if re.fullmatch(r"-?\d+,\d+(\.\d+)?%?", spilled := ",".join(row[-2:])):
            raise InputError(
                f"{source}, line {line}: the row ends in {excerpt(spilled)}, so its note is a bare number. "
                "An unquoted decimal comma or thousands separator has probably split a number in two. "
                "Write numbers like 0.95 and 2000, or put them in quotes. If it is a note, add a word."
            )


def _find_header(
    lines: list[str], delimiters: str, required: Sequence[str], optional: Sequence[str]
) -> tuple[int, str]:
    """The first line and delimiter that give every required name, or else those most like a header."""
    required_keys = {header_key(name) for name in required}
    wanted_keys = required_keys | {header_key(name) for name in optional}
    best, best_score = (0, delimiters[0]), (0, 0)
    for start, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        for delimiter in sorted(delimiters, key=line.count, reverse=True):
            some = lines[start : start + HEADER_WITHIN_LINES]
            try:
                cells = next(csv.reader(some, delimiter=delimiter, skipinitialspace=True))
            except csv.Error:
                continue
            if len(cells) > MAX_COLUMNS:
                return start, delimiter
            keys = set(map(header_key, set(cells)))
            if required_keys and required_keys <= keys:
                return start, delimiter
            score = (len(keys & wanted_keys), min(sum(key[:1].isalpha() for key in keys), 3))
            if score > best_score:
                best, best_score = (start, delimiter), score
        # Neither three of our names nor a thousand cells occur in a title above the header.
        if (best_score[0] > 2 and not required_keys) or line.count(best[1]) > 1000:
            break
    return best


def _rows(text: str, start: int, delimiter: str, source: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with its line. `text` begins at the header, below `start` lines."""

    def lines() -> Iterator[str]:
        for match in _LINE.finditer(text):
            if text.count(delimiter, *match.span()) > MAX_VALUES_IN_RECORD:
                raise _record_too_large(source)
            yield match[0]

    # Where the header has a space after every delimiter, the space is layout and not text.
    header = next(lines(), "")
    is_spaced = 0 < header.count(delimiter) == header.count(f"{delimiter} ")
    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=is_spaced, strict=True)
    line = start + 1
    try:
        for row in reader:
            if "".join(row).strip(" \t\n\xa0\x1a"):
                yield line, row
            line = start + reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"{source}, line {line}: a cell is over {csv.field_size_limit():,} characters long. "
                "Close its quote if one is open, or use JSON Lines."
            ) from None
        raise InputError(
            f"{source}, line {line}: a quoted cell does not end at its closing quote. "
            'Close the quote, and write a quote inside a cell as "".'
        ) from None


def _read_json(text: str, source: str, required: Sequence[str], optional: Sequence[str]) -> Sheet:
    for extent in growing_extent(text):
        if extent.depth > MAX_NESTING or extent.largest > MAX_VALUES_IN_RECORD:
            raise _record_too_large(source)
        check_size(source, extent.records, extent.keys // (extent.records + 1))
    wanted = {header_key(name): name for name in (*optional, *required)}
    names: dict[str, str] = {}
    found: list[tuple[int, dict[str, str]]] = []
    for line, pairs in _objects(text, source):
        cells: dict[str, str] = {}
        for key, value in pairs:
            if key not in names:
                names[key] = wanted.get(header_key(key), key.strip())
            if names[key] in cells:
                raise InputError(f"{source}, line {line}: the key {excerpt(key)} appears twice. Remove one.")
            cells[names[key]] = value
        found.append((line, cells))
        check_size(source, len(found), len(names))
    header = list(match_header(list(dict.fromkeys(names.values())), source, required, optional))
    records = [Record(line, {name: cells.get(name, "") for name in header}) for line, cells in found]
    return Sheet(header, records, None)


class _Pairs(list[tuple[str, Any]]):
    """A JSON object that keeps repeated keys, where a dict would silently keep the last."""


def _objects(text: str, source: str) -> Iterator[tuple[int, list[tuple[str, str]]]]:
    """Each object with its line, whether they come one a line, indented or in an array."""
    decoder = json.JSONDecoder(object_pairs_hook=_Pairs)
    start, end, line = 0, 0, 1
    while (gap := _BETWEEN_OBJECTS.match(text, end)) and gap.end() < len(text):
        line += text.count("\n", start, gap.end())
        start = gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
            if not isinstance(value, _Pairs):
                raise ValueError("not an object")
            pairs = list(_flatten(value))
            # An escape can spell half a character, which no file or terminal would take later.
            "".join(key + cell for key, cell in pairs).encode()
        except (ValueError, RecursionError) as error:
            reason = error.msg if isinstance(error, json.JSONDecodeError) else "cannot be read as a record"
            raise InputError(
                f'{source}, line {line}: bad JSON ({reason}). Write one object a line, like {{"name": 1}}.'
            ) from None
        yield line, pairs


def _flatten(pairs: Iterable[tuple[str, Any]], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in pairs:
        if len(prefix) + len(key) > MAX_KEY_LENGTH:
            raise json.JSONDecodeError(f"a key of over {MAX_KEY_LENGTH} characters", "", 0)
        if isinstance(value, _Pairs):
            yield from _flatten(value, f"{prefix}{key}.")
        elif value is None or isinstance(value, str):
            yield prefix + key, value or ""
        else:
            yield prefix + key, json.dumps(value, ensure_ascii=False)
