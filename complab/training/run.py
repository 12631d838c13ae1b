"""One run: its data, module and progress, and what happens between its optimiser steps.

A single run's callbacks and the ensemble both call these methods, so they validate, stop and save alike.
"""

import math
import time
import weakref
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np

from complab.columns import FITTED_FROM
from complab.config.settings import AUTO
from complab.data.named_tests import logged_problems
from complab.data.run_data import RunData
from complab.data.splits import stream
from complab.jobs import Job, own_rank
from complab.models.aux_heads import AuxHeads
from complab.models.base import make_model
from complab.models.seeding import seeded
from complab.models.weights import adopt, load_tensors
from complab.training.checkpoint import CheckpointTimer, State
from complab.training.datamodule import TaskDataModule
from complab.training.devices import (
    claim_device,
    hardware_name,
    processor_name,
    resolve_precision,
    summed_over_ranks,
)
from complab.training.module import TaskModule
from complab.training.schedule import StoppingRule
from complab.training.scoring import Score, Scorer

_HEARTBEAT_SECONDS = 1.0
_STEPS_BETWEEN_VOTES = 5

Scores = Mapping[str, Score]
"""Validation scores by task."""


class Run:
    """A run that is ready for its next step: its first, or the one after its checkpoint."""

    def __init__(self, job: Job) -> None:
        self.job, self.spec, spec = job, job.spec, job.spec
        self.device = claim_device(job.runtime)
        self.datamodule = TaskDataModule(spec, job.runtime, self.device)
        self.module = self._make_module()
        self.model, self.precision = self.module.model, self.module.scorer.precision
        self_training = self.datamodule.self_training
        self.state = State(self.module, {"outputs": self_training.outputs} if self_training else {})
        if job.folder.checkpoint.exists():
            self.state.load(job.folder.checkpoint)
        elif spec.continues:
            self.state.load(job.folder.sibling(spec.continues).cycle_checkpoint)
        self.progress = self.state.progress
        self._check_ranks_agree()
        self.datamodule.seek(self.progress.step)
        self.datamodule.add_self_training()
        self.ended = False
        """Whether it has finished, or has saved a checkpoint because it was interrupted."""
        self.error: Exception | None = None
        """What ended it in an ensemble, whose other runs go on."""
        self._stopping_rule = StoppingRule(spec, self.data)
        self._logged_tests = logged_problems(spec, self.data.tokenizer)
        self._last_heartbeat, self._checkpoint_timer = time.monotonic(), CheckpointTimer(job.runtime)
        self._timed_steps, self._timed_seconds = 0, 0.0
        for row in self.progress.metrics():
            job.log(row)
        if job.is_rank_zero:
            job.folder.write_provenance(
                placement=job.runtime.model_dump(),
                hardware=hardware_name(job.runtime.device),
                processor=processor_name(),
                precision=self.precision,
            )

    @property
    def data(self) -> RunData:
        return self.datamodule.data

    def _make_module(self) -> TaskModule:
        """The module with fresh weights, or with those of the run's first stage."""
        spec, job, tokenizer = self.spec, self.job, self.data.tokenizer
        rng = stream(spec.seed, spec.budget, spec.sources[0].task, "weights")
        model_seed, heads_seed = rng.integers(2**62, size=2).tolist()
        model = make_model(spec.model, len(tokenizer), model_seed)
        if spec.start_from:
            weights, notes = load_tensors(job.folder.sibling(spec.start_from.id).weights)
            adopt(model, tokenizer.pieces, weights, notes["pieces"])
        heads = AuxHeads(spec.model, self.data.aux_classes, heads_seed)
        precision = resolve_precision(spec.train.precision, job.runtime.device, model)
        run = weakref.proxy(self)  # so that the module, and a copy of it, neither keep nor copy the run
        scorer = Scorer(tokenizer, job.runtime.micro_batch, precision, lambda: run.heartbeat())
        train = spec.resolved_train
        with seeded(spec.seed):  # a user's optimiser may draw a random projection, say
            module = TaskModule(model.to(self.device), heads.to(self.device), train, scorer)
        return module.to(self.device)

    def count_steps(self, steps: int, supervised_tokens: int, seconds: float, sharing: int = 1) -> None:
        """Add steps that took `seconds`, on a device that trained `sharing` runs in that time."""
        self.progress.step += steps
        self.progress.supervised_tokens += supervised_tokens
        self.progress.seconds += seconds / sharing
        self._timed_steps += steps
        self._timed_seconds += seconds

    def record_validation(
        self, scores: Scores, measures: Mapping[str, Any], probed: Score | None = None
    ) -> None:
        """Add a row to the history, unless the run has diverged. `measures` are those of the last step.

        `probed` is the score on the first training probe, if the caller has it already.
        """
        progress, settings = self.progress, self.spec.train
        measures = {name: float(value) for name, value in measures.items()}
        train_loss = measures.pop("loss")
        if not all(map(math.isfinite, [train_loss, *(score.loss for score in scores.values())])):
            progress.stopped = "diverged"
            return
        probes = self.data.train_probes
        row: dict[str, Any] = {"step": progress.step, "train_loss": train_loss}
        row["train_accuracy"] = (probed or self.module.score(probes[0])).accuracy
        if settings.steps == AUTO and progress.step in settings.cycle_ends:
            row |= {f"train_accuracy/{p.task.name}": self.module.score(p).accuracy for p in probes[1:]}
        row |= validation_metrics(scores) | measures
        for metric, subsets in self._logged_tests.items():  # No choice ever depends on these.
            row[metric] = fmean(self.module.scorer.score(self.model, each).accuracy for each in subsets)
        row["samples_per_second"] = round(self._timed_steps * settings.batch_size / self._timed_seconds, 1)
        self._timed_steps, self._timed_seconds = 0, 0.0
        if self_training := self.datamodule.self_training:
            row["kept"] = len(self_training.kept)
        progress.history.append(row)
        if progress.fitted_step is None and row["train_accuracy"] >= FITTED_FROM:
            # For the study of memorisation. No choice ever depends on this test accuracy.
            progress.fitted_step = progress.step
            progress.accuracy_at_fit = self.module.score(self.data.test[0]).accuracy
        self.write_metrics()
        if self.job.is_rank_zero:
            self.job.log(row)

    def write_metrics(self) -> None:
        if self.job.is_rank_zero:
            self.job.folder.write_history(self.progress.metrics())

    def keep_if_best(self, scores: Scores) -> bool:
        """Keep the weights if their validation accuracy is the best so far. The loss breaks ties."""
        progress, goals = self.progress, [scores[task] for task in self.spec.goal_tasks]
        standing = [fmean(score.accuracy for score in goals), -fmean(score.loss for score in goals)]
        if progress.stopped == "diverged" or not standing > progress.best_score:
            return False
        progress.best_step, progress.best_score = progress.step, standing
        # On the CPU they take no GPU memory, but an ensemble would wait for each copy.
        home = self.device if self.job.runtime.stack > 1 else "cpu"
        self.state.best_weights = {n: t.to(home, copy=True) for n, t in self.model.state_dict().items()}
        return True

    def apply_stopping_rule(self) -> None:
        progress = self.progress
        progress.stopped = progress.stopped or self._stopping_rule(progress.history)
        if self.may_continue:
            # Only recorded, to show how N* moves with the steps. No choice ever depends on it.
            progress.cycle_accuracies[str(progress.step)] = self._test_accuracy_of_best_weights()

    @property
    def may_continue(self) -> bool:
        """Whether training goes on from this cycle end, now or under a higher step budget."""
        step, settings = self.progress.step, self.spec.train
        if self.progress.stopped:
            return self.progress.stopped == "limit" and step == settings.last_shared_step
        return step in settings.cycle_ends

    def save_cycle_checkpoint(self) -> None:
        """Keep the state from which a run with a higher step budget continues."""
        if (
            self.job.is_rank_zero
            and self.may_continue
            and self.progress.step == self.spec.train.last_shared_step
        ):
            unfinished = replace(self.progress, stopped=None)
            replace(self.state, progress=unfinished).save(self.job.folder.cycle_checkpoint)

    def heartbeat(self) -> None:
        """Write the progress file. The sweep's watchdog ends a run that leaves it unwritten for long."""
        if self.job.is_rank_zero and time.monotonic() - self._last_heartbeat > _HEARTBEAT_SECONDS:
            self.job.folder.write_progress(self.progress.step)
            self._last_heartbeat = time.monotonic()

    def poll(self) -> tuple[bool, bool]:
        """Whether the run has been interrupted, and whether a checkpoint is due. All ranks get one answer."""
        is_due = self.job.is_rank_zero and self._checkpoint_timer.is_due
        if self.job.runtime.processes == 1:
            return self.job.stop.is_set(), is_due
        # Ranks vote only now and then, since a vote waits for the GPU.
        if self.progress.step % _STEPS_BETWEEN_VOTES:
            return False, False
        votes = summed_over_ranks(np.array([self.job.stop.is_set(), is_due], float), self.device)
        return bool(votes[0]), bool(votes[1])

    def save_checkpoint(self) -> None:
        if self.job.is_rank_zero:
            self.job.folder.write_progress(self.progress.step)
            self._checkpoint_timer.save(lambda: self.state.save(self.job.folder.checkpoint))

    def _test_accuracy_of_best_weights(self) -> float:
        current = {name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()}
        self.model.load_state_dict(self.state.best_weights)
        right = self.module.scorer.test(self.model, self.data.test[0]).right
        self.model.load_state_dict(current)
        return fmean(right)

    def _check_ranks_agree(self) -> None:
        """A network file system can show one node an older checkpoint than another."""
        steps = np.zeros(self.job.runtime.processes)
        steps[own_rank(self.job.runtime)] = self.progress.step
        if np.ptp(summed_over_ranks(steps, self.device)):
            raise RuntimeError("the ranks read different checkpoints. Run it again.")


def validation_metrics(scores: Scores) -> dict[str, float]:
    """The scores under their names in `metrics.jsonl`. Auxiliary heads are those of the measured task."""
    return (
        {f"accuracy/{task}": score.accuracy for task, score in scores.items()}
        | {f"loss/{task}": score.loss for task, score in scores.items()}
        | {f"aux/{head}": accuracy for head, accuracy in next(iter(scores.values())).aux_accuracy.items()}
    )
