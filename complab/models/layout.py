"""How tokens see each other.

The model takes a flat row of tokens and treats each on its own, except in attention and in the
convolutions. A layout does those two, so one model serves training and cached decoding alike.
"""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

CONVOLUTION_WIDTH = 4


class Layout(Protocol):
    positions: Tensor
    """(tokens,): each token's place within its own sample."""

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """Causal attention within each sample. All four are (tokens, heads, head size)."""

    def earlier(self, slot: int, hidden: Tensor) -> list[Tensor]:
        """`hidden` as it was 1, 2 and 3 tokens earlier in each sample, and zero before its start."""


class Batched(Layout, Protocol):
    def as_rows(self, keep: Tensor) -> tuple[Tensor, Tensor]:
        """For a model that takes plain sequences: places (rows, length), and where `keep` lies among them."""


class Groups:
    """Whole samples one after another, in groups of one padded length. Padding follows a sample."""

    def __init__(self, positions: Tensor, groups: tuple[tuple[int, int], ...]) -> None:
        self.positions = positions
        self.groups = groups

    @classmethod
    def rectangle(cls, rows: int, length: int, device: torch.device) -> "Groups":
        return cls(torch.arange(length, device=device).repeat(rows), ((rows, length),))

    def as_rows(self, keep: Tensor) -> tuple[Tensor, Tensor]:
        (shape,) = self.groups
        return torch.arange(len(self.positions), device=keep.device).view(shape), keep

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        sizes = [rows * length for rows, length in self.groups]
        results = []
        for shape, *parts in zip(self.groups, *(t.split(sizes) for t in (query, key, value)), strict=True):
            if shape[1] == 1:
                results.append(parts[2])  # a lone token sees only itself
                continue
            q, k, v = (part.unflatten(0, shape).transpose(1, 2) for part in parts)
            results.append(
                F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(0, 1)
            )
        return torch.cat(results) if len(results) > 1 else results[0]

    def earlier(self, slot: int, hidden: Tensor) -> list[Tensor]:
        padded = F.pad(hidden, (0, 0, CONVOLUTION_WIDTH - 1, 0))
        return [
            padded[CONVOLUTION_WIDTH - 1 - back : -back] * (self.positions >= back)[:, None]
            for back in range(1, CONVOLUTION_WIDTH)
        ]


class Trees:
    """Tokens that each see only their ancestors. `keys` and `visible` say who those are, block by block."""

    def __init__(self, positions: Tensor, parents: Tensor, keys: Tensor, visible: Tensor) -> None:
        self.positions, self.keys = positions, keys
        # Attention would turn a boolean mask into this in every layer.
        self.bias = torch.where(visible, 0.0, -torch.inf)[:, None]
        self.ancestors = [parents]
        while len(self.ancestors) < CONVOLUTION_WIDTH - 1:
            self.ancestors.append(parents[self.ancestors[-1]])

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
            columns.append(
                torch.where(depths[columns[-1]] == depth, self.ancestors[0][columns[-1]], columns[-1])
            )
        return torch.stack(columns[::-1], dim=1), row_of_kept * len(columns) + depths[keep]

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        q = query.unflatten(0, (len(self.keys), -1)).transpose(1, 2)
        k, v = (
            t.index_select(0, self.keys.flatten()).unflatten(0, self.keys.shape).transpose(1, 2)
            for t in (key, value)
        )
        return F.scaled_dot_product_attention(q, k, v, self.bias.to(q.dtype)).transpose(1, 2).flatten(0, 1)

    def earlier(self, slot: int, hidden: Tensor) -> list[Tensor]:
        return [
            hidden.index_select(0, ancestors) * (self.positions >= back)[:, None]
            for back, ancestors in enumerate(self.ancestors, 1)
        ]
