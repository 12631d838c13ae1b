"""A task whose problems are the rows of a file."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from complab.errors import InputError, excerpt
from complab.tasks.base import ANSWER_CUE, Task
from complab.tasks.hashing import SPLITS, split_numbers
from complab.tasks.sample_files import FileSample, read_samples, split_named
from complab.tasks.steps import MARKERS

_ARRANGING = {"split", "group"}
_UNUSED = "unused"
"""In place of a split, for a training row whose prompt another file holds out."""


class Row(NamedTuple):
    """What a file says about one body. All but the answer may be empty."""

    answer: str
    steps: tuple[str, ...]
    split: str
    group: str


class Fixed(Task):
    rows: ClassVar[dict[str, Row]]
    """By body, in sorted order."""
    bodies: ClassVar[list[str]]
    characters: ClassVar[list[str]]
    step_characters: ClassVar[list[str]]
    lost_rows: ClassVar[int]
    """Those that it would train on, if no other file of its family held them out."""

    def draw(self, rng: np.random.Generator, count: int) -> tuple[list[str], list[str]]:
        drawn = [self.bodies[row] for row in rng.integers(len(self.bodies), size=count)]
        return drawn, [self.rows[body].answer for body in drawn]

    def space(self) -> int:
        return len(self.rows)

    def longest(self) -> tuple[str, str]:
        return self.longest_by(len)

    def longest_by(self, length: Callable[[str], int]) -> tuple[str, str]:
        body = max(self.rows, key=lambda body: length(body) + length(self.rows[body].answer))
        return body, self.rows[body].answer

    def pieces(self) -> list[str]:
        return self.characters

    @classmethod
    @cache
    def word_list(cls) -> list[str]:
        texts = (text for body, row in cls.rows.items() for text in (body, row.answer, *row.steps))
        return sorted({word for text in texts for word in text.split()})

    @classmethod
    def has_steps(cls) -> bool:
        return bool(cls.rows[cls.bodies[0]].steps)

    @classmethod
    def steps(cls, body: str) -> tuple[str, ...]:
        if body not in cls.rows:
            raise InputError(
                f"task {cls.name}: its file has no steps for {excerpt(body)}. Keep to the file's prompts."
            )
        return cls.rows[body].steps

    def step_pieces(self) -> list[str]:
        return self.step_characters


class Arranged(Fixed):
    """A file with splits or groups. Its rows are dealt out by group, where others are drawn one by one."""

    @classmethod
    def problem(cls, body: str) -> str:
        return cls.rows[body].group or body

    @classmethod
    def group_columns(cls, bodies: Sequence[str], right: Sequence[bool]) -> dict[str, float]:
        """The number of groups that the distinct `bodies` hold whole, and the share with no mistake."""
        sizes = Counter(row.group for row in cls.rows.values())
        tested = Counter(cls.rows[body].group for body in bodies)
        whole = {group for group, count in tested.items() if group and count == sizes[group]}
        failed = {cls.rows[body].group for body, is_right in zip(bodies, right, strict=True) if not is_right}
        return {"group_accuracy": len(whole - failed) / len(whole), "groups": len(whole)} if whole else {}


class _File(NamedTuple):
    tag: str | None
    """The one that all its prompts open with, if they are in our own format."""
    columns: tuple[str, ...]
    """The optional ones that it fills."""
    rows: dict[str, Row]
    lost_rows: int = 0


def splits_of(rows: dict[str, Row]) -> dict[str, str]:
    """Each body's split: the one that its file gives it, or else by the hash of its group or of itself."""
    hashed = split_numbers(row.group or body for body, row in rows.items())
    return {body: row.split or SPLITS[n] for (body, row), n in zip(rows.items(), hashed, strict=True)}


def tasks_from_files(paths: dict[str, Path]) -> list[type[Task]]:
    """A family's tasks, from their files by name."""
    stats = [path.stat() if path.exists() else None for path in paths.values()]
    return _tasks(tuple(paths.items()), tuple(stat and (stat.st_ctime_ns, stat.st_size) for stat in stats))


@cache
def _tasks(paths: tuple[tuple[str, Path], ...], stamps: object) -> list[type[Task]]:
    """`stamps` only keep an edited file from being served from the cache."""
    names, files = [name for name, _ in paths], _with_shared_splits([_read(path) for _, path in paths])
    tags = [name if file.tag is None else file.tag for name, file in zip(names, files, strict=True)]
    # Under one tag, a mixed arm would see the same prompt with two answers.
    return list(map(_task, names, tags if len(set(tags)) == len(tags) else names, files))


