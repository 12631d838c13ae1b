"""An ensemble: many small runs as one computation, since one small model leaves most of a GPU idle.

Weights are copied in and out for each chunk of steps, so between two chunks every run is an ordinary one, and
others can join.
"""

import time
import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from complab.data.batches import length_groups, padded_batches
from complab.data.splits import stream
from complab.models.seeding import seed_globals
from complab.training import graphs
from complab.training.datamodule import Draw
from complab.training.devices import on_device
from complab.training.fast_paths import falling_back
from complab.training.run import Run
from complab.training.schedule import rate_factor, steps_to_validation
from complab.training.scoring import Score
from complab.training.stacked import Stacked, classes_of
from complab.training.stacked_scoring import score_together

_MAX_CHUNK_SIZE = {"cuda": 100, "mps": 10, "cpu": 10}
"""More steps would keep new runs waiting, and fewer would not repay copying the weights in and out."""
_PIECE = 10
"""The steps whose batches are prepared at a time, while the device works on the steps before them."""
_PADDING_WORTH_A_STEP = 2**20
"""Padding tokens x width that take a GPU about as long as the thousand kernels of one more step."""

_Piece = Sequence[Sequence[Draw]]
"""For each run, the samples of the same number of steps."""


class _Shape(NamedTuple):
    """What a step is captured for. Sizes are rounded up, so that a few shapes serve as runs come and go."""

    slots: int
    length: int
    compiled: bool


class _Ensemble:
    """Trains runs of one `ensemble_key`, and keeps the step of each shape that it has met."""

    def __init__(self, example: Run, slots: int, most_classes: int) -> None:
        self.stacked, self._can_compile = Stacked(example, slots, most_classes), True
        self._steps: dict[_Shape, tuple[Tensor, graphs.Step]] = {}
        """Each shape's batch, and the step that reads it."""
        self._compiled: set[_Shape] = set()

    def train(self, runs: Sequence[Run], pieces: Iterable[_Piece]) -> list[dict[str, float]]:
        """Take the runs through the pieces with one wait for the device. Returns the last step's measures."""
        warnings.filterwarnings("ignore", "There is a performance drop")  # a CPU attends run by run
        stacked, first, count = self.stacked, runs[0], len(runs)
        shape, step = self._shape_for(runs), None
        if shape not in self._steps:
            size = shape.slots, 1 + len(classes_of(first)), first.spec.train.batch_size, shape.length
            batch = torch.zeros(size, dtype=torch.long, device=first.device)
            self._steps[shape] = batch, stacked.step_on(batch, compiled=False)
        batch = self._steps[shape][0][:count].transpose(0, 1)
        stacked.load(runs)
        stacked.classes[:count] = on_device(np.array([classes_of(run) for run in runs]), first.device)
        for piece in pieces:
            members = list(zip(runs, piece, strict=True))
            samples = [(*run.datamodule.augmented(own), run.datamodule.answer_only) for run, own in members]
            batches = padded_batches(samples, first.spec.train.batch_size, shape.length + 1)
            numbers = np.array([[_hyperparameters(run, draw.step) for draw in own] for run, own in members])
            schedule = on_device(numbers.astype(np.float32), first.device).unbind(1)
            for tokens, hyperparameters in zip(on_device(batches, first.device), schedule, strict=True):
                batch.copy_(tokens)
                stacked.hyperparameters[:count] = hyperparameters
                if step is None:
                    step = self._fastest_step(shape, runs)
                    _seed_dropout(first, piece[0][0].step)
                step()
        stacked.store(runs)
        for run, own in members:
            for group in run.module.optimizer.param_groups:
                group["step"] = own[-1].step + 1
        return [
            {"loss": loss, "grad_norm": grad_norm, "learning_rate": float(numbers[slot, -1, 0, 0])}
            for slot, (loss, grad_norm) in enumerate(stacked.measures[:count].tolist())
        ]

    def _shape_for(self, runs: Sequence[Run]) -> _Shape:
        # A sample's last token is only ever a target.
        length = _rounded_up(max(map(_longest, runs)) - 1, 8)
        length = min(length, max(run.spec.model.context for run in runs))
        if not (self._can_compile and _is_worth_compiling(runs)):
            return _Shape(_slots_for(runs), length, compiled=False)
        known = [shape.length for shape in self._compiled if length <= shape.length <= 2 * length]
        return _Shape(_slots_for(runs, compiled=True), min(known, default=length), compiled=True)

    def _fastest_step(self, shape: _Shape, runs: Sequence[Run]) -> graphs.Step:
        """The shape's step, compiled and captured if it may be. Its inputs must be in place, for a trial."""
        (batch, step), warn = self._steps[shape], runs[0].job.folder.notify
        changed = self.stacked.changed_by_step(len(runs))
        if shape.compiled and shape not in self._compiled:
            try:
                compiled = self.stacked.step_on(batch, compiled=True)
                with graphs.restoring(changed):
                    compiled()
            except Exception as error:
                self._can_compile = False
                warn(falling_back(error))
                return step
            self._steps[shape] = batch, (step := compiled)
            self._compiled.add(shape)
        if runs[0].job.runtime.compile == "off" or not graphs.has_graphs(batch.device):
            return step
        return _graphs.replay_of((self, shape), step, changed, warn)


