"""The training loop. It takes a stack of runs forward together, and a run on its own is a stack of one.

A run joins (`Run`), takes stretches of steps (`advance`), is validated and saved between them, and finishes
with its score on the test data, which no choice depends on. Only the steps themselves are left to a back end.
"""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np
import torch

from complab.config.settings import AUTO
from complab.data.augmentation import Relabeller
from complab.data.corpus import Corpus, Problems
from complab.data.order import Samples, training_order
from complab.data.run_data import RunData, build_data
from complab.data.splits import stream
from complab.evaluation.results import accuracy_so_far, final_result
from complab.jobs import Job, own_rank
from complab.models.aux_heads import AuxHeads
from complab.models.base import make_model
from complab.models.seeding import seeded
from complab.models.weights import adopt, load_tensors, save_tensors
from complab.storage.runs import Result
from complab.tables.columns import FITTED_FROM
from complab.training import schedule
from complab.training.backends import Step, Stretch, TakeSteps, backend_for
from complab.training.checkpoint import State
from complab.training.devices import (
    autocast,
    claim_device,
    hardware_name,
    processor_name,
    resolve_precision,
    share_buffers,
    summed_over_ranks,
)
from complab.training.evaluation import Score, score
from complab.training.generation import judged
from complab.training.objective import Objective
from complab.training.self_training import SelfTraining

_REPORT_SECONDS = 1.0
_STEPS_BETWEEN_VOTES = 5


def advance(runs: Sequence["Run"]) -> None:
    """Take every run further. Those that can be computed as one form a stack."""
    stacks = defaultdict(list)
    for run in runs:
        stacks[run.spec.stack_key, *(weight.shape for weight in run.state.weights.values())].append(run)
    for stack in stacks.values():
        backend_for(stack[0].job.runtime).train(stack, take_stretch)


def take_stretch(runs: Sequence["Run"], take_steps: TakeSteps, most: int) -> bool:
    """The body of the loop: up to `most` steps, then whatever is due. Returns whether all runs go on."""
    count = min(most, *(schedule.steps_to_validation(run.progress.step, run.spec.train) for run in runs))
    stretches = [run.next_steps(count) for run in runs]
    began = time.monotonic()
    losses = take_steps(stretches)
    seconds = (time.monotonic() - began) / len(runs)
    for run, stretch, loss in zip(runs, stretches, losses, strict=True):
        try:
            run.count_steps(stretch, seconds)
            if schedule.validation_is_due(run.progress.step, run.spec.train):
                with run.state.optimizer.evaluating():
                    run.validate(loss)
            run.save_or_end()
        except Exception as error:
            if len(runs) == 1:
                raise
            run.ended, run.error = True, error
    return not any(run.ended for run in runs)


