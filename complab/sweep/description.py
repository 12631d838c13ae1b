"""The columns of the results table that an experiment fills for each of its curves."""

import re
from pathlib import Path

from complab.columns import (
    BATCH_SIZE,
    COMPARE_TO,
    MAX_STEPS,
    MODEL,
    OPTIMIZER,
    STOPPING_RULE,
    SUPPLY,
    TUNING_TRIALS,
    VALIDATION_SIZE,
)
from complab.config.arms import Curve
from complab.config.experiment import MAX_BUDGET
from complab.config.model import ModelSettings
from complab.config.run import RunSpec
from complab.config.settings import AUTO
from complab.config.tuning import ROUNDS
from complab.data.splits import SHARES
from complab.tasks.fixed import Arranged
from complab.training.schedule import StoppingRule


def describe_curve(curve: Curve, compare_to: str | None) -> dict[str, int | str]:
    spec, train, stage = curve.template, curve.template.train, curve.template.start_from
    columns: dict[str, int | str | None] = {COMPARE_TO: compare_to, SUPPLY: supply_of(spec)}
    if spec.learning.has_network:
        own = train.own_optimizer
        history = f" after a first stage of T = {stage.train.limit:,}" if stage else ""
        columns |= {
            MAX_STEPS: train.limit,
            STOPPING_RULE: StoppingRule.VERSION if train.steps == AUTO else None,
            MODEL: _model(spec.model) + history,
            OPTIMIZER: _class_name(own.class_) if own else "Muon" if train.optimizer == "muon" else "AdamW",
            BATCH_SIZE: train.batch_size,
            TUNING_TRIALS: ROUNDS * len(curve.candidates) or None,
            VALIDATION_SIZE: spec.data.validation_size,
        }
    elif stage and spec.composer.network == "trained":
        columns |= {MAX_STEPS: stage.train.limit, MODEL: f"{spec.learner} over {_model(stage.model)}"}
    else:
        controls = {"untrained": " over an untrained network", "none": " without a network"}
        columns[MODEL] = spec.learner + controls.get(spec.composer.network, "")
    return {name: value for name, value in columns.items() if value is not None}


def _model(model: ModelSettings) -> str:
    if model.class_:
        return _class_name(model.class_)
    if model.pretrained:
        return f"pretrained {Path(model.pretrained.partition('@')[0]).name}"
    if model.architecture != "llama":
        return model.kind.label.removeprefix("the ")
    changes = {
        "convolutions": model.convolution,
        "QK-norm": model.qk_norm,
        "shared layers": model.share_layers,
        "learned positions": model.positions == "learned",
        "no positions": model.positions == "none",
    }
    listed = ", ".join(name for name, has in changes.items() if has)
    return "LLaMA with " + re.sub(r", (?!.*,)", " and ", listed) if listed else "LLaMA"


def _class_name(pinned: str) -> str:
    return pinned.rpartition(":")[2].partition("@")[0]


def supply_of(spec: RunSpec) -> int | None:
    """The problems in the training split, which is a share of the task's up to the luck of the hash."""
    if spec.data.split == "iid" or spec.curriculum:
        return None  # the budget then counts repeated draws, or problems of other sizes
    if isinstance(task := spec.tasks()[0], Arranged):
        return task.supply["train"]
    if not (space := task.space()) or space > MAX_BUDGET:
        return None
    return round(space * SHARES["train"] * (1 - spec.withheld.share_of(task) if spec.withheld else 1))
