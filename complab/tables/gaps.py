"""All that a table leaves unsaid, in one message, with the flag that supplies each part."""

import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from difflib import get_close_matches

from complab.errors import InputError, excerpt
from complab.tables.cells import Cells
from complab.tables.columns import AXIS_PREFIX, NAMED, RUN_ID, STATUS
from complab.tables.conditions import REPEAT, curve_rows, find_conditions, header_words
from complab.tables.delimited import header_key, list_headers
from complab.tables.numbers import is_plain_number, parse_number
from complab.tables.values import is_missing

_LIKELY_HEADERS = {
    "accuracy": (r"test.*\bacc|\bacc.*test", r"\bacc|exact match|\bem\b", r"score|success"),
    "budget": (
        r"budget|train\w* (set )?(size|samples|examples)|\b(n|num) train",
        r"samples|examples|shots",
        r"^n$|(?<!batch )size",
    ),
}
_NEAR_MISSES = {"arms": "arm", "armname": "arm", "statuses": STATUS, "runstatus": STATUS}
_NEARLY_AXIS = re.compile(r"(?:axes[._:/ ]|axis[_:/ ])\s*(.+)", re.IGNORECASE)


def refuse_gaps(cells: Cells, absent: Mapping[str, str]) -> None:
    """`absent` has the header that was looked for in vain, by our name for it."""
    gaps = []
    for ours, theirs in absent.items():
        guess = _likely_header(cells, ours, theirs)
        gaps.append(
            f"no column {theirs!r} among {list_headers(cells.original_headers)}. Name the column that holds "
            f"it, as in {_column_flag(ours, guess or 'HEADER')}."
        )
        if guess:
            # Assume that the guess is right and go on, so that one message lists everything that is missing.
            columns = {ours if name == guess else name: column for name, column in cells.columns.items()}
            cells = replace(cells, columns=columns, headers={**cells.headers, ours: guess})
    near_misses = dict(_near_misses(cells))
    conditions = find_conditions(cells) if "budget" in cells.columns else {}
    gaps += [*_percent(cells), *_names(cells), *near_misses.values()]
    gaps += _conditions(cells, {name: some for name, some in conditions.items() if name not in near_misses})
    gaps += _runs(cells, [*conditions, *near_misses])
    _refuse(cells.source, gaps)


def refuse_pooling(cells: Cells) -> None:
    """For merged tables, each of which may hold one condition."""
    _refuse(cells.source, list(_conditions(cells, find_conditions(cells, is_merged=True))))


def _refuse(source: str, gaps: list[str]) -> None:
    if len(gaps) == 1:
        raise InputError(f"{source}: {gaps[0]}")
    if gaps:
        raise InputError("\n- ".join([f"{source}: {len(gaps)} things are missing or unclear:", *gaps]))


def _column_flag(ours: str, theirs: str) -> str:
    return f"--column {shlex.quote(f'{ours}={theirs}')}"


def _others(cells: Cells) -> list[str]:
    return [name for name in cells.columns if name not in NAMED]


def _likely_header(cells: Cells, ours: str, theirs: str) -> str | None:
    headers = _others(cells)
    likely = [
        header
        for pattern in _LIKELY_HEADERS.get(ours, ())
        for header in headers
        if re.search(pattern, header_words(header))
    ]
    close = get_close_matches(theirs, headers, n=1, cutoff=0.75)
    return next(iter(likely + close if ours == theirs else close + likely), None)


def _near_misses(cells: Cells) -> Iterator[tuple[str, str]]:
    """Passing over such a header would pool curves, or count crashed runs as failures."""
    for theirs in _others(cells):
        axis = _NEARLY_AXIS.fullmatch(theirs.strip())
        ours = f"{AXIS_PREFIX}{axis[1]}" if axis else _NEAR_MISSES.get(header_key(theirs))
        if ours and ours not in cells.columns and len(set(map(str.strip, cells.column(theirs)))) > 1:
            fix = f"If so, add {_column_flag(ours, theirs)}; if not, --ignore {shlex.quote(theirs)}."
            yield theirs, f"the header {theirs!r} is nearly {ours!r}. {fix}"


