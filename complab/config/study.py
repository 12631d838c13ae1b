"""Expanding an experiment along its axes into a study: all the curves that it asks for."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from complab.columns import COMPOSED, HELD_OUT_PREFIX, SUBTASK, TRAINED_PREFIX
from complab.config.arms import Curve, CurveBuilder, check_distinct
from complab.config.document import Document
from complab.config.experiment import CurveSettings, Experiment, Layer
from complab.config.layers import check_layer, merged_task
from complab.config.named_tests import EvalSubset, NamedTest, size_label
from complab.config.presets import SHAPE
from complab.config.run import RunSpec
from complab.config.tuning import ROUNDS
from complab.errors import InputError, excerpt, located
from complab.inputs.fields import is_span, parse_count, parse_span, validated
from complab.inputs.user_code import blamed_on, forget_files
from complab.tasks.base import Task
from complab.tasks.combinations import MOST_DRAWS, Combination, HeldOut, census, choose, has_combinations
from complab.tasks.custom import Origin, anchored, load_family
from complab.tasks.family_files import FileForm

MAX_RUNS = 100_000
MAX_AXIS_POINTS = 1000
_GROUPS = Layer.model_fields.keys()
_NOT_AXES = {
    *("family", "name", "target", "constant", "axes", "measure_subtasks", "format_version"),
    *("budgets", "search", "seeds", "loggers", "compare_to", "log_tests"),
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
    compare_to: str | None = None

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
        if experiment.log_tests and not any(test.logged for c in curves for test in c.template.tests):
            raise InputError("log_tests: no network has a named test set. Add one under `tests`.")
        for path in experiment.axes:
            curves = _without_copies(curves, path)
        runs = sum(c.search.max_runs if c.search else len(c.budgets) * len(c.seeds) for c in curves)
        runs += ROUNDS * sum(len(curve.candidates) for curve in curves)
        if runs > MAX_RUNS:
            raise InputError(f"{runs:,} runs are over the limit of {MAX_RUNS:,}. Split the experiment.")
    name = experiment.name or document.name
    target, constant = experiment.target, experiment.constant
    return Study(name, document.source, document.to_yaml(), target, constant, curves, experiment.compare_to)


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
        if _reach(path)[1] == "tune":
            raise InputError(f"axes.{path}: cannot be an axis. Give each way of tuning an arm.")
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


MAX_VALUES, MAX_SUBSETS = 100, 1000
_LISTED, _FIRST_FEW = 64, 8


class TestPlanner:
    """Gives each curve of an experiment without axes its named test sets and held-out combinations."""

    def __init__(self, experiment: Experiment, origin: Origin, source: str, folder: Path) -> None:
        self.experiment, self.origin, self.source, self.folder = experiment, origin, source, folder
        self.family = load_family(origin).family
        self.held_out: dict[str, list[Combination]] = {}
        """The held-out combinations of each test set."""
        for name, test in experiment.tests.items():
            check_layer(Layer(sizes=test.sizes), [*self.family.tasks.values()], source, f"tests.{name}.")
        by_combinations = {name: t.combinations for name, t in experiment.tests.items() if t.combinations}
        # Lists come first, so that a share is chosen from what they leave.
        for name in sorted(by_combinations, key=lambda name: isinstance(by_combinations[name], float)):
            with self._blaming(f"tests.{name}.combinations"):
                self.held_out[name] = self._combinations(by_combinations[name])

    def add_to(self, curve: Curve) -> None:
        spec = self._holding_out(curve)
        task, tests = spec.tasks()[0], []
        for name in task.test_sets():
            if name in self.experiment.tests:
                raise InputError(f"{self.source}: tests.{name}: task {task.name} has such a set. Rename it.")
            tests.append(NamedTest(name=name, subsets=(EvalSubset(supplied=name),)))
        for name, test in self.experiment.tests.items():
            with self._blaming(f"tests.{name} ({curve.label})"):
                if test.sizes:
                    tests += _by_sizes(name, test.sizes, spec)
                elif test.combinations:
                    tests += self._by_combinations(name, curve.role, task, spec)
                elif test.file and curve.role == COMPOSED:
                    path = (self.folder / Path(test.file).expanduser()).resolve()
                    form = FileForm(columns=test.columns, pattern=test.pattern)
                    tests.append(NamedTest(name=name, subsets=(EvalSubset(file=str(path), form=form),)))
        check_distinct([test.name for test in tests], f"{self.source}: tests")
        if self.experiment.log_tests and spec.learning.has_network:
            tests = [test.model_copy(update={"logged": True}) for test in tests]
        curve.template = spec.changed(tests=tuple(tests)) if tests else spec

    def _combinations(self, given: float | tuple[Combination, ...]) -> list[Combination]:
        """The combinations to hold out, found at the experiment's own sizes so that all arms share them."""
        kind, experiment = self.family.composed, self.experiment
        if not has_combinations(kind):
            raise InputError(
                f"task {kind.name} does not say which parts a problem combines. Give it the class method "
                "`combination(cls, body)`, or use a family that has one, such as `lookup`."
            )
        layers = [experiment, experiment.tasks.get(kind.name, CurveSettings())]
        task = merged_task(kind, experiment.scale, layers, "")
        if isinstance(given, float):
            return choose(task, given, [c for earlier in self.held_out.values() for c in earlier])
        found = census(task, kind)
        for combination in given:
            if not any(map(HeldOut(frozenset([combination]), kind).covers, found)):
                raise InputError(
                    f"{excerpt(list(combination))} is in none of {found.total():,} problems of task "
                    f"{task.name}, whose combinations are like {excerpt(list(max(found)))}. Correct it."
                )
        return sorted(given)

    def _holding_out(self, curve: Curve) -> RunSpec:
        """A curve's template with the combinations held out. A sub-task that has none keeps its runs."""
        spec = curve.template
        every = tuple(sorted({c for combinations in self.held_out.values() for c in combinations}))
        if not every:
            return spec
        held = HeldOut(frozenset(every), self.family.composed)
        with self._blaming(f"tests.{min(self.held_out)}.combinations ({curve.label})"):
            tasks = [task for stage in spec.stages for task in stage.tasks()]
            if curve.role != COMPOSED and not any(map(held.share_of, tasks)):
                return spec
            if any(stage.data.relabel for stage in spec.stages):
                raise InputError("`data.relabel` could rename a sample into a held-out one. Remove either.")
            for task in tasks:
                if isinstance(task, held.composed) and (lost := held.lost_parts(task)):
                    raise InputError(
                        f"no training problem would have the part {excerpt(min(lost))}. Hold out fewer."
                    )
        stage = spec.start_from and spec.start_from.changed(held_out=every)
        return spec.changed(held_out=every, start_from=stage)

    def _by_combinations(self, name: str, role: str, task: Task, spec: RunSpec) -> list[NamedTest]:
        combinations = self.held_out[name]
        if not HeldOut(frozenset(combinations), self.family.composed).share_of(task):
            if role != COMPOSED:
                return []
            raise InputError(
                f"at this arm's sizes, none of up to {MOST_DRAWS:,} problems has a held-out combination. "
                "Sweep the sizes with `axes`, where each value gets its own."
            )
        listed = [" ".join(combination) for combination in combinations]
        if len(listed) > _LISTED:
            listed = [f"{len(listed):,} combinations: {listed[0]}", *listed[1:_FIRST_FEW], "..."]
        subset = EvalSubset(combinations=tuple(combinations), count=spec.data.test_size)
        return [NamedTest(name=name, subsets=(subset,), facts={HELD_OUT_PREFIX + name: ", ".join(listed)})]

    @contextlib.contextmanager
    def _blaming(self, place: str) -> Iterator[None]:
        try:
            with blamed_on(str(self.origin)):
                yield
        except InputError as error:
            raise InputError(f"{self.source}: {place}: {error}") from None


