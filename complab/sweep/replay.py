"""Replaying the stopping rule on a stored run's history, under today's step budget and target."""

from typing import Any

from complab.columns import MAX_STEPS, TRAIN_TARGET
from complab.config.run import RunSpec
from complab.config.settings import TrainSettings
from complab.data.run_data import (
    RunData,
)
from complab.errors import DamagedError
from complab.files import load_arrays
from complab.storage.runs import Result, RunFolder
from complab.training import schedule


def ends_alike(spec: RunSpec, data: RunData, result: Result, history: list[dict[str, Any]]) -> bool:
    """Whether today's stopping rule, replayed on a run's history, ends it where and as it ended.

    A run that was trained towards a higher target is judged by that one, since it also settles a lower one.
    """
    steps, trained = int(result.columns.get("steps") or 0), _as_trained(spec.train, result)
    last_cycles = ([end for end in each.cycle_ends if end >= steps][:1] for each in (trained, spec.train))
    if len({*map(tuple, last_cycles)}) > 1:
        return False  # its learning rate decayed towards another step
    if result.stopped == "diverged" or not history or history[-1]["step"] != steps:
        return result.stopped != "limit" or trained.limit == spec.train.limit
    # Version 0.2 called some misses at the cap `converged`, and a user's callback may end a run anywhere.
    stopped = "limit" if result.stopped == "converged" else result.stopped
    alike = {stopped, None} if spec.train.callbacks and stopped == "limit" else {stopped}
    for target in {spec.train.target, max(trained.target or 0, spec.train.target or 0) or None}:
        *earlier, last = _replay(
            spec.changed(train=spec.train.model_copy(update={"target": target})), data, history
        )
        if last in alike and not any(earlier):
            return True
    return False


def can_continue(
    spec: RunSpec, data: RunData, result: Result, history: list[dict[str, Any]], folder: RunFolder
) -> bool:
    """Whether `spec`'s run would pass through the state that a stored run kept at one of its cycle ends."""
    step = _as_trained(spec.train, result).last_shared_step
    if not step or step >= spec.train.limit or not folder.cycle_checkpoint.exists():
        return False
    try:
        load_arrays(folder.cycle_checkpoint)
    except DamagedError:
        return False
    return not any(_replay(spec, data, [row for row in history if row["step"] <= step]))


def _as_trained(settings: TrainSettings, result: Result) -> TrainSettings:
    """`settings` with the cap and target under which a run was trained. Its config has the latest ones."""
    used = {"max_steps": result.columns.get(MAX_STEPS), "target": result.columns.get(TRAIN_TARGET)}
    return settings.model_copy(update={key: value for key, value in used.items() if value})


def _replay(spec: RunSpec, data: RunData, history: list[dict[str, Any]]) -> list[schedule.Ending | None]:
    rule = schedule.StoppingRule(spec, data)
    return [rule(history[:count]) for count in range(1, len(history) + 1)]
