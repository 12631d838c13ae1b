"""Reading a user's file of prompts and answers as samples of one task."""

from pathlib import Path

from complab.climber.machines import CLIMBABLE
from complab.climber.problems import Samples
from complab.errors import InputError
from complab.tasks.base import Task
from complab.tasks.family_files import read_samples
from complab.tasks.registry import parse_prompt


def read_file(task: Task, path: Path) -> tuple[Samples, list[str]]:
    """A file's samples with its own answers, and the lines where those differ from the task's rules."""
    samples, differing = Samples(), []
    for sample in read_samples(path).samples:
        try:
            body, by_rules = _parse(task, sample.prompt)
        except InputError as error:
            raise InputError(f"{path}, {sample.place}: {error}") from None
        samples.add(body, " ".join(sample.answer.split()))
        if samples.answers[-1] != by_rules:
            differing.append(sample.place)
    return samples, differing


def _parse(task: Task, prompt: str) -> tuple[str, str]:
    """The body of a well-formed prompt of `task`, and its answer by the task's rules."""
    tagged, body = parse_prompt(prompt)
    # Tags are compared, not tasks, because `mul` and `dmul` share one.
    if tagged.tag != task.tag:
        fix = f"Pass --task {tagged.name}, or give" if tagged.name in CLIMBABLE else "Give"
        raise InputError(
            f"this is a prompt of task {tagged.name}, but the task is {task.name}. "
            f"{fix} a file with only `{task.tag}` prompts."
        )
    try:
        return body, task.solve(body)
    except ValueError as error:
        raise InputError(f"malformed `{task.tag}` prompt: {error}. Correct it or remove it.") from None
