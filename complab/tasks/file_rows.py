"""The rows of one task, from its file or from its files for each split."""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from complab.errors import InputError, excerpt
from complab.tasks.base import ANSWER_CUE
from complab.tasks.family_files import File, paths_of
from complab.tasks.fixed import UNUSED, Row
from complab.tasks.hashing import SPLITS
from complab.tasks.sample_files import FileSample, read_samples, split_named
from complab.tasks.steps import MARKERS

_CUE = ANSWER_CUE.rstrip()


@dataclass
class TaskRows:
    tag: str | None
    """The one that all its prompts open with, if they are in our own format."""
    columns: tuple[str, ...]
    """The optional ones that it fills."""
    rows: dict[str, Row]
    named_tests: dict[str, list[str]]
    is_benchmark: bool
    shortfall: list[str] = field(default_factory=list)
    """Why it has fewer rows to train on than a count of its lines suggests."""

    def bodies_in(self, split: str) -> list[str]:
        return [body for body, row in self.rows.items() if row.split == split]


def read_rows(files: dict[str, File]) -> TaskRows:
    """`files` are by split or named test set, or there is one under the empty key."""
    paths = {key: paths_of(file) for key, file in files.items()}
    samples = {
        key: read_samples(path, extras=("steps", "split", "group"), target=target)
        for key, (path, target) in paths.items()
    }
    main = "" if "" in files else "train"
    first = samples[main][0]
    # Prompts in our own format lose their frame, so that one body falls in one split in every file.
    opening = first.prompt.lstrip().partition(": ")[0] + ": "
    framed = all(_is_framed(sample, opening) for sample in samples[main])
    lines = {
        key: list(_rows(paths[key][0], own, key, opening if framed else "", first))
        for key, own in samples.items()
    }
    rows, named_tests = _merged(lines), {}
    splits = {row.split for row in rows.values()}
    # A single table with a header counts each row once, unless it leaves a split to be made.
    is_benchmark = bool(main) or not first.under_header or not ("" in splits or splits >= set(SPLITS))
    for key, own in lines.items():
        bodies = [body for _, body, _ in own]
        if key not in (main, *SPLITS):
            named_tests[key] = sorted(bodies)
        elif key and all(rows[body].split != key for body in bodies):
            raise InputError(
                f"{paths[key][0]}: another file holds out all its prompts. Give `{key}` its own."
            )
        elif is_benchmark:
            for body, times in Counter(bodies).items():
                if times > 1 and key in ("", rows[body].split):
                    rows[body] = rows[body]._replace(repeats=times - 1)
    columns = tuple(
        name for name in ("steps", "split", "group") if name in first.extras or (main and name == "split")
    )
    task = TaskRows(opening.removesuffix(": ") if framed else None, columns, rows, named_tests, is_benchmark)
    if main and (lost := len({body for _, body, _ in lines[main] if rows[body].split != main})):
        task.shortfall.append(f"its validation or test file holds out {lost:,} of its prompts")
    if not main and not first.under_header:
        task.shortfall.append(f"its file, which has no header, holds {len(rows):,} for all three splits")
    if any(row.repeats for row in rows.values()):
        task.shortfall.append("a repeated row counts once")
    return task


def _is_framed(sample: FileSample, opening: str) -> bool:
    return sample.prompt.strip().startswith(opening) and sample.prompt.rstrip().endswith(_CUE)


def _rows(
    path: Path, samples: list[FileSample], key: str, opening: str, first: FileSample
) -> Iterator[tuple[str, str, Row]]:
    """Each line's place, body and row."""
    if odd := (samples[0].extras.keys() ^ first.extras.keys()) - {"split"}:
        raise InputError(f"{path}: only some of the task's files have `{min(odd)}`. Give it to all or none.")
    for sample in samples:
        place, extras, body = f"{path}, line {sample.line}", sample.extras, sample.prompt.strip()
        split = key if key in ("", *SPLITS) else UNUSED
        if "split" in extras and split != UNUSED:
            split = split_named(extras["split"], place)
            if key and split != key:
                raise InputError(
                    f"{place}: `split` is {split}, but this is the `{key}` file. Move the line, or give the "
                    "task this one file."
                )
        if opening and _is_framed(sample, opening):
            body = body.removeprefix(opening).removesuffix(_CUE)
        steps = _steps(extras["steps"], place) if "steps" in extras else ()
        yield place, body, Row(sample.answer, steps, split, extras.get("group", ""))


def _merged(lines: dict[str, list[tuple[str, str, Row]]]) -> dict[str, Row]:
    """A prompt that is in several files keeps one split: test before validation, and that before train."""
    rows: dict[str, Row] = {}
    split_of: dict[str, str] = {}
    for key in sorted(lines, key=lambda key: SPLITS[::-1].index(key) if key in SPLITS else len(SPLITS)):
        for place, body, row in lines[key]:
            earlier = rows.setdefault(body, row)
            for column, old, new in zip(Row._fields, earlier, row, strict=True):
                if old != new and not (key and column == "split"):
                    where = (
                        "earlier or in another of the task's files"
                        if lines.keys() - {key}
                        else "on an earlier line"
                    )
                    raise InputError(
                        f"{place}: the prompt {excerpt(body)} has the {column} {excerpt(old)} {where}. "
                        "Keep one of the two."
                    )
            if row.group and row.split != UNUSED and split_of.setdefault(row.group, row.split) != row.split:
                raise InputError(
                    f"{place}: the group {excerpt(row.group)} is also in the {split_of[row.group]} split. "
                    "Keep each group in one split, or rename the `group` column."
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
