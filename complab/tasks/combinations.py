"""The combinations of parts that a task's problems have, and holding some of them out."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from complab.errors import InputError, excerpt
from complab.tasks.base import Task
from complab.tasks.hashing import fingerprints

Combination = tuple[str, ...]

_MIN_DRAWS, MOST_DRAWS = 2**12, 2**17
_MAX_UNSEEN_SHARE = 0.05
"""The largest share of problems whose combination `census` may have missed, by the Good-Turing estimate."""


def has_combinations(task: type[Task]) -> bool:
    return task.class_defining("combination") is not Task


def combination_of(task: type[Task], composed: type[Task], body: str) -> Combination:
    """A problem's combination. A sub-task that defines none is read as the composed task, if it can be."""
    if not has_combinations(task):
        try:
            return combination_of(composed, composed, body)
        except (ValueError, LookupError):
            return ()
    parts = task.combination(body)
    if not isinstance(parts, tuple | list):
        raise InputError(f"task {task.name}: `combination` gave {excerpt(parts)}. Return a tuple of names.")
    return tuple(map(str, parts))


def _subsequences(combination: Combination) -> Iterator[Combination]:
    """Every contiguous subsequence of two or more parts, the whole included."""
    for start in range(len(combination)):
        yield from (combination[start:end] for end in range(start + 2, len(combination) + 1))


@dataclass(frozen=True)
class HeldOut:
    """Held-out combinations. A problem has one if its own combination contains it contiguously."""

    combinations: frozenset[Combination]
    composed: type[Task]

    def covers(self, combination: Combination) -> bool:
        return not self.combinations.isdisjoint(_subsequences(combination))

    def marks(self, task: Task, bodies: Sequence[str]) -> NDArray[np.bool_]:
        return np.array([self.covers(combination_of(type(task), self.composed, b)) for b in bodies], np.bool_)

    def share_of(self, task: Task) -> float:
        """The share of the problems that `task` draws which are held out."""
        counts = census(task, self.composed)
        return sum(count for found, count in counts.items() if self.covers(found)) / counts.total()

    def lost_parts(self, task: Task) -> set[str]:
        """The parts that occur only in the task's held-out problems."""
        found = census(task, self.composed)
        left = {part for combination in found if not self.covers(combination) for part in combination}
        return {part for combination in found for part in combination} - left


@cache
def census(task: Task, composed: type[Task]) -> Counter[Combination]:
    """How often each combination comes up in a fixed sample, which doubles until none is a rarity."""
    counts, rng, wanted = Counter[Combination](), np.random.default_rng(0), _MIN_DRAWS
    while True:
        while counts.total() < wanted:
            counts.update(combination_of(type(task), composed, b) for b in task.draw(rng, task.chunk)[0])
        if wanted >= MOST_DRAWS or min(counts.values()) > 2:
            return counts
        wanted *= 2


def choose(task: Task, share: float, taken: Collection[Combination]) -> list[Combination]:
    """A share of the composed task's combinations, apart from those `taken`, spread evenly over the parts.

    A combination that contains a shorter one does not count, since it is held out along with that one.
    """
    counts = census(task, type(task))
    if sum(count == 1 for count in counts.values()) > _MAX_UNSEEN_SHARE * counts.total():
        raise InputError(
            f"task {task.name} has too many combinations to choose among: {MOST_DRAWS:,} problems had "
            f"{len(counts):,}. List those to hold out, or lower `sizes`."
        )
    found = [
        c for c in counts if len(c) > 1 and not any(run in counts for run in _subsequences(c) if run != c)
    ]
    if not found:
        raise InputError(f"no problem of task {task.name} combines two parts. Raise `sizes`.")
    found = [c for _, c in sorted(zip(fingerprints(map(repr, found)).tolist(), found, strict=True))]
    earlier = HeldOut(frozenset(taken), type(task))
    free, wanted = [c for c in found if not earlier.covers(c)], max(1, round(share * len(found)))
    # A part counts separately in each place, so that it is still trained in all of its roles.
    left = Counter(placed for combination in free for placed in enumerate(combination))
    fair = {placed: count - math.ceil(count * wanted / len(free)) for placed, count in left.items()}
    chosen: dict[Combination, None] = {}
    for floors in (fair, {}):
        for combination in free:
            has_room = all(left[placed] > max(1, floors.get(placed, 1)) for placed in enumerate(combination))
            if has_room and len(chosen) < wanted and combination not in chosen:
                chosen[combination] = None
                left.subtract(enumerate(combination))
    if len(chosen) < wanted:
        raise InputError(
            f"holding out {wanted:,} of the {len(found):,} combinations of task {task.name} would leave a "
            f"part untrained; there is room for {len(chosen):,}. Lower the share."
        )
    return sorted(chosen)
