"""Training steps as CUDA graphs, each checked against the eager step before it is used.

A small model's step is over a thousand tiny kernels, and launching them takes longer than running them. A
graph launches all at once, but always on the same memory.
"""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property

import torch
from torch import Tensor
from torch.linalg import vector_norm

from complab.models.seeding import seed_globals
from complab.training.fast_paths import cause_of

Step = Callable[[], None]
"""Works in place on tensors that stay where they are, and never waits for the device."""

_CHECKED_STEPS = 2
_TOLERANCE = 0.25
"""The largest error of a replay, as a share of what the eager steps change in a tensor. The kernels are the
same, but attention's backward pass adds in no fixed order, and Muon amplifies that rounding."""


def has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class Graphs:
    """A process's captured steps. They share one memory pool, since none keeps a tensor there."""

    def __init__(self) -> None:
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._has_failed = False

    def clear(self) -> None:
        """Free every graph, and with them the pool."""
        self._graphs.clear()

    def replay_of(
        self, key: Hashable, step: Step, changed: Mapping[str, Tensor], warn: Callable[[str], None]
    ) -> Step:
        """The graph of `step`, captured at the first use of `key`. After any failure, `step` itself.

        `changed` names the tensors that a step changes. They are left as they were, whatever happens.
        """
        if key not in self._graphs and not self._has_failed:
            try:
                self._graphs[key] = self._capture(step, changed)
            except Exception as error:
                self._has_failed = True
                self.clear()
                cause = cause_of(error.__context__ or error)  # ending a broken capture raises a second error
                warn(f"Training without CUDA graphs, which is slower. Capture failed: {cause}.")
        return step if self._has_failed else self._graphs[key].replay

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        """One for all captures, since the allocator reuses memory only within a stream."""
        return torch.cuda.Stream()

    def _capture(self, step: Step, changed: Mapping[str, Tensor]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        pool = next((other.pool() for other in self._graphs.values()), None)
        torch.cuda.synchronize()
        try:
            # The eager steps also set cuBLAS up for this stream, which must be over before the capture.
            # And `torch.cuda.graph` stays on its stream if a capture fails, unless this context leaves it.
            with torch.cuda.stream(self._stream):
                expected = _changes_by(step, changed)
                with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                    step()
                replayed = _changes_by(graph.replay, changed)
                for name, change in expected.items():
                    if vector_norm(replayed[name] - change) > _TOLERANCE * vector_norm(change):
                        raise RuntimeError(f"a replay and an eager step differ in `{name}`")
        finally:
            torch.cuda.synchronize()
        return graph


def _changes_by(step: Step, changed: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What a few steps add to each tensor, always with the same dropout. The steps are then undone."""
    seed_globals(0, next(iter(changed.values())).device)
    with restoring(changed) as before:
        for _ in range(_CHECKED_STEPS):
            step()
        # A run may have diverged. NaN then counts as no change, and so matches only itself.
        return {name: (changed[name] - before[name]).nan_to_num(0, 0, 0) for name in changed}


@contextlib.contextmanager
def restoring(tensors: Mapping[str, Tensor]) -> Iterator[dict[str, Tensor]]:
    """Yield copies of the tensors, and put those values back afterwards."""
    before = {name: tensor.clone() for name, tensor in tensors.items()}
    try:
        yield before
    finally:
        for name, tensor in tensors.items():
            tensor.copy_(before[name])
