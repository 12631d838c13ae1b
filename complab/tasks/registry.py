"""Finding families and tasks by name, and tasks by their prompts."""

from collections.abc import Mapping
from typing import Any

from complab.columns import COMPOSED, SUBTASK
from complab.errors import InputError, excerpt, suggest
from complab.inputs.fields import DOTTED_THOUSANDS, validated
from complab.tasks import (
    addition,
    formulas,
    hss,
    lookup,
    mul,
    pen,
    perm,
    polynomial,
    programs,
    puzzle,
    turing,
)
from complab.tasks.base import ANSWER_CUE, SCALES, Task

COMPOSITIONS = (pen.FAMILY, perm.FAMILY, hss.FAMILY, mul.FAMILY)
"""The 14 tasks of Thomm et al. 2024."""
_SINGLES = (
    addition.FAMILY,
    polynomial.FAMILY,
    programs.FAMILY,
    formulas.SAT_FAMILY,
    formulas.QBF_FAMILY,
    puzzle.FAMILY,
    turing.FAMILY,
)
"""The families that have no sub-tasks."""

FAMILIES = {family.name: family for family in (*COMPOSITIONS, lookup.FAMILY, *_SINGLES)}
TASKS = {name: task for family in FAMILIES.values() for name, task in family.tasks.items()}

MAX_PROMPT_CHARS = 100_000


def builtin_roles() -> dict[str, tuple[str, str]]:
    """The family and role of each built-in task."""
    return {
        name: (family.name, COMPOSED if task is family.composed else SUBTASK)
        for family in FAMILIES.values()
        for name, task in family.tasks.items()
    }


def find_task(name: str, tasks: Mapping[str, type[Task]] = TASKS, hint: str = "") -> type[Task]:
    if task := tasks.get(name) or tasks.get(name.lower()):
        return task
    raise InputError(f"unknown task {excerpt(name)}. {suggest(name, tasks)}{hint}")


def sized(task: type[Task], scale: str, sizes: Mapping[str, Any], source: str = "") -> Task:
    """`task` at a named scale, with `sizes` changed."""
    if scale not in SCALES:
        raise InputError(f"unknown scale {excerpt(scale)}. {suggest(scale, SCALES)}")
    values = {**(task.laptop if scale == "laptop" else {}), **sizes}
    for name, value in sizes.items():
        # pydantic would read it as 1 for a user's plain `int`.
        if isinstance(value, str) and DOTTED_THOUSANDS.fullmatch(value):
            raise InputError(
                f"{source or task.name}: sizes.{name}: {value} is ambiguous. Write it without .000."
            )
    return validated(task, values, ", ".join(filter(None, [source, f"task {task.name}"])), "sizes")


def parse_prompt(prompt: str, tasks: Mapping[str, type[Task]] = TASKS) -> tuple[type[Task], str]:
    """The task that a prompt is tagged for, and its body. Runs of white space count as one space."""
    if len(prompt) > MAX_PROMPT_CHARS:
        raise InputError(f"the prompt is longer than the limit of {MAX_PROMPT_CHARS:,} characters.")
    tag, _, rest = " ".join(prompt.split()).partition(": ")
    cue = ANSWER_CUE.rstrip()
    if not rest.endswith(cue):
        raise InputError(f"the prompt {excerpt(prompt)} is not of the form `<tag>: <body> answer: `.")
    by_tag = {task.tag: task for task in tasks.values()}
    if tag not in by_tag:
        raise InputError(f"the prompt has the unknown tag {excerpt(tag)}. {suggest(tag, by_tag)}")
    return by_tag[tag], rest.removesuffix(cue)


def solve(prompt: str) -> str:
    """The true answer to a prompt of any built-in task."""
    task, body = parse_prompt(prompt)
    try:
        return task.solve(body)
    except ValueError as error:
        raise InputError(f"malformed `{task.tag}` prompt: {error}.") from None
