"""Teacher-forced scores of an ensemble's runs in a few large passes: the batched twin of `scoring.score`."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from complab.data.batches import IGNORED, padded_batches
from complab.data.corpus import UNSEEN, Corpus
from complab.models.layout import Groups
from complab.training.devices import autocast, on_device
from complab.training.module import TaskModule
from complab.training.scoring import Score
from complab.training.stacked import Stacked, without_padding

_TILE = 128
"""The samples of one run that `vmap` takes as one item. Corpora of any sizes are cut into such tiles."""
_MOST_SAMPLES = 2**15
"""CUDA's attention refuses 65,536 in a pass."""


def score_together(stacked: Stacked, corpora: Sequence[tuple[int, Corpus]], per_pass: int) -> list[Score]:
    """The score of each (slot, corpus), in passes of about `per_pass` samples and with one wait in all."""
    rows, names = min(_TILE, per_pass), list(stacked.module.heads.layers)
    tiles = [
        (slot, corpus, np.arange(start, start + rows) % len(corpus))
        for slot, corpus in corpora
        for start in range(0, len(corpus), rows)
    ]
    counts = partial(torch.func.functional_call, _Counts(stacked.module))
    size, passes = min(per_pass, _MOST_SAMPLES) // rows, []
    attention = sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH])
    with stacked.module.model.evaluating(), autocast(stacked.device, stacked.precision), attention:
        for part in (tiles[start : start + size] for start in range(0, len(tiles), size)):
            slots = on_device(np.array([slot for slot, _, _ in part]), stacked.device)
            (batch,) = padded_batches([(corpus, samples, True) for _, corpus, samples in part], rows)
            weights = {name: tensor.index_select(0, slots) for name, tensor in stacked.weights.items()}
            inputs = on_device(batch, stacked.device).transpose(0, 1).long(), stacked.classes[slots]
            passes.append(torch.vmap(counts)(weights, inputs).flatten(0, 1))
    found, start, scores = torch.cat(passes).cpu().numpy().astype(np.float64), 0, []
    for _, corpus in corpora:
        own, start = found[start : start + len(corpus)], start + len(corpus) + -len(corpus) % rows
        exact, ((_, tokens, loss), *heads) = own[:, 0, 0] == own[:, 0, 1], own.sum(axis=0).tolist()
        aux = {name: right / labels for name, (right, labels, _) in zip(names, heads, strict=False) if labels}
        scores.append(Score(exact, exact, loss / tokens, aux))
    return scores


class _Counts(nn.Module):
    """For each sample and kind of label: how many are right, how many there are, and their summed loss."""

    def __init__(self, module: TaskModule) -> None:
        super().__init__()
        self.model, self.heads = module.model, module.heads

    def forward(self, batch: Tensor, classes: Tensor) -> Tensor:
        """`batch` is (tokens, then the targets and any heads' labels; samples; length)."""
        (_, rows, length), (tokens, *labels) = batch.shape, batch.flatten(1).unbind()
        places, streams = torch.arange(len(tokens), device=batch.device), self.heads.empty_streams()
        outputs = [self.model.logits(tokens, Groups.rectangle(rows, length, batch.device), places, streams)]
        outputs += [self.heads(name, streams, places) for name in self.heads.layers]
        counts = []
        for kind, own in enumerate(labels):
            logits = without_padding(outputs[kind], classes[kind]).float()
            right = (logits.argmax(dim=-1) == own) & (own != (UNSEEN if kind else IGNORED))
            losses = F.cross_entropy(logits, own, ignore_index=IGNORED, reduction="none")
            counts.append(torch.stack([right.float(), (own != IGNORED).float(), losses], dim=-1))
        return torch.stack(counts, dim=1).unflatten(0, (rows, length)).sum(dim=1)
