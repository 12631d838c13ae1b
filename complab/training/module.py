"""The LightningModule: a model with its auxiliary heads, its loss, and one optimiser step."""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from pytorch_lightning import LightningModule
from pytorch_lightning.strategies import ParallelStrategy
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from complab.config.settings import TrainSettings
from complab.data.corpus import Problems
from complab.models.aux_heads import AuxHeads
from complab.models.base import Model
from complab.models.kernels import CrossEntropy
from complab.models.layout import Batched
from complab.models.seeding import seed_globals
from complab.training.batching import Targets
from complab.training.datamodule import StepBatch
from complab.training.devices import autocast
from complab.training.native_step import is_as_restated, native_step
from complab.training.optim import MuonAdamW, NamedTensors, clip_grad_norm, make_optimizer, set_mode
from complab.training.schedule import rate_factor
from complab.training.scoring import Score, Scorer


class TaskModule(LightningModule):
    """A run's trainable state. It holds no data or files, so a callback can copy it, as for averaging."""

    native = False
    """Whether the loss and the update, and where possible the whole step, are left to the CPU kernels."""

    def __init__(self, model: Model, heads: AuxHeads, settings: TrainSettings, scorer: Scorer) -> None:
        """`model` and `heads` are on their device already, where the optimiser then puts its state."""
        super().__init__()
        # Lightning's own accumulation averages micro-batches, which is wrong when their token counts differ.
        self.automatic_optimization = False
        self.model, self.heads, self.settings, self.scorer = model, heads, settings, scorer
        self.weights: NamedTensors = {name: w for name, w in self.named_parameters() if w.requires_grad}
        matrices = {f"model.{name}": projections for name, projections in model.matrices().items()}
        # Built here, since a checkpoint and an ensemble need it without a Trainer.
        self.optimizer = make_optimizer(self.weights, matrices, settings)
        self.peak_rates: list[Any] = [group.get("lr") for group in self.optimizer.param_groups]
        self.grad_norm = torch.zeros(())

    def forward(self, tokens: Tensor, layout: Batched, targets: Sequence[Targets]) -> Tensor:
        """The cross-entropy of the next tokens, `targets[0]`, plus each auxiliary head's weighted loss."""
        streams = self.heads.empty_streams()
        logits = self.model.logits(tokens, layout, targets[0].places, streams)
        loss = CrossEntropy.run(logits.float(), *targets[0][1:]) if self.native else targets[0].loss(logits)
        for (name, head), labels in zip(self.model.settings.aux_heads.items(), targets[1:], strict=True):
            loss = loss + head.weight * labels.loss(self.heads(name, streams, labels.places))
        return loss

    def configure_optimizers(self) -> Any:
        self.native = self.model.fast_path == "kernels" and is_as_restated(type(self))
        if isinstance(self.optimizer, MuonAdamW):
            self.optimizer.native = self.native
        if not self.settings.learning_rate:
            return self.optimizer
        restored = [group["lr"] for group in self.optimizer.param_groups]
        scheduler = self.make_scheduler(self.global_step)
        if self.settings.callbacks and self.global_step:  # one of them may have taken over the rates
            for group, lr in zip(self.optimizer.param_groups, restored, strict=True):
                group["lr"] = lr
        return {"optimizer": self.optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def make_scheduler(self, step: int) -> LambdaLR:
        for group, peak in zip(self.optimizer.param_groups, self.peak_rates, strict=True):
            group["initial_lr"] = peak
        return LambdaLR(self.optimizer, lambda step: rate_factor(step, self.settings), last_epoch=step - 1)

    def training_step(self, chunk: list[StepBatch], batch_idx: int) -> dict[str, Any]:
        """An optimiser step for each batch of the chunk. Returns the last step's measures."""
        optimizer: Any = self.optimizers()
        fast_step = None
        for batch in chunk:
            if batch.seed is not None:
                seed_globals(batch.seed, self.device)
            learning_rate = self.optimizer.param_groups[0].get("lr")
            if fast_step:
                loss = fast_step(*batch.micro_batches)
            else:
                optimizer.zero_grad()
                loss = self.accumulate_gradients(batch)
                optimizer.step()
                if self.native and batch is chunk[0] and {len(b.micro_batches) for b in chunk[1:]} == {1}:
                    fast_step = native_step(self)
            self.step_schedulers("step")
        if self.trainer.world_size > 1:
            torch.distributed.all_reduce(loss)
        measures = {"grad_norm": self.grad_norm}
        if learning_rate is not None:
            measures["learning_rate"] = learning_rate
        if self.loggers:
            self.log("train_loss", loss)
            self.log_dict(measures)
        return {"loss": loss, **measures}

    def accumulate_gradients(self, batch: StepBatch) -> Tensor:
        """Forward and backward passes over the micro-batches. Returns this rank's share of the mean loss."""
        losses = []
        for micro_batch in batch.micro_batches:
            with self._gradient_sync(micro_batch is batch.micro_batches[-1]):
                with autocast(self.device, self.scorer.precision):
                    loss = self(*micro_batch)
                # DDP averages gradients over ranks, but each loss is already a share of the whole batch's.
                self.manual_backward(loss if self.trainer.world_size == 1 else loss * self.trainer.world_size)
            losses.append(loss.detach())
        return sum(losses[1:], losses[0])

    def on_before_optimizer_step(self, optimizer: Optimizer) -> None:
        """Clip the gradients. Callbacks' hooks come first, so they see them unclipped."""
        gradients = [weight.grad for weight in self.weights.values() if weight.grad is not None]
        self.grad_norm = clip_grad_norm(gradients, self.settings.clip, self.native)

    def step_schedulers(self, interval: str) -> None:
        """A callback may replace the scheduler with one that steps by epoch, as SWA does."""
        for config in self.trainer.lr_scheduler_configs:
            if config.interval == interval:
                self.lr_scheduler_step(config.scheduler, None)

    def on_train_epoch_end(self) -> None:
        self.step_schedulers("epoch")

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        return batch  # it was built there

    def validation_step(self, problems: Problems, batch_idx: int) -> Any:
        return self.score(problems)

    def score(self, problems: Problems) -> Score:
        return self.scorer.score(self.model, problems, self.heads)

    def on_validation_start(self) -> None:
        set_mode(self.optimizer, "eval")

    def on_validation_end(self) -> None:
        set_mode(self.optimizer, "train")

    def log(self, *args: Any, batch_size: int | None = None, **kwargs: Any) -> None:
        """Log with equal weights by default, since Lightning cannot infer the size of these batches."""
        kwargs["batch_size"] = batch_size or 1
        super().log(*args, **kwargs)

    def _gradient_sync(self, sync: bool) -> contextlib.AbstractContextManager[Any]:
        """Ranks exchange gradients only after their last micro-batch."""
        strategy = self.trainer.strategy
        if sync or not isinstance(strategy, ParallelStrategy):
            return contextlib.nullcontext()
        return strategy.block_backward_sync()