_ensembles: dict[Hashable, _Ensemble] = {}
_graphs = graphs.Graphs()


def _key(run: Run) -> Hashable:
    return run.spec.ensemble_key, run.device


def _longest(run: Run) -> int:
    return int(run.data.train.lengths.max())


def _rounded_up(number: int, multiple: int) -> int:
    return number + -number % multiple


def _most_slots(runs: Sequence[Run]) -> int:
    """The slots that the sweep has set memory aside for."""
    return max(len(runs), min(run.job.runtime.stack for run in runs))


def _is_worth_compiling(runs: Sequence[Run]) -> bool:
    """Each size would take a minute to compile, so only the full one is. Few runs would mostly idle in it."""
    return runs[0].job.runtime.compile == "on" and 4 * len(runs) > _most_slots(runs)


def _slots_for(runs: Sequence[Run], compiled: bool = False) -> int:
    """1, 2, 4 or a multiple of 8."""
    rounded = _rounded_up(len(runs), min(8, 1 << (len(runs) - 1).bit_length()))
    return _most_slots(runs) if compiled else min(rounded, _most_slots(runs))


def _ensemble_for(runs: Sequence[Run], others: Sequence[Run] = ()) -> _Ensemble:
    """The runs' ensemble, made anew if they have outgrown it. `others` are the process's other runs."""
    slots = _slots_for(runs, _is_worth_compiling(runs))
    classes = _rounded_up(max(max(classes_of(run)) for run in runs), 128)
    if known := _ensembles.get(key := _key(runs[0])):
        if slots <= known.stacked.slots and classes <= known.stacked.most_classes:
            return known
        slots, classes = max(slots, known.stacked.slots), max(classes, known.stacked.most_classes)
    # A pool that was laid out for smaller steps has no room for a larger one, and would only be added to.
    _graphs.clear()
    for idle in _ensembles.keys() - set(map(_key, others)):
        del _ensembles[idle]
    _ensembles[key] = _Ensemble(runs[0], slots, classes)
    return _ensembles[key]


def _hyperparameters(run: Run, step: int) -> list[tuple[float, ...]]:
    """A slot of `Stacked.hyperparameters`."""
    module, factor = run.module, rate_factor(step, run.spec.train)
    return [
        (factor * peak, group["weight_decay"], step + 1, run.spec.train.clip)
        for group, peak in zip(module.optimizer.param_groups, module.peak_rates, strict=True)
    ]


def _seed_dropout(run: Run, step: int) -> None:
    if run.spec.model.dropout:
        seed_globals(int(stream(run.spec.seed, run.spec.budget, "dropout", step).integers(2**62)), run.device)


def take_steps(runs: Sequence[Run], chunks: Sequence[Sequence[Draw]]) -> list[dict[str, float]]:
    """Take only the steps of runs with one `ensemble_key`, and return the measures of each one's last."""
    pieces = (
        [chunk[start : start + _PIECE] for chunk in chunks] for start in range(0, len(chunks[0]), _PIECE)
    )
    return _ensemble_for(runs).train(runs, pieces)


