"""From an experiment's arms to their curves. A curve is one task in one arm, trained at many budgets."""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from complab.columns import BASELINE_ARM, COMPOSED, SUBTASK, spelling_key
from complab.config.experiment import (
    ALL_ROWS,
    ALL_SUBTASKS,
    EACH,
    NEEDED,
    Arm,
    CurveSettings,
    Experiment,
    Layer,
    Search,
    SubtaskMix,
    Tune,
)
from complab.config.layers import check_layer, merged_groups, merged_task, with_heads_of
from complab.config.model import ModelSettings
from complab.config.run import LEARNERS, RunSpec, Source, unused_by
from complab.config.settings import ClimberSettings, ComposerSettings, DataSettings, Format
from complab.config.tuning import Candidate, auto_candidates, listed_candidates, paths_set, with_settings
from complab.errors import InputError, excerpt, located, suggest
from complab.inputs.fields import validated
from complab.tasks.custom import Origin, load_family
from complab.tasks.family_files import FamilyFiles
from complab.tasks.fixed import Fixed, is_all_training
from complab.tasks.from_files import for_tokenizer

UNKNOWN_BUDGET = 0
DEFAULT_SEEDS = (0, 1, 2)


@dataclass(eq=False)
class Curve:
    """One task in one arm, at one point of the axes: the runs behind one N*."""

    family: str
    role: str
    arm: str
    template: RunSpec
    """The curve's runs, but for budget and seed. A budget that is not known yet is UNKNOWN_BUDGET here."""
    budgets: tuple[int, ...]
    search: Search | None
    seeds: tuple[int, ...]
    axes: dict[str, Any] = field(default_factory=dict)
    subtasks: list["Curve"] = field(default_factory=list)
    """The curves that a composed one is judged against, and that measure its `needed` budgets."""
    candidates: list[Candidate] = field(default_factory=list)
    """The settings that tuning chooses from. `template` is without them."""

    def tuned(self, candidate: Candidate | None) -> "Curve":
        return replace(self, template=candidate.applied_to(self.template)) if candidate else self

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
        """The sub-task curves whose N* this one waits for, to fill in its `needed` budgets."""
        stage = self.template.start_from
        mixed = [*self.template.sources[1:], *(stage.sources if stage and stage.goal == "all" else ())]
        unknown = {source.task for source in mixed if source.budget == UNKNOWN_BUDGET}
        return [curve for curve in self.subtasks if curve.task in unknown]

    def spec(self, budget: int, seed: int, stage_seed: int, needed: dict[str, int]) -> RunSpec:
        """The curve's run at one budget and seed. `needed` gives the N* of each curve in `needs`."""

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


def check_distinct(names: list[str], place: str) -> None:
    """Refuse names that differ only in case or spaces, since a results table cannot tell them apart."""
    first: dict[str, str] = {}
    for name in names:
        if (other := first.setdefault(spelling_key(name), name)) != name:
            raise InputError(f"{place}: {excerpt(name)} is nearly the same as {excerpt(other)}. Rename it.")