def _percent(cells: Cells) -> Iterator[str]:
    """A few values above 1 are more likely slips, which get a message of their own with their line."""
    if cells.is_percent("accuracy"):
        return
    pairs = zip(cells.column("accuracy"), is_missing(cells), strict=True)
    values = []
    for cell in {cell for cell, missing in pairs if not missing and is_plain_number(cell)}:
        with suppress(ValueError):
            values.append(parse_number(cell, "," if "," in cell else "."))
    if 2 * sum(value > 1 for value in values) > len(values) and max(values) <= 100:
        yield f"accuracies go up to {max(values):f}. If they are percentages, add --percent."


def _names(cells: Cells) -> Iterator[str]:
    if "task" not in cells.columns:
        yield f"no column 'task', although the roles differ. Name it, as in {_column_flag('task', 'HEADER')}."
        return
    for name, fix in (
        (
            "role",
            "Name the composed task with --composed TASK, which makes the others its family of sub-tasks. "
            "For N* without a verdict, add --fill role=composed",
        ),
        ("family", f"Say which tasks belong together with {_column_flag('family', 'HEADER')}"),
    ):
        pairs = zip(cells.column("task"), cells.column(name), strict=True)
        if tasks := list(dict.fromkeys(task for task, cell in pairs if task.strip() and not cell.strip())):
            if name in cells.original_headers:
                row = [bool(cell.strip()) for cell in cells.column(name)].index(False)
                fix = f"Fill in the empty cells, from {cells.places[row]} on"
            yield f"no {name!r} for {list_headers(tasks)}. {fix}."
            # With one composed task, the family follows from the roles.
            if "family" not in cells.original_headers:
                return


def _conditions(cells: Cells, conditions: dict[str, list[str]]) -> Iterator[str]:
    has_arms = len(set(cells.column("arm"))) > 1
    for header, values in conditions.items():
        is_arm = not has_arms and "" not in values and not all(map(is_plain_number, values))
        has_arms = has_arms or is_arm
        flag = _column_flag("arm" if is_arm else AXIS_PREFIX + header, header)
        yield (
            f"column {header!r} splits a curve into {list_headers(values[:4])}{', ...' * (len(values) > 4)}. "
            f"If these are conditions, keep them apart with {flag}. To pool them, add --ignore "
            f"{shlex.quote(header)}."
        )


def _runs(cells: Cells, conditions: list[str]) -> Iterator[str]:
    """Without a seed or an id, a second row at a budget may be another run or a copy."""
    if "seed" in cells.columns or "budget" not in cells.columns:
        return
    ids = cells.column(RUN_ID)
    points = list(zip(*(cells.column(name) for name in ("budget", *conditions)), strict=True))
    keys = {row: (curve, points[row]) for curve, rows in enumerate(curve_rows(cells)) for row in rows}
    keys = {row: key for row, key in keys.items() if not ids[row].strip()}
    first_rows = {key: row for row, key in reversed(keys.items())}
    if (repeat := next((row for row, key in keys.items() if first_rows[key] != row), None)) is None:
        return
    flags = [
        _column_flag("seed" if all(map(is_plain_number, set(column))) else RUN_ID, header)
        for header in _others(cells)
        if re.search(rf"{REPEAT.pattern}|\b(name|id)\b", header_words(header))
        and (column := cells.column(header))
        and len({(key, column[row]) for row, key in keys.items()}) == len(keys)
    ]
    yield (
        f"no column 'seed' or 'run_id', and budget {excerpt(points[repeat][0])} comes again at "
        f"{cells.places[repeat]}. Name the column that tells runs apart, as in "
        f"{next(iter(flags), _column_flag('seed', 'HEADER'))}, or add --distinct-runs if no row is a copy. "
        f"If a setting differs, add {_column_flag(f'{AXIS_PREFIX}NAME', 'HEADER')}."
    )
