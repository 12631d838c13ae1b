"""Merging the scale, the experiment, a task and an arm into the settings of a run."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from complab.config.experiment import Layer
from complab.config.presets import FINE_TUNING, MODELS, RECIPES
from complab.config.pretrained import find_checkpoint
from complab.config.settings import ALL_HEADS, GROUPS, AuxHead, ModelSettings, TrainSettings
from complab.errors import InputError, excerpt, suggest
from complab.inputs.fields import check_fields, validated
from complab.tasks.base import Family, Task
from complab.tasks.registry import sized


def check_layer(layer: Layer, tasks: Sequence[type[Task]], source: str, prefix: str) -> None:
    """Name a wrong key or value where the user wrote it. `tasks` are those that the layer applies to."""
    if (preset := layer.model.get("preset")) is not None and str(preset).lower() not in MODELS:
        is_path = "/" in str(preset)
        # The nearest spelling is no help here: that of 1m is 150m.
        presets = f"Choose from: {', '.join(MODELS)}."
        fix = "For a pretrained model write `{pretrained: NAME}`." if is_path else presets
        raise InputError(f"{source}: {prefix}model: unknown preset {excerpt(preset)}. {fix}")
    for group, model in GROUPS.items():
        check_fields(model, _values(layer, group), source, prefix + group)
    known = list(dict.fromkeys(size for task in tasks for size in task.model_fields))
    for size in layer.sizes:
        if size not in known:
            fix = suggest(size, known) if known else "These tasks have no sizes: remove it."
            raise InputError(f"{source}: {prefix}sizes.{size}: unknown key. {fix}")


def _values(layer: Layer, group: str) -> dict[str, Any]:
    values = dict(getattr(layer, group))
    preset = values.pop("preset", None) if group == "model" else None
    return {**(MODELS[str(preset).lower()] if preset else {}), **values}


def merged_groups(scale: str, layers: Sequence[Layer], source: str, folder: Path = Path()) -> dict[str, Any]:
    """The validated `data`, `model` and `train`. Later layers win. Paths are relative to `folder`."""
    naming = [number for number, layer in enumerate(layers) if "pretrained" in layer.model]
    pretrained = bool(naming and layers[naming[-1]].model["pretrained"])
    merged = {group: dict(RECIPES[scale].get(group, {})) for group in GROUPS}
    merged["train"] |= FINE_TUNING if pretrained else {}
    for layer in layers:
        for group, values in merged.items():
            values |= _values(layer, group)
    if pretrained:
        try:
            merged["model"] = _pretrained_model(merged["model"], layers[naming[-1] :], folder)
        except InputError as error:
            raise InputError(f"{source}: {error}") from None
        merged["data"].pop("tokenizer", None)
    groups: dict[str, Any] = {
        group: validated(model, merged[group], source, group) for group, model in GROUPS.items()
    }
    if groups["train"].optimizer != "muon":
        # It has no effect, so it must not tell two runs apart.
        groups["train"] = TrainSettings(**groups["train"].model_dump(exclude={"muon_learning_rate"}))
    return groups


def _pretrained_model(values: dict[str, Any], layers: Sequence[Layer], folder: Path) -> dict[str, Any]:
    """`layers` start with the one that names the model. What earlier ones say is for models of our own."""
    for layer in layers:
        unusable = [f"model.{key}" for key in layer.model if key not in ("pretrained", "context")]
        if unusable or "tokenizer" in layer.data:
            key = unusable[0] if unusable else "data.tokenizer"
            raise InputError(f"{key}: a pretrained model brings its own shape and tokenizer. Remove the key.")
    checkpoint = find_checkpoint(values["pretrained"], folder)
    context = ModelSettings(context=values.get("context", ModelSettings().context)).context
    return {
        **checkpoint.shape,
        "pretrained": checkpoint.reference,
        "context": min(context, checkpoint.context or context),
    }


def merged_task(task: type[Task], scale: str, layers: Sequence[Layer], source: str) -> Task:
    sizes = {
        size: value for layer in layers for size, value in layer.sizes.items() if size in task.model_fields
    }
    return sized(task, scale, sizes, source)


def with_heads_of(task: Task, family: Family, model: ModelSettings, source: str) -> ModelSettings:
    """`model` with each auxiliary head named and placed. A sub-task without heads trains without."""
    asked = dict(model.aux_heads)
    if asked and not task.aux_heads:
        if isinstance(task, family.composed):
            raise InputError(
                f"{source}: model.aux_heads: task {task.name} has no auxiliary heads. Remove the key."
            )
        asked = {}
    if every := asked.pop(ALL_HEADS, None):
        asked = dict.fromkeys(task.aux_heads, every) | asked
    for name in asked:
        if name not in task.aux_heads:
            raise InputError(
                f"{source}: model.aux_heads.{name}: unknown head. {suggest(name, task.aux_heads)}"
            )
    heads = {
        name: AuxHead(depth=head.depth or task.aux_heads[name].depth, weight=head.weight)
        for name, head in sorted(asked.items())
    }
    return model.model_copy(update={"aux_heads": heads})