def _by_sizes(name: str, sizes: dict[str, Any], spec: RunSpec) -> list[NamedTest]:
    """A set with an eval subset for each combination of values. A task without those sizes gets none."""
    task = spec.tasks()[0]
    known = type(task).model_fields
    values = {size: _values(task, size, given) for size, given in sizes.items() if size in known}
    if not values:
        return []
    most = max(map(len, values.values()))
    if most > MAX_VALUES or math.prod(map(len, values.values())) > MAX_SUBSETS:
        raise InputError(
            f"sizes: the limit is {MAX_VALUES} values of a size, and {MAX_SUBSETS:,} combinations of them. "
            "List a few, as in [10, 20, 40]."
        )
    points, possible, refusals = [], list[tuple[str, Any]](), []
    for chosen in itertools.product(*values.values()):
        point = dict(zip(values, chosen, strict=True))
        try:
            points.append(EvalSubset(sizes=point).resized(task).model_dump(mode="json", include=set(point)))
            possible += point.items()
        except InputError as error:
            refusals.append((point, error))
    # Ranges may hold pairs that a task never draws together, such as many hops among few words.
    for point, refusal in refusals:
        if any(value not in possible for value in point.items()):
            raise refusal
    # Enough for each value of each size to be scored on about `test_size` problems.
    count = math.ceil(spec.data.test_size * most / len(points))
    subsets = {(subset := EvalSubset(sizes=point, count=count)).key: subset for point in points}
    # A size that is null follows from another, and has no value of its own to mark in a figure.
    trained = {size: own for size in values if (own := getattr(task, size)) is not None}
    if spec.curriculum and spec.curriculum.size in trained:
        trained[spec.curriculum.size] = spec.curriculum.covered(task)
    facts = {TRAINED_PREFIX + size: size_label(own) for size, own in trained.items()}
    return [NamedTest(name=name, subsets=tuple(subsets.values()), facts=facts)]


def _values(task: Task, size: str, given: Any) -> list[Any]:
    """A range stands for each number in it, as it does in any `sizes`. Any other list is one of values."""
    listed = given if isinstance(given, list) else [given]
    if not listed:
        raise InputError(f"sizes.{size}: the list is empty. Give at least one value.")
    if is_span(type(task), size):
        spans = [given] if len(listed) == 2 and not any(isinstance(end, list) for end in listed) else listed
        try:
            ends = [parse_span(span) for span in spans]
        except ValueError as error:
            raise InputError(f"sizes.{size}: {error}.") from None
        return list(dict.fromkeys(n for low, high in ends for n in range(low, high + 1)))
    is_one_tuple = isinstance(getattr(task, size), tuple) and not isinstance(listed[0], list)
    return [given] if is_one_tuple else listed
