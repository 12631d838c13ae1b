"""The samples of a stand-alone climb, drawn from a task's splits."""

import sys
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress

from complab.climber.program import Program
from complab.data.splits import draw_split
from complab.errors import InputError
from complab.tasks.base import Task


@dataclass
class Samples:
    bodies: list[str] = field(default_factory=list)
    answers: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.bodies)

    def add(self, body: str, answer: str) -> None:
        self.bodies.append(body)
        self.answers.append(answer)

    def without(self, task: Task, known: Set[str]) -> tuple["Samples", int]:
        """Those whose `task.problem` is not `known`, and how many are."""
        new = [task.problem(body) not in known for body in self.bodies]
        return Samples(list(compress(self.bodies, new)), list(compress(self.answers, new))), new.count(False)

    def right(self, program: Program) -> int:
        """How many whole answers `program` gets right, running freely."""
        return sum(program.answer(b) == a for b, a in zip(self.bodies, self.answers, strict=True))


def draw_train(task: Task, count: int, seed: int) -> Samples:
    samples = Samples()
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


def draw_test(task: Task, count: int, seed: int, known: Set[str] = frozenset()) -> tuple[Samples, int]:
    """Up to `count` test samples whose `task.problem` is not `known`, and how many were left out for that."""
    samples, left_out = Samples(), 0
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
