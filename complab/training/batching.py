"""Collated samples as tensors on a device, with their targets and the cross-entropy against them."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from complab.data.batches import IGNORED, Batch, Forest
from complab.models.layout import Batched, Groups, Trees
from complab.training.devices import on_device


class Targets(NamedTuple):
    """The labels of the model's head, or of an auxiliary one."""

    places: Tensor
    """The labelled places in the flat row of tokens."""
    labels: Tensor
    """One for each place, or IGNORED."""
    total: Tensor | int
    """The number of labels in the whole batch, of which this may be one rank's micro-batch."""

    def loss(self, logits: Tensor) -> Tensor:
        return (
            F.cross_entropy(logits.float(), self.labels, ignore_index=IGNORED, reduction="sum") / self.total
        )


class MicroBatch(NamedTuple):
    tokens: Tensor
    """One flat row, which `layout` divides into samples."""
    layout: Batched
    targets: list[Targets]
    """The next tokens, then the labels of each auxiliary head."""


def trees_of(positions: Tensor, forest: Forest) -> Trees:
    return Trees(
        positions, *(on_device(v, positions.device) for v in (forest.parents, forest.keys, forest.visible))
    )


def lay_out(batch: Batch, device: torch.device, total: int = 1) -> MicroBatch:
    """A collated batch with its next-token targets, whose summed loss is divided by `total`."""
    tokens, positions, scored, targets = (
        on_device(values, device) for values in (batch.tokens, batch.positions, batch.scored, batch.targets)
    )
    layout = trees_of(positions, batch.forest) if batch.forest else Groups(positions, batch.groups)
    return MicroBatch(tokens, layout, [Targets(scored, targets, total)])
