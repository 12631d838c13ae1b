"""Which samples each step trains on."""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from complab.config.run import RunSpec
from complab.data.splits import repeats_among, stream

Samples = NDArray[np.int64]
"""Indices of samples in a corpus."""

# Multiples of this fall evenly over [0, 1), so each batch holds each task in close to its share.
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_BLOCK = 4096


class _Epochs:
    """An endless stream of one task's samples, reshuffled for each epoch."""

    def __init__(self, samples: Samples, rng: np.random.Generator) -> None:
        self._samples, self._rng = samples, rng
        self._ahead: Samples = np.empty(0, np.int64)

    def take(self, count: int) -> Samples:
        while len(self._ahead) < count:
            # Many epochs at a time, or a budget of 8 would pay for several shuffles in each step.
            epochs = np.tile(self._samples, (max(1, _BLOCK // len(self._samples)), 1))
            self._ahead = np.concatenate([self._ahead, self._rng.permuted(epochs, axis=1).ravel()])
        taken, self._ahead = self._ahead[:count], self._ahead[count:]
        return taken


def training_order(spec: RunSpec) -> Iterator[Samples]:
    """Each step's samples, numbered through the run's sources laid end to end.

    The stream depends on nothing but `spec`, so a run resumes by skipping the steps it has done.
    """
    sizes, batch_size = [source.budget for source in spec.sources], spec.train.batch_size
    epochs, weights = [], spec.weights
    for number, (task, size) in enumerate(zip(spec.tasks(), sizes, strict=True)):
        # Independent draws already hold a repeated row more often.
        repeats = repeats_among(task, size, spec.seed, spec.budget) if spec.data.split == "disjoint" else []
        samples = np.append(np.arange(size), np.array(repeats, np.int64))
        epochs.append(_Epochs(samples, stream(spec.seed, spec.budget, "order", number)))
        weights[number] *= len(samples) / size if spec.mixing == "samples" else 1
    firsts = np.cumsum(sizes) - sizes
    edges = np.cumsum(weights)[:-1] / sum(weights)
    joining = _levels_joining(spec)
    for step in itertools.count():
        if step in joining:
            epochs[0] = _Epochs(joining[step], stream(spec.seed, spec.budget, "level", step))
        spots = (step * batch_size + np.arange(batch_size)) * _GOLDEN_RATIO % 1
        counts = np.bincount(np.searchsorted(edges, spots, side="right"), minlength=len(sizes))
        yield np.concatenate([first + p.take(n) for first, p, n in zip(firsts, epochs, counts, strict=True)])


def _levels_joining(spec: RunSpec) -> dict[int, Samples]:
    """For each step at which a curriculum's level joins: the samples in use from then on, which lie last."""
    if not spec.curriculum:
        return {}
    counts = np.cumsum([level.samples for level in spec.levels() if level.samples]).tolist()
    return {
        n * spec.curriculum.steps: np.arange(spec.budget - count, spec.budget)
        for n, count in enumerate(counts)
    }
