"""The samples of `complab climb`: drawn from a task's splits, or read from a file."""

import sys
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

from complab.climber.machines import CLIMBABLE
from complab.climber.program import Program
from complab.data.splits import draw_split
from complab.errors import InputError
from complab.tasks.base import Task
from complab.tasks.family_files import read_samples
from complab.tasks.registry import parse_prompt


@dataclass
class ClimberSamples:
    """Bodies and their answers."""

    bodies: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.bodies)

    def add(self, body: str, answer: str) -> None:
        self.bodies.append(body)
        self.answers.append(answer)

    def without(self, task: Task, known: Set[str]) -> tuple["ClimberSamples", int]:
        """The samples whose `task.problem` is not `known`, and how many were left out."""
        new = [task.problem(body) not in known for body in self.bodies]
        return ClimberSamples(list(compress(self.bodies, new)), list(compress(self.answers, new))), new.count(
            False
        )

    def right(self, program: Program) -> int:
        """How many whole answers `program` gets right, running freely."""
        return sum(program.answer(b) == a for b, a in zip(self.bodies, self.answers, strict=True))


def draw_train(task: Task, count: int, seed: int) -> ClimberSamples:
    samples = ClimberSamples()
    try:
        for bodies, answers in draw_split(task, "train", count, seed, count):
            samples.bodies += bodies
            samples.answers += answers
    except InputError:
        raise InputError(
            f"task {task.name} has only about {len(samples):,} training problems at this scale, "
            f"not {count:,}. Lower -n."
        ) from None
    return samples


def draw_test(task: Task, count: int, seed: int, known: Set[str] = frozenset()) -> tuple[ClimberSamples, int]:
    """Up to `count` test samples whose `task.problem` is not `known`, and how many were left out for that."""
    samples, left_out = ClimberSamples(), 0
    # A small task can have fewer test problems than asked for. All of them will do.
    with suppress(InputError):
        # One known problem can rule out many bodies, so there is no telling how many must be drawn.
        for chunk in draw_split(task, "test", sys.maxsize, seed, 0):
            for body, answer in zip(*chunk, strict=True):
                if task.problem(body) in known:
                    left_out += 1
                else:
                    samples.add(body, answer)
                if len(samples) == count:
                    return samples, left_out
    return samples, left_out


def read_file(task: Task, path: Path) -> tuple[ClimberSamples, list[str]]:
    """A file's samples with its own answers, and the lines where those differ from the task's rules."""
    samples, differing = ClimberSamples(), []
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
