"""Greedy decoding: with a key-value cache for LLaMA, and without one for any model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from complab.models.layout import Groups
from complab.models.operators import attend_cached, convolve_cached
from complab.tasks.steps import Reduction, reduce

if TYPE_CHECKING:
    from complab.models.base import Model
    from complab.models.llama import Llama


_CLEARED_AHEAD = 7
"""Positions of the cache that are zeroed early, so that only every eighth step pays for it."""

Perturb = Callable[[Tensor], Tensor]
"""Changes the logits (rows, vocabulary) before the largest is chosen."""


def unchanged(logits: Tensor) -> Tensor:
    return logits


def with_noise(generator: torch.Generator, logits: Tensor) -> Tensor:
    """With Gumbel noise, the largest logit is a sample from the softmax."""
    return logits - torch.empty_like(logits, dtype=torch.float32).exponential_(generator=generator).log()


class Cache:
    """Keys, values and convolution inputs by position, each (rows, heads, capacity, head size)."""

    def __init__(self, capacity: int, filled: int) -> None:
        self.capacity, self.filled = capacity, filled
        """Memory past `filled` is never touched, since most outputs end far short of the capacity."""
        self.states: dict[tuple[str, int], Tensor] = {}

    def store(self, name: tuple[str, int], filled: Tensor) -> None:
        rows, heads, _, size = filled.shape
        self.states[name] = filled.new_empty(rows, heads, self.capacity, size)
        self.states[name][:, :, : self.filled] = filled

    def reach(self, span: int) -> None:
        """A masked position must still hold a number."""
        if span > self.filled:
            start, self.filled = self.filled, min(span + _CLEARED_AHEAD, self.capacity)
            for state in self.states.values():
                state[:, :, start : self.filled] = 0

    def keep_rows(self, rows: Tensor) -> None:
        for name, state in self.states.items():
            self.store(name, state[rows, :, : self.filled])


class _Prefill(Groups):
    """The prompts, padded on the right. What the padding leaves in the cache is overwritten before use."""

    def __init__(self, cache: Cache, rows: int, length: int, device: torch.device) -> None:
        super().__init__(torch.arange(length, device=device).repeat(rows), ((rows, length),))
        self.cache = cache

    def _store(self, name: tuple[str, int], flat: Tensor) -> None:
        self.cache.store(name, flat.unflatten(0, self.groups[0]).transpose(1, 2))

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, needed: Tensor | None) -> Tensor:
        self._store(("key", layer), key)
        self._store(("value", layer), value)
        return super().attend(layer, query, key, value, needed)

    def convolve(self, slot: int, hidden: Tensor, taps: Tensor) -> Tensor:
        self._store(("hidden", slot), hidden[:, None])
        return super().convolve(slot, hidden, taps)


class _Step:
    """One new token per row, each at its row's own position."""

    def __init__(self, cache: Cache, positions: Tensor, span: int) -> None:
        self.cache, self.positions, self.span = cache, positions, span
        cache.reach(span)

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, needed: Tensor | None) -> Tensor:
        keys, values = (self.cache.states[kind, layer] for kind in ("key", "value"))
        return attend_cached(query, key, value, keys, values, self.positions, self.span)

    def convolve(self, slot: int, hidden: Tensor, taps: Tensor) -> Tensor:
        return convolve_cached(hidden, taps, self.cache.states["hidden", slot][:, 0], self.positions)


@dataclass
class _Row:
    context: list[int]
    prompt_length: int
    cached: int
    """How much of `context` is in the cache."""
    written: list[int] = field(default_factory=list)
    done: bool = False

    def write(self, token: int, limit: int, end: int, context: int, reduction: Reduction | None) -> None:
        self.written.append(token)
        self.context.append(token)
        if reduction and token == reduction[2]:
            kept = reduce(self.context, *reduction[:2], self.prompt_length)
            if kept is not None:
                # The prefix keeps its cache. What follows it is fed again, at least one token for the logits.
                self.cached = min(kept, len(self.context) - 1)
        self.done = token == end or len(self.written) == limit or len(self.context) >= context


def _padded(rows: Sequence[_Row], device: torch.device) -> Tensor:
    longest = max(len(row.context) for row in rows)
    return torch.tensor([row.context + [0] * (longest - len(row.context)) for row in rows], device=device)


@torch.inference_mode()
def generate_uncached(
    model: "Model",
    prompts: Sequence[Sequence[int]],
    limit: int,
    end: int,
    context: int,
    reduction: Reduction | None,
    perturb: Perturb = unchanged,
) -> list[list[int]]:
    """`Model.generate`, reading each whole context again for every token."""
    every = [_Row([*prompt], len(prompt), 0) for prompt in prompts]
    while rows := [row for row in every if not row.done]:
        logits = model(_padded(rows, model.device))[range(len(rows)), [len(row.context) - 1 for row in rows]]
        for row, token in zip(rows, perturb(logits).argmax(dim=-1).tolist(), strict=True):
            row.write(token, limit, end, context, reduction)
    return [row.written for row in every]


@torch.inference_mode()
def generate_cached(
    model: "Llama",
    prompts: Sequence[Sequence[int]],
    limit: int,
    end: int,
    context: int,
    reduction: Reduction | None,
    perturb: Perturb = unchanged,
) -> list[list[int]]:
    """`Model.generate`, feeding one new token of each row at a time."""
    device, longest = model.device, max(map(len, prompts))
    every = rows = [_Row([*prompt], len(prompt), len(prompt)) for prompt in prompts]
    tokens = _padded(rows, device)
    last = torch.tensor(
        [row * longest + len(prompt) - 1 for row, prompt in enumerate(prompts)], device=device
    )
    cache = Cache(max(longest, min(context, longest + limit)), longest)
    logits = model.logits(tokens.flatten(), _Prefill(cache, len(prompts), longest, device), last)
    while True:
        for row, token in zip(rows, perturb(logits).argmax(dim=-1).tolist(), strict=True):
            if not row.done and row.cached == len(row.context):
                row.write(token, limit, end, context, reduction)
        going = [number for number, row in enumerate(rows) if not row.done]
        if not going:
            return [row.written for row in every]
        # Dropping rows copies the cache, so it waits until enough have finished.
        if len(going) <= 0.75 * len(rows):
            cache.keep_rows(torch.tensor(going, device=device))
            rows = [rows[number] for number in going]
        fed = [0 if row.done else row.context[row.cached] for row in rows]
        places = [0 if row.done else row.cached for row in rows]
        tokens, positions = torch.from_numpy(np.array([fed, places])).to(
            device, non_blocking=device.type == "cuda"
        )
        logits = model.logits(tokens, _Step(cache, positions, max(places) + 1))
        for row in rows:
            row.cached += 1
