"""Exact-match accuracy.

Greedy decoding writes the right answer exactly when every teacher-forced argmax is right, END
included. So one forward pass decides it, with no decoding. For a format with steps, this is the
accuracy of the whole trace.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from complab.data.batches import by_length, collate
from complab.data.corpus import Problems
from complab.data.labels import UNSEEN
from complab.models.aux_heads import AuxHeads
from complab.models.base import Model
from complab.training.devices import on_device, our_share, summed_over_ranks
from complab.training.objective import lay_out


@dataclass(frozen=True)
class Score:
    exact: NDArray[np.bool_]
    right: NDArray[np.bool_]
    """Those that are exact, and any more that the task's own scoring accepts."""
    loss: float
    """Mean over answer tokens."""
    aux_accuracy: dict[str, float]

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())


def score(
    model: Model, problems: Problems, micro_batch: int, heads: AuxHeads | None = None, alone: bool = False
) -> Score:
    """The ranks of a run share the work, unless one does it `alone`."""
    corpus, device = problems.corpus, model.device
    rows = model.scoring_rows(int(corpus.lengths.max()), micro_batch)
    names = list(corpus.labels) if heads else []
    errors, sums = np.zeros(len(corpus)), np.zeros((1 + len(names), 2))  # rows of (total, count)
    every = np.arange(len(corpus))
    with model.evaluating():
        for samples in by_length(corpus, every if alone else our_share(every), rows):
            batch = collate(corpus, samples, True, model.group_cost())
            (tokens, layout, targets), streams = lay_out(model, batch), heads.empty_streams() if heads else {}
            logits = model.logits(tokens, layout, targets.places, streams)
            wrong = (logits.argmax(dim=-1) != targets.labels).cpu().numpy()
            errors[samples[batch.owners[wrong]]] = 1
            sums[0] += targets.loss(logits).item(), len(batch.targets)
            for row, name in enumerate(names, 1):
                assert heads is not None
                places, labels = batch.labels[name]
                guesses = heads(name, streams, on_device(places, device)).argmax(dim=-1).cpu().numpy()
                sums[row] += np.count_nonzero((guesses == labels) & (labels != UNSEEN)), len(labels)
    if not alone:
        errors, sums = summed_over_ranks(errors, device), summed_over_ranks(sums, device)
    loss, *aux = (total / count if count else None for total, count in sums.tolist())
    exact = errors == 0
    return Score(exact, exact, loss or 0.0, {n: a for n, a in zip(names, aux, strict=True) if a is not None})
