"""Drawing the train, validation and test problems of a run."""

import hashlib
import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from complab.errors import InputError
from complab.tasks.base import Task
from complab.tasks.fixed import Arranged

Split = Literal["train", "validation", "test"]
SPLITS: tuple[Split, ...] = ("train", "validation", "test")
SHARES: dict[Split, float] = {"train": 0.8, "validation": 0.1, "test": 0.1}
_SPLIT_OF_TENTH = np.array([0] * 8 + [1, 2])

Chunk = tuple[list[str], list[str]]


def stream(seed: int, budget: int, *labels: str | int) -> np.random.Generator:
    """The random stream for one purpose in one run. Tuples keep neighbouring seeds and budgets apart."""
    numbers = [zlib.crc32(label.encode()) if isinstance(label, str) else label for label in labels]
    # NumPy pads a short seed with zeros, so the length keeps (a,) apart from (a, 0).
    return np.random.default_rng([seed, budget, len(numbers), *numbers])


def fingerprints(texts: list[str]) -> NDArray[np.uint64]:
    """64-bit hashes that, unlike `hash`, are the same in every process."""
    digests = b"".join([hashlib.sha256(text.encode()).digest()[:8] for text in texts])
    return np.frombuffer(digests, "<u8")


def split_numbers(task: Task, bodies: list[str]) -> NDArray[np.int64]:
    """Each body's place in SPLITS. It depends on the problem alone, so it holds across a family."""
    return _SPLIT_OF_TENTH[fingerprints([task.problem(body) for body in bodies]) % 10]


@cache
def groups_in(task: Arranged, split: Split) -> list[list[str]]:
    """The bodies of one split, by group. A row without a group is one of its own."""
    bodies = list(task.rows)
    groups = defaultdict(list)
    for body, number in zip(bodies, split_numbers(task, bodies), strict=True):
        if (task.rows[body].split or SPLITS[number]) == split:
            groups[task.problem(body)].append(body)
    return list(groups.values())


def draw_split(
    task: Task, split: Split, count: int, seed: int, budget: int, disjoint: bool = True
) -> Iterator[Chunk]:
    """`count` problems in chunks: distinct and from `split`'s share if `disjoint`, else as they come."""
    if isinstance(task, Arranged):
        yield from _deal(task, split, count, stream(seed, budget, task.name, split), disjoint)
        return
    seen: set[int] = set()
    found = fruitless = 0
    for number in itertools.count():
        if found == count:
            return
        bodies, answers = task.draw(stream(seed, budget, task.name, split, number), task.chunk)
        kept = list(range(task.chunk))
        if disjoint:
            ours = np.flatnonzero(split_numbers(task, bodies) == SPLITS.index(split)).tolist()
            kept = []
            for place, mark in zip(ours, fingerprints([bodies[i] for i in ours]).tolist(), strict=True):
                if mark not in seen:
                    seen.add(mark)
                    kept.append(place)
        del kept[count - found :]
        found += len(kept)
        fruitless = 0 if kept else fruitless + task.chunk
        # The last problems of a share turn up about once in `found / share` draws.
        if fruitless > 50_000 + 5 * found / SHARES[split]:
            raise too_few(task, split, count, found)
        if kept:
            yield [bodies[place] for place in kept], [answers[place] for place in kept]


def _deal(
    task: Arranged, split: Split, count: int, rng: np.random.Generator, distinct: bool
) -> Iterator[Chunk]:
    """Whole groups in a random order, cut at `count`. Even independent draws keep to the split."""
    groups = groups_in(task, split)
    bodies = [body for number in rng.permutation(len(groups)) for body in groups[number]]
    if count > len(bodies) and (distinct or not bodies):
        raise too_few(task, split, count, len(bodies))
    if not distinct:
        bodies = [bodies[place] for place in rng.integers(len(bodies), size=count)]
    for start in range(0, count, task.chunk):
        part = bodies[start : min(count, start + task.chunk)]
        yield part, [task.rows[body].answer for body in part]


def too_few(task: Task, split: Split, count: int, available: int) -> InputError:
    setting = "the budget" if split == "train" else f"`data.{split}_size`"
    more = "raise `sizes`" if type(task).model_fields else "give it more problems"
    supply = (
        f"{available:,} distinct problems in its {split} split"
        if isinstance(task, Arranged)
        else f"about {available:,} distinct problems in its {split} split ({SHARES[split]:.0%} of all)"
    )
    return InputError(
        f"task {task.name} has only {supply}, but {count:,} are asked for. Lower {setting} or {more}."
    )
