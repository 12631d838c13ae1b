"""The LightningDataModule of a run. A batch is a function of the run's seed, the step and the rank.

Lightning's *epoch* is the steps from one validation to the next, since a training set may be smaller than a
batch or larger than a whole run. Lightning's *batch* is a chunk: a list of the batches of one or more steps.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from pytorch_lightning import LightningDataModule

from complab.config.run import RunSpec
from complab.config.runtime import Runtime
from complab.data.batches import Relabeller, SampleIds, by_length, collate, count_labels, training_order
from complab.data.corpus import Corpus
from complab.data.run_data import build_data
from complab.data.splits import stream
from complab.jobs import own_rank
from complab.training.batching import MicroBatch, Targets, lay_out
from complab.training.devices import on_device, our_share
from complab.training.schedule import steps_to_validation
from complab.training.self_training import SelfTraining


class Draw(NamedTuple):
    """The samples of one step's whole batch, over all ranks. Steps count from 0."""

    step: int
    samples: SampleIds


class StepBatch(NamedTuple):
    """One rank's tensors for one optimiser step."""

    micro_batches: list[MicroBatch]
    supervised_tokens: int
    """The tokens that the loss covers, over all ranks."""
    seed: int | None
    """The global generators' seed, so that dropout is the same after a resume. None if they are unused."""


@dataclass(frozen=True)
class Loader:
    """Makes its items on demand. Lightning reads ahead from a loader that has no length."""

    length: int
    item: Callable[[int], Any]

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return map(self.item, range(self.length))


class TaskDataModule(LightningDataModule):
    def __init__(self, spec: RunSpec, runtime: Runtime, device: torch.device) -> None:
        super().__init__()
        self.spec, self.runtime, self.device = spec, runtime, device
        self.data, self.answer_only = build_data(spec), spec.train.loss == "answer"
        self.self_training = SelfTraining(spec, self.data) if spec.self_training else None
        self.chunk_size = 1
        """Steps in one turn of Lightning's loop. It changes no result."""
        self.group_cost = np.inf
        """The model's `group_cost`, which decides how much padding a micro-batch has."""
        self._relabeller = Relabeller(spec, self.data.tokenizer) if spec.data.relabel else None
        # Seeding takes a few percent of a small step, so it is left out where nothing can draw: for the
        # built-in model and optimisers without callbacks, which is what an ensemble takes, and no dropout.
        self._is_random = spec.ensemble_key is None or spec.model.dropout > 0
        self.seek(0)

    def seek(self, step: int) -> None:
        """Continue from `step`, as after a checkpoint."""
        self.step = step
        self._order = islice(training_order(self.spec), step, None)

    def add_self_training(self) -> None:
        """Put the outputs that self-training has kept so far into the training set."""
        if self.self_training:
            self.data = replace(self.data, train=self.self_training.corpus())

    def train_dataloader(self) -> Loader:
        steps, size = steps_to_validation(self.step, self.spec.train), self.chunk_size
        sizes = [min(size, steps - start) for start in range(0, steps, size)]
        return Loader(len(sizes), lambda index: [self.batch(draw) for draw in self.draw(sizes[index])])

    def val_dataloader(self) -> Loader:
        """One item for each task: all of its validation problems."""
        return Loader(len(self.data.validation), self.data.validation.__getitem__)

    def draw(self, count: int) -> list[Draw]:
        """The samples of the next `count` steps."""
        draws = [Draw(*pair) for pair in enumerate(islice(self._order, count), self.step)]
        self.step += count
        if self.self_training:
            return [Draw(step, self.self_training.mixed_in(step, samples)) for step, samples in draws]
        return draws

    def augmented(self, draws: Sequence[Draw]) -> tuple[Corpus, SampleIds]:
        """A corpus, and the samples in it that the steps train on, one step after another."""
        if not self._relabeller:
            return self.data.train, np.concatenate([draw.samples for draw in draws])
        corpus = self._relabeller.relabelled(self.data.train, draws)
        return corpus, np.arange(len(corpus))

    def batch(self, draw: Draw) -> StepBatch:
        spec, (corpus, samples) = self.spec, self.augmented([draw])
        total, micro_batches = corpus.targets(samples, self.answer_only), []
        for part in by_length(corpus, our_share(samples), self.runtime.micro_batch):
            collated = collate(corpus, part, self.answer_only, self.group_cost)
            micro_batch = lay_out(collated, self.device, total)
            for head, arrays in collated.labels.items():
                places, labels = (on_device(values, self.device) for values in arrays)
                micro_batch.targets.append(
                    Targets(places, labels, max(1, count_labels(corpus, samples, head)))
                )
            micro_batches.append(micro_batch)
        if not self._is_random:
            return StepBatch(micro_batches, total, None)
        rng = stream(spec.seed, spec.budget, "dropout", draw.step, own_rank(self.runtime))
        return StepBatch(micro_batches, total, int(rng.integers(2**62)))
