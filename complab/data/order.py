"""Which samples each step trains on."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from complab.data.splits import stream

Samples = NDArray[np.int64]

# Multiples of this fall evenly over [0, 1), so each batch holds each task in close to its share.
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_BLOCK = 4096


class _Passes:
    """An endless stream of one task's samples: pass after pass, each in a new order."""

    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self._size, self._rng = size, rng
        self._ahead: Samples = np.empty(0, np.int64)

    def take(self, count: int) -> Samples:
        while len(self._ahead) < count:
            # Many passes at a time, or a budget of 8 would pay for several shuffles in each step.
            passes = np.tile(np.arange(self._size), (max(1, _BLOCK // self._size), 1))
            self._ahead = np.concatenate([self._ahead, self._rng.permuted(passes, axis=1).ravel()])
        taken, self._ahead = self._ahead[:count], self._ahead[count:]
        return taken


def training_order(
    sizes: Sequence[int], weights: Sequence[float], batch_size: int, seed: int, budget: int
) -> Iterator[Samples]:
    """Each step's samples, numbered through tasks of `sizes` samples laid end to end.

    The stream depends on nothing but the arguments, so a run resumes by skipping the steps it has done.
    """
    passes = [_Passes(size, stream(seed, budget, "order", task)) for task, size in enumerate(sizes)]
    firsts = np.cumsum(sizes) - sizes
    edges = np.cumsum(weights)[:-1] / sum(weights)
    for step in itertools.count():
        spots = (step * batch_size + np.arange(batch_size)) * _GOLDEN_RATIO % 1
        counts = np.bincount(np.searchsorted(edges, spots, side="right"), minlength=len(sizes))
        yield np.concatenate([first + p.take(n) for first, p, n in zip(firsts, passes, counts, strict=True)])
