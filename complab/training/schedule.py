"""The learning-rate schedule and the stopping rule.

With `steps: auto` the learning rate follows cycles, each ending at twice as many steps from the start as the
last. It decays to zero towards each end and warms up again after it, so each end shows what a run of that
length achieves. There the run decides whether to go on, from validation and training data alone.
"""

import itertools
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from complab.columns import FITTED_FROM
from complab.config.run import RunSpec
from complab.config.settings import TrainSettings
from complab.data.run_data import RunData

Ending = Literal["success", "converged", "limit"]

_ENOUGH_TO_STOP = 100
"""On fewer validation problems, a model short of the target is often right about all by luck."""
_PERFECT_CYCLES = 3
"""With so few problems, a run ends once it has got them all right after this many cycles in a row."""
_DOUBLINGS_AHEAD = 2
_LATE_GAIN = 4.0
"""In logits: room for late generalisation. It halves with each doubling that gains under `_SOME_GAIN`."""
_SOME_GAIN = 0.2
_PAST_THE_FIT = 8
"""Accuracy can stand still around the fit and rise later, so a run takes this many times the fit's steps."""
_ABOVE_CHANCE = 0.1
"""Closer to chance, accuracy forecasts nothing: it can stay there for long, and then leap to the target."""
_FALLING_LOSS = 0.95
"""A validation loss that a doubling takes below this share can announce a leap while accuracy is flat."""
_MORE_KEPT = 1.1
"""Self-training still gains while its kept outputs grow by this factor as the steps double."""


def rate_factor(step: int, settings: TrainSettings) -> float:
    """The share of the peak learning rate at `step`, counting from 0: warm-up, constant, linear decay."""
    ends = settings.cycle_ends
    cycle = bisect_right(ends, step)
    start, end = ends[cycle - 1] if cycle else 0, ends[min(cycle, len(ends) - 1)]
    warmup = (step - start + 1) / max(settings.warmup_steps, 1)
    decay = (end - step) / max(settings.decay_share * end, 1)
    return min(1.0, warmup, decay)


def steps_to_validation(step: int, settings: TrainSettings) -> int:
    to_end = min(end - step for end in settings.cycle_ends if end > step)
    return min(settings.eval_every - step % settings.eval_every, to_end)


@dataclass(frozen=True)
class Validation:
    step: int
    accuracy: float
    """The lowest among the tasks that the run has to learn."""
    train_accuracy: float
    loss: float = math.nan
    """The validation loss, summed over those tasks."""
    learning_others: bool = False
    """More may be to come: from self-training, or from a mixed-in task that is neither learned nor fitted."""


class StoppingRule:
    """Says from a run's validation rows of `metrics.jsonl` whether and why it ends at the last row."""

    VERSION = 1
    """The `stopping_rule` of results tables. Raise it with any change to when runs end."""

    def __init__(self, spec: RunSpec, data: RunData) -> None:
        self._spec = spec
        goals = [each.answers for each in data.validation if each.task.name in spec.goal_tasks]
        self._problems = len(goals[0])
        # The highest among the goals, so that a run trains on while any of them is at chance.
        self.chance = max(max(Counter(answers).values()) / len(answers) for answers in goals)

    def __call__(self, history: Sequence[dict[str, Any]]) -> Ending | None:
        return ending(self.validations(history), self._spec.train, self._problems, self.chance)

    def validations(self, history: Sequence[dict[str, Any]]) -> list[Validation]:
        spec = self._spec

        def is_learning(row: dict[str, Any], task: str) -> bool:
            fitted = row.get(f"train_accuracy/{task}", 1) >= FITTED_FROM
            return not fitted and row[f"accuracy/{task}"] < (spec.train.target or 1)

        def keeps_more(row: dict[str, Any]) -> bool:
            earlier = (old["kept"] for old in history if 2 * old["step"] >= row["step"])
            return "kept" in row and row["kept"] > _MORE_KEPT * next(earlier)

        return [
            Validation(
                row["step"],
                min(row[f"accuracy/{task}"] for task in spec.goal_tasks),
                row["train_accuracy"],
                sum(row[f"loss/{task}"] for task in spec.goal_tasks),
                any(is_learning(row, source.task) for source in spec.sources[1:]) or keeps_more(row),
            )
            for row in history
        ]


def ending(
    history: Sequence[Validation], settings: TrainSettings, problems: int, chance: float = 0
) -> Ending | None:
    """Why the run ends at its latest validation, of `problems` problems, if it does.

    `chance` is the accuracy of always giving the commonest answer.
    """
    last, target = history[-1], settings.target
    if settings.stop_at is not None:
        if problems >= _ENOUGH_TO_STOP and last.accuracy >= settings.stop_at:
            return "success"
        if target is not None and last.step in settings.cycle_ends:
            at_ends = [v for v in history if v.step in settings.cycle_ends]
            if _has_passed(at_ends, target, problems):
                return "success"
            at_chance = max(v.accuracy for v in history) < chance + _ABOVE_CHANCE
            flat_is_final = last.step == settings.limit if at_chance else not _loss_is_falling(at_ends)
            if flat_is_final and all(
                _has_converged(history, at_ends[: max(0, len(at_ends) - back)], target, problems)
                for back in range(settings.patience + 1)
            ):
                return "converged"
    return "limit" if last.step == settings.cycle_ends[-1] else None


def _has_passed(at_ends: Sequence[Validation], target: float, problems: int) -> bool:
    if problems < _ENOUGH_TO_STOP:
        return [v.accuracy for v in at_ends[-_PERFECT_CYCLES:]] == [1] * _PERFECT_CYCLES
    # Two standard errors clear of the target, so that the test set seldom says otherwise.
    return at_ends[-1].accuracy >= target + 2 * math.sqrt(target * (1 - target) / problems)


def _loss_is_falling(at_ends: Sequence[Validation]) -> bool:
    return len(at_ends) > 1 and at_ends[-1].loss < _FALLING_LOSS * at_ends[-2].loss


def _has_converged(
    history: Sequence[Validation], at_ends: Sequence[Validation], target: float, problems: int
) -> bool:
    """Whether, at the last of these cycle ends, even a hopeful forecast stays under the target."""
    if len(at_ends) < 2 or at_ends[-1].learning_others:
        return False
    fitted = min((v.step for v in history if v.train_accuracy >= FITTED_FROM), default=math.inf)
    # A tiny training set is fitted at once, which does not make its run quicker to generalise.
    if at_ends[-1].step < _PAST_THE_FIT * max(fitted, at_ends[0].step):
        return False
    best = [max(v.accuracy for v in history if v.step <= end.step) for end in at_ends]
    logits = [_logit(accuracy, problems) for accuracy in best]
    gains = [after - before for before, after in itertools.pairwise(logits)]
    flat = next((n for n, gain in enumerate(reversed(gains)) if gain >= _SOME_GAIN), len(gains))
    standard_error = math.sqrt(1 / (best[-1] * problems + 0.5) + 1 / ((1 - best[-1]) * problems + 0.5))
    forecast = logits[-1] + standard_error + _DOUBLINGS_AHEAD * gains[-1] + _LATE_GAIN / 2**flat
    return forecast < _logit(target, problems)


def _logit(accuracy: float, problems: int) -> float:
    right = accuracy * problems
    return math.log((right + 0.5) / (problems - right + 0.5))
