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


class Groups:
    """Whole samples one after another, in groups of one padded length. Padding follows a sample."""

    def __init__(self, positions: Tensor, groups: tuple[tuple[int, int], ...]) -> None:
        self.positions = positions
        self.groups = groups

    @classmethod
    def rectangle(cls, rows: int, length: int, device: torch.device) -> "Groups":
        return cls(torch.arange(length, device=device).repeat(rows), ((rows, length),))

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
