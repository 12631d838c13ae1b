"""Merging layers of settings into those of a run.

The layers are the scale's defaults, the experiment's top level, a task and an arm. A later one wins.
"""

import copy
import inspect
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from complab.config.experiment import Layer
from complab.config.model import ALL_HEADS, ARCHITECTURES, Architecture, AuxHead, ModelSettings
from complab.config.own_class import has_modes, load_class, pin_class
from complab.config.presets import MODELS, MUON_RECIPE, SCALE_DEFAULTS
from complab.config.settings import AUTO, GROUPS, ClassSpec, DataSettings, TrainSettings
from complab.errors import InputError, excerpt, located, suggest
from complab.inputs.fields import check_fields, validated
from complab.tasks.base import Family, Task
from complab.tasks.registry import sized


def check_layer(layer: Layer, tasks: Sequence[type[Task]], source: str, prefix: str) -> None:
    """Name a wrong key or value where the user wrote it. `tasks` are those that the layer applies to."""
    with located(source):
        if (preset := layer.model.get("preset")) is not None and str(preset).lower() not in MODELS:
            raise InputError(f"{prefix}model: unknown preset {excerpt(preset)}. {_preset_fix(str(preset))}")
        for group, model in GROUPS.items():
            check_fields(model, _values(layer, group), prefix + group)
        known = list(dict.fromkeys(size for task in tasks for size in task.model_fields))
        for size in layer.sizes:
            if size not in known:
                fix = suggest(size, known) if known else "These tasks have no sizes: remove it."
                raise InputError(f"{prefix}sizes.{size}: unknown key. {fix}")


def _preset_fix(preset: str) -> str:
    if ":" in preset:
        return "For your own model write `{class: file.py:Class}`."
    if "/" in preset:
        return "For a pretrained model write `{pretrained: NAME}`."
    return f"Choose from: {', '.join(MODELS)}."  # the nearest spelling is no help: that of 1m is 150m


def _values(layer: Layer, group: str) -> dict[str, Any]:
    """One group of a layer, with a model preset written out."""
    values = dict(getattr(layer, group))
    if group == "model" and (preset := values.pop("preset", None)):
        return {**MODELS[str(preset).lower()], **values}
    return values


def merged_groups(
    scale: str, layers: Sequence[Layer], source: str = "", folder: Path = Path(), target: float | None = None
) -> dict[str, Any]:
    """The validated `data`, `model` and `train`. Paths are relative to `folder`."""
    defaults = SCALE_DEFAULTS[scale]
    with located(source):
        kind, model = _merged_model(defaults.get("model", {}), layers, folder)
        data = defaults.get("data", {}) | _merged(layers, "data")
        if kind.own_tokenizer:
            data.pop("tokenizer", None)
        recipe = defaults.get("train", {}) | kind.train
        if (recipe | _merged(layers, "train")).get("optimizer") == "muon" == recipe.get("optimizer"):
            recipe |= MUON_RECIPE
        train = _merged_train(recipe, layers, folder)
        return {
            "data": validated(DataSettings, data, "", "data"),
            "model": validated(ModelSettings, kind.resolve(model, folder), "", "model"),
            "train": train.resolved(folder, target),
        }


def _merged(layers: Sequence[Layer], group: str) -> dict[str, Any]:
    return {key: value for layer in layers for key, value in getattr(layer, group).items()}


def _merged_model(
    defaults: dict[str, Any], layers: Sequence[Layer], folder: Path
) -> tuple[Architecture, dict[str, Any]]:
    """The last layer to name an architecture decides it. Earlier keys are dropped unless they apply to it."""
    name, since, values = "llama", 0, dict(defaults)
    for number, layer in enumerate(layers):
        own = _values(layer, "model")
        if layer.model.keys() & {"class", "pretrained", "architecture", "preset"}:
            built_in = own.get("architecture", "llama")
            name, since = next((key for key in ("class", "pretrained") if own.get(key)), built_in), number
            values["architecture"] = built_in
        if own.get("class"):
            own["class"] = pin_class(own["class"], folder, "model.class")
        if own.get("class", values.get("class")) != values.get("class"):
            values.pop("args", None)
        values |= own | {"args": values.get("args", {}) | own.get("args", {})}
    kind = ARCHITECTURES[name]
    for layer in layers[since:]:
        unusable = [
            f"model.{key}" for key, value in layer.model.items() if key not in kind.keys and value is not None
        ]
        for key in unusable + ["data.tokenizer"] * (kind.own_tokenizer and "tokenizer" in layer.data):
            move = ", or move it to `model.args`" if "args" in kind.keys else ""
            raise InputError(f"{key}: does not apply to {kind.label}. Remove the key{move}.")
    return kind, {key: value for key, value in values.items() if key in kind.keys}


