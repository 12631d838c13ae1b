"""Axes: checking that their labels will be true, and training once what they do not change."""

import math
from typing import Any

from complab.config.arms import Curve, check_distinct
from complab.config.experiment import Experiment, Layer
from complab.config.presets import SHAPE
from complab.errors import InputError, excerpt
from complab.inputs.counts import parse_count
from complab.tables.columns import SUBTASK

MAX_AXIS_POINTS = 1000
_GROUPS = ("sizes", "data", "model", "train")
_NOT_AXES = {
    "family",
    "name",
    "target",
    "constant",
    "axes",
    "measure_subtasks",
    "format_version",
    "budgets",
    "search",
    "seeds",
}


def label(path: str, value: Any) -> Any:
    """An axis value as the table shows it: a number wherever it is one."""
    if isinstance(value, list):
        return "-".join(str(label(path, end)) for end in value)
    if isinstance(value, str) and not path.endswith(("model", "preset")):
        try:
            return parse_count(value)
        except ValueError:
            return value
    return value if isinstance(value, str | int | float) else str(value)


def check_axes(experiment: Experiment, source: str) -> None:
    if math.prod(map(len, experiment.axes.values())) > MAX_AXIS_POINTS:
        raise InputError(
            f"{source}: axes: more than the limit of {MAX_AXIS_POINTS:,} combinations. Use fewer."
        )
    layers: dict[str, Layer] = {f"arms.{name}": arm for name, arm in experiment.arms.items()}
    layers |= {f"tasks.{name}": layer for name, layer in experiment.tasks.items()}
    for path, values in experiment.axes.items():
        group = path.partition(".")[0]
        # Of a test set, only the combinations change the runs.
        is_only_scored = group == "tests" and not path.endswith(".combinations")
        if is_only_scored or _NOT_AXES & {group, path.rpartition(".")[2]}:
            raise InputError(
                f"{source}: axes.{path}: cannot be an axis. Sweep a size or a setting of the runs."
            )
        if group in ("arms", "tasks") and not any(path.startswith(f"{name}.") for name in layers):
            raise InputError(
                f"{source}: axes.{path}: names none of the {group}. Add it under `{group}` first."
            )
        if not values or len({label(path, value) for value in values}) < len(values):
            raise InputError(
                f"{source}: axes.{path}: {excerpt(list(values))} must list different values, each once."
            )
        check_distinct([str(label(path, value)) for value in values], f"{source}: axes.{path}")
        _check_in_force(path, values, layers, [other for other in experiment.axes if other != path], source)


def _check_in_force(
    path: str, values: tuple[Any, ...], layers: dict[str, Layer], others: list[str], source: str
) -> None:
    """Refuse an axis that something else overrides: its rows would carry a value that no run had."""
    scope, group, swept = _reach(path)
    if (
        group in _GROUPS
        and any(isinstance(value, dict) for value in values)
        and not path.endswith("aux_heads")
    ):
        raise InputError(
            f"{source}: axes.{path}: an axis holds single values. Give each setting its own axis."
        )
    rivals = {f"axes.{other}": _reach(other) for other in others}
    for name, layer in layers.items():
        if group in _GROUPS and _rank(name) > _rank(scope):
            rivals[f"{name}.{group}"] = name, group, _with_shape(group, _keys(getattr(layer, group)))
    for place, (their_scope, their_group, keys) in rivals.items():
        meet = their_scope == scope or _rank(their_scope) != _rank(scope)
        within = {key.partition(".")[0] for key in swept} & {"optimizer"}
        if meet and their_group == group and keys & (swept | within):
            raise InputError(f"{source}: axes.{path}: {place} overrides it. Set it in one place only.")


def _reach(path: str) -> tuple[str, str, set[str]]:
    """The task or arm that a path lies in, if any; its group; and the keys there that it sets."""
    parts = path.split(".")
    scope = ".".join(parts[:2]) if parts[0] in ("arms", "tasks") else ""
    group, *keys = parts[2:] if scope else parts
    key = ".".join(keys) if "args" in keys else keys[0] if keys else "preset"
    return scope, group, _with_shape(group, {key})


def _keys(values: dict[str, Any]) -> set[str]:
    """A model's `args` are merged one by one, where a whole optimizer replaces another."""
    return {*values, *(f"args.{name}" for name in values.get("args") or ())}


def _rank(scope: str) -> int:
    return ["", "tasks", "arms"].index(scope.partition(".")[0])


def _with_shape(group: str, keys: set[str]) -> set[str]:
    return keys | set(SHAPE) if group == "model" and "preset" in keys else keys


def without_copies(curves: list[Curve], path: str, source: str) -> list[Curve]:
    """Keep once, with no value for the axis, each sub-task curve that the axis does not change."""
    along: dict[tuple[Any, ...], list[Curve]] = {}
    for curve in curves:
        others = tuple((name, value) for name, value in curve.axes.items() if name != path)
        along.setdefault((curve.task, curve.arm, others), []).append(curve)
    values = {curve.axes[path] for curve in curves}
    kept: dict[Curve, Curve] = {}
    for line in along.values():
        template, group = line[0].template, path.partition(".")[0]
        # Another architecture drops LLaMA's keys and another class's `args`, and `args.lr` replaces the rate.
        drops_keys = template.own_classes or template.model.architecture != "llama"
        if (
            drops_keys
            and line[0].role != SUBTASK
            and group in ("model", "train")
            and len({c.template.id for c in line}) < len(line)
        ):
            raise InputError(
                f"{source}: axes.{path}: does not change arm {line[0].arm}, whose rows it would mislabel. "
                f"Sweep it in the arms that it is for, as `arms.NAME.{path}`."
            )
        if (
            line[0].role == SUBTASK
            and len(line) == len(values) > 1
            and len({c.template.id for c in line}) == 1
        ):
            del line[0].axes[path]
            kept |= dict.fromkeys(line, line[0])
    for curve in curves:
        curve.subtasks = [kept.get(subtask, subtask) for subtask in curve.subtasks]
    return [curve for curve in curves if kept.get(curve, curve) is curve]
