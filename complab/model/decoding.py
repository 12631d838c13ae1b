"""Greedy decoding with a key-value cache."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from complab.model.layout import CONVOLUTION_WIDTH, Groups
from complab.model.llama import Llama


class Cache:
    """Keys, values and convolution inputs of every row, each (rows, capacity, ...), stored by position."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.states: dict[tuple[str, int], Tensor] = {}

    def keep_rows(self, rows: Tensor) -> None:
        self.states = {name: state.index_select(0, rows) for name, state in self.states.items()}


class _Prefill(Groups):
    """The prompts, padded on the right. What the padding leaves in the cache is overwritten before use."""

    def __init__(self, cache: Cache, rows: int, length: int, device: torch.device) -> None:
        super().__init__(torch.arange(length, device=device).repeat(rows), ((rows, length),))
        self.cache = cache

    def _store(self, name: tuple[str, int], flat: Tensor) -> None:
        rows, length = self.groups[0]
        self.cache.states[name] = flat.new_zeros(rows, self.cache.capacity, *flat.shape[1:])
        self.cache.states[name][:, :length] = flat.unflatten(0, (rows, length))

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        self._store(("key", layer), key)
        self._store(("value", layer), value)
        return super().attend(layer, query, key, value)

    def earlier(self, slot: int, hidden: Tensor) -> list[Tensor]:
        self._store(("hidden", slot), hidden)
        return super().earlier(slot, hidden)


class _Step:
    """One new token per row, each at its row's own position."""

    def __init__(self, cache: Cache, positions: Tensor) -> None:
        self.cache = cache
        self.positions = positions
        self.rows = torch.arange(len(positions), device=positions.device)
        self.span = int(positions.max()) + 1
        self.visible = (torch.arange(self.span, device=positions.device) <= positions[:, None])[:, None, None]

    def _append(self, name: tuple[str, int], new: Tensor) -> Tensor:
        state = self.cache.states[name]
        state[self.rows, self.positions] = new
        return state[:, : self.span]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys = self._append(("key", layer), key).transpose(1, 2)
        values = self._append(("value", layer), value).transpose(1, 2)
        return F.scaled_dot_product_attention(query[:, :, None], keys, values, self.visible)[:, :, 0]

    def earlier(self, slot: int, hidden: Tensor) -> list[Tensor]:
        state = self._append(("hidden", slot), hidden)
        return [
            state[self.rows, (self.positions - back).clamp(min=0)] * (self.positions >= back)[:, None]
            for back in range(1, CONVOLUTION_WIDTH)
        ]


@torch.inference_mode()
def generate(model: Llama, prompts: Sequence[Sequence[int]], limit: int, end: int) -> list[list[int]]:
    """Each prompt's greedy continuation of at most `limit` tokens. A finished one ends with `end`."""
    device, longest = model.device, max(map(len, prompts))
    positions = torch.tensor([len(prompt) for prompt in prompts], device=device)
    tokens = torch.tensor([[*prompt, *[end] * (longest - len(prompt))] for prompt in prompts], device=device)
    cache = Cache(longest + limit)
    last = torch.arange(len(prompts), device=device) * longest + positions - 1
    logits = model(tokens.flatten(), _Prefill(cache, len(prompts), longest, device), last)

    outputs: list[list[int]] = [[] for _ in prompts]
    rows = list(outputs)  # the outputs that still have a row in the cache
    for written in range(1, limit + 1):
        chosen = logits.argmax(dim=-1)
        for output, token in zip(rows, chosen.tolist(), strict=True):
            if output[-1:] != [end]:
                output.append(token)
        going = [row for row, output in enumerate(rows) if output[-1] != end]
        if not going or written == limit:
            break
        # Dropping rows copies the cache, so it waits until enough have finished.
        if len(going) <= 0.75 * len(rows):
            kept = torch.tensor(going, device=device)
            cache.keep_rows(kept)
            rows, chosen, positions = [rows[row] for row in going], chosen[kept], positions[kept]
        logits = model(chosen, _Step(cache, positions))
        positions = positions + 1
    return outputs
