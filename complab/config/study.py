"""Expanding an experiment along its axes into a study: all the curves that it asks for."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

from complab.config.arms import Curve, CurveBuilder, check_distinct
from complab.config.document import Document
from complab.config.experiment import Experiment, Layer
from complab.config.presets import SHAPE
from complab.config.testing import TestPlanner
from complab.errors import InputError, excerpt, located
from complab.inputs.counts import parse_count
from complab.inputs.fields import validated
from complab.inputs.user_code import forget_files
from complab.tables.columns import SUBTASK
from complab.tasks.combinations import census
from complab.tasks.custom import Origin, anchored

MAX_RUNS = 100_000
MAX_AXIS_POINTS = 1000
_GROUPS = Layer.model_fields.keys()
_NOT_AXES = {
    *("family", "name", "target", "constant", "axes", "measure_subtasks", "format_version"),
    *("budgets", "search", "seeds", "loggers"),
}


@dataclass(frozen=True)
class Study:
    """A checked experiment, as the curves that it asks for."""

    name: str
    source: str
    config: str
    """The experiment as YAML, with command-line settings applied."""
    target: float
    constant: int
    curves: list[Curve]

    def notes(self) -> list[str]:
        """What a user should know before the study runs."""
        facts = (
            fact for curve in self.curves for test in curve.template.tests for fact in test.facts.items()
        )
        return [
            f"Test set {column.partition('.')[2]} holds out {text}. That changes the training data, so runs "
            "with other combinations held out, or none, are not reused."
            for column, text in dict.fromkeys(facts)
            if column.startswith("held_out.")
        ]


def expand(document: Document) -> Study:
    """Check an experiment, and build its curves at each point of its axes."""
    experiment = validated(Experiment, document.values, document.source)
    origin = anchored(experiment.family, document.folder)
    forget_files()
    census.cache_clear()  # a notebook may have reloaded a task since the last sweep
    with located(document.source):
        _check_axes(experiment)
    points = [
        dict(zip(experiment.axes, each, strict=True)) for each in itertools.product(*experiment.axes.values())
    ]
    curves = [curve for point in points for curve in _curves_at(point, document, origin)]
    with located(document.source):
        _check_curricula(experiment, curves)
        for path in experiment.axes:
            curves = _without_copies(curves, path)
        runs = sum(c.search.max_runs if c.search else len(c.budgets) * len(c.seeds) for c in curves)
        if runs > MAX_RUNS:
            raise InputError(f"{runs:,} runs are over the limit of {MAX_RUNS:,}. Split the experiment.")
    name = experiment.name or document.name
    return Study(name, document.source, document.to_yaml(), experiment.target, experiment.constant, curves)


def _curves_at(point: dict[str, Any], document: Document, origin: Origin) -> list[Curve]:
    """The curves at one value of each axis, with their named test sets."""
    labels = {path: _label(path, value) for path, value in point.items()}
    source = " at ".join(filter(None, [document.source, ", ".join(f"{k}={v}" for k, v in labels.items())]))
    experiment = validated(Experiment, document.with_settings(point).values, source)
    with located(source):
        curves = CurveBuilder(experiment, origin, document.folder).curves()
    tests = TestPlanner(experiment, origin, source, document.folder)
    for curve in curves:
        tests.add_to(curve)
        curve.axes = dict(labels)
    return curves


def _check_curricula(experiment: Experiment, curves: list[Curve]) -> None:
    """Refuse a curriculum that is direct training at every point of the axes: it would mislabel its runs."""
    for name, arm in experiment.arms.items():
        own = [curve for curve in curves if name in (curve.arm, curve.arm.rpartition(" without ")[0])]
        if arm.curriculum and not any(curve.template.curriculum for curve in own):
            raise InputError(
                f"arms.{name}.curriculum: no value of {arm.curriculum.size} is left to start from. "
                "Raise that size, or the low end of its range, above `curriculum.start`."
            )


def _label(path: str, value: Any) -> Any:
    """An axis value as the table shows it: a number wherever it is one."""
    if isinstance(value, list):
        return "-".join(str(_label(path, end)) for end in value) or "none"
    if isinstance(value, str) and not path.endswith(("model", "preset")):
        try:
            return parse_count(value)
        except ValueError:
            return value
    return value if isinstance(value, str | int | float) else str(value)


def _check_axes(experiment: Experiment) -> None:
    """Refuse axes whose labels in the results table would not be true."""
    if math.prod(map(len, experiment.axes.values())) > MAX_AXIS_POINTS:
        raise InputError(f"axes: more than the limit of {MAX_AXIS_POINTS:,} combinations. Use fewer.")
    layers: dict[str, Layer] = {f"arms.{name}": arm for name, arm in experiment.arms.items()}
    layers |= {f"tasks.{name}": layer for name, layer in experiment.tasks.items()}
    for path, values in experiment.axes.items():
        group = path.partition(".")[0]
        # Of a test set, only the combinations change the runs.
        is_only_scored = group == "tests" and not path.endswith(".combinations")
        if is_only_scored or _NOT_AXES & {group, path.rpartition(".")[2]}:
            raise InputError(f"axes.{path}: cannot be an axis. Sweep a size or a setting of the runs.")
        if group in ("arms", "tasks") and not any(path.startswith(f"{name}.") for name in layers):
            raise InputError(f"axes.{path}: names none of the {group}. Add it under `{group}` first.")
        if not values or len({_label(path, value) for value in values}) < len(values):
            raise InputError(f"axes.{path}: {excerpt(list(values))} must list different values, each once.")
        check_distinct([str(_label(path, value)) for value in values], f"axes.{path}")
        _check_in_force(path, values, layers, [other for other in experiment.axes if other != path])


def _check_in_force(path: str, values: tuple[Any, ...], layers: dict[str, Layer], others: list[str]) -> None:
    """Refuse an axis that something else overrides: its rows would carry a value that no run had."""
    scope, group, swept = _reach(path)
    holds_groups = any(isinstance(value, dict) for value in values)
    if group in _GROUPS and holds_groups and not path.endswith("aux_heads"):
        raise InputError(f"axes.{path}: an axis holds single values. Give each setting its own axis.")
    rivals = {f"axes.{other}": _reach(other) for other in others}
    for name, layer in layers.items():
        if group in _GROUPS and _rank(name) > _rank(scope):
            rivals[f"{name}.{group}"] = name, group, _with_shape(group, _keys(getattr(layer, group)))
    for place, (their_scope, their_group, keys) in rivals.items():
        meet = their_scope == scope or _rank(their_scope) != _rank(scope)
        within = {key.partition(".")[0] for key in swept} & {"optimizer"}
        if meet and their_group == group and keys & (swept | within):
            raise InputError(f"axes.{path}: {place} overrides it. Set it in one place only.")


def _reach(path: str) -> tuple[str, str, set[str]]:
    """The task or arm that a path lies in, if any; its group; and the keys there that it sets."""
    parts = path.split(".")
    scope = ".".join(parts[:2]) if parts[0] in ("arms", "tasks") else ""
    group, *keys = parts[2:] if scope else parts
    key = ".".join(keys) if "args" in keys else keys[0] if keys else "preset"
    return scope, group, _with_shape(group, {key})


def _keys(values: dict[str, Any]) -> set[str]:
    """The keys that a group sets. A model's `args` are merged one by one, so each counts as a key."""
    return {*values, *(f"args.{name}" for name in values.get("args") or ())}


def _rank(scope: str) -> int:
    """The precedence of the top level, a task or an arm."""
    return ["", "tasks", "arms"].index(scope.partition(".")[0])


def _with_shape(group: str, keys: set[str]) -> set[str]:
    return keys | set(SHAPE) if group == "model" and "preset" in keys else keys


def _without_copies(curves: list[Curve], path: str) -> list[Curve]:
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
        drops_keys = (
            template.model.class_ or template.train.own_optimizer or template.model.architecture != "llama"
        )
        distinct = len({curve.template.id for curve in line})
        if drops_keys and line[0].role != SUBTASK and group in ("model", "train") and distinct < len(line):
            raise InputError(
                f"axes.{path}: does not change arm {line[0].arm}, whose rows it would mislabel. "
                f"Sweep it in the arms that it is for, as `arms.NAME.{path}`."
            )
        if line[0].role == SUBTASK and len(line) == len(values) > 1 and distinct == 1:
            del line[0].axes[path]
            kept |= dict.fromkeys(line, line[0])
    for curve in curves:
        curve.subtasks = [kept.get(subtask, subtask) for subtask in curve.subtasks]
    return [curve for curve in curves if kept.get(curve, curve) is curve]
