"""Drawing the train, validation and test problems of a run."""

import itertools
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from complab.errors import InputError
from complab.tasks.base import Task
from complab.tasks.combinations import HeldOut
from complab.tasks.fixed import Arranged, Fixed, splits_of
from complab.tasks.hashing import SHARES, SPLITS, Split, fingerprints, split_numbers

Chunk = tuple[list[str], list[str]]
"""Some problems, as their bodies and their answers."""
Filter = Callable[[list[str]], NDArray[np.bool_]]
"""A function that marks the bodies to skip."""


class TooFewError(InputError):
    """A task has run out of problems."""


def stream(seed: int, budget: int, *labels: str | int) -> np.random.Generator:
    """The random stream for one purpose in one run. Tuples keep neighbouring seeds and budgets apart."""
    numbers = [zlib.crc32(label.encode()) if isinstance(label, str) else label for label in labels]
    # NumPy pads a short seed with zeros, so the length keeps (a,) apart from (a, 0).
    return np.random.default_rng([seed, budget, len(numbers), *numbers])


def joined(chunks: Iterable[Chunk]) -> Chunk:
    pairs = [pair for chunk in chunks for pair in zip(*chunk, strict=True)]
    return [body for body, _ in pairs], [answer for _, answer in pairs]


@cache
def _groups_in(task: Arranged, split: Split) -> list[list[str]]:
    """The bodies of one split, by group. A row without a group is one of its own."""
    groups = defaultdict(list)
    for body, own in splits_of(task.rows).items():
        if own == split:
            groups[task.problem(body)].append(body)
    return list(groups.values())


def draw_split(
    task: Task,
    split: Split,
    count: int,
    seed: int,
    budget: int,
    disjoint: bool = True,
    unless: Filter | None = None,
    without: HeldOut | None = None,
    only: HeldOut | None = None,
    label: tuple[str | int, ...] = (),
) -> Iterator[Chunk]:
    """`count` problems in chunks: distinct and from `split`'s share if `disjoint`, else as they come.

    They are `without` some combinations, or have `only` those. Another `label` gives independent draws.
    """
    if isinstance(task, Fixed):
        count = task.capped(split, count)
    if isinstance(task, Arranged):
        rng = stream(seed, budget, task.name, split, *label)
        yield from _deal(task, split, count, rng, disjoint, unless)
        return
    seen: set[int] = set()
    found, fruitless, skipped = 0, 0, False
    # No split trains on a held-out combination, so all can supply them, unless other bodies give them away.
    by_hash = disjoint and not (only and task.class_defining("problem") is Task)
    for number in itertools.count():
        if found == count:
            return
        bodies, answers = task.draw(stream(seed, budget, task.name, split, number, *label), task.chunk)
        kept = list(range(task.chunk))
        if by_hash:
            kept = np.flatnonzero(split_numbers(map(task.problem, bodies)) == SPLITS.index(split)).tolist()
        if held := only or without:
            has_one = held.marks(task, [bodies[place] for place in kept])
            kept = list(itertools.compress(kept, has_one if only else ~has_one))
        if unless:
            passed_over = unless([bodies[place] for place in kept])
            kept, skipped = list(itertools.compress(kept, ~passed_over)), skipped or any(passed_over)
        if disjoint:
            ours, kept = kept, []
            for place, mark in zip(ours, fingerprints([bodies[i] for i in ours]).tolist(), strict=True):
                if mark not in seen:
                    seen.add(mark)
                    kept.append(place)
        del kept[count - found :]
        found += len(kept)
        fruitless = 0 if kept else fruitless + task.chunk
        # The last problems of a share turn up about once in `found / share` draws.
        if fruitless > 50_000 + 5 * found / SHARES[split]:
            raise too_few(task, split, count, found, skipped, without)
        if kept:
            yield [bodies[place] for place in kept], [answers[place] for place in kept]


def _deal(
    task: Arranged, split: Split, count: int, rng: np.random.Generator, distinct: bool, unless: Filter | None
) -> Iterator[Chunk]:
    """A file's rows: whole groups in a random order, cut at `count`. Even i.i.d. draws keep to the split."""
    if task.only_trains and split != "train":
        # It has nothing else to draw its learning curve from.
        bodies = list(dict.fromkeys(_shuffled_lines(task, "train", rng)))
    else:
        bodies = _shuffled_lines(task, split, rng)
        bodies = list(dict.fromkeys(bodies)) if split == "train" and distinct else bodies
        bodies = list(itertools.compress(bodies, ~unless(bodies))) if unless else bodies
    if task.is_capped and split != "train" and bodies:
        count, distinct = min(count, len(bodies)), True
    if count > len(bodies) and (distinct or not bodies):
        raise too_few(task, split, count, len(bodies))
    if not distinct:
        bodies = [bodies[place] for place in rng.integers(len(bodies), size=count)]
    for start in range(0, count, task.chunk):
        part = bodies[start : min(count, start + task.chunk)]
        yield part, [task.rows[body].answer for body in part]