class CurveBuilder:
    """Builds the curves of an experiment without axes. The caller adds the file's name to its messages."""

    def __init__(self, experiment: Experiment, origin: Origin, folder: Path) -> None:
        self.experiment, self.origin, self.folder = experiment, origin, folder
        with located("family"):
            self.family = load_family(origin).family
        self._check_layers()

    def curves(self) -> list[Curve]:
        """All curves, with the sub-tasks' first."""
        arms = {
            name: arm
            for name, listed in self.experiment.arms.items()
            for name, arm in self._expand(name, listed)
        }
        if not arms:
            raise InputError(f"arms: there are none. Add one, such as `{BASELINE_ARM}: {{}}`.")
        check_distinct([BASELINE_ARM, *arms], "arms")
        if (reference := self.experiment.compare_to) and reference not in arms:
            raise InputError(f"compare_to: there is no arm {excerpt(reference)}. {suggest(reference, arms)}")
        measured = [self._measured(name, arm) for name, arm in arms.items()]
        if not self.experiment.measure_subtasks:
            self._check_nothing_is_needed(arms)
            return measured
        composed = [curve for curve in measured if curve.role == COMPOSED]
        wanted = [
            task.name for task in self.family.subtasks if composed or task.name in {c.task for c in measured}
        ]
        alone = self._baseline(BASELINE_ARM, arms.get(BASELINE_ARM, Arm()), wanted)
        baselines = []
        for curve in composed:
            curve.subtasks = alone
            if curve.arm != BASELINE_ARM and self._has_own_baseline(curve.arm, arms[curve.arm], alone):
                curve.subtasks = self._baseline(curve.arm, arms[curve.arm], wanted)
                baselines += curve.subtasks
        is_judge = any(curve.subtasks is alone for curve in composed)
        compared = {curve.task for curve in measured}
        return [curve for curve in alone if is_judge or curve.task in compared] + baselines + measured

    def _measured(self, name: str, arm: Arm) -> Curve:
        """The curve of the task that an arm measures."""
        task = self._task_name(arm.task or self.family.composed.name, f"arms.{name}.task")
        if name == BASELINE_ARM and task != self.family.composed.name:
            raise InputError(f"arms.{name}.task: `{name}` is the baseline. Rename the arm.")
        return self._curve(name, task, arm, arm)

    def _check_nothing_is_needed(self, arms: dict[str, Arm]) -> None:
        for name, arm in arms.items():
            if any(mix.budget == NEEDED for mix in self._mixture(name, arm).values()):
                raise InputError(
                    f"arms.{name}.subtasks: `{NEEDED}` has to be measured. "
                    "Give a budget, or remove `measure_subtasks: false`."
                )

    def _check_layers(self) -> None:
        tasks = list(self.family.tasks.values())
        check_layer(self.experiment, tasks, "", "")
        for name, layer in self.experiment.tasks.items():
            check_layer(layer, [self.family.tasks[self._task_name(name, "tasks")]], "", f"tasks.{name}.")
        for name, arm in self.experiment.arms.items():
            check_layer(arm, tasks, "", f"arms.{name}.")
            if stage := arm.start_from:
                check_layer(Layer(data=stage.data, train=stage.train), tasks, "", f"arms.{name}.start_from.")

    def _task_name(self, name: str, place: str, among: list[str] | None = None) -> str:
        known = list(self.family.tasks) if among is None else among
        if name not in known:
            kind = "task" if among is None else "sub-task"
            raise InputError(
                f"{place}: family {self.family.name} has no {kind} {excerpt(name)}. " + suggest(name, known)
            )
        return name

    def _expand(self, name: str, arm: Arm) -> list[tuple[str, Arm]]:
        """An arm by name, or with `leave_out: each` one arm for each of its sub-tasks."""
        self._check_arm(name, arm)
        if arm.leave_out != (EACH,):
            return [(name, arm)]
        return [
            (f"{name} without {task}", arm.model_copy(update={"leave_out": (task,)}))
            for task in self._mixture(name, arm.model_copy(update={"leave_out": ()}))
        ]

    def _check_arm(self, name: str, arm: Arm) -> None:
        """Refuse settings that would have no effect, since the arm's label would then mislead."""
        given = {key for key in arm.model_fields_set if getattr(arm, key) != Arm.model_fields[key].default}
        given |= {f"data.{key}" for key in arm.data} | {f"model.{key}" for key in arm.model}
        rules: list[tuple[bool, Set[str], str]] = [
            (not self.family.subtasks, {"subtasks"}, f"family {self.family.name} has no sub-tasks"),
            (not arm.subtasks, {"leave_out", "mixing", "order"}, "it needs `subtasks`"),
            (True, unused_by(LEARNERS[arm.learner]), f"the {arm.learner} has no use for it"),
            (
                not LEARNERS[arm.learner].has_network,
                {"tune"},
                "it chooses settings of a network that learns the task",
            ),
            (arm.learner == "composer", {"task"}, "the composer learns only the composed task"),
            (arm.learner == "composer", {"model.aux_heads"}, "no network learns the composed task"),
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
                raise InputError(f"arms.{name}.{min(given & keys)}: {reason}. Remove it, or change the arm.")

    def _layers(self, task: str, arm: Layer) -> list[Layer]:
        return [self.experiment, self.experiment.tasks.get(task, CurveSettings()), arm]

    def _budget(self, origin: Origin, task: str, given: int | str | None) -> int:
        if given != ALL_ROWS:
            return given if isinstance(given, int) else UNKNOWN_BUDGET
        if not issubclass(kind := load_family(origin).family.tasks[task], Fixed):
            raise InputError(
                f"the budget `{ALL_ROWS}` is for data files, and task {task} is generated. Give a number."
            )
        return max(1, kind.supply["train"])

    def _source(
        self, origin: Origin, task: str, arm: Layer, budget: int | str | None, weight: float = 1.0
    ) -> Source:
        loaded = load_family(origin)
        sized = merged_task(loaded.family.tasks[task], self.experiment.scale, self._layers(task, arm))
        return Source.of(loaded, sized, self._budget(origin, task, budget), weight)

    def _plain(self, name: str, task: str, arm: Layer, budget: int | str | None = None) -> RunSpec:
        """A run that trains the arm's model on `task` alone, with direct answers."""
        experiment, layers, origin = self.experiment, self._layers(task, arm), self.origin
        with located("" if name == BASELINE_ARM else f"arm {name}"):
            groups = merged_groups(experiment.scale, layers, folder=self.folder, target=experiment.target)
            if isinstance(origin, FamilyFiles):  # the tokenizer decides which rows are one problem
                origin = for_tokenizer(origin, groups["data"].tokenizer)
            kind = load_family(origin).family.tasks[task]
            # A benchmark is tested on all of its test split, unless the experiment sets a size.
            whole = kind.supply["test"] if issubclass(kind, Fixed) and kind.is_benchmark else 0
            if whole and not any("test_size" in layer.data for layer in layers):
                groups["data"] = groups["data"].model_copy(update={"test_size": whole})
            spec = RunSpec(
                family=origin, sources=(self._source(origin, task, arm, budget),), seed=0, **groups
            )
            stop_at, target = spec.train.stop_at, max(experiment.target, spec.train.target or 0)
            if stop_at is not None and stop_at <= target and stop_at < 1:
                raise InputError(
                    f"train.stop_at: runs would stop at {stop_at}, which leaves them short of the "
                    f"target {target} on test data. Raise `train.stop_at`, or set it to null."
                )
            return spec.changed(model=with_heads_of(spec.tasks()[0], self.family, spec.model))

    def _template(self, name: str, task: str, arm: Arm) -> RunSpec:
        """An arm's run on `task`, with all that the arm adds to plain training."""
        spec = self._plain(name, task, arm)
        if arm.learner == "composer":
            return self._composer(spec, name, arm)
        if not (learner := LEARNERS[arm.learner]).has_network:
            unused = {key.removeprefix("data.") for key in unused_by(learner)}
            return RunSpec(
                family=spec.family,
                sources=spec.sources,
                seed=0,
                learner=arm.learner,
                data=DataSettings(**spec.data.model_dump(exclude=unused)),
                climber=validated(ClimberSettings, arm.climber, "", f"arms.{name}.climber"),
            )
        spec = spec.changed(start_from=self._first_stage(name, task, arm))
        spec = self._with_subtasks(_in_format(spec, arm.format, f"arms.{name}"), name, arm)
        return _with_self_training(_with_curriculum(spec, name, arm), name, arm)

    def _composer(self, spec: RunSpec, name: str, arm: Arm) -> RunSpec:
        """A search on the task of `spec`, whose model and recipe go to a first stage on the sub-tasks."""
        stage = self._with_subtasks(spec, name, arm.model_copy(update={"order": "subtasks-first"})).start_from
        if not stage:
            fix = "Add `subtasks: 8k`" if self.family.subtasks else "Use a family that has some"
            raise InputError(f"arms.{name}: the composer needs sub-tasks to call. {fix}.")
        if stage.train.target and not any(
            "target" in layer.train for layer in self._layers(spec.sources[0].task, arm)
        ):
            # Errors add up over a program's calls, so passing the experiment's target is not enough.
            target = stage.train.stop_at or stage.train.target
            stage = stage.changed(train=stage.train.model_copy(update={"target": target}))
        return RunSpec(
            family=spec.family,
            sources=spec.sources,
            seed=0,
            learner=arm.learner,
            start_from=stage,
            model=ModelSettings(context=stage.model.context),
            data=spec.data.model_copy(update={"relabel": False}),
            composer=validated(ComposerSettings, arm.composer, "", f"arms.{name}.composer"),
        )

    def _first_stage(self, name: str, task: str, arm: Arm) -> RunSpec | None:
        if not (stage := arm.start_from):
            return None
        place = f"arms.{name}.start_from"
        first = self._task_name(stage.task, f"{place}.task")
        if first == task and stage.budget:
            raise InputError(
                f"{place}.budget: N* would leave out these samples. "
                "Remove it, so that both stages train on the same problems."
            )
        layer = Layer(sizes=arm.sizes, model=arm.model, data=arm.data | stage.data, train=stage.train)
        return _in_format(self._plain(name, first, layer, stage.budget), stage.format, place)

    def _with_subtasks(self, spec: RunSpec, name: str, arm: Arm) -> RunSpec:
        """`spec` with the arm's sub-tasks in its mixture, in a first stage, or in both."""
        mixed = tuple(
            self._source(spec.family, task, arm, mix.budget, mix.weight)
            for task, mix in self._mixture(name, arm).items()
        )
        if not mixed:
            return spec
        if arm.order != "together":
            headless = spec.model.model_copy(update={"aux_heads": {}})
            first = spec.changed(sources=mixed, mixing=arm.mixing, goal="all", model=headless)
            spec = spec.changed(start_from=first)
        if arm.order == "subtasks-first":
            return spec
        return spec.changed(sources=(*spec.sources, *mixed), mixing=arm.mixing)

    def _mixture(self, name: str, arm: Arm) -> dict[str, SubtaskMix]:
        """The sub-tasks that an arm mixes in, in the family's order."""
        known = [task.name for task in self.family.subtasks]
        listed = dict(arm.subtasks or {})
        every = listed.pop(ALL_SUBTASKS, None)
        for task in listed:
            self._task_name(task, f"arms.{name}.subtasks", known)
        for task in arm.leave_out:
            self._task_name(task, f"arms.{name}.leave_out", known)
            if not listed.get(task, every):
                raise InputError(f"arms.{name}.leave_out: {task} is not mixed in. Remove it.")
        return {task: mix for task in known if (mix := listed.get(task, every)) and task not in arm.leave_out}

    def _baseline(self, name: str, arm: Arm, tasks: list[str]) -> list[Curve]:
        """A curve for each sub-task alone, with the arm's learner and settings."""
        bare = Arm(**{key: getattr(arm, key) for key in ("learner", "climber", "tune", *Layer.model_fields)})
        if LEARNERS[arm.learner].takes_model:
            sweep = bare = bare.model_copy(update={"learner": "transformer"})
        else:  # budgets that suit a transformer say nothing of the climber, so its sub-tasks share its own
            sweep = arm
        return [self._curve(name, task, bare, sweep) for task in tasks]

    def _has_own_baseline(self, name: str, arm: Arm, alone: list[Curve]) -> bool:
        """Whether an arm gets its own sub-task runs: by default, if they would differ from `alone`."""
        if arm.baseline:
            return arm.baseline == "own"
        own = [self._plain(name, curve.task, arm) for curve in alone]
        if not LEARNERS[arm.learner].takes_model:
            return [spec.sources for spec in own] != [curve.template.sources for curve in alone]
        baseline = self.experiment.arms.get(BASELINE_ARM, Arm())
        is_tuned_alike = all(self._tune(c.task, arm)[0] == self._tune(c.task, baseline)[0] for c in alone)
        return not is_tuned_alike or [spec.id for spec in own] != [curve.template.id for curve in alone]

    def _tune(self, task: str, arm: Arm) -> tuple[Tune, int]:
        """The innermost `tune`, and the number of its layer."""
        tunes = [self.experiment.tune or {}, self.experiment.tasks.get(task, CurveSettings()).tune, arm.tune]
        return [(tune, number) for number, tune in enumerate(tunes) if tune is not None][-1]

    def _candidates(self, name: str, task: str, arm: Arm, untuned: RunSpec) -> list[Candidate]:
        (tune, number), layers = self._tune(task, arm), self._layers(task, arm)
        if not (tune and untuned.learning.has_network):
            return []
        scopes = ["", f"tasks.{task}.", f"arms.{name.partition(' without ')[0]}."]

        def build(settings: dict[str, Any]) -> RunSpec:
            for axis in (scope + path for scope in scopes for path in settings):
                if axis in self.experiment.axes:
                    raise InputError(f"it varies {axis}, which is an axis. Sweep it or tune it, not both.")
            return self._template(name, task, with_settings(arm, settings, layers))

        with located(f"{scopes[number]}tune"):
            if isinstance(tune, str):
                return auto_candidates(untuned, paths_set(layers), build)
            candidates = listed_candidates(tune, build)
            for scope, layer in list(zip(scopes, layers, strict=True))[number + 1 :]:
                for path in sorted(tune.keys() & paths_set([layer])):
                    raise InputError(f"{path}: {scope}{path} sets it. Remove that, or add `{scope}tune`.")
            return candidates

    def _curve(self, name: str, task: str, trained: Arm, arm: Arm) -> Curve:
        """The curve of `trained`. Its budgets and seeds are `arm`'s, or else the task's or top level's."""
        template = self._template(name, task, trained)
        if is_all_training(template.tasks()[0]):
            raise InputError(
                f"task {task} has only training rows, so it can be mixed in but not measured. "
                "Set `measure_subtasks: false`, or give it test rows."
            )
        layers = [arm, self.experiment.tasks.get(task, CurveSettings()), self.experiment]
        sweep = next((layer for layer in layers if layer.budgets or layer.search), None)
        if sweep is None:
            raise InputError(
                f"budgets: task {task} in arm {name} has none. "
                "Add `budgets: [500, 2k, 8k]` or `search: {low: 100, high: 64k}`."
            )
        seeds = next((layer.seeds for layer in layers if layer.seeds), DEFAULT_SEEDS)
        role = COMPOSED if task == self.family.composed.name else SUBTASK
        budgets = sorted({self._budget(template.family, task, budget) for budget in sweep.budgets or ()})
        curve = Curve(self.family.name, role, name, template, tuple(budgets), sweep.search, seeds)
        curve.candidates = self._candidates(name, task, trained, template)
        return curve


def _in_format(spec: RunSpec, form: Format, place: str) -> RunSpec:
    if form != "direct" and not (task := spec.tasks()[0]).has_steps():
        raise InputError(f"{place}.format: task {task.name} has no steps. Use `direct`.")
    if form != "direct" and spec.model.aux_heads:
        raise InputError(f"{place}.format: auxiliary heads need `direct`. Remove one of them.")
    if form not in (kind := spec.model.kind).formats:
        raise InputError(f"{place}.format: {kind.label} cannot use `{form}`. Use `scratchpad`.")
    return spec.with_format(form)


def _with_curriculum(spec: RunSpec, name: str, arm: Arm) -> RunSpec:
    if not (curriculum := arm.curriculum):
        return spec
    with located(f"arms.{name}.curriculum"):
        easier = curriculum.easier(spec.tasks()[0])
    if not easier:
        return spec  # at the first value of an axis, a curriculum is direct training
    if (wait := len(easier) * curriculum.steps) >= spec.train.limit:
        raise InputError(
            f"arms.{name}.curriculum.steps: the task's own problems would join at step {wait:,}, "
            "after the run's end. Lower it."
        )
    return spec.changed(curriculum=curriculum)


def _with_self_training(spec: RunSpec, name: str, arm: Arm) -> RunSpec:
    if arm.self_training and arm.format == "direct":
        raise InputError(
            f"arms.{name}.self_training: a right direct answer is only a copy. Add `format: scratchpad`."
        )
    return spec.changed(self_training=arm.self_training)
