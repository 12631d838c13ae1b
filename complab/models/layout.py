"""Which tokens see each other: in a padded or packed batch, in PENCIL's trees, and in cached decoding.

LLaMA treats each token on its own, except in attention and in its convolutions. It leaves those two to a
layout. Shapes begin with `...`, which is (batch, time), or (tokens,) for a packed batch.
"""

from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

_CLEARED_AHEAD = 7
"""Positions of the cache that are zeroed early, so that only every eighth step pays for it."""


class Layout(Protocol):
    positions: Tensor
    """(...): each token's place within its own sample."""

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Causal attention within each sample. The arguments and the result are (..., heads, head size)."""

    def preceding(self, x: Tensor, count: int) -> list[Tensor]:
        """`x` (..., width) as it was 1, 2... `count` tokens earlier, with zeros before a sample's start."""


class Batched(Layout, Protocol):
    def as_rows(self, keep: Tensor) -> tuple[Tensor, Tensor]:
        """For a model that takes plain sequences: places (rows, length), and where `keep` lies among them."""


class Groups:
    """Whole samples one after another, in `groups` of (samples, padded length). Padding follows a sample."""

    def __init__(
        self, positions: Tensor, groups: tuple[tuple[int, int], ...], cache: "Cache | None" = None
    ) -> None:
        """With a `cache`, the samples are prompts, which fill it for decoding."""
        self.positions, self.groups, self.cache = positions, groups, cache

    @classmethod
    def padded(cls, tokens: Tensor, cache: "Cache | None" = None) -> "Groups":
        """The layout of ordinary (batch, time) tokens."""
        rows, length = tokens.shape
        return cls(torch.arange(length, device=tokens.device).repeat(rows, 1), ((rows, length),), cache)

    @classmethod
    def rectangle(cls, rows: int, length: int, device: torch.device) -> "Groups":
        """The layout of (batch, time) tokens that have been flattened."""
        return cls(torch.arange(length, device=device).repeat(rows), ((rows, length),))

    def as_rows(self, keep: Tensor) -> tuple[Tensor, Tensor]:
        (shape,) = self.groups
        return torch.arange(self.positions.numel(), device=keep.device).view(shape), keep

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if self.cache:
            self.cache.add(key, value)
        sizes, results = [rows * length for rows, length in self.groups], []
        by_group = (heads.flatten(0, -3).split(sizes) for heads in (query, key, value))
        for shape, *parts in zip(self.groups, *by_group, strict=True):
            q, k, v = (part.unflatten(0, shape).transpose(1, 2) for part in parts)
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True)
            results.append(attended.transpose(1, 2).flatten(0, 1))
        return (torch.cat(results) if len(results) > 1 else results[0]).unflatten(0, self.positions.shape)

    def preceding(self, x: Tensor, count: int) -> list[Tensor]:
        if self.cache:
            self.cache.add(x[..., None, :])
        return [_within_sample(x.roll(back, -2), self.positions, back) for back in range(1, count + 1)]


class Trees:
    """Tokens that each see only their ancestors. `keys` and `visible` say who those are, block by block."""

    def __init__(self, positions: Tensor, parents: Tensor, keys: Tensor, visible: Tensor) -> None:
        self.positions, self.parents, self.keys = positions, parents, keys
        # Attention would turn a boolean mask into this in every layer.
        self.bias = torch.where(visible, 0.0, -torch.inf)[:, None]

    def as_rows(self, keep: Tensor) -> tuple[Tensor, Tensor]:
        """A row for each context just before a reduction: the path from a root to a leaf."""
        depths = self.positions
        is_leaf = depths.diff(append=depths.new_zeros(1)) != 1
        # Tokens lie in the order of writing, so each is on the path to the next leaf.
        leaves, row_of_kept = is_leaf.nonzero()[(is_leaf.cumsum(0) - is_leaf.long())[keep], 0].unique(
            return_inverse=True
        )
        columns = [leaves]
        for depth in range(int(depths[leaves].max()), 0, -1):
            columns.append(torch.where(depths[columns[-1]] == depth, self.parents[columns[-1]], columns[-1]))
        return torch.stack(columns[::-1], dim=1), row_of_kept * len(columns) + depths[keep]

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        q = query.unflatten(0, (len(self.keys), -1)).transpose(1, 2)
        k, v = (
            t.index_select(0, self.keys.flatten()).unflatten(0, self.keys.shape).transpose(1, 2)
            for t in (key, value)
        )
        return F.scaled_dot_product_attention(q, k, v, self.bias.to(q.dtype)).transpose(1, 2).flatten(0, 1)

    def preceding(self, x: Tensor, count: int) -> list[Tensor]:
        ancestors = []
        for back in range(1, count + 1):
            x = x.index_select(0, self.parents)
            ancestors.append(_within_sample(x, self.positions, back))
        return ancestors


