"""A checked experiment with its axes expanded."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

from complab.config.arms import CurveBuilder, check_distinct
from complab.config.curves import Curve
from complab.config.document import Document
from complab.config.experiment import Experiment, Layer
from complab.config.presets import MODELS
from complab.counts import parse_count
from complab.errors import InputError, excerpt
from complab.fields import validated
from complab.table import SUBTASK
from complab.tasks.custom import anchored

MAX_AXIS_POINTS = 1000
MAX_RUNS = 100_000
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


@dataclass(frozen=True)
class Study:
    name: str
    source: str
    config: str
    """The experiment as YAML, with command-line settings applied."""
    target: float
    constant: int
    curves: list[Curve]


def expand(document: Document) -> Study:
    experiment = validated(Experiment, document.values, document.source)
    origin = anchored(experiment.family, document.folder)
    _check_axes(experiment, document.source)
    curves: list[Curve] = []
    for values in itertools.product(*experiment.axes.values()):
        point = dict(zip(experiment.axes, values, strict=True))
        labels = {path: _label(path, value) for path, value in point.items()}
        source = " at ".join(
            filter(None, [document.source, ", ".join(f"{k}={v}" for k, v in labels.items())])
        )
        at_point = (
            validated(Experiment, document.with_settings(point).values, source) if point else experiment
        )
        for curve in CurveBuilder(at_point, origin, source).curves():
            curve.axes = dict(labels)
            curves.append(curve)
    for path in experiment.axes:
        curves = _without_copies(curves, path)
    runs = sum(c.search.max_runs if c.search else len(c.budgets) * len(c.seeds) for c in curves)
    if runs > MAX_RUNS:
        raise InputError(
            f"{document.source}: {runs:,} runs are over the limit of {MAX_RUNS:,}. Split the experiment."
        )
    name = experiment.name or document.name
    return Study(name, document.source, document.to_yaml(), experiment.target, experiment.constant, curves)


def _label(path: str, value: Any) -> Any:
    """An axis value as the table shows it: a number wherever it is one."""
    if isinstance(value, list):
        return "-".join(str(_label(path, end)) for end in value)
    if isinstance(value, str) and not path.endswith(("model", "preset")):
        try:
            return parse_count(value)
        except ValueError:
            return value
    return value if isinstance(value, str | int | float) else str(value)


def _check_axes(experiment: Experiment, source: str) -> None:
    if math.prod(map(len, experiment.axes.values())) > MAX_AXIS_POINTS:
        raise InputError(
            f"{source}: axes: more than the limit of {MAX_AXIS_POINTS:,} combinations. Use fewer."
        )
    layers: dict[str, Layer] = {f"arms.{name}": arm for name, arm in experiment.arms.items()}
    layers |= {f"tasks.{name}": layer for name, layer in experiment.tasks.items()}
    for path, values in experiment.axes.items():
        group, _, key = path.partition(".")
        if _NOT_AXES & {group, path.rpartition(".")[2]}:
            raise InputError(
                f"{source}: axes.{path}: cannot be an axis. Sweep a size or a setting of the runs."
            )
        if group in ("arms", "tasks") and not any(path.startswith(f"{name}.") for name in layers):
            raise InputError(
                f"{source}: axes.{path}: names none of the {group}. Add it under `{group}` first."
            )
        if not values or len({_label(path, value) for value in values}) < len(values):
            raise InputError(
                f"{source}: axes.{path}: {excerpt(list(values))} must list different values, each once."
            )
        check_distinct([str(_label(path, value)) for value in values], f"{source}: axes.{path}")
        swept = _touched(group, {key: None} if key else {"preset": None})
        for name, layer in layers.items():
            # The rows would carry an axis value that their runs never had.
            if group in ("sizes", "data", "model", "train") and swept & _touched(
                group, getattr(layer, group)
            ):
                raise InputError(
                    f"{source}: axes.{path}: {name}.{group} overrides it. Set it in one place only."
                )


def _touched(group: str, values: dict[str, Any]) -> set[str]:
    shape = next(iter(MODELS.values())) if group == "model" and "preset" in values else {}
    return {*values, *shape}


def _without_copies(curves: list[Curve], path: str) -> list[Curve]:
    """Keep once, with no value for the axis, each sub-task curve that the axis does not change."""
    along: dict[tuple[Any, ...], list[Curve]] = {}
    for curve in curves:
        others = tuple((name, value) for name, value in curve.axes.items() if name != path)
        along.setdefault((curve.task, curve.arm, others), []).append(curve)
    values = {curve.axes[path] for curve in curves}
    kept: dict[Curve, Curve] = {}
    for line in along.values():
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
