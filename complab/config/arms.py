"""From an experiment's arms to their curves. A curve is one task in one arm, trained at many budgets."""

from collections.abc import Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from complab.config.experiment import (
    ALL_ROWS,
    ALL_SUBTASKS,
    EACH,
    NEEDED,
    Arm,
    Experiment,
    Layer,
    Search,
    SubtaskMix,
    Sweep,
)
from complab.config.layers import check_layer, merged_groups, merged_task, with_heads_of
from complab.config.learners import LEARNERS, unused_by
from complab.config.run import RunSpec, Source
from complab.config.settings import ClimberSettings, DataSettings, Format
from complab.errors import InputError, excerpt, suggest
from complab.inputs.fields import validated
from complab.tables.columns import BASELINE_ARM, COMPOSED, SUBTASK, spelling_key
from complab.tasks.custom import Origin, load_family
from complab.tasks.family_files import FamilyFiles
from complab.tasks.fixed import Fixed, is_all_training
from complab.tasks.from_files import for_tokenizer

UNKNOWN_BUDGET = 0


@dataclass(eq=False)
class Curve:
    family: str
    role: str
    arm: str
    template: RunSpec
    """Its runs, but for budget and seed. A budget that is not known yet is UNKNOWN_BUDGET here."""
    budgets: tuple[int, ...]
    search: Search | None
    seeds: tuple[int, ...]
    axes: dict[str, Any] = field(default_factory=dict)
    subtasks: list["Curve"] = field(default_factory=list)
    """The curves that a composed one is judged against, and that measure its `needed` budgets."""

    @property
    def task(self) -> str:
        return self.template.sources[0].task

    @property
    def label(self) -> str:
        return ", ".join(
            [f"task {self.task}", f"arm {self.arm}", *(f"{k}={v}" for k, v in self.axes.items())]
        )

    @property
    def needs(self) -> list["Curve"]:
        stage = self.template.start_from
        mixed = [*self.template.sources[1:], *(stage.sources if stage and stage.goal == "all" else ())]
        unknown = {source.task for source in mixed if source.budget == UNKNOWN_BUDGET}
        return [curve for curve in self.subtasks if curve.task in unknown]

    def spec(self, budget: int, seed: int, stage_seed: int, needed: dict[str, int]) -> RunSpec:
        def filled(spec: RunSpec, **changes: Any) -> RunSpec:
            sources = [
                s if s.budget else s.model_copy(update={"budget": needed[s.task]}) for s in spec.sources
            ]
            return spec.changed(sources=tuple(sources), **changes)

        spec = self.template.with_budget(budget, seed)
        if (stage := spec.start_from) and stage.goal == "first" and stage.budget == UNKNOWN_BUDGET:
            return filled(spec, start_from=stage.with_budget(budget, seed))
        if spec.start_from:
            return filled(spec, start_from=filled(spec.start_from, seed=stage_seed))
        return filled(spec) if needed else spec


DEFAULT_SEEDS = (0, 1, 2)


def check_distinct(names: list[str], place: str) -> None:
    """A results table cannot tell apart names that differ only in case or spaces."""
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(spelling_key(name), name)) != name:
            raise InputError(f"{place}: {excerpt(name)} is nearly the same as {excerpt(other)}. Rename it.")