def _merged_train(defaults: dict[str, Any], layers: Sequence[Layer], folder: Path) -> TrainSettings:
    given = copy.deepcopy(_merged(layers, "train"))
    args = optimizer.get("args", {}) if isinstance(optimizer := given.get("optimizer"), dict) else {}
    if "lr" in args:
        # The schedule has one peak rate: that of the later layer, whichever way it is written.
        last = next(
            layer.train for layer in reversed(layers) if layer.train.keys() & {"optimizer", "learning_rate"}
        )
        if last.keys() >= {"optimizer", "learning_rate"}:
            raise InputError("train.learning_rate: `optimizer.args.lr` sets it too. Keep one.")
        given["learning_rate"] = last.get("learning_rate", args.pop("lr"))
    if isinstance(optimizer, dict):
        defaults = defaults | _optimizer_defaults(optimizer, folder)
    elif given.get("learning_rate", True) is None:
        raise InputError(
            "train.learning_rate: only an optimiser given by `class` can do without. Give a number."
        )
    values = defaults | given
    if values.get("learning_rate") == AUTO and values.get("optimizer") != "muon":
        raise InputError("train.learning_rate: `auto` was tuned for `optimizer: muon` only. Give a number.")
    return validated(TrainSettings, values, "", "train")


def _optimizer_defaults(optimizer: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The defaults of `train` under a user's optimiser, which follow the conventions that its class shows."""
    spec = validated(ClassSpec, optimizer, "", "train.optimizer")
    kind = load_class(spec.pinned(folder, "train.optimizer").class_)
    # The built-in optimisers' weight decay would be a strong L2 penalty in SGD.
    defaults: dict[str, Any] = {"weight_decay": 0}
    if has_modes(kind):
        defaults["decay_share"] = 0  # averaging the weights takes the place of decaying the rate
    arguments = inspect.signature(kind.__init__).parameters
    passes_on = any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values())
    # These find their own step size: Adafactor takes no rate, and Prodigy's is a factor of 1.
    if "lr" in arguments and arguments["lr"].default in (None, 1):
        defaults["learning_rate"] = arguments["lr"].default
    elif "lr" not in arguments and not passes_on:
        defaults["learning_rate"] = None
    return defaults


def merged_task(task: type[Task], scale: str, layers: Sequence[Layer], source: str = "") -> Task:
    """`task` at the merged sizes. Those that it lacks are meant for other tasks of its family."""
    sizes = {size: value for size, value in _merged(layers, "sizes").items() if size in task.model_fields}
    return sized(task, scale, sizes, source)


def with_heads_of(task: Task, family: Family, model: ModelSettings) -> ModelSettings:
    """`model` with each auxiliary head named and placed. A sub-task without heads trains without."""
    asked = dict(model.aux_heads)
    if asked and not task.aux_heads:
        if isinstance(task, family.composed):
            raise InputError(f"model.aux_heads: task {task.name} has no auxiliary heads. Remove the key.")
        asked = {}
    if every := asked.pop(ALL_HEADS, None):
        asked = dict.fromkeys(task.aux_heads, every) | asked
    for name in asked:
        if name not in task.aux_heads:
            raise InputError(f"model.aux_heads.{name}: unknown head. {suggest(name, task.aux_heads)}")
    heads = {
        name: AuxHead(depth=head.depth or task.aux_heads[name].depth, weight=head.weight)
        for name, head in sorted(asked.items())
    }
    return model.model_copy(update={"aux_heads": heads})
