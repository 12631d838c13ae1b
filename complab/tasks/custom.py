"""Users' own families: from a Python file, an entry point, or files of prompts and answers."""

import importlib.metadata
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from complab.errors import InputError, excerpt, suggest
from complab.inputs.user_code import blamed_on, code_digest, load_file
from complab.tasks.base import Family, Task
from complab.tasks.family_files import FamilyFiles, absolute_path
from complab.tasks.from_files import tasks_from_files
from complab.tasks.registry import FAMILIES

ENTRY_POINT_GROUP = "complab.families"


Origin = str | FamilyFiles
"""Where a family comes from: a name, the path of a Python file, or data files."""


@dataclass(frozen=True)
class Loaded:
    """A family, with the code that its run ids depend on."""

    family: Family
    sources: list[bytes] = field(default_factory=list)
    """The contents of the user's Python files that define the family."""

    def version(self, task: Task, digest: Callable[[list[bytes]], str] = code_digest) -> int | str:
        """The task's `version`, and for a user's code a digest of that."""
        return f"{task.version}-{digest(self.sources)}" if self.sources else task.version


def anchored(origin: Origin, folder: Path) -> Origin:
    """`origin` with its paths made absolute, taking them as relative to `folder`."""
    if isinstance(origin, FamilyFiles):
        return origin.anchored(folder)
    return str(absolute_path(origin, folder)) if origin.lower().endswith(".py") else origin


def load_family(origin: Origin) -> Loaded:
    if isinstance(origin, FamilyFiles):
        composed, *subtasks = tasks_from_files(origin)
        return Loaded(checked_family(Family(origin.name, composed, subtasks), f"family {origin.name}"))
    if origin.lower().endswith(".py"):
        return _from_file(origin)
    if origin.lower() in FAMILIES:
        return Loaded(FAMILIES[origin.lower()])
    return _from_entry_point(origin)


def _from_file(path: str) -> Loaded:
    file = load_file(Path(path))
    families = {id(value): value for value in vars(file.module).values() if isinstance(value, Family)}
    if len(families) != 1:
        raise InputError(
            f"{path}: defines {len(families)} families. Define one, as "
            '`family = complab.Family("name", composed=A, subtasks=[B, C])`.'
        )
    family = checked_family(next(iter(families.values())), path)
    # An edit to an imported scorer changes no sample, so only its source can show it.
    scorers = file.helpers if any(task.has_own_scoring() for task in family.tasks.values()) else []
    return Loaded(family, [*file.sources.values(), *scorers])


@cache
def _from_entry_point(name: str) -> Loaded:
    points = importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
    if name not in points.names:
        known = suggest(name, [*FAMILIES, *sorted(points.names)])
        raise InputError(
            f"unknown family {excerpt(name)}. {known} For your own, give the path of its .py file."
        )
    with blamed_on(f"entry point {name}"):
        family = points[name].load()
    if not isinstance(family, Family):
        raise InputError(
            f"entry point {name}: {points[name].value} is not a complab.Family. Point it at one."
        )
    files = {inspect.getfile(task) for task in checked_family(family, f"entry point {name}").tasks.values()}
    return Loaded(family, sorted(Path(file).read_bytes() for file in files))


def checked_family(family: Family, source: str) -> Family:
    tasks = [family.composed, *family.subtasks]
    for task in tasks:
        if not (isinstance(task, type) and issubclass(task, Task)):
            raise InputError(
                f"{source}: {excerpt(task)} is not a subclass of complab.Task. Give the class itself."
            )
        if not isinstance(getattr(task, "name", None), str):
            raise InputError(f'{source}: {task.__name__} has no name. Add `name = "..."` to the class.')
        if task.generate is Task.generate and task.draw is Task.draw:
            raise InputError(f"{source}: {task.__name__} cannot draw problems. Add `generate(self, rng)`.")
    if len(family.tasks) < len(tasks):
        raise InputError(f"{source}: two tasks have the same name. Give each its own.")
    return family