def _read(path: Path) -> _File:
    samples = read_samples(path, extras=Row._fields[1:])
    # Prompts in our own format lose their frame, so that one body falls in one split in every file.
    opening = samples[0].prompt.lstrip().partition(": ")[0] + ": "
    cue = ANSWER_CUE.rstrip()
    framed = all(s.prompt.strip().startswith(opening) and s.prompt.rstrip().endswith(cue) for s in samples)
    rows = _rows(path, samples, *((opening, cue) if framed else ("", "")))
    return _File(opening.removesuffix(": ") if framed else None, tuple(samples[0].extras), rows)


def _with_shared_splits(files: list[_File]) -> list[_File]:
    """Make sure that no file trains on a prompt that another holds out.

    The composed task's file decides its own splits, and so does any file with a `split` or `group` column.
    Where two of these disagree, the one that would train on the prompt loses its row. Other files follow.
    """
    deciding = {
        n: splits_of(file.rows) for n, file in enumerate(files) if not n or _ARRANGING & {*file.columns}
    }
    strictest: dict[str, str] = {}
    for body, split in (pair for splits in deciding.values() for pair in splits.items()):
        strictest[body] = max(split, strictest.get(body, split), key=list[str](SPLITS).index)
    shared = []
    for number, file in enumerate(files):
        rows, lost = dict(file.rows), 0
        for body, split in (deciding.get(number) or splits_of(rows)).items():
            if (split == "train") != (strictest.get(body, split) == "train"):
                rows[body] = rows[body]._replace(split=_UNUSED if number in deciding else strictest[body])
                lost += split == "train"
        shared.append(file._replace(rows=rows, lost_rows=lost))
    return shared


def _task(task_name: str, task_tag: str, file: _File) -> type[Task]:
    # Only the columns in use are hashed, so that a file without the optional ones keeps its run ids.
    hashed = [(body, *filter(None, row)) for body, row in file.rows.items()]
    kind: type[Fixed] = Arranged if any(row.split or row.group for row in file.rows.values()) else Fixed

    class FromFile(kind):  # type: ignore[valid-type, misc]
        name = task_name
        tag = task_tag
        version = hashlib.sha256(json.dumps([tag, hashed, *file.columns]).encode()).hexdigest()[:12]
        rows = file.rows
        lost_rows = file.lost_rows
        bodies = list(file.rows)
        characters = sorted(set("".join(body + row.answer for body, row in file.rows.items())))
        step_characters = sorted(set(" ".join(step for row in file.rows.values() for step in row.steps)))

    return FromFile


def _rows(path: Path, samples: list[FileSample], opening: str, cue: str) -> dict[str, Row]:
    rows: dict[str, Row] = {}
    split_of: dict[str, str] = {}
    for sample in samples:
        place, extras = f"{path}, line {sample.line}", sample.extras
        row = Row(
            sample.answer,
            _steps(extras["steps"], place) if "steps" in extras else (),
            split_named(extras["split"], place) if "split" in extras else "",
            extras.get("group", ""),
        )
        earlier = rows.setdefault(sample.prompt.strip().removeprefix(opening).removesuffix(cue), row)
        for column, old, new in zip(Row._fields, earlier, row, strict=True):
            if old != new:
                raise InputError(
                    f"{place}: the prompt {excerpt(sample.prompt)} has the {column} {excerpt(old)} "
                    "on an earlier line. Keep one of the two."
                )
        if row.group and split_of.setdefault(row.group, row.split) != row.split:
            raise InputError(
                f"{place}: the group {excerpt(row.group)} is in the {split_of[row.group]} split on an "
                "earlier line. Keep each group in one split, or rename the `group` column."
            )
    return dict(sorted(rows.items()))


def _steps(cell: str, place: str) -> tuple[str, ...]:
    """A JSON list of strings is several steps, and any other text is one."""
    try:
        listed = json.loads(cell) if cell.startswith("[") else None
    except (ValueError, RecursionError):
        listed = None
    is_list = isinstance(listed, list) and all(isinstance(step, str) for step in listed)
    steps = tuple(filter(None, map(str.strip, listed))) if is_list and listed is not None else (cell,)
    if not steps:
        raise InputError(f"{place}: `steps` is missing. Add it, or remove the line.")
    if marker := next((step for step in steps if step in MARKERS), None):
        raise InputError(f"{place}: `steps` holds {marker}, which complab writes itself. Remove it.")
    return steps
