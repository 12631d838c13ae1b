"""What a task can supply, worked out before any training."""

from functools import cache

from complab.data.splits import draw_split, stream, too_few
from complab.tasks.base import Task
from complab.tasks.combinations import HeldOut
from complab.tasks.fixed import Arranged, Fixed
from complab.tasks.hashing import SHARES, Split

_PROBE = 8192
_COUNTABLE = 300_000


@cache
def _space(task: Task) -> int:
    """The task's own count, or else a low estimate from how often a sample repeats itself."""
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
