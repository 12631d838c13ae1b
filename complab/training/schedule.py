"""The learning-rate schedule and the stopping rule.

With `steps: auto` the learning rate follows cycles, each ending at twice as many steps from the start as the
last. It decays to zero towards each end and warms up again after it, so each end shows what a run of that
length achieves. A run ends when it passes on validation data, or at its step budget.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any, Literal

from complab.config.run import RunSpec
from complab.config.settings import TrainSettings
from complab.data.run_data import RunData

Ending = Literal["success", "limit"]

_ENOUGH_TO_STOP = 100
"""On fewer validation problems, a model short of the target is often right about all by luck."""
_PERFECT_CYCLES = 3
"""With so few problems, a run ends once it has got them all right after this many cycles in a row."""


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


class StoppingRule:
    """Says from a run's validation rows of `metrics.jsonl` whether and why it ends at the last one.

    No run is given up early: one can stay flat or at chance for long, and then pass.
    """

    VERSION = 2
    """The `stopping_rule` of results tables. Raise it with any change to when runs end."""

    def __init__(self, spec: RunSpec, data: RunData) -> None:
        self._settings, self._goals = spec.train, spec.goal_tasks
        self._problems = next(len(each.answers) for each in data.validation if each.task.name in self._goals)

    def __call__(self, history: Sequence[dict[str, Any]]) -> Ending | None:
        accuracies = {row["step"]: min(row[f"accuracy/{task}"] for task in self._goals) for row in history}
        return ending(accuracies, self._settings, self._problems)


def ending(accuracies: dict[int, float], settings: TrainSettings, problems: int) -> Ending | None:
    """Why a run ends at its latest validation, if it does. `accuracies` are the validation ones, by step."""
    step, target, ends = max(accuracies), settings.target, settings.cycle_ends
    if settings.stop_at is None:
        passed = False
    elif problems < _ENOUGH_TO_STOP:
        at_ends = [accuracies.get(end) for end in ends if end <= step]
        passed = target is not None and step in ends and at_ends[-_PERFECT_CYCLES:] == [1] * _PERFECT_CYCLES
    elif target is not None and step in ends:
        # Two standard errors clear of the target, so that the test set seldom says otherwise.
        clear = target + 2 * math.sqrt(target * (1 - target) / problems)
        passed = accuracies[step] >= min(clear, settings.stop_at)
    else:
        passed = accuracies[step] >= settings.stop_at
    return "success" if passed else "limit" if step == settings.limit else None
