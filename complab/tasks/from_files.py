"""A family's tasks from its data files, with splits that hold across the family."""

import contextlib
import hashlib
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from statistics import median_low

from complab.errors import InputError, excerpt
from complab.tasks.base import ANSWER_CUE
from complab.tasks.family_files import (
    COLUMNS,
    FamilyFiles,
    Sample,
    SampleFile,
    paths_of,
    read_samples,
    split_named,
)
from complab.tasks.fixed import (
    UNUSED,
    Arranged,
    Fixed,
    Row,
    accepting,
    single_spaced,
    splits_of,
    texts_of,
    times_listed,
)
from complab.tasks.hashing import SPLITS, fingerprints
from complab.tasks.steps import MARKERS

_TAKEN_SHARE = 1 / 8
_MOST_TAKEN = {"validation": 500, "test": 1000}
_MOST_PRIMITIVES = 256
_TIMES_COMMONER, _FEWEST_USES = 5, 3


@dataclass
class _TaskRows:
    """One task's rows while its splits are being decided. See `Fixed` for the fields that it shares."""

    tag: str | None
    """The tag that all prompts open with, if they are in complab's own format."""
    columns: tuple[str, ...]
    """The optional columns that the files fill."""
    is_benchmark: bool = False
    rows: dict[str, Row] = field(default_factory=dict)
    named_tests: dict[str, list[str]] = field(default_factory=dict)
    lines: int = 0
    """The number of rows in the files, apart from named test sets."""
    shortfall: list[str] = field(default_factory=list)

    def bodies_in(self, split: str) -> list[str]:
        return [body for body, row in self.rows.items() if row.split == split]


def tasks_from_files(family: FamilyFiles) -> list[type[Fixed]]:
    """The task classes of a family of data files: the composed task, then the sub-tasks."""
    stats = [path.stat() if path.exists() else None for path in family.paths()]
    return _tasks(
        family.model_dump_json(), tuple(stat and (stat.st_ctime_ns, stat.st_size) for stat in stats)
    )


def for_tokenizer(family: FamilyFiles, tokenizer: str) -> FamilyFiles:
    """The family as a run with this tokenizer reads it. Only `word` drops anything from a file's text."""
    if tokenizer == "word" and any(task.has_odd_spacing for task in tasks_from_files(family)):
        return family.model_copy(update={"tokenizer": tokenizer})
    return family


@cache
def _tasks(described: str, stamps: object) -> list[type[Fixed]]:
    """The tasks of a family given as JSON. `stamps` keep an edited file from being served from the cache."""
    family = FamilyFiles.model_validate_json(described)
    files = {
        name: {
            key: (str(paths_of(file)[0]), read_samples(file, family, COLUMNS)) for key, file in own.items()
        }
        for name, own in family.files().items()
    }
    family.check_used(read for own in files.values() for _, read in own.values())
    tags = {name: _unframe(own) for name, own in files.items()}
    if family.tokenizer:
        _respell(files.values())
    tasks = {name: _merge(own, tags[name]) for name, own in files.items()}
    del files
    _complete_splits(tasks)
    _share_splits(list(tasks.values()))
    beside_benchmark = next(iter(tasks.values())).is_benchmark
    return [
        _task(name, tag, task, beside_benchmark, single_spaced if family.tokenizer else str)
        for (name, task), tag in zip(tasks.items(), _tags(tasks, family.tag), strict=True)
    ]


_Files = dict[str, tuple[str, SampleFile]]
"""One task's paths and samples, by the keys of `FamilyFiles.files`."""


def _unframe(files: _Files) -> str | None:
    """Cut `<tag>: <body> answer:` to the body, so that it has one split in every file. Returns the tag."""
    main, cue = (files.get("") or files["train"])[1].samples, ANSWER_CUE.rstrip()
    tag = main[0].prompt.lstrip().partition(": ")[0]
    frame = re.compile(rf"\s*{re.escape(tag)}: (.*){re.escape(cue)}\s*", re.DOTALL).fullmatch
    is_framed = all(frame(sample.prompt) for sample in main)
    for _, read in files.values():
        for number, sample in enumerate(read.samples):
            body = found[1] if is_framed and (found := frame(sample.prompt)) else sample.prompt.strip()
            read.samples[number] = sample if body is sample.prompt else sample._replace(prompt=body)
    return tag if is_framed else None


