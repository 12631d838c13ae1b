"""Exact-match accuracy.

Greedy decoding writes the right answer exactly when every teacher-forced argmax is right, END
included. So one forward pass decides it, with no decoding. For a format with steps, this is the
accuracy of the whole trace.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from complab.data.batches import by_length, collate
from complab.data.corpus import Problems
from complab.data.labels import UNSEEN
from complab.data.order import Samples
from complab.data.tokenizer import Tokenizer
from complab.models.aux_heads import AuxHeads
from complab.models.base import Model
from complab.storage.runs import MISTAKES_KEPT
from complab.training.devices import autocast, on_device, our_share, summed_over_ranks
from complab.training.generation import Output, generate
from complab.training.objective import lay_out


@dataclass(frozen=True)
class Score:
    exact: NDArray[np.bool_]
    right: NDArray[np.bool_]
    """The exact problems, and any more that the task's own scoring accepts."""
    loss: float
    """The mean over answer tokens."""
    aux_accuracy: dict[str, float]

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())


def score(
    model: Model, problems: Problems, micro_batch: int, heads: AuxHeads | None = None, alone: bool = False
) -> Score:
    """Teacher-forced exact match and loss. The ranks of a run share the work, unless one does it `alone`."""
    corpus, device = problems.corpus, model.device
    rows = model.scoring_rows(int(corpus.lengths.max()), micro_batch)
    names = list(corpus.labels) if heads else []
    errors, sums = np.zeros(len(corpus)), np.zeros((1 + len(names), 2))  # rows of (total, count)
    every = np.arange(len(corpus))
    with model.evaluating():
        for samples in by_length(corpus, every if alone else our_share(every), rows):
            batch = collate(corpus, samples, True, model.group_cost())
            tokens, layout, (targets,) = lay_out(batch, device)
            streams = heads.empty_streams() if heads else {}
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


class Tested(NamedTuple):
    right: list[bool]
    """For each problem, whether the model's output is right."""
    decoded: Samples
    """The problems whose outputs are known: all of them, or only some mistakes to show."""
    outputs: list[Output]


@dataclass(frozen=True)
class Scorer:
    """Scores models in a run's precision and micro-batches."""

    tokenizer: Tokenizer
    micro_batch: int
    precision: str
    heartbeat: Callable[[], None]
    """Called between the batches of decoding, which can take long."""
    alone: bool = False
    """Whether this rank scores without the others."""

    def score(self, model: Model, problems: Problems, heads: AuxHeads | None = None) -> Score:
        """The score of validation. Under a task's own scoring, inexact outputs are decoded and judged."""
        with autocast(model.device, self.precision):
            found = score(model, problems, self.micro_batch, heads)
            if not problems.task.has_own_scoring():
                return found
            samples, right = our_share(np.flatnonzero(~found.exact)), np.zeros(len(found.exact))
            outputs = generate(model, self.tokenizer, problems, samples, tick=self.heartbeat)
        right[samples] = [output.right for output in outputs]
        return replace(found, right=found.exact | (summed_over_ranks(right, model.device) > 0))

    def test(self, model: Model, problems: Problems, every_output: bool = False) -> Tested:
        """The score of testing, by what greedy decoding writes."""
        # A wrong trace, other subwords or another solution can still be right. Only decoding shows that.
        one_way = not (model.settings.kind.own_tokenizer or problems.task.has_own_scoring())
        is_settled = problems.format == "direct" and one_way and not every_output
        with autocast(model.device, self.precision):
            exact = score(model, problems, self.micro_batch, alone=self.alone).exact
        samples = np.flatnonzero(~exact)[:MISTAKES_KEPT] if is_settled else np.arange(len(exact))
        outputs = self.decode(model, problems, samples, exact)
        return Tested(
            exact.tolist() if is_settled else [output.right for output in outputs], samples, outputs
        )

    def decode(self, model: Model, problems: Problems, samples: Samples, exact: np.ndarray) -> list[Output]:
        # Decoding keeps no activations, so it has room for several times the rows of training.
        with autocast(model.device, self.precision):
            rows = 4 * self.micro_batch
            return generate(model, self.tokenizer, problems, samples, exact, rows, tick=self.heartbeat)
