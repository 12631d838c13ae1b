"""The LightningModule: each item of its one stream is a stretch of optimiser steps."""

import contextlib
from typing import Any

import numpy as np
import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.strategies import ParallelStrategy
from torch import Tensor
from torch.nn import functional as F

from complab.config.placement import Placement
from complab.config.run import RunSpec
from complab.data.batches import by_length, collate, count_labels
from complab.data.corpus import Corpus
from complab.data.order import Samples
from complab.data.relabelling import Relabeller
from complab.data.run_data import RunData
from complab.models.aux_heads import AuxHeads
from complab.models.llama import Llama
from complab.models.pretrained import Model
from complab.training.compiling import compile_blocks, should_compile
from complab.training.forward import autocast, group_cost, on_device, resolve_precision, scored_logits
from complab.training.optimizer import make_optimizers, rate_factor, set_rates
from complab.training.scoring import our_share

Step = tuple[int, Samples]
"""A step's number from 0, and the samples of its whole batch."""
Stretch = tuple[Step, ...]
"""Steps with no validation or checkpoint between them."""


class Learner(LightningModule):
    def __init__(
        self, model: Model, heads: AuxHeads, data: RunData, spec: RunSpec, placement: Placement
    ) -> None:
        super().__init__()
        # Lightning's own accumulation averages micro-batches, which is wrong when their token counts differ.
        self.automatic_optimization = False
        self.model, self.heads = model, heads
        self.corpus, self.spec, self.micro_batch = data.train, spec, placement.micro_batch
        self.relabeller = Relabeller(spec, data.tokenizer) if spec.data.relabel else None
        self.precision = resolve_precision(spec.train.precision, placement.device)
        self.compiled = should_compile(spec, float(data.train.lengths.mean()), placement)
        self.answer_only = spec.train.loss == "answer"
        self.steppers: list[torch.optim.Optimizer] = []

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        self.trained = list(self.parameters())
        self.steppers = make_optimizers(self.trained, self.model.matrices(), self.spec.train)
        return self.steppers

    def on_fit_start(self) -> None:
        self.compiled = (
            self.compiled
            and isinstance(self.model, Llama)
            and compile_blocks(self.model, self.precision, self.corpus.depths is not None)
        )

    def transfer_batch_to_device(self, batch: Stretch, device: torch.device, dataloader_idx: int) -> Stretch:
        return batch  # only sample numbers so far

    def training_step(self, batch: Stretch) -> dict[str, Tensor]:
        """Returns the loss of the last step."""
        for step, samples in batch:
            losses = self._step(step, samples)
        return {"loss": torch.stack(losses).detach().sum()}

    def samples_of(self, stretch: Stretch) -> tuple[Corpus, Samples]:
        """What the steps train on, one after another."""
        if not self.relabeller:
            return self.corpus, np.concatenate([samples for _, samples in stretch])
        corpus = self.relabeller.relabelled(self.corpus, stretch)
        return corpus, np.arange(len(corpus))

    def _step(self, step: int, samples: Samples) -> list[Tensor]:
        ranks = self.trainer.world_size
        corpus, samples = self.samples_of(((step, samples),))
        parts = by_length(corpus, our_share(samples), self.micro_batch)
        losses = []
        for part in parts:
            with self._syncing(part is parts[-1]):
                losses.append(self.loss(part, samples, corpus))
                # DDP averages over ranks, but each part is already a share of the whole batch.
                self.manual_backward(losses[-1] * ranks if ranks > 1 else losses[-1])
        self.update(step)
        return losses

    def loss(self, part: Samples, whole: Samples, corpus: Corpus | None = None) -> Tensor:
        """`part`'s share of the mean loss over the batch `whole`."""
        corpus = corpus or self.corpus
        batch = collate(corpus, part, self.answer_only, group_cost(self.model))
        device, taps = self.model.device, self.heads.empty_taps()
        with autocast(device, self.precision):
            logits = scored_logits(self.model, batch, taps)
            loss = F.cross_entropy(logits, on_device(batch.targets, device), reduction="sum")
            loss = loss / corpus.targets(whole, self.answer_only)
            for name, head in self.spec.model.aux_heads.items():
                places, labels = (on_device(values, device) for values in batch.labels[name])
                total = F.cross_entropy(self.heads(name, taps, places).float(), labels, reduction="sum")
                loss = loss + head.weight * total / max(1, count_labels(corpus, whole, name))
        return loss

    def update(self, step: int) -> None:
        torch.nn.utils.clip_grad_norm_(
            self.trained, self.spec.train.clip, foreach=self.model.device.type != "mps"
        )
        set_rates(self.steppers, rate_factor(step, self.spec.train))
        for optimizer in self.steppers:
            optimizer.step()
        for parameter in self.trained:
            parameter.grad = None

    def _syncing(self, sync: bool) -> contextlib.AbstractContextManager[Any]:
        strategy = self.trainer.strategy
        if sync or not isinstance(strategy, ParallelStrategy):
            return contextlib.nullcontext()
        return strategy.block_backward_sync()
