"""Exact-match accuracy.

Greedy decoding writes the right answer exactly when every teacher-forced argmax is right, END
included. So one forward pass decides it, with no decoding. For a format with steps, this is the
accuracy of the whole trace.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import distributed
from torch.nn import functional as F

from complab.data.batches import by_length, collate
from complab.data.corpus import Corpus, Problems
from complab.data.labels import UNSEEN
from complab.data.order import Samples
from complab.models.aux_heads import AuxHeads
from complab.models.llama import EAGER
from complab.models.pretrained import Model
from complab.training.forward import group_cost, on_device, scored_logits

_CPU_TOKENS = 2**19
"""Divided by the width: the tokens per pass that keep a CPU's activations in its cache."""
_GPU_TOKENS = 2**22
"""Divided by the width: the tokens per pass that any GPU has room for, with no activations kept."""


@dataclass(frozen=True)
class Score:
    right: NDArray[np.bool_]
    loss: float
    """Mean over answer tokens."""
    aux_accuracy: dict[str, float]

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())


def our_share(samples: Samples) -> Samples:
    """This rank's samples. Nothing is padded, so with few samples a rank may have none."""
    if not distributed.is_initialized():
        return samples
    return samples[distributed.get_rank() :: distributed.get_world_size()]


def summed_over_ranks(values: NDArray[np.float64], device: torch.device) -> NDArray[np.float64]:
    if not distributed.is_initialized():
        return values
    total = torch.from_numpy(values).to(device)
    distributed.all_reduce(total)
    return total.cpu().numpy()


def rows_per_pass(model: Model, corpus: Corpus, micro_batch: int) -> int:
    per_token = model.settings.width * int(corpus.lengths.max())
    if model.device.type == "cpu":
        return min(micro_batch, max(1, _CPU_TOKENS // per_token))
    # A pretrained model's logits outweigh its activations.
    return micro_batch if model.settings.pretrained else max(micro_batch, _GPU_TOKENS // per_token)


@torch.no_grad()
def score(model: Model, problems: Problems, micro_batch: int, heads: AuxHeads | None = None) -> Score:
    corpus, device = problems.corpus, model.device
    rows = rows_per_pass(model, corpus, micro_batch)
    names = list(corpus.labels) if heads else []
    errors, sums = np.zeros(len(corpus)), np.zeros((1 + len(names), 2))  # rows of (total, count)
    for samples in by_length(corpus, our_share(np.arange(len(corpus))), rows):
        batch = collate(corpus, samples, True, group_cost(model))
        taps = heads.empty_taps() if heads else {}
        # The blocks are compiled for training only. On a CPU, recording a graph costs less than eager ones.
        with torch.set_grad_enabled(device.type == "cpu" and model.training_halves is not EAGER):
            logits = scored_logits(model, batch, taps).detach()
        targets = on_device(batch.targets, device)
        total = F.cross_entropy(logits, targets, reduction="sum")
        wrong = (logits.argmax(dim=-1) != targets).cpu().numpy()
        errors[samples[batch.owners[wrong]]] = 1
        sums[0] += total.item(), len(targets)
        for row, name in enumerate(names, 1):
            assert heads is not None
            places, labels = batch.labels[name]
            guesses = heads(name, taps, on_device(places, device)).argmax(dim=-1).cpu().numpy()
            sums[row] += np.count_nonzero((guesses == labels) & (labels != UNSEEN)), len(labels)
    errors, sums = summed_over_ranks(errors, device), summed_over_ranks(sums, device)
    loss, *aux = (total / count if count else None for total, count in sums.tolist())
    return Score(errors == 0, loss or 0.0, {n: a for n, a in zip(names, aux, strict=True) if a is not None})
