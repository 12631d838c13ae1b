"""Users' files of programs: problems in the form of MBPP (Austin et al. 2021), and samples for them."""

import json
import re
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path

from complab.errors import InputError, excerpt
from complab.inputs.tabular import list_names, read_rows
from complab.tasks.family_files import split_named

ID_RANGES = {"test": range(11, 511), "validation": range(511, 601), "train": range(601, 975)}
MOST_ASSERTS = 200

# EvalPlus writes `Mbpp/11`, and a spreadsheet may write `11.0`.
_ID = re.compile(r"(?:mbpp/)?([0-9]{1,18})(?:\.0+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Problem:
    id: int
    split: str | None
    """None for an id outside MBPP's ranges."""
    code: str
    asserts: tuple[str, ...]
    text: str = ""
    """What the program should do, in words."""
    imports: tuple[str, ...] = ()
    setup: str = ""

    def with_setup(self, code: str) -> str:
        return "\n".join([*self.imports, code, self.setup])


@dataclass(frozen=True)
class Sample:
    """Another program for a problem, right or wrong."""

    task_id: int
    code: str


def read_problems(path: Path) -> list[Problem]:
    if path.suffix.lower() == ".py":
        raise InputError(
            f"{path}: not a list of tasks. Give JSON Lines with `task_id`, `code` and `test_list`."
        )
    optional = ["text", "prompt", "test_imports", "test_setup_code", "split"]
    records = _records(path, ["task_id", "code", "test_list"], optional)
    has_splits = any(cells.get("split", "").strip() for _, cells in records)
    problems: dict[int, Problem] = {}
    for place, cells in records:
        number = _id(cells["task_id"], place)
        by_id = next((split for split, ids in ID_RANGES.items() if number in ids), None)
        problem = Problem(
            id=number,
            split=split_named(cells["split"], place) if has_splits else by_id,
            code=cells["code"],
            asserts=_statements(cells["test_list"], "test_list", place),
            text=(cells.get("text") or cells.get("prompt", "")).strip(),
            imports=_statements(cells.get("test_imports", ""), "test_imports", place),
            setup=cells.get("test_setup_code", ""),
        )
        for name, value in (("code", problem.code.strip()), ("test_list", problem.asserts)):
            if not value:
                raise InputError(f"{place}: `{name}` is missing. Add it, or remove the task.")
        if len(problem.asserts) > MOST_ASSERTS:
            raise InputError(f"{place}: `test_list` is over the limit of {MOST_ASSERTS} asserts. Shorten it.")
        if problems.setdefault(number, problem) != problem:
            raise InputError(f"{place}: an earlier task has the `task_id` {number} too. Give each its own.")
    if not any(problem.split for problem in problems.values()):
        raise InputError(
            f"{path}: no `task_id` is in MBPP's splits, 11 to 974. "
            "Give each task a `split`: train, validation or test."
        )
    return [problems[number] for number in sorted(problems)]


def read_sampled(path: Path) -> list[Sample]:
    records = _records(path, ["task_id", "code"], [])
    return [Sample(_id(cells["task_id"], place), cells["code"]) for place, cells in records]


def _records(path: Path, required: list[str], optional: list[str]) -> list[tuple[str, dict[Hashable, str]]]:
    """Each row's place and cells."""
    rows = read_rows(path, [*required, *optional])
    if absent := [name for name in required if name not in rows]:
        raise InputError(f"{path}: no column {absent[0]!r} among {list_names(list(rows.columns))}. Add it.")
    return [(f"{path}, {rows.index.name} {n}", cells) for n, cells in rows.to_dict("index").items()]


def _id(cell: str, place: str) -> int:
    if not (match := _ID.fullmatch(cell.strip())):
        raise InputError(f"{place}: `task_id` is {excerpt(cell)}. Give a whole number.")
    return int(match[1])


def _statements(cell: str, name: str, place: str) -> tuple[str, ...]:
    """From a JSON list, or from text with one statement a line."""
    try:
        listed = json.loads(cell) if cell.lstrip().startswith("[") else cell.splitlines()
    except (ValueError, RecursionError):
        listed = None
    if listed is None or not all(isinstance(statement, str) for statement in listed):
        raise InputError(
            f"{place}: `{name}` is {excerpt(cell)}. Write a JSON list of strings, or one statement a line."
        )
    return tuple(filter(None, map(str.strip, listed)))