class Run:
    """A run that is ready for its next step: its first, or the one after its checkpoint."""

    def __init__(self, job: Job) -> None:
        self.job, self.spec, spec = job, job.spec, job.spec
        self.device = claim_device(job.runtime)
        self.answer_only = spec.train.loss == "answer"
        self.data = build_data(spec)
        self.objective = _first_objective(job, self.data).to(self.device)
        with seeded(spec.seed):  # a user's optimiser may draw a random projection, say
            self.model, self.state = self.objective.model, State(self.objective, spec.train)
        self.precision = resolve_precision(spec.train.precision, job.runtime.device, self.model)
        if job.folder.checkpoint.exists():
            self.state.load(job.folder.checkpoint)
        self.progress, self.ended = self.state.progress, False
        self.error: Exception | None = None
        """What ended it in a stack, kept for `finish` so that the other runs go on."""
        self.longest = int(self.data.train.lengths.max())
        self._stopping_rule = schedule.StoppingRule(spec, self.data)
        self._check_ranks_agree()
        self._steps = islice(enumerate(training_order(spec)), self.progress.step, None)
        self._relabeller = Relabeller(spec, self.data.tokenizer) if spec.data.relabel else None
        self._self_training = SelfTraining(self) if spec.self_training else None
        if self._self_training:
            self.data = replace(self.data, train=self._self_training.corpus())
        self._reported = self._saved = time.monotonic()
        for row in self.progress.history:
            job.log(row)
        if job.is_rank_zero:
            job.folder.write_provenance(
                placement=job.runtime.model_dump(),
                hardware=hardware_name(job.runtime.device),
                processor=processor_name(),
                precision=self.precision,
            )

    def next_steps(self, count: int) -> Stretch:
        steps = islice(self._steps, count)
        return tuple(map(self._self_training.mixed_in, steps) if self._self_training else steps)

    def samples_of(self, steps: Sequence[Step]) -> tuple[Corpus, Samples]:
        """What the steps train on, one after another."""
        if not self._relabeller:
            return self.data.train, np.concatenate([samples for _, samples in steps])
        corpus = self._relabeller.relabelled(self.data.train, steps)
        return corpus, np.arange(len(corpus))

    def count_steps(self, stretch: Stretch, seconds: float) -> None:
        samples = np.concatenate([own for _, own in stretch])
        self.progress.step += len(stretch)
        self.progress.supervised_tokens += self.data.train.targets(samples, self.answer_only)
        self.progress.seconds += seconds

    def validate(self, batch_loss: torch.Tensor) -> None:
        """Add to the history, keep the weights if they are the best so far, and decide whether to stop."""
        progress, settings, began = self.progress, self.spec.train, time.monotonic()
        share_buffers(self.model)
        train_loss = float(summed_over_ranks(np.array([batch_loss.item()]), self.device)[0])
        scores = {problems.task.name: self.score(problems) for problems in self.data.validation}
        if not all(map(math.isfinite, [train_loss, *(s.loss for s in scores.values())])):
            progress.stopped = "diverged"
            return
        goals = [scores[task] for task in self.spec.goal_tasks]
        self._record(train_loss, scores)
        standing = [fmean(s.accuracy for s in goals), -fmean(s.loss for s in goals)]
        if standing > progress.best_score:
            progress.best_step, progress.best_score = progress.step, standing
            # Keep the best weights on the CPU to save GPU memory, except in a stack, where copying is slow.
            home = self.device if self.job.runtime.stack > 1 else "cpu"
            self.state.best_weights = {n: t.to(home, copy=True) for n, t in self.model.state_dict().items()}
        progress.stopped = self._stopping_rule(progress.history)
        if progress.step in settings.cycle_ends[:-1] and not progress.stopped:
            # Only recorded, to show how N* moves with the steps: no choice ever depends on it.
            progress.rung_accuracies[str(progress.step)] = accuracy_so_far(self)
        if self._self_training and not progress.stopped:
            self._self_training.try_more()
            self.data = replace(self.data, train=self._self_training.corpus())
        progress.seconds += time.monotonic() - began

    def save_or_end(self) -> None:
        """Save a checkpoint if it is time for one, or if the run has been told to stop."""
        job, now = self.job, time.monotonic()
        interrupted = not self.progress.stopped and self._told_to_stop()
        self.ended = interrupted or self.progress.stopped is not None
        if self.ended or now - self._reported > _REPORT_SECONDS:
            self.show_life()
        due = not self.progress.stopped and now - self._saved > job.runtime.checkpoint_seconds
        if job.is_rank_zero and (interrupted or due):
            self.state.save(job.folder.checkpoint)
            self._saved = time.monotonic()

    def finish(self) -> Result | None:
        """Test the best weights and save them. None if the run was stopped before its end."""
        if self.error:
            raise self.error
        if not self.progress.stopped:
            return None
        result = final_result(self)
        if self.job.is_rank_zero and result.stopped != "diverged":
            save_tensors(
                self.job.folder.weights, self.state.best_weights, {"pieces": self.data.tokenizer.pieces}
            )
        return result

    def score(self, problems: Problems) -> Score:
        with autocast(self.device, self.precision):
            found = score(self.model, problems, self.job.runtime.micro_batch, self.objective.heads)
            if not problems.task.has_own_scoring():
                return found
            right = judged(self.model, self.data.tokenizer, problems, found.exact, self.show_life)
            return replace(found, right=right)

    def show_life(self) -> None:
        """The sweep ends a run as hung if its progress file goes unwritten for long."""
        if self.job.is_rank_zero:
            self.job.folder.write_progress(self.progress.step)
        self._reported = time.monotonic()

    def _record(self, train_loss: float, scores: dict[str, Score]) -> None:
        progress = self.progress
        row: dict[str, Any] = {"step": progress.step, "train_loss": train_loss}
        row["train_accuracy"] = self.score(self.data.train_probes[0]).accuracy
        if self.spec.train.steps == AUTO and progress.step in self.spec.train.cycle_ends:
            row |= {
                f"train_accuracy/{p.task.name}": self.score(p).accuracy for p in self.data.train_probes[1:]
            }
        row |= {f"accuracy/{task}": s.accuracy for task, s in scores.items()}
        row |= {f"loss/{task}": s.loss for task, s in scores.items()}
        row |= {f"aux/{head}": share for head, share in next(iter(scores.values())).aux_accuracy.items()}
        if self._self_training:
            row["kept"] = len(self._self_training.kept)
        progress.history.append(row)
        if progress.fitted_step is None and row["train_accuracy"] >= FITTED_FROM:
            # For the study of memorisation. No choice ever depends on this test accuracy.
            progress.fitted_step, progress.accuracy_at_fit = (
                progress.step,
                self.score(self.data.test[0]).accuracy,
            )
        if self.job.is_rank_zero:
            self.job.folder.write_history(progress.history)
            self.job.log(row)

    def _told_to_stop(self) -> bool:
        if self.job.runtime.processes == 1:
            return self.job.stop.is_set()
        # All ranks must stop at one step. They vote only now and then, since a vote waits for the GPU.
        if self.progress.step % _STEPS_BETWEEN_VOTES:
            return False
        return bool(summed_over_ranks(np.array([float(self.job.stop.is_set())]), self.device)[0])

    def _check_ranks_agree(self) -> None:
        """A network file system can show one node an older checkpoint than another."""
        steps = np.zeros(self.job.runtime.processes)
        steps[own_rank(self.job.runtime)] = self.progress.step
        if np.ptp(summed_over_ranks(steps, self.device)):
            raise RuntimeError("the ranks read different checkpoints. Run it again.")


def _first_objective(job: Job, data: RunData) -> Objective:
    """With fresh weights, or those of the run's first stage."""
    spec = job.spec
    seeds = stream(spec.seed, spec.budget, spec.sources[0].task, "weights").integers(2**62, size=2).tolist()
    model = make_model(spec.model, len(data.tokenizer), seeds[0])
    if spec.start_from:
        weights, notes = load_tensors(job.folder.sibling(spec.start_from.id).weights)
        adopt(model, data.tokenizer.pieces, weights, notes["pieces"])
    return Objective(model, AuxHeads(spec.model, data.aux_classes, seeds[1]))