def _respell(tasks: Collection[_Files]) -> None:
    """Give texts with the same words one spelling. It enters run ids, so named test sets come last."""
    reads = [(key not in ("", *SPLITS), read) for files in tasks for key, (_, read) in files.items()]
    spelling: dict[str, str] = {}
    for _, read in sorted(reads, key=lambda pair: pair[0]):
        for number, sample in sorted(enumerate(read.samples), key=lambda pair: pair[1][1:]):
            words = single_spaced(sample.prompt)
            prompt = spelling.setdefault(words, sample.prompt)
            answer = spelling.setdefault(f"{words}\n{single_spaced(sample.answer)}", sample.answer)
            read.samples[number] = sample._replace(prompt=prompt, answer=answer)


def _merge(files: _Files, tag: str | None) -> _TaskRows:
    """A task's rows, one for each prompt. A prompt in several files goes to test, else to validation."""
    is_split = "" not in files
    main = files["train" if is_split else ""][1]
    columns = tuple(n for n in COLUMNS[2:] if getattr(main.samples[0], n) or (is_split and n == "split"))
    task = _TaskRows(tag, columns)
    rows: dict[str, list[Row]] = defaultdict(list)
    split_of_group: dict[str, str] = {}
    repeats: dict[str, int] = {}
    for key in sorted(files, key=lambda key: SPLITS[::-1].index(key) if key in SPLITS else len(SPLITS)):
        path, read = files[key]
        for name in ("steps", "group"):
            if bool(getattr(read.samples[0], name)) != (name in columns):
                raise InputError(
                    f"{path}: only some of the task's files have `{name}`. Give it to all or none."
                )
        earlier = len(rows)
        for sample in read.samples:
            rows[sample.prompt].append(row := _row(sample, key, path))
            kept = rows[sample.prompt][0]
            if kept.group != row.group or (not key and kept.split != row.split):
                raise InputError(
                    f"{path}, {sample.place}: another row gives the prompt {excerpt(sample.prompt)} a "
                    "different split or group. Keep one of the two."
                )
            is_grouped = row.group and row.split != UNUSED
            if is_grouped and split_of_group.setdefault(row.group, row.split) != row.split:
                raise InputError(
                    f"{path}, {sample.place}: the group {excerpt(row.group)} is also in the "
                    f"{split_of_group[row.group]} split. Keep each group in one split, or ignore the column "
                    "with `columns: {group: null}`."
                )
        counts = times_listed((sample.prompt, sample.answer) for sample in read.samples)
        if key not in ("", *SPLITS):
            task.named_tests[key] = sorted(counts.elements())
            continue
        if len(rows) == earlier:
            raise InputError(f"{path}: another file holds out all its prompts. Give `{key}` its own.")
        task.lines += len(read.samples)
        repeats |= {body: n - 1 for body, n in counts.items() if n > 1 and key in ("", rows[body][0].split)}
        if extra := len(read.samples) - len(counts):
            task.shortfall.append(f"{extra:,} {key and key + ' '}rows repeat a prompt")
        if lost := len(counts) - (len(rows) - earlier):
            holder = "validation or test" if key == "train" else "test"
            task.shortfall.append(f"{lost:,} {key} prompts are dropped for being in the {holder} file too")
    splits = {own[0].split for own in rows.values()}
    # A single table with a header counts each row once, unless it leaves a split to be made.
    task.is_benchmark = is_split or not main.has_header or not ("" in splits or splits >= {*SPLITS})
    for body in sorted(rows):
        task.rows[body] = _one_row(body, rows[body], repeats.get(body, 0) if task.is_benchmark else 0)
    return task


