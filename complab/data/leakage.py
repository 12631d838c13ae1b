"""Preventing train-test leakage: no validation or test problem has an answer that training has shown.

A hash of each problem decides its split (see `splits`), which prevents nearly all leakage. It falls short
where two tasks of a family hash a body differently, where augmentation permutes a sample's symbols, or
where an answer holds shorter problems. A run therefore records what it trains on, and skips those problems.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from complab.config.run import RunSpec
from complab.config.settings import Format
from complab.data.splits import Chunk, draw_split, stream
from complab.data.tokenizer import token_key
from complab.inputs.fields import is_span
from complab.tasks.base import Task
from complab.tasks.combinations import HeldOut
from complab.tasks.fixed import is_all_training
from complab.tasks.hashing import Split, fingerprints


def draw_for(
    spec: RunSpec,
    task: Task,
    split: Split,
    count: int,
    seen: "Seen | None" = None,
    only: HeldOut | None = None,
    label: tuple[str | int, ...] = (),
) -> Iterator[Chunk]:
    """A run's problems of one split. They depend only on task, seed and budget, and on what is `seen`."""
    disjoint = spec.data.split == "disjoint"
    unless = seen.contains if seen and disjoint else None
    return draw_split(
        task, split, count, spec.seed, spec.budget, disjoint, unless, spec.withheld, only, label
    )


class Seen:
    """The problems whose answers a model is shown, in any task or stage. Equal tokens are one problem."""

    def __init__(self, at_any_size: bool = False) -> None:
        self._at_any_size = at_any_size
        """Whether to record `spelled_out` problems too short for the task, as a named test set may have."""
        self._fingerprints: dict[Task | Callable[[str], str], list[NDArray[np.uint64]]] = defaultdict(list)
        """Fingerprints of the bodies by `token_key`, and of their canonical forms by augmented task."""

    @classmethod
    def by(cls, spec: RunSpec | None, at_any_size: bool = False) -> "Seen":
        """All that a run trains on, in all its stages. Nothing for None."""
        seen = cls(at_any_size)
        # In the order of training, since a pool passes over what was seen before it.
        for stage in reversed(spec.stages) if spec else ():
            for _ in seen.draw_training(stage):
                pass
            seen.draw_pool(stage)
        return seen

    def draw_training(self, stage: RunSpec) -> Iterator[tuple[Task, Format, Chunk]]:
        """One stage's training samples, which count as seen from here on."""
        for task, form, chunk in _training_chunks(stage):
            self._add(stage, task, form, chunk[0])
            yield task, form, chunk

    def draw_pool(self, stage: RunSpec) -> list[Chunk]:
        """The further problems of self-training, which follow the training samples and count as seen too."""
        if not stage.self_training:
            return []
        task, count = stage.tasks()[0], stage.self_training.problems
        chunks = list(draw_for(stage, task, "train", count, self, label=("pool",)))
        for bodies, _ in chunks:
            self._add(stage, task, stage.sources[0].format, bodies)
        return chunks

    def _add(self, stage: RunSpec, task: Task, form: Format, bodies: list[str]) -> None:
        speller = _from_size_one(task) if self._at_any_size else task
        bodies = bodies + speller.spelled_out(bodies, form != "direct")
        key = token_key(stage.data.tokenizer, task)
        self._fingerprints[key].append(fingerprints(map(key, bodies)))
        if stage.data.relabel:
            # A curriculum's easy samples are augmented as those of the full size are, perhaps over more keys.
            full_size = next(own for own in stage.tasks() if own.name == task.name)
            self._fingerprints[full_size].append(fingerprints(_canonical_forms(full_size, bodies)))

    def contains(self, bodies: Sequence[str]) -> NDArray[np.bool_]:
        """For each body, whether it has been seen."""
        found = np.zeros(len(bodies), np.bool_)
        for by, known in self._fingerprints.items():
            known[:] = [np.concatenate(known)]
            texts = _canonical_forms(by, bodies) if isinstance(by, Task) else map(by, bodies)
            found |= np.isin(fingerprints(texts), known[0])
        return found


def _canonical_forms(task: Task, bodies: Sequence[str]) -> list[str]:
    """Texts that are equal exactly where augmentation can turn one body into the other."""
    group_of = {piece: number for number, group in enumerate(task.interchangeable()) for piece in group}
    find, texts = re.compile(task.piece_pattern).findall, []
    for pieces in map(find, bodies):
        known = (
            f"<{group_of[piece]}:{pieces.index(piece)}>" if piece in group_of else piece for piece in pieces
        )
        texts.append("".join(known))
    return texts


def _training_chunks(stage: RunSpec) -> Iterator[tuple[Task, Format, Chunk]]:
    """The measured task's levels from the hardest down, and then the tasks that are mixed in."""
    for number, (task, count) in enumerate(reversed(stage.levels())):
        # From one stream, an easier problem could be the start of a harder one, and so give away its steps.
        for chunk in draw_for(stage, task, "train", count, label=(number,) if number else ()):
            yield task, stage.sources[0].format, chunk
    for task, source in zip(stage.tasks()[1:], stage.sources[1:], strict=True):
        for chunk in draw_for(stage, task, "train", source.budget):
            yield task, source.format, chunk


def _from_size_one(task: Task) -> Task:
    spans = {size: (1, value[1]) for size, value in task if value and is_span(type(task), size)}
    return task.model_copy(update=spans)


def hash_can_leak(spec: RunSpec, at_any_size: bool = False) -> bool:
    """Whether the split's hash alone could let a run be validated or tested on a problem it has seen."""
    tasks = [pair for stage in spec.stages for pair in zip(stage.tasks(), stage.sources, strict=True)]
    rules = {task.class_defining("problem") for task, _ in tasks}
    return spec.data.split == "disjoint" and (
        len(rules) > 1
        or any(stage.data.relabel for stage in spec.stages)
        or any(_spells_out(task, source.format != "direct", at_any_size) for task, source in tasks)
    )


@cache
def _spells_out(task: Task, traced: bool, at_any_size: bool) -> bool:
    speller = _from_size_one(task) if at_any_size else task
    return bool(speller.spelled_out(task.draw(stream(0, 0, "spelled out"), 1)[0], traced))


def scored_bodies(spec: RunSpec, seen: Seen | None) -> list[str]:
    """The bodies of all of a run's validation and test problems."""
    sizes: dict[Split, int] = {"validation": spec.data.validation_size, "test": spec.data.test_size}
    return [
        body
        for task in spec.tasks()
        if not is_all_training(task)
        for split, size in sizes.items()
        for bodies, _ in draw_for(spec, task, split, size, seen)
        for body in bodies
    ]
