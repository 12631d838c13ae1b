"""Merging the scale, the experiment, a task and an arm into the settings of a run."""

from collections.abc import Sequence
from typing import Any

from complab.config.experiment import Layer
from complab.config.presets import MODELS, RECIPES
from complab.config.settings import ALL_HEADS, GROUPS, AuxHead, ModelSettings, TrainSettings
from complab.errors import InputError, excerpt, suggest
from complab.fields import check_fields, validated
from complab.tasks.base import Family, Task
from complab.tasks.registry import sized


def check_layer(layer: Layer, tasks: Sequence[type[Task]], source: str, prefix: str) -> None:
    """Name a wrong key or value where the user wrote it. `tasks` are those that the layer applies to."""
    if (preset := layer.model.get("preset")) is not None and str(preset).lower() not in MODELS:
        raise InputError(
            f"{source}: {prefix}model: unknown preset {excerpt(preset)}. {suggest(str(preset), MODELS)}"
        )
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


def merged_groups(scale: str, layers: Sequence[Layer], source: str) -> dict[str, Any]:
    """The validated `data`, `model` and `train`. Later layers win."""
    groups: dict[str, Any] = {}
    for group, model in GROUPS.items():
        values = dict(RECIPES[scale].get(group, {}))
        for layer in layers:
            values |= _values(layer, group)
        groups[group] = validated(model, values, source, group)
    if groups["train"].optimizer != "muon":
        # It has no effect, so it must not tell two runs apart.
        groups["train"] = TrainSettings(**groups["train"].model_dump(exclude={"muon_learning_rate"}))
    return groups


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