class Cache:
    """Keys, values and convolution inputs, each (rows, heads, capacity, size), in the order of their use."""

    def __init__(self, capacity: int, filled: int) -> None:
        self.capacity, self.filled = capacity, filled
        """Memory past `filled` is never touched, since most outputs end far short of the capacity."""
        self.states: list[Tensor] = []

    def add(self, *states: Tensor) -> None:
        """The prompts' states (rows, time, heads, size). What their padding leaves is overwritten unread."""
        self.states += [self._with_capacity(state.transpose(1, 2)) for state in states]

    def extend_to(self, span: int) -> None:
        """Zero the positions up to `span`, since a masked position must still hold a number."""
        if span > self.filled:
            start, self.filled = self.filled, min(span + _CLEARED_AHEAD, self.capacity)
            for state in self.states:
                state[:, :, start : self.filled] = 0

    def keep_rows(self, rows: Tensor) -> None:
        for number, state in enumerate(self.states):
            self.states[number] = self._with_capacity(state[rows, :, : self.filled])

    def _with_capacity(self, filled: Tensor) -> Tensor:
        rows, heads, _, size = filled.shape
        state = filled.new_empty(rows, heads, self.capacity, size)
        state[:, :, : self.filled] = filled
        return state


class DecodingStep:
    """One new token in each row, at `positions` (rows, 1), all under `span`. It serves one forward pass."""

    def __init__(self, cache: Cache, positions: Tensor, span: int) -> None:
        if span > cache.capacity:
            raise ValueError(f"The cache holds {cache.capacity} positions, not {span}.")
        cache.extend_to(span)
        self.positions, self.span, self.states = positions, span, iter(cache.states)

    @cached_property
    def _rows(self) -> Tensor:
        return torch.arange(len(self.positions), device=self.positions.device)[:, None]

    @cached_property
    def _visible(self) -> Tensor:
        return torch.arange(self.span, device=self.positions.device) <= self.positions[:, None, None]

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        keys, values = next(self.states), next(self.states)
        keys[self._rows, :, self.positions], values[self._rows, :, self.positions] = key, value
        return F.scaled_dot_product_attention(
            query.transpose(1, 2), keys[:, :, : self.span], values[:, :, : self.span], self._visible
        ).transpose(1, 2)

    def preceding(self, x: Tensor, count: int) -> list[Tensor]:
        cached = next(self.states)[:, 0]
        cached[self._rows, self.positions] = x
        places = self.positions - torch.arange(1, count + 1, device=x.device)
        return list((cached[self._rows, places.clamp(min=0)] * (places >= 0)[..., None]).split(1, dim=1))


class AttentionRecorder:
    """The layout of (batch, time) tokens, which keeps each attention's weights (batch, heads, time, time)."""

    def __init__(self, tokens: Tensor) -> None:
        self._layout = Groups.padded(tokens)
        self.positions, self.preceding = self._layout.positions, self._layout.preceding
        self.maps: list[Tensor] = []

    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        scores = torch.einsum("bqhd,bkhd->bhqk", query, key) / query.shape[-1] ** 0.5
        is_later = torch.ones_like(scores, dtype=torch.bool).triu(1)
        self.maps.append(scores.masked_fill(is_later, -torch.inf).softmax(-1))
        return torch.einsum("bhqk,bkhd->bqhd", self.maps[-1], value)


def _within_sample(earlier: Tensor, positions: Tensor, back: int) -> Tensor:
    return earlier * (positions >= back)[..., None]
