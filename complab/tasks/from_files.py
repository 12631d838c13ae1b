"""A family's tasks from its data files, with splits that hold across the family."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable
from functools import cache

from complab.errors import InputError, excerpt
from complab.tasks.base import Task
from complab.tasks.family_files import FamilyFiles, by_key
from complab.tasks.file_rows import TaskRows, read_rows
from complab.tasks.fixed import UNUSED, Arranged, Fixed, Row, splits_of
from complab.tasks.hashing import SPLITS
from complab.tasks.spare_rows import fill_splits, repeated


def tasks_from_files(family: FamilyFiles) -> list[type[Task]]:
    """The composed task, then the sub-tasks."""
    stats = [path.stat() if path.exists() else None for path in family.paths()]
    return _tasks(
        family.model_dump_json(), tuple(stat and (stat.st_ctime_ns, stat.st_size) for stat in stats)
    )


@cache
def _tasks(described: str, stamps: object) -> list[type[Task]]:
    """`stamps` only keep an edited file from being served from the cache."""
    family = FamilyFiles.model_validate_json(described)
    if twice := family.composed.keys() & family.subtasks.keys():
        raise InputError(f"family {family.name}: two tasks are called {min(twice)}. Give each its own name.")
    tasks = {name: read_rows(by_key(files)) for name, files in (family.composed | family.subtasks).items()}
    _complete_splits(tasks)
    _share_splits(list(tasks.values()))
    composed = next(iter(tasks.values()))
    return [
        _task(name, tag, task, composed.is_benchmark)
        for (name, task), tag in zip(tasks.items(), _tags(tasks, family.tag), strict=True)
    ]


def _complete_splits(tasks: dict[str, TaskRows]) -> None:
    tests = [test for t in tasks.values() for test in (t.bodies_in("test"), *t.named_tests.values()) if test]
    trained = {name: task.bodies_in("train") for name, task in tasks.items()}
    for number, (name, task) in enumerate(tasks.items()):
        if "split" not in task.columns:
            task.rows |= {body: task.rows[body]._replace(split="train") for body in repeated(task.rows)}
        elif not number or len(trained[name]) < len(task.rows):  # A sub-task may be all training data.
            fill_splits(
                name, task, tests, {body for other in trained.keys() - {name} for body in trained[other]}
            )


def _share_splits(tasks: list[TaskRows]) -> None:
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
            task.shortfall.insert(0, f"another file holds out {lost:,} of its prompts")


def _tags(tasks: dict[str, TaskRows], shared: str | None) -> list[str]:
    """Under one tag, a mixed arm must not see the same prompt with two answers."""
    if shared is None:
        tags = [name if task.tag is None else task.tag for name, task in tasks.items()]
        return tags if len(set(tags)) == len(tags) else list(tasks)
    first: dict[str, str] = {}
    for name, task in tasks.items():
        for body, row in task.rows.items():
            if tasks[other := first.setdefault(body, name)].rows[body].answer != row.answer:
                raise InputError(
                    f"tag: tasks {other} and {name} give {excerpt(body)} different answers, so they need "
                    "their own tags. Remove `tag`."
                )
    return [shared] * len(tasks)


def _task(task_name: str, task_tag: str, task: TaskRows, beside_benchmark: bool) -> type[Task]:
    kind: type[Fixed] = (
        Arranged if task.is_benchmark or any(row.split or row.group for row in task.rows.values()) else Fixed
    )
    counts = Counter[str]()
    for body, split in splits_of(task.rows).items():
        if split != UNUSED:
            counts[split] += 1 if split == "train" else 1 + task.rows[body].repeats

    class FromFile(kind):  # type: ignore[valid-type, misc]
        name = task_name
        tag = task_tag
        version = _version(task_tag, task)
        named_words = _only_in_named_tests(task, str.split)
        rows = task.rows
        bodies = list(task.rows)
        characters = sorted(set("".join(body + row.answer for body, row in task.rows.items())))
        step_characters = sorted(set(" ".join(step for row in task.rows.values() for step in row.steps)))
        supply = counts
        shortfall = task.shortfall
        # Validation chooses the checkpoint, so its rows cannot also test it.
        named_tests = {
            key: [body for body in own if task.rows[body].split != "validation"]
            for key, own in task.named_tests.items()
        }
        only_trains = "split" in task.columns and counts.keys() == {"train"}
        is_benchmark = task.is_benchmark
        is_capped = task.is_benchmark or beside_benchmark

    return FromFile


def _version(tag: str, task: TaskRows) -> str:
    """A named test set changes it only by bringing new characters, so that it can be added to a sweep."""
    # Only the columns in use are hashed, so that a file without the optional ones keeps its run ids.
    hashed = [(body, *filter(None, row)) for body, row in _usual_rows(task).items()]
    unsplit = ["benchmark"] * (task.is_benchmark and "split" not in task.columns)
    described = [tag, hashed, *task.columns, *unsplit, *_only_in_named_tests(task, list)]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:12]


def _usual_rows(task: TaskRows) -> dict[str, Row]:
    named = {body for bodies in task.named_tests.values() for body in bodies}
    return {body: row for body, row in task.rows.items() if row.split != UNUSED or body not in named}


def _only_in_named_tests(task: TaskRows, cut: Callable[[str], list[str]]) -> list[str]:
    def tokens(rows: dict[str, Row]) -> set[str]:
        texts = (text for body, row in rows.items() for text in (body, row.answer, *row.steps))
        return {token for text in texts for token in cut(text)}

    return sorted(tokens(task.rows) - tokens(_usual_rows(task))) if task.named_tests else []
