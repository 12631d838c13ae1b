"""How long a run trains: the schedule of its rate, and when it ends.

With `steps: auto` a run climbs rungs, each twice as many steps from the start as the last. The rate decays
towards every rung and warms up again after it, so each rung shows what a run of that length achieves. There
the run decides whether to go on, from its validation and training accuracies alone.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from complab.config.settings import TrainSettings
from complab.tables.columns import FITTED_FROM

Ending = Literal["success", "converged", "limit"]

_ENOUGH_TO_STOP = 100
"""On fewer validation problems, a model short of the target is often right about all by luck."""
_DOUBLINGS_AHEAD = 2
_LATE_GAIN = 4.0
"""In logits: room for late generalisation. It halves with each doubling that gains under `_SOME_GAIN`."""
_SOME_GAIN = 0.2


def rate_factor(step: int, settings: TrainSettings) -> float:
    """Warm-up, flat, linear decay: the share of the peak rate at `step`, counting from 0."""
    start = max((rung for rung in settings.rungs if rung <= step), default=0)
    end = min((rung for rung in settings.rungs if rung > step), default=start)
    warmup = (step - start + 1) / max(settings.warmup_steps, 1)
    decay = (end - step) / max(settings.decay_share * end, 1)
    return min(1.0, warmup, decay)


def steps_to_validation(step: int, settings: TrainSettings) -> int:
    to_rung = min(rung - step for rung in settings.rungs if rung > step)
    return min(settings.eval_every - step % settings.eval_every, to_rung)


def validation_is_due(step: int, settings: TrainSettings) -> bool:
    return step % settings.eval_every == 0 or step in settings.rungs


@dataclass(frozen=True)
class Validation:
    step: int
    accuracy: float
    """The lowest among the tasks that the run has to learn."""
    train_accuracy: float


def ending(history: Sequence[Validation], settings: TrainSettings, problems: int) -> Ending | None:
    """Why the run ends at its latest validation, of `problems` problems, if it does."""
    last = history[-1]
    if settings.stop_at is not None and problems >= _ENOUGH_TO_STOP:
        if last.accuracy >= settings.stop_at:
            return "success"
        if settings.target is not None and last.step in settings.rungs:
            rungs = [rung for rung in settings.rungs if rung <= last.step]
            best = [max(v.accuracy for v in history if v.step <= rung) for rung in rungs]
            # Two standard errors clear of the target, so that the test set seldom says otherwise.
            if last.accuracy >= settings.target + 2 * math.sqrt(
                settings.target * (1 - settings.target) / problems
            ):
                return "success"
            fitted = any(v.train_accuracy >= FITTED_FROM for v in history)
            if fitted and _stays_under(
                [_logit(b, problems) for b in best], _logit(settings.target, problems)
            ):
                return "converged"
    return "limit" if last.step == settings.rungs[-1] else None


def _stays_under(logits: list[float], target: float) -> bool:
    """Whether a run with these logits at its rungs stays under the target, even on a hopeful forecast."""
    if len(logits) < 2:
        return False
    gains = [after - before for before, after in itertools.pairwise(logits)]
    flat = next((n for n, gain in enumerate(reversed(gains)) if gain >= _SOME_GAIN), len(gains))
    return logits[-1] + _DOUBLINGS_AHEAD * gains[-1] + _LATE_GAIN / 2**flat < target


def _logit(accuracy: float, problems: int) -> float:
    right = accuracy * problems
    return math.log((right + 0.5) / (problems - right + 0.5))
