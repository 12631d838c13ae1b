"""The training loss: cross-entropy of the next token, and that of any auxiliary heads."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

from complab.data.batches import IGNORED, Batch, Forest, collate, count_labels
from complab.data.corpus import Corpus
from complab.data.order import Samples
from complab.models.aux_heads import AuxHeads
from complab.models.base import Model
from complab.models.layout import Batched, Groups, Trees
from complab.training.devices import on_device


class Targets(NamedTuple):
    """What the model's head, or an auxiliary one, should say."""

    places: Tensor
    """In the flat row of tokens."""
    labels: Tensor
    """One for each place, or IGNORED."""
    total: Tensor | int
    """The labels in the whole batch, of which this may be one rank's micro-batch."""

    def loss(self, logits: Tensor) -> Tensor:
        return (
            F.cross_entropy(logits.float(), self.labels, ignore_index=IGNORED, reduction="sum") / self.total
        )


class Objective(nn.Module):
    """Everything that is trained."""

    def __init__(self, model: Model, heads: AuxHeads) -> None:
        super().__init__()
        self.model, self.heads = model, heads

    def forward(self, tokens: Tensor, layout: Batched, targets: Sequence[Targets]) -> Tensor:
        """The mean loss. `targets` has the next tokens, then the labels of each auxiliary head."""
        streams = self.heads.empty_streams()
        loss = targets[0].loss(self.model.logits(tokens, layout, targets[0].places, streams))
        for (name, head), own in zip(self.model.settings.aux_heads.items(), targets[1:], strict=True):
            loss = loss + head.weight * own.loss(self.heads(name, streams, own.places))
        return loss

    def loss(self, corpus: Corpus, part: Samples, whole: Samples, answer_only: bool) -> Tensor:
        """`part`'s share of the mean loss over the batch `whole`."""
        batch = collate(corpus, part, answer_only, self.model.group_cost())
        tokens, layout, targets = lay_out(self.model, batch, corpus.targets(whole, answer_only))
        every = [targets]
        for name, (places, labels) in batch.labels.items():
            total = max(1, count_labels(corpus, whole, name))
            every.append(Targets(on_device(places, tokens.device), on_device(labels, tokens.device), total))
        return self(tokens, layout, every)


def trees_of(positions: Tensor, forest: Forest) -> Trees:
    return Trees(
        positions, *(on_device(v, positions.device) for v in (forest.parents, forest.keys, forest.visible))
    )


def lay_out(model: Model, batch: Batch, total: int = 1) -> tuple[Tensor, Batched, Targets]:
    """A batch as tensors on the model's device."""
    device = model.device
    tokens, positions, scored, targets = (
        on_device(values, device) for values in (batch.tokens, batch.positions, batch.scored, batch.targets)
    )
    layout = trees_of(positions, batch.forest) if batch.forest else Groups(positions, batch.groups)
    return tokens, layout, Targets(scored, targets, total)
