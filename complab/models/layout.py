"""How tokens see each other.

The model takes a flat row of tokens and treats each on its own, except in attention and in the
convolutions. A layout does those two, so one model serves training and cached decoding alike.
"""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional as F

from complab.models import operators


class Layout(Protocol):
    positions: Tensor
    """(tokens,): each token's place within its own sample."""

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, needed: Tensor | None) -> Tensor:
        """Causal attention within each sample. The three and the result are (tokens, heads, head size).

        `needed` marks the tokens whose results will be used, if those are not all.
        """

    def convolve(self, slot: int, hidden: Tensor, taps: Tensor) -> Tensor:
        """The model's convolution number `slot`, within each sample."""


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

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, needed: Tensor | None) -> Tensor:
        return operators.attend(query, key, value, self.positions, self.groups, needed)

    def convolve(self, slot: int, hidden: Tensor, taps: Tensor) -> Tensor:
        return operators.convolve(hidden, taps, self.positions)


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

    def attend(self, layer: int, query: Tensor, key: Tensor, value: Tensor, needed: Tensor | None) -> Tensor:
        q = query.unflatten(0, (len(self.keys), -1)).transpose(1, 2)
        k, v = (
            t.index_select(0, self.keys.flatten()).unflatten(0, self.keys.shape).transpose(1, 2)
            for t in (key, value)
        )
        return F.scaled_dot_product_attention(q, k, v, self.bias.to(q.dtype)).transpose(1, 2).flatten(0, 1)

    def convolve(self, slot: int, hidden: Tensor, taps: Tensor) -> Tensor:
        return operators.convolve(hidden, taps, self.positions, self.parents)
