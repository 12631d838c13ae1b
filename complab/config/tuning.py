"""The candidates that `tune` asks for: each a set of `model` and `train` settings, by path."""

import itertools
import json
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from complab.config.document import Document
from complab.config.experiment import Arm, Layer
from complab.config.layers import check_layer
from complab.config.model import ARCHITECTURES
from complab.config.run import RunSpec
from complab.errors import InputError

_MILD = {
    "train.learning_rate": 3e-3,
    "train.weight_decay": 0.1,
    "train.other_weight_decay": 0,
    "train.decay_share": 0.3,
}
_DECAYED = {
    "train.learning_rate": 0.02,
    "train.weight_decay": 0.5,
    "train.other_weight_decay": 0.03,
    "train.decay_share": 0.5,
}
SHORTLIST: tuple[dict[str, float], ...] = (
    {},
    _DECAYED,
    _DECAYED | {"train.muon_learning_rate": 0.04},
    _DECAYED | {"train.muon_learning_rate": 0.03, "model.dropout": 0.05, "model.rope_base": 1000},
    _DECAYED | {"train.muon_learning_rate": 0.04, "model.dropout": 0.05, "train.other_weight_decay": 0.5},
    _MILD,
)
"""The recipes of `tune: auto`, for LLaMA under Muon. There are at most six, and the first is the defaults."""

ROUNDS = 4
"""Trials for each candidate."""
MAX_CANDIDATES = 64
_RATE_FACTORS = (1, 3, 1 / 3, 10, 1 / 10, 1 / 30)
_RATE, _MUON_RATE = "train.learning_rate", "train.muon_learning_rate"
_FIXED = {
    **dict.fromkeys(("train.steps", "train.max_steps"), "N* is stated for one step budget"),
    **dict.fromkeys(("train.target", "train.stop_at"), "all trials must aim at one accuracy"),
    **dict.fromkeys(("model.class", "model.pretrained", "model.architecture"), "each model needs an arm"),
    "train.loggers": "loggers change no result",
}


@dataclass(frozen=True, eq=False)
class Candidate:
    settings: dict[str, Any]
    template: RunSpec

    @property
    def label(self) -> str:
        return json.dumps(self.settings)

    def applied_to(self, spec: RunSpec) -> RunSpec:
        """`spec` with this candidate's `model` and `train`, in each stage."""
        changed = None
        for stage, own in reversed(list(zip(spec.stages, self.template.stages, strict=True))):
            changed = stage.changed(model=own.model, train=own.train, start_from=changed)
        assert changed
        return changed


Build = Callable[[dict[str, Any]], RunSpec]
"""Gives a curve's template under further settings."""


def listed_candidates(lists: Mapping[str, Sequence[Any]], build: Build) -> list[Candidate]:
    """A candidate for each combination of the values."""
    for path in lists:
        if path in _FIXED:
            raise InputError(f"{path}: cannot be tuned, since {_FIXED[path]}. Remove it.")
    if (count := math.prod(map(len, lists.values()))) > MAX_CANDIDATES:
        raise InputError(f"{count:,} combinations are over the limit of {MAX_CANDIDATES}. List fewer values.")
    if count == 1:
        raise InputError("one value leaves nothing to choose. List more, or set it outside `tune`.")
    found: dict[str, Candidate] = {}
    for values in itertools.product(*lists.values()):
        settings = dict(zip(lists, values, strict=True))
        candidate = Candidate(settings, build(settings))
        if (twin := found.setdefault(candidate.template.id, candidate)) is not candidate:
            raise InputError(
                f"{twin.label} and {candidate.label} give the same runs. "
                "List each value once, and only settings that apply."
            )
    if len({candidate.template.model.kind.label for candidate in found.values()}) > 1:
        raise InputError("the values give different kinds of model. Give each kind an arm.")
    return list(found.values())


def auto_candidates(untuned: RunSpec, given: Collection[str], build: Build) -> list[Candidate]:
    """A distinct candidate for each recipe of the shortlist, from its keys that apply and are not `given`.

    The shortlist's rates were chosen for LLaMA under Muon. For any other model or optimiser, a recipe scales
    the run's own rates instead, as it does if it would otherwise repeat an earlier one.
    """
    train, has_muon = untuned.train, untuned.train.optimizer == "muon"
    own = {_RATE: train.learning_rate} | ({_MUON_RATE: train.muon_learning_rate} if has_muon else {})
    if not (rates := {path: rate for path, rate in own.items() if isinstance(rate, float)}):
        raise InputError("`auto` varies the learning rate, and this optimiser has none. List its settings.")
    rates_apply = has_muon and untuned.model.kind is ARCHITECTURES["llama"]
    keys = (_tunable_keys(untuned) | ({_RATE, _MUON_RATE} if rates_apply else set())) - set(given)

    def scaled(factor: float) -> dict[str, float]:
        return {path: float(f"{rate * factor:.2g}") for path, rate in rates.items()}

    found: dict[str, Candidate] = {}
    for number, recipe in enumerate(SHORTLIST):
        settings = {path: value for path, value in recipe.items() if path in keys}
        factors = _RATE_FACTORS if rates_apply else _RATE_FACTORS[number:]
        options = (settings if factor == 1 else settings | scaled(factor) for factor in factors)
        candidates = (Candidate(option, build(option)) for option in options)
        candidate = next(each for each in candidates if each.template.id not in found)
        found[candidate.template.id] = candidate
    return list(found.values())


def _tunable_keys(spec: RunSpec) -> set[str]:
    """The paths in the shortlist, other than learning rates, that have an effect on this run."""
    keys = {f"model.{key}" for key in spec.model.kind.keys}
    keys -= set() if spec.model.positions == "rope" else {"model.rope_base"}
    keys |= {"train.decay_share"} if spec.train.decay_share else set()
    return keys | (set() if spec.train.own_optimizer else {"train.weight_decay", "train.other_weight_decay"})


def paths_set(layers: Sequence[Layer]) -> set[str]:
    """The paths of the `model` and `train` settings that any of the layers gives."""
    paths = {
        f"{group}.{key}" for own in layers for group in ("model", "train") for key in getattr(own, group)
    }
    return paths | {f"model.args.{name}" for layer in layers for name in layer.model.get("args") or ()}


def with_settings(arm: Arm, settings: dict[str, Any], layers: Sequence[Layer]) -> Arm:
    """`arm`, the last of `layers`, with further settings by path."""
    train = dict(arm.train)
    # An optimiser is replaced whole, so its arguments are changed in a copy of the one in force.
    optimizer = next((own.train["optimizer"] for own in reversed(layers) if "optimizer" in own.train), None)
    if isinstance(optimizer, dict):
        args = dict(optimizer.get("args") or {})
        if "lr" in args and settings.keys() & {_RATE, "train.optimizer.args.lr"}:
            del args["lr"]
            train["optimizer"] = optimizer | {"args": args}
        if any(path.startswith("train.optimizer.") for path in settings):
            train["optimizer"] = optimizer | {"args": args}
    groups = (
        Document({"model": arm.model, "train": train}, "its path", "", Path()).with_settings(settings).values
    )
    check_layer(Layer(**groups), [], "", "")
    return arm.model_copy(update=groups)
