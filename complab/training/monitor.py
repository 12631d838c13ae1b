"""Between steps: validate, keep the best weights, decide when to stop, and save checkpoints."""

import math
import threading
import time
from statistics import fmean
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.loggers import Logger
from torch import Tensor

from complab.config.placement import Placement
from complab.data.corpus import Problems
from complab.data.run_data import RunData
from complab.storage.runs import RunFolder
from complab.tables.columns import FITTED_FROM
from complab.training.forward import autocast
from complab.training.module import Learner, Stretch
from complab.training.scoring import Score, score, summed_over_ranks
from complab.training.state import State
from complab.training.trainer import own_rank

_ENOUGH_TO_STOP = 100
"""On fewer validation problems, a model short of the target is often right about all by luck."""
_REPORT_SECONDS = 1.0
_STEPS_BETWEEN_VOTES = 5


class Monitor(Callback):
    """Lightning calls it for a run on its own, and `stacked_runs` for one among others."""

    def __init__(
        self,
        learner: Learner,
        data: RunData,
        state: State,
        folder: RunFolder,
        placement: Placement,
        stop: threading.Event,
        logger: Logger | None,
    ) -> None:
        self.learner, self.data, self.state = learner, data, state
        self.folder, self.placement, self.stop, self.logger = folder, placement, stop, logger
        self.settings = learner.spec.train
        self._rank = own_rank(placement)
        self._clock = self._reported = self._saved = time.monotonic()

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.start()
        self._clock = time.monotonic()

    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Stretch, batch_idx: int
    ) -> None:
        trainer.should_stop = self.after(batch, outputs["loss"], time.monotonic() - self._clock)
        self._clock = time.monotonic()

    def start(self) -> None:
        self.state.restore(self.learner)
        progress = self.state.progress
        # A network file system can show one node an older checkpoint than another.
        steps = np.zeros(self.placement.processes)
        steps[self._rank] = progress.step
        if np.ptp(summed_over_ranks(steps, self.learner.device)):
            raise RuntimeError("the ranks read different checkpoints. Run it again.")
        for row in progress.history:
            self._log(row)

    def after(self, stretch: Stretch, last_loss: Tensor, seconds: float) -> bool:
        """Account for steps that took `seconds`. Returns whether to take no more."""
        progress, began = self.state.progress, time.monotonic()
        progress.step = stretch[-1][0] + 1
        samples = np.concatenate([own for _, own in stretch])
        progress.supervised_tokens += self.data.train.targets(samples, self.learner.answer_only)
        if progress.step % self.settings.eval_every == 0 or progress.step == self.settings.steps:
            self._validate(last_loss)
        now = time.monotonic()
        progress.seconds += seconds + now - began
        interrupted = not progress.stopped and self._interrupted()
        ends = interrupted or progress.stopped is not None
        if self._rank:
            return ends
        if ends or now - self._reported > _REPORT_SECONDS:
            self.folder.write_progress(progress.step)
            self._reported = now
        if interrupted or (not progress.stopped and now - self._saved > self.placement.checkpoint_seconds):
            self.state.save(self.folder.checkpoint, self.learner)
            self._saved = time.monotonic()
        return ends

    def tick(self) -> None:
        """Show that the run is alive, during long work between steps."""
        if self._rank == 0:
            self.folder.write_progress(self.state.progress.step)

    def score(self, problems: Problems) -> Score:
        learner = self.learner
        with autocast(learner.model.device, learner.precision):
            return score(learner.model, problems, learner.micro_batch, learner.heads)

    def _log(self, row: dict[str, Any]) -> None:
        if self.logger:
            self.logger.log_metrics(row, row["step"])

    def _interrupted(self) -> bool:
        if self.placement.processes == 1:
            return self.stop.is_set()
        # Ranks must stop at one step, and agreeing on it makes the host wait for the device.
        if self.state.progress.step % _STEPS_BETWEEN_VOTES:
            return False
        return bool(summed_over_ranks(np.array([float(self.stop.is_set())]), self.learner.device)[0])

    def _validate(self, batch_loss: Tensor) -> None:
        progress, data = self.state.progress, self.data
        scores = {problems.task.name: self.score(problems) for problems in data.validation}
        train_loss = float(summed_over_ranks(np.array([batch_loss.item()]), self.learner.device)[0])
        if not all(map(math.isfinite, [train_loss, *(s.loss for s in scores.values())])):
            progress.stopped = "diverged"
            return
        goals = list(scores.values())[: None if self.learner.spec.goal == "all" else 1]
        row: dict[str, Any] = {"step": progress.step, "train_loss": train_loss}
        row["train_accuracy"] = self.score(data.train_probe).accuracy
        row |= {f"accuracy/{task}": s.accuracy for task, s in scores.items()}
        row |= {f"loss/{task}": s.loss for task, s in scores.items()}
        row |= {f"aux/{head}": accuracy for head, accuracy in goals[0].aux_accuracy.items()}
        progress.history.append(row)
        if progress.fitted_step is None and row["train_accuracy"] >= FITTED_FROM:
            # Only recorded, for the study of memorisation: no choice ever depends on it.
            progress.fitted_step, progress.accuracy_at_fit = progress.step, self.score(data.test[0]).accuracy

        standing = [fmean(s.accuracy for s in goals), -fmean(s.loss for s in goals)]
        if standing > progress.best_score:
            progress.best_step, progress.best_score = progress.step, standing
            weights = self.learner.model.state_dict()
            # A large model has no room for a copy on the device. A stack has no time to wait for one off it.
            home = self.learner.device if self.placement.stack > 1 else torch.device("cpu")
            self.state.best_weights = {name: tensor.to(home, copy=True) for name, tensor in weights.items()}
        stop_at = self.settings.stop_at if len(goals[0].right) >= _ENOUGH_TO_STOP else None
        if stop_at is not None and min(s.accuracy for s in goals) >= stop_at:
            progress.stopped = "success"
        elif progress.step == self.settings.steps:
            progress.stopped = "limit"
        if self._rank == 0:
            self.folder.write_history(progress.history)
            self._log(row)