def train_chunk(runs: Sequence[Run]) -> None:
    """Train every run for one chunk of steps, together with those of its key and of about its length."""
    by_key = defaultdict(list)
    for run in sorted(runs, key=_longest, reverse=True):
        by_key[_key(run)].append(run)
    for alike in by_key.values():
        spec, waiting = alike[0].spec, iter(alike)
        cost = _PADDING_WORTH_A_STEP / (spec.model.width * spec.train.batch_size)
        for count, _ in length_groups(np.array([_longest(run) for run in alike]), cost):
            together = list(islice(waiting, count))
            _train_and_validate(_ensemble_for(together, runs), together)


def _train_and_validate(ensemble: _Ensemble, runs: Sequence[Run]) -> None:
    remaining = [steps_to_validation(run.progress.step, run.spec.train) for run in runs]
    most, pieces = min(_MAX_CHUNK_SIZE[runs[0].device.type], *remaining), list[_Piece]()

    def drawn() -> Iterator[_Piece]:
        for start in range(0, most, _PIECE):
            pieces.append([run.datamodule.draw(min(_PIECE, most - start)) for run in runs])
            yield pieces[-1]
            if any(run.job.stop.is_set() for run in runs):
                return

    began = time.monotonic()
    measures = ensemble.train(runs, drawn())
    seconds, count = time.monotonic() - began, sum(len(piece[0]) for piece in pieces)
    due = {slot: run for slot, run in enumerate(runs) if remaining[slot] == count}
    scores = _scores(ensemble.stacked, due, per_pass=2 * len(runs) * runs[0].spec.train.batch_size)
    scoring = time.monotonic() - began - seconds
    for slot, run in enumerate(runs):
        samples = np.concatenate([draw.samples for piece in pieces for draw in piece[slot]])
        run.count_steps(
            count, run.data.train.targets(samples, run.datamodule.answer_only), seconds, len(runs)
        )
        try:
            if slot in due:
                run.progress.seconds += scoring / len(due)
                _validate(run, scores[slot], measures[slot])
            _save_or_end(run)
        except Exception as error:
            run.ended, run.error = True, error


def _scores(stacked: Stacked, due: dict[int, Run], per_pass: int) -> dict[int, list[Score]]:
    """For the run in each slot: the score on its training probe, then those on its validation sets."""
    if not due:
        return {}
    first, scores = next(iter(due.values())), dict[int, list[Score]]()
    probes = [(slot, run.data.train_probes[0].corpus) for slot, run in due.items()]
    validation = [(slot, problems.corpus) for slot, run in due.items() for problems in run.data.validation]
    longest = max(corpus.longest_context for _, corpus in validation)
    per_pass = max(per_pass, first.model.scoring_rows(longest, first.spec.train.batch_size))
    for corpora in (probes, validation):  # apart, since only validation sets have auxiliary labels
        for (slot, _), score in zip(corpora, score_together(stacked, corpora, per_pass), strict=True):
            scores.setdefault(slot, []).append(score)
    return scores


def _validate(run: Run, exact_match: Sequence[Score], last_step: dict[str, float]) -> None:
    began, data = time.monotonic(), run.data
    probed, *found = (
        run.module.score(problems) if problems.task.has_own_scoring() else score
        for problems, score in zip([data.train_probes[0], *data.validation], exact_match, strict=True)
    )
    scores = {problems.task.name: score for problems, score in zip(data.validation, found, strict=True)}
    run.record_validation(scores, last_step, probed)
    run.keep_if_best(scores)
    run.apply_stopping_rule()
    run.save_cycle_checkpoint()
    run.progress.seconds += time.monotonic() - began


def _save_or_end(run: Run) -> None:
    run.heartbeat()
    interrupted, is_due = run.poll()
    run.ended = interrupted or run.progress.stopped is not None
    if not run.progress.stopped and (interrupted or is_due):
        run.save_checkpoint()
