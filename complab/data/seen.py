"""The problems that a run trains on, and the validation and test problems that are kept clear of them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from complab.config.run import RunSpec
from complab.config.settings import Format
from complab.data.relabelling import nameless
from complab.data.splits import Chunk, draw_split, stream
from complab.tasks.base import Task
from complab.tasks.hashing import Split, fingerprints


def draw_for(
    spec: RunSpec, task: Task, split: Split, count: int, seen: "Seen | None" = None
) -> Iterator[Chunk]:
    """Any learner with the same task, seed and budget gets the same problems, except those it has `seen`."""
    disjoint = spec.data.split == "disjoint"
    unless = seen.contains if seen and disjoint else None
    return draw_split(task, split, count, spec.seed, spec.budget, disjoint, unless)


class Seen:
    """The problems whose answers a model is shown, for any task and in any stage.

    The split's hash keeps nearly all of them from being tested. It cannot where two tasks of a family hash
    a body differently, where training renames its samples, or where an answer holds shorter problems.
    """

    def __init__(self) -> None:
        self._marks: dict[Task | None, list[NDArray[np.uint64]]] = defaultdict(list)
        """Fingerprints of the bodies under None, and of their nameless forms under a relabelled task."""

    @classmethod
    def by(cls, spec: RunSpec | None) -> "Seen":
        seen = cls()
        for stage in spec.stages if spec else ():
            for _ in seen.draw_training(stage):
                pass
        return seen

    def draw_training(self, stage: RunSpec) -> Iterator[tuple[Task, Format, Chunk]]:
        """One stage's training samples, which count as seen from here on."""
        for task, source in zip(stage.tasks(), stage.sources, strict=True):
            for chunk in draw_for(stage, task, "train", source.budget):
                bodies = chunk[0] + task.spelled_out(chunk[0], source.format != "direct")
                self._marks[None].append(fingerprints(bodies))
                if stage.data.relabel:
                    self._marks[task].append(fingerprints(nameless(task, bodies)))
                yield task, source.format, chunk

    def contains(self, bodies: Sequence[str]) -> NDArray[np.bool_]:
        found = np.zeros(len(bodies), np.bool_)
        for task, marks in self._marks.items():
            marks[:] = [np.concatenate(marks)]
            found |= np.isin(fingerprints(nameless(task, bodies) if task else bodies), marks[0])
        return found


def hash_can_leak(spec: RunSpec) -> bool:
    """Whether the split's hash alone could leave this run a held-out problem that it has seen."""
    tasks = [pair for stage in spec.stages for pair in zip(stage.tasks(), stage.sources, strict=True)]
    rules = {task.class_defining("problem") for task, _ in tasks}
    return spec.data.split == "disjoint" and (
        len(rules) > 1
        or any(stage.data.relabel for stage in spec.stages)
        or any(_spells_out(task, source.format != "direct") for task, source in tasks)
    )


@cache
def _spells_out(task: Task, traced: bool) -> bool:
    return bool(task.spelled_out(task.draw(stream(0, 0, "spelled out"), 1)[0], traced))


def held_out(spec: RunSpec, seen: Seen | None) -> list[str]:
    """The bodies of all of a run's validation and test problems."""
    sizes: dict[Split, int] = {"validation": spec.data.validation_size, "test": spec.data.test_size}
    return [
        body
        for task in spec.tasks()
        for split, size in sizes.items()
        for bodies, _ in draw_for(spec, task, split, size, seen)
        for body in bodies
    ]