class CurveBuilder:
    """The curves of an experiment without axes."""

    def __init__(self, experiment: Experiment, origin: Origin, source: str, folder: Path) -> None:
        self.experiment, self.origin, self.source, self.folder = experiment, origin, source, folder
        try:
            self.family = load_family(origin).family
        except InputError as error:
            raise InputError(f"{source}: family: {error}") from None
        self._check_layers()

    def curves(self) -> list[Curve]:
        """Sub-tasks first."""
        arms = {
            name: arm
            for name, listed in self.experiment.arms.items()
            for name, arm in self._expand(name, listed)
        }
        if not arms:
            raise InputError(f"{self.source}: arms: there are none. Add one, such as `{BASELINE_ARM}: {{}}`.")
        check_distinct([BASELINE_ARM, *arms], f"{self.source}: arms")
        measured = [self._measured(name, arm) for name, arm in arms.items()]
        if not self.experiment.measure_subtasks:
            self._check_nothing_is_needed(arms)
            return measured
        composed = [curve for curve in measured if curve.role == COMPOSED]
        wanted = [
            task.name for task in self.family.subtasks if composed or task.name in {c.task for c in measured}
        ]
        alone = self._baseline(BASELINE_ARM, arms.get(BASELINE_ARM, Arm()), wanted)
        baselines = list(alone)
        for curve in composed:
            curve.subtasks = alone
            if curve.arm != BASELINE_ARM and self._has_own_baseline(curve.arm, arms[curve.arm], alone):
                curve.subtasks = self._baseline(curve.arm, arms[curve.arm], wanted)
                baselines += curve.subtasks
        return baselines + measured

    def _measured(self, name: str, arm: Arm) -> Curve:
        task = self._task_name(arm.task or self.family.composed.name, f"arms.{name}.task")
        if name == BASELINE_ARM and task != self.family.composed.name:
            raise InputError(f"{self.source}: arms.{name}.task: `{name}` is the baseline. Rename the arm.")
        template = self._in_levels(self._template(name, task, arm), name, arm)
        return self._curve(name, task, self._self_trained(template, name, arm), arm)

    def _check_nothing_is_needed(self, arms: dict[str, Arm]) -> None:
        for name, arm in arms.items():
            if any(share.budget == NEEDED for share in self._shares(name, arm).values()):
                raise InputError(
                    f"{self.source}: arms.{name}.subtasks: `{NEEDED}` has to be measured. "
                    "Give a budget, or remove `measure_subtasks: false`."
                )

    def _check_layers(self) -> None:
        everything = list(self.family.tasks.values())
        check_layer(self.experiment, everything, self.source, "")
        for name, layer in self.experiment.tasks.items():
            check_layer(
                layer, [self.family.tasks[self._task_name(name, "tasks")]], self.source, f"tasks.{name}."
            )
        for name, arm in self.experiment.arms.items():
            check_layer(arm, everything, self.source, f"arms.{name}.")
            if stage := arm.start_from:
                own = Layer(data=stage.data, train=stage.train)
                check_layer(own, everything, self.source, f"arms.{name}.start_from.")

    def _task_name(self, name: str, place: str, among: list[str] | None = None) -> str:
        known = list(self.family.tasks) if among is None else among
        if name not in known:
            kind = "task" if among is None else "sub-task"
            raise InputError(
                f"{self.source}: {place}: family {self.family.name} has no {kind} {excerpt(name)}. "
                + suggest(name, known)
            )
        return name

    def _expand(self, name: str, arm: Arm) -> list[tuple[str, Arm]]:
        self._check_arm(name, arm)
        if arm.leave_out != (EACH,):
            return [(name, arm)]
        return [
            (f"{name} without {task}", arm.model_copy(update={"leave_out": (task,)}))
            for task in self._shares(name, arm.model_copy(update={"leave_out": ()}))
        ]

    def _check_arm(self, name: str, arm: Arm) -> None:
        """Refuse settings that would have no effect, since the arm's label would then mislead."""
        given = {key for key in arm.model_fields_set if getattr(arm, key) != Arm.model_fields[key].default}
        given |= {f"data.{key}" for key in arm.data}
        rules: list[tuple[bool, Set[str], str]] = [
            (not self.family.subtasks, {"subtasks"}, f"family {self.family.name} has no sub-tasks"),
            (not arm.subtasks, {"leave_out", "mixing", "order"}, "it needs `subtasks`"),
            (True, unused_by(LEARNERS[arm.learner]), f"the {arm.learner} has no use for it"),
            (bool(arm.start_from), {"curriculum"}, "`start_from` gives the arm its first samples already"),
            (arm.order != "together", {"start_from"}, "`order` gives the arm a first stage already"),
            (
                arm.task not in (None, self.family.composed.name),
                {"subtasks", "baseline"},
                "`task` is a sub-task",
            ),
        ]
        for applies, keys, reason in rules:
            if applies and given & keys:
                raise InputError(
                    f"{self.source}: arms.{name}.{min(given & keys)}: {reason}. Remove it, or change the arm."
                )

    def _layers(self, task: str, *more: Layer) -> list[Layer]:
        return [self.experiment, self.experiment.tasks.get(task, Sweep()), *more]

    def _origin(self, task: str, arm: Layer, where: str) -> Origin:
        """The tokenizer decides which rows of data files are one problem."""
        if not isinstance(self.origin, FamilyFiles):
            return self.origin
        groups = merged_groups(
            self.experiment.scale, self._layers(task, arm), where, self.folder, self.experiment.target
        )
        return for_tokenizer(self.origin, groups["data"].tokenizer)

    def _budget(self, origin: Origin, task: str, given: int | str | None) -> int:
        if given != ALL_ROWS:
            return given if isinstance(given, int) else UNKNOWN_BUDGET
        if not issubclass(kind := load_family(origin).family.tasks[task], Fixed):
            raise InputError(
                f"{self.source}: the budget `{ALL_ROWS}` is for data files, and task {task} is generated. "
                "Give a number."
            )
        return max(1, kind.supply["train"])

    def _source(
        self, origin: Origin, task: str, arm: Layer, where: str, budget: int | str | None, weight: float = 1.0
    ) -> Source:
        loaded = load_family(origin)
        sized = merged_task(loaded.family.tasks[task], self.experiment.scale, self._layers(task, arm), where)
        return Source.of(loaded, sized, self._budget(origin, task, budget), weight)

    def _plain(self, name: str, task: str, arm: Layer, budget: int | str | None = None) -> RunSpec:
        """A transformer on `task` alone."""
        where = self.source if name == BASELINE_ARM else f"{self.source}, arm {name}"
        origin = self._origin(task, arm, where)
        # A benchmark is tested on all of its test split, unless the experiment sets a size.
        kind = load_family(origin).family.tasks[task]
        tested = kind.supply["test"] if issubclass(kind, Fixed) and kind.is_benchmark else 0
        whole = Layer(data={"test_size": tested} if tested else {})
        groups = merged_groups(
            self.experiment.scale,
            [whole, *self._layers(task, arm)],
            where,
            self.folder,
            self.experiment.target,
        )
        spec = RunSpec(
            family=origin, sources=(self._source(origin, task, arm, where, budget),), seed=0, **groups
        )
        stop_at, target = spec.train.stop_at, max(self.experiment.target, spec.train.target or 0)
        if stop_at is not None and stop_at <= target and stop_at < 1:
            raise InputError(
                f"{where}: train.stop_at: runs would stop at {stop_at}, which leaves them short of the "
                f"target {target} on test data. Raise `train.stop_at`, or set it to null."
            )
        return spec.changed(model=with_heads_of(spec.tasks()[0], self.family, spec.model, where))

    def _template(self, name: str, task: str, arm: Arm) -> RunSpec:
        spec = self._plain(name, task, arm)
        if not (learner := LEARNERS[arm.learner]).has_network:
            unused = {key.removeprefix("data.") for key in unused_by(learner)}
            return RunSpec(
                family=spec.family,
                sources=spec.sources,
                seed=0,
                learner=arm.learner,
                data=DataSettings(**spec.data.model_dump(exclude=unused)),
                climber=validated(ClimberSettings, arm.climber, self.source, f"arms.{name}.climber"),
            )
        if stage := arm.start_from:
            first = self._task_name(stage.task, f"arms.{name}.start_from.task")
            if first == task and stage.budget:
                raise InputError(
                    f"{self.source}: arms.{name}.start_from.budget: N* would leave out these samples. "
                    "Remove it, so that both stages train on the same problems."
                )
            layer = Layer(sizes=arm.sizes, model=arm.model, data=arm.data | stage.data, train=stage.train)
            before = self._plain(name, first, layer, stage.budget)
            spec = spec.changed(start_from=self._in_format(before, stage.format, f"arms.{name}.start_from"))
        spec = self._in_format(spec, arm.format, f"arms.{name}")
        mixed = tuple(
            self._source(spec.family, sub, arm, self.source, share.budget, share.weight)
            for sub, share in self._shares(name, arm).items()
        )
        if not mixed:
            return spec
        if arm.order != "together":
            headless = spec.model.model_copy(update={"aux_heads": {}})
            spec = spec.changed(
                start_from=spec.changed(sources=mixed, mixing=arm.mixing, goal="all", model=headless)
            )
        if arm.order == "subtasks-first":
            return spec
        return spec.changed(sources=(*spec.sources, *mixed), mixing=arm.mixing)

    def _in_levels(self, spec: RunSpec, name: str, arm: Arm) -> RunSpec:
        if not (curriculum := arm.curriculum):
            return spec
        place = f"{self.source}: arms.{name}.curriculum"
        try:
            easier = curriculum.easier(spec.tasks()[0])
        except InputError as error:
            raise InputError(f"{place}: {error}") from None
        if not easier:
            return spec  # at the first value of an axis, a curriculum is direct training
        if (wait := len(easier) * curriculum.steps) >= spec.train.limit:
            raise InputError(
                f"{place}.steps: the task's own problems would join at step {wait:,}, after the run's end. "
                "Lower it."
            )
        return spec.changed(curriculum=curriculum)

    def _self_trained(self, spec: RunSpec, name: str, arm: Arm) -> RunSpec:
        if arm.self_training and arm.format == "direct":
            raise InputError(
                f"{self.source}: arms.{name}.self_training: a right direct answer is only a copy. "
                "Add `format: scratchpad`."
            )
        return spec.changed(self_training=arm.self_training)

    def _in_format(self, spec: RunSpec, form: Format, place: str) -> RunSpec:
        if form != "direct" and not (task := spec.tasks()[0]).has_steps():
            raise InputError(f"{self.source}: {place}.format: task {task.name} has no steps. Use `direct`.")
        if form != "direct" and spec.model.aux_heads:
            raise InputError(
                f"{self.source}: {place}.format: auxiliary heads need `direct`. Remove one of them."
            )
        if form not in (kind := spec.model.kind).formats:
            raise InputError(
                f"{self.source}: {place}.format: {kind.label} cannot use `{form}`. Use `scratchpad`."
            )
        return spec.with_format(form)

    def _shares(self, name: str, arm: Arm) -> dict[str, SubtaskMix]:
        """The sub-tasks that an arm mixes in, in the family's order."""
        known = [task.name for task in self.family.subtasks]
        listed = dict(arm.subtasks or {})
        every = listed.pop(ALL_SUBTASKS, None)
        for task in listed:
            self._task_name(task, f"arms.{name}.subtasks", known)
        for task in arm.leave_out:
            self._task_name(task, f"arms.{name}.leave_out", known)
            if not listed.get(task, every):
                raise InputError(f"{self.source}: arms.{name}.leave_out: {task} is not mixed in. Remove it.")
        return {
            task: share for task in known if (share := listed.get(task, every)) and task not in arm.leave_out
        }

    def _baseline(self, name: str, arm: Arm, tasks: list[str]) -> list[Curve]:
        """Each sub-task alone, with the arm's learner and settings."""
        bare = Arm(
            learner=arm.learner, climber=arm.climber, **{key: getattr(arm, key) for key in Layer.model_fields}
        )
        # Budgets that suit a transformer say nothing of the climber, so its sub-tasks share its own.
        sweep = bare if LEARNERS[arm.learner].has_network else arm
        return [self._curve(name, task, self._template(name, task, bare), sweep) for task in tasks]

    def _has_own_baseline(self, name: str, arm: Arm, alone: list[Curve]) -> bool:
        if arm.baseline:
            return arm.baseline == "own"
        own = [self._plain(name, curve.task, arm) for curve in alone]
        if not LEARNERS[arm.learner].has_network:
            return [spec.sources for spec in own] != [curve.template.sources for curve in alone]
        return [spec.id for spec in own] != [curve.template.id for curve in alone]

    def _curve(self, name: str, task: str, template: RunSpec, arm: Arm) -> Curve:
        if is_all_training(template.tasks()[0]):
            raise InputError(
                f"{self.source}: task {task} has only training rows, so it can be mixed in but not measured. "
                "Set `measure_subtasks: false`, or give it test rows."
            )
        layers = [arm, self.experiment.tasks.get(task, Sweep()), self.experiment]
        sweep = next((layer for layer in layers if layer.budgets or layer.search), None)
        if sweep is None:
            raise InputError(
                f"{self.source}: budgets: task {task} in arm {name} has none. "
                "Add `budgets: [500, 2k, 8k]` or `search: {low: 100, high: 64k}`."
            )
        seeds = next((layer.seeds for layer in layers if layer.seeds), DEFAULT_SEEDS)
        role = COMPOSED if task == self.family.composed.name else SUBTASK
        budgets = sorted({self._budget(template.family, task, budget) for budget in sweep.budgets or ()})
        return Curve(self.family.name, role, name, template, tuple(budgets), sweep.search, seeds)
