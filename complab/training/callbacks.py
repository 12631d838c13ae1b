"""The callbacks of every single run, and the logger that takes what users' callbacks log.

They come before a user's callbacks, so each validation is recorded with the weights that were validated.
"""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from complab.data.splits import stream
from complab.errors import InputError
from complab.models.seeding import seed_globals
from complab.training.checkpoint import serialize
from complab.training.devices import share_buffers
from complab.training.run import Run, validation_metrics
from complab.training.scoring import Score


class History(Callback):
    """Counts steps and time, and records each validation."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.scores: dict[str, Score] = {}
        self._last_step: Mapping[str, Any] = {}
        self._clock = time.monotonic()

    def _lap(self) -> float:
        before, self._clock = self._clock, time.monotonic()
        return self._clock - before

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.progress.seconds += self._lap()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._last_step = outputs
        self.run.count_steps(len(batch), sum(step.supervised_tokens for step in batch), self._lap())

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        share_buffers(pl_module)

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        self.scores[batch.task.name] = outputs

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.record_validation(self.scores, self._last_step)
        if trainer.loggers and not self.run.progress.stopped:
            row = self.run.progress.history[-1]
            logged_by_step = {"step", "train_loss", *self._last_step}
            pl_module.log_dict({name: float(row[name]) for name in row if name not in logged_by_step})
            # One callback serves all of an experiment's tasks, so it needs names that do not depend on them.
            score = self.scores[self.run.spec.sources[0].task]
            pl_module.log_dict({"val_accuracy": score.accuracy, "val_loss": score.loss}, logger=False)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.progress.seconds += self._lap()


class BestWeights(Callback):
    """Keeps the weights with the best validation accuracy, which are the ones that are tested."""

    def __init__(self, run: Run, history: History) -> None:
        self.run, self.history = run, history
        self._final: list[torch.Tensor] = []

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.keep_if_best(self.history.scores)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.run.spec.train.callbacks:
            self._final = [weight.detach().to("cpu", copy=True) for weight in pl_module.parameters()]

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Validate once more if a user's callback has put in other weights at the very end, as SWA does."""
        run = self.run
        if not all(map(torch.equal, self._final, (weight.cpu() for weight in pl_module.parameters()))):
            run.module.to(run.device)
            scores = {problems.task.name: run.module.score(problems) for problems in run.data.validation}
            if run.keep_if_best(scores):
                run.progress.history[-1] |= validation_metrics(scores)


class Stopping(Callback):
    """Ends training by the stopping rule. A run that a user's callback ends counts as cut short."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.apply_stopping_rule()
        trainer.should_stop |= self.run.progress.stopped is not None

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.progress.stopped = self.run.progress.stopped or "limit"


class SelfTrainingRound(Callback):
    """After each validation, samples outputs to train on."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run, self_training = self.run, self.run.datamodule.self_training
        if self_training and (not run.progress.stopped or run.may_continue):
            self_training.sample(run.model, run.module.scorer, turn=len(run.progress.history) - 1)
            run.datamodule.add_self_training()


class Heartbeat(Callback):
    def __init__(self, run: Run) -> None:
        self.run = run

    def on_train_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self.run.heartbeat()


class Seeding(Callback):
    """Seeds the global generators for users' callbacks. Each step seeds them again for itself."""

    def __init__(self, run: Run) -> None:
        self.run = run

    def _seed(self, moment: str) -> None:
        spec = self.run.spec
        if spec.train.callbacks:
            rng = stream(spec.seed, spec.budget, moment, self.run.progress.step)
            seed_globals(int(rng.integers(2**62)), self.run.device)

    def on_train_epoch_start(self, *args: Any) -> None:
        self._seed("epoch")

    def on_train_batch_start(self, *args: Any, **kwargs: Any) -> None:
        self._seed("batch")


class TrainingInterrupted(Exception):
    """Leaves `Trainer.fit` after a checkpoint. `should_stop` would add a validation to the history."""


class Checkpointing(Callback):
    """Saves a checkpoint now and then and at an interruption, with the state of users' callbacks.

    A run with such callbacks is saved only between epochs, since Lightning's callbacks, like its epoch means,
    cannot resume in the middle of one.
    """

    def __init__(self, run: Run, own_callbacks: Sequence[Callback]) -> None:
        self.run, self.own_callbacks = run, own_callbacks
        self._first_step, self._weights = run.progress.step, set(run.module.parameters())

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not set(pl_module.parameters()) <= self._weights:
            raise InputError(
                "train.callbacks: a callback gave the model new weights, which would not be trained or "
                "loaded. Make that change in a model of your own, with `model.class`."
            )
        if stored := self.run.state.callbacks:
            checkpoint = self.run.state.restored(stored, "callbacks")
            for callback, state in zip(self.own_callbacks, checkpoint["callbacks"], strict=True):
                callback.on_load_checkpoint(trainer, pl_module, checkpoint)
                if state:
                    callback.load_state_dict(state)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self.own_callbacks and self.run.progress.step > self._first_step:
            states = [callback.state_dict() for callback in self.own_callbacks]
            checkpoint = {"state_dict": pl_module.state_dict(), "callbacks": states}
            for callback in self.own_callbacks:
                callback.on_save_checkpoint(trainer, pl_module, checkpoint)
            self.run.state.callbacks = serialize(checkpoint, "callbacks")
            self.run.save_checkpoint()

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.run.save_cycle_checkpoint()

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, *args: Any) -> None:
        if self.run.progress.step > self._first_step:
            interrupted, is_due = self.run.poll()
            if (interrupted or is_due) and not self.own_callbacks:
                self.run.save_checkpoint()
            if interrupted:
                raise TrainingInterrupted


class MetricsLogger(Logger):
    """Passes what is logged to `metrics.jsonl` and W&B, under the number of steps that are done."""

    name, version = "lightning_logs", 0

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run = run

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        progress = self.run.progress
        # A row with `train_accuracy` is read as a validation, which has passed on its own row already.
        known = {"step", "epoch", "train_accuracy"}
        known |= {name for row in progress.history[-1:] if row["step"] == progress.step for name in row}
        values = {name: float(value) for name, value in metrics.items() if name not in known}
        if values:
            progress.logged.append({"step": progress.step, **values})
            self.run.job.log(progress.logged[-1])

    def log_hyperparams(self, params: Any, *args: Any, **kwargs: Any) -> None:
        """A run's settings are in its `config.json`."""
