"""From an experiment's `tests` to the named test sets of each curve, and to what its runs hold out."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from complab.config.arms import Curve, check_distinct
from complab.config.experiment import Experiment, Layer, Sweep
from complab.config.layers import check_layer, merged_task
from complab.config.named_tests import EvalSubset, NamedTest, size_label
from complab.config.run import RunSpec
from complab.errors import InputError, excerpt
from complab.inputs.fields import is_span, parse_span
from complab.inputs.user_code import blamed_on
from complab.tables.columns import COMPOSED, HELD_OUT_PREFIX, TRAINED_PREFIX
from complab.tasks.base import Task
from complab.tasks.combinations import MOST_DRAWS, Combination, HeldOut, census, choose, has_combinations
from complab.tasks.custom import Origin, load_family
from complab.tasks.family_files import FileForm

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
        curve.template = spec.changed(tests=tuple(tests)) if tests else spec

    def _combinations(self, given: float | tuple[Combination, ...]) -> list[Combination]:
        """The combinations to hold out, found at the experiment's own sizes so that all arms share them."""
        kind, experiment = self.family.composed, self.experiment
        if not has_combinations(kind):
            raise InputError(
                f"task {kind.name} does not say which parts a problem combines. Give it the class method "
                "`combination(cls, body)`, or use a family that has one, such as `lookup`."
            )
        layers = [experiment, experiment.tasks.get(kind.name, Sweep())]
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