def _one_row(body: str, rows: list[Row], repeats: int) -> Row:
    """A prompt's rows as one. Of several answers, a hash of the prompt picks the label."""
    if len(rows) == 1:
        return rows[0]
    labels = sorted({(row.answer, row.steps) for row in rows})
    # The first in sorted order would be a pattern to learn, and the first in the file would change run ids.
    answer, steps = labels[int(fingerprints([body])[0]) // 10 % len(labels)]
    others = tuple(sorted({row.answer for row in rows} - {answer}))
    return rows[0]._replace(answer=answer, steps=steps, repeats=repeats, others=others)


def _row(sample: Sample, key: str, path: str) -> Row:
    split, steps = key if key in ("", *SPLITS) else UNUSED, [sample.steps]
    if sample.split and split != UNUSED:
        split = split_named(sample.split, f"{path}, {sample.place}")
        if key and split != key:
            raise InputError(
                f"{path}, {sample.place}: `split` is {split}, but this is the `{key}` file. Move the row, or "
                "ignore the column with `columns: {split: null}`."
            )
    if not sample.steps:
        return Row(sample.answer, (), split, sample.group)
    with contextlib.suppress(ValueError, RecursionError, TypeError):
        if sample.steps.startswith("["):
            steps = list(filter(None, map(str.strip, json.loads(sample.steps))))
    if not steps or any(step in MARKERS for step in steps):
        raise InputError(
            f"{path}, {sample.place}: `steps` is empty, or holds one of {', '.join(MARKERS)}, which complab "
            "writes itself. Correct it."
        )
    return Row(sample.answer, tuple(steps), split, sample.group)


def _complete_splits(tasks: dict[str, _TaskRows]) -> None:
    """Make the splits that each task's files leave out."""
    tests = [test for t in tasks.values() for test in (t.bodies_in("test"), *t.named_tests.values()) if test]
    trained = {name: task.bodies_in("train") for name, task in tasks.items()}
    for number, (name, task) in enumerate(tasks.items()):
        if "split" not in task.columns:
            task.rows |= {body: task.rows[body]._replace(split="train") for body in _repeated(task.rows)}
            task.shortfall.append(
                f"a hash of the {'group' if 'group' in task.columns else 'prompt'} splits them"
            )
        elif not number or len(trained[name]) < len(task.rows):  # A sub-task may be all training data.
            elsewhere = {body for other in trained.keys() - {name} for body in trained[other]}
            _take_missing_splits(name, task, tests, elsewhere)


def _take_missing_splits(name: str, task: _TaskRows, tests: Sequence[list[str]], elsewhere: Set[str]) -> None:
    """Hold out training rows for each missing split, but never a benchmark's primitives or rare words."""
    training = {body: row for body, row in task.rows.items() if row.split == "train"}
    missing = [split for split in _MOST_TAKEN if not task.bodies_in(split)]
    if not (training and missing):
        return
    needed = _repeated(training) | _shortest(training) | _rarely_shown(training, tests)
    groups = defaultdict(list)
    for body, row in training.items():
        groups[row.group or body].append(body)
    # A prompt that is held out here is lost to every other task that trains on it, so those come last.
    spare = sorted(
        (not elsewhere.isdisjoint(bodies), mark, bodies)
        for mark, bodies in zip(fingerprints(groups).tolist(), groups.values(), strict=True)
        if needed.isdisjoint(bodies)
    )
    if len(spare) <= len(missing):
        raise InputError(
            f"task {name}: its {len(training):,} training rows have none to spare for a {missing[0]} split. "
            f"Give it `{missing[0]}` rows of its own."
        )
    total, waiting = sum(len(bodies) for *_, bodies in spare), (bodies for *_, bodies in spare)
    for split in missing:
        size, taken = min(_MOST_TAKEN[split], math.ceil(_TAKEN_SHARE * total)), list[str]()
        while len(taken) < size and (bodies := next(waiting, [])):
            taken += bodies
        task.rows |= {body: training[body]._replace(split=split, repeats=0) for body in taken}
        task.shortfall.append(f"{len(taken):,} train prompts make the missing {split} split")


def _repeated(rows: dict[str, Row]) -> set[str]:
    """The prompts that their file repeats more often than most."""
    usual = median_low(row.repeats for row in rows.values())
    return {body for body, row in rows.items() if row.repeats > usual}


def _shortest(bodies: Iterable[str]) -> set[str]:
    """The prompts with the fewest words, if they are few enough to be primitives and not short problems."""
    lengths = {body: len(body.split()) for body in bodies}
    least = min(lengths.values())
    shortest = {body for body, length in lengths.items() if length == least}
    return shortest if len(shortest) <= min(_MOST_PRIMITIVES, len(lengths) / 3) else set()


def _rarely_shown(bodies: Collection[str], tests: Sequence[list[str]]) -> set[str]:
    """The prompts with a word or bigram that a test file uses and training seldom shows."""

    def ngrams(body: str) -> set[str]:
        return {*(words := body.split()), *map(" ".join, pairwise(words))}

    uses = [Counter(ngram for body in test for ngram in ngrams(body)) for test in tests]
    tested = {ngram for counts in uses for ngram in counts}
    shown = Counter(ngram for body in bodies for ngram in ngrams(body) & tested)
    rare = {ngram for ngram, count in shown.items() if count == 1 and " " not in ngram}
    for test, counts in zip(tests, uses, strict=True):
        rare.update(
            ngram
            for ngram, count in counts.items()
            if count >= _FEWEST_USES and count / len(test) >= _TIMES_COMMONER * shown[ngram] / len(bodies)
        )
    return {body for body in bodies if not rare.isdisjoint(ngrams(body))}


def _share_splits(tasks: list[_TaskRows]) -> None:
    """Make sure that no task trains on a prompt that another holds out.

    The composed task decides its own splits, and so does any task with splits or groups of its own.
    Where two of these disagree, the one that would train on the prompt loses its row. Other tasks follow.
    """
    deciding = {
        n: splits_of(t.rows) for n, t in enumerate(tasks) if not n or {"split", "group"} & {*t.columns}
    }
    strictest: dict[str, str] = {}
    for body, split in (pair for splits in deciding.values() for pair in splits.items() if pair[1] != UNUSED):
        strictest[body] = max(split, strictest.get(body, split), key=list[str](SPLITS).index)
    for number, task in enumerate(tasks):
        lost = 0
        for body, split in (deciding.get(number) or splits_of(task.rows)).items():
            if split != UNUSED and (split == "train") != (strictest.get(body, split) == "train"):
                moved_to = UNUSED if number in deciding else strictest[body]
                task.rows[body] = task.rows[body]._replace(split=moved_to)
                lost += split == "train"
        if lost:
            task.shortfall.append(f"another task holds out {lost:,} of its train prompts")


def _tags(tasks: dict[str, _TaskRows], shared: str | None) -> list[str]:
    """Each task's tag. A shared one is refused if a mixed arm would see a prompt with conflicting labels."""
    if shared is None:
        tags = [name if task.tag is None else task.tag for name, task in tasks.items()]
        return tags if len(set(tags)) == len(tags) else list(tasks)
    first: dict[str, str] = {}
    for name, task in tasks.items():
        for body, row in task.rows.items():
            if tasks[other := first.setdefault(body, name)].rows[body].answers != row.answers:
                raise InputError(
                    f"tag: tasks {other} and {name} give {excerpt(body)} different answers, so they need "
                    "their own tags. Remove `tag`."
                )
    return [shared] * len(tasks)


def _task(
    task_name: str, task_tag: str, task: _TaskRows, beside_benchmark: bool, key: Callable[[str], str]
) -> type[Fixed]:
    is_arranged = task.is_benchmark or any(row.split or row.group for row in task.rows.values())
    kind: type[Fixed] = Arranged if is_arranged else Fixed
    named = {body for bodies in task.named_tests.values() for body in bodies}
    usual = {body: row for body, row in task.rows.items() if row.split != UNUSED or body not in named}
    splits = splits_of(task.rows)
    counts = Counter[str]()
    for body, split in splits.items():
        if split != UNUSED:
            counts[split] += 1 if split == "train" else 1 + task.rows[body].repeats

    def only_in_named_tests(cut: Callable[[str], Iterable[str]]) -> list[str]:
        if not named:
            return []
        every, known = ({t for text in texts_of(rows) for t in cut(text)} for rows in (task.rows, usual))
        return sorted(every - known)

    # Only the columns in use are hashed, and of a named test set only the characters that it brings. So a
    # file without optional columns keeps its run ids, and a named set can be added to a finished sweep.
    hashed = [(body, *filter(None, row)) for body, row in usual.items()]
    unsplit = ["benchmark"] * (task.is_benchmark and "split" not in task.columns)
    described = [task_tag, hashed, *task.columns, *unsplit, *only_in_named_tests(list)]
    several = {body: row.answers for body, row in task.rows.items() if row.others}

    class FromFile(kind):  # type: ignore[valid-type, misc]
        name = task_name
        tag = task_tag
        version = hashlib.sha256(json.dumps(described).encode()).hexdigest()[:12]
        rows = task.rows
        bodies = list(task.rows)
        characters = sorted(set().union(*(body + "".join(row.answers) for body, row in task.rows.items())))
        step_characters = sorted(set(" ".join(step for row in task.rows.values() for step in row.steps)))
        supply = counts
        shortfall = task.shortfall
        account = _account(task, Counter(splits.values()), len(several))
        named_tests = task.named_tests
        named_words = only_in_named_tests(str.split)
        has_odd_spacing = any(text != single_spaced(text) for text in texts_of(task.rows))
        only_trains = "split" in task.columns and counts.keys() == {"train"}
        is_benchmark = task.is_benchmark
        is_capped = task.is_benchmark or beside_benchmark

    return accepting(FromFile, several, key)


def _account(task: _TaskRows, sizes: Counter[str], several: int) -> str:
    train, validation, test = (f"{sizes[split]:,} {split}" for split in SPLITS)
    causes = f": {'; '.join(task.shortfall)}" if task.shortfall else ""
    answers = f" {several:,} prompts have several answers, and any of them is right." if several else ""
    return f"{task.lines:,} rows give {train}, {validation} and {test} problems{causes}.{answers}"