def _shuffled_lines(task: Arranged, split: Split, rng: np.random.Generator) -> list[str]:
    """A split's bodies, shuffled by group. Each occurs as often as it does in a benchmark's file."""
    groups = _groups_in(task, split)
    groups = groups + [[body] for group in groups for body in group for _ in range(task.rows[body].repeats)]
    return [body for number in rng.permutation(len(groups)) for body in groups[number]]


def repeats_among(task: Task, count: int, seed: int, budget: int) -> list[int]:
    """The indices of the repeated rows among `count` distinct training problems, once for each repeat.

    Only the lines before the next problem count, so that a row keeps its share at every budget.
    """
    if not isinstance(task, Arranged):
        return []
    numbers, repeats = dict[str, int](), []
    for body in _shuffled_lines(task, "train", stream(seed, budget, task.name, "train")):
        if body in numbers:
            repeats.append(numbers[body])
        elif len(numbers) == count:
            break
        else:
            numbers[body] = len(numbers)
    return repeats


def too_few(
    task: Task, split: Split, count: int, available: int, unseen: bool = False, without: HeldOut | None = None
) -> InputError:
    """The error for a split that has only `available` of the `count` problems that are asked for."""
    settings = {"train": "the budget", "test": "`data.test_size` (`-n` for a trained model)"}
    setting = settings.get(split, f"`data.{split}_size`")
    more = "raise `sizes`" if type(task).model_fields else "give it more problems"
    supply = (
        f"{available:,} distinct problems in its {split} split"
        if isinstance(task, Arranged)
        else f"about {available:,} distinct problems in its {split} split ({SHARES[split]:.0%} of all)"
    )
    if isinstance(task, Arranged) and split == "train":
        supply += f", since {' and '.join(task.shortfall)}" if task.shortfall else ""
        setting += ", as `all` does,"
    if unseen:
        supply = f"{available:,} {split} problems that training would not give away, as by renaming them"
    if without and without.share_of(task):
        supply += " that have no held-out combination"
    return TooFewError(
        f"task {task.name} has only {supply}, but {count:,} are asked for. Lower {setting} or {more}."
    )


_PROBE = 8192
_COUNTABLE = 300_000


@cache
def _space(task: Task) -> int:
    """The number of distinct bodies: the task's own count, or else a low birthday estimate."""
    if (known := task.space()) is not None:
        return known
    bodies, _ = task.draw(stream(0, 0, "space"), _PROBE)
    distinct = len(set(bodies))
    return max(distinct, distinct**2 // (2 * (_PROBE - distinct + 3)))


def _space_without(task: Task, without: HeldOut | None) -> int:
    space = min(_space(task), 10**18)
    return int(space * (1 - without.share_of(task))) if without else space


def largest_budget(task: Task, without: HeldOut | None = None) -> int:
    """A budget that the train split can certainly fill, and near the largest for a small task."""
    if isinstance(task, Arranged):
        return max(1, task.supply["train"])
    return max(1, min(_space_without(task, without), 10**12) * 3 // 4)


@cache
def check_supply(task: Task, split: Split, count: int, without: HeldOut | None = None) -> None:
    """Raise an InputError unless `split` holds `count` distinct problems."""
    if isinstance(task, Fixed):
        count = task.capped(split, count)
    if isinstance(task, Arranged):
        if count > task.supply[split] and (split == "train" or not task.only_trains):
            raise too_few(task, split, count, task.supply[split])
        return
    expected = int(_space_without(task, without) * SHARES[split])
    if count <= expected // 2:
        return
    if task.space() is not None:
        # A hash deals out the splits, so a large one is within a percent of its share.
        if count > 2 * expected + 100 or (expected > _COUNTABLE and count > 0.99 * expected):
            raise too_few(task, split, count, expected, without=without)
        if expected > _COUNTABLE:
            return
    for _ in draw_split(task, split, count, seed=0, budget=count, without=without):
        pass
