"""Everything that decides one run's result, and the id that follows from it."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import SerializerFunctionWrapHandler, field_serializer

from complab.config.model import ModelSettings
from complab.config.named_tests import EvalSubset, NamedTest
from complab.config.own_class import pin_class
from complab.config.settings import (
    ClimberSettings,
    ComposerSettings,
    Curriculum,
    DataSettings,
    Format,
    Level,
    SelfTrainingSettings,
    TrainSettings,
)
from complab.errors import InputError
from complab.inputs.fields import Settings
from complab.tasks.base import Task
from complab.tasks.combinations import Combination, HeldOut
from complab.tasks.custom import Loaded, Origin, load_family


@dataclass(frozen=True)
class Learner:
    """One way to learn a task. `module` implements it, and is imported only where it trains."""

    module: str
    keys: frozenset[str]
    """The learner-specific keys of an arm that apply to this learner."""
    has_network: bool = False
    """Whether its own runs train a network. The composer's leave that to their first stage."""

    @property
    def takes_model(self) -> bool:
        return "model" in self.keys


_NETWORK_KEYS = frozenset(
    {"model", "train", "subtasks", "data.tokenizer", "data.validation_size", "data.relabel"}
)
_TRAINING_KEYS = {"curriculum", "self_training", "start_from", "format", "order"}
LEARNERS = {
    "transformer": Learner("complab.network", _NETWORK_KEYS | _TRAINING_KEYS, has_network=True),
    "climber": Learner("complab.climber.learner", frozenset({"climber"})),
    "composer": Learner("complab.composer.learner", _NETWORK_KEYS | {"composer"}),
}


def unused_by(learner: Learner) -> frozenset[str]:
    """The keys of an arm that apply only to other learners."""
    return frozenset(key for other in LEARNERS.values() for key in other.keys) - learner.keys


class Source(Settings):
    """One task's part in a run's training data."""

    task: str
    version: int | str
    sizes: dict[str, Any]
    """The sizes that differ from the task's defaults, as JSON values."""
    budget: int
    weight: float = 1.0
    format: Format = "direct"
    digest: str = ""
    """A digest of a few samples that the task gave when the run was planned."""
    revised: bool = False
    """Whether `digest` is part of the id, which it is only in some runs stored by version 0.2."""

    @classmethod
    def of(cls, family: Loaded, task: Task, budget: int, weight: float = 1.0) -> "Source":
        sizes = task.model_dump(mode="json", exclude_defaults=True)
        return cls(task=task.name, version=family.version(task), sizes=sizes, budget=budget, weight=weight)

    def built(self, family: Loaded) -> Task:
        kind = family.family.tasks.get(self.task)
        if kind is None or not self.sizes.keys() <= kind.model_fields.keys():
            raise self.edited()
        return kind(**self.sizes)

    def edited(self) -> InputError:
        return InputError(
            f"task {self.task} has been edited since this run was planned. "
            "Restore it, or run the experiment again."
        )


class RunSpec(Settings):
    """One run: its tasks, budgets, seed and settings. It is stored as `config.json`."""

    family: Origin
    """Where to find the tasks. The id hashes their names and versions instead."""
    sources: tuple[Source, ...]
    """The task that is measured, then any that are mixed in."""
    seed: int
    learner: Literal["transformer", "climber", "composer"] = "transformer"
    mixing: Literal["tasks", "samples"] = "tasks"
    goal: Literal["first", "all"] = "first"
    """The sources whose validation accuracy stops the run and chooses its checkpoint."""
    curriculum: Curriculum | None = None
    self_training: SelfTrainingSettings | None = None
    start_from: "RunSpec | None" = None
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()
    climber: ClimberSettings = ClimberSettings()
    composer: ComposerSettings = ComposerSettings()
    held_out: tuple[Combination, ...] = ()
    """The combinations that no training, validation or usual test problem has."""
    tests: tuple[NamedTest, ...] = ()
    """The named test sets to score after training. They change nothing else, so the id leaves them out."""
    stored_as: str = ""
    """The run's id, where its sweep's folder stores it under another than its settings give."""
    continues: str = ""
    """The id of a run with a lower `max_steps` whose first cycles this run takes over. They are the same."""

    @field_serializer("train", mode="wrap")
    def _store_resolved_train(self, _: TrainSettings, serialize: SerializerFunctionWrapHandler) -> Any:
        """A stored run keeps its numbers, and so its id, if the formulas of `auto` change."""
        return serialize(self.resolved_train)

    @cached_property
    def id(self) -> str:
        if self.stored_as:
            return self.stored_as
        return hashlib.sha256(json.dumps(self.identity(), sort_keys=True).encode()).hexdigest()[:16]

    def identity(self) -> dict[str, Any]:
        """The settings that the id hashes: those that can change the result and are not at their default."""
        ignored: dict[str, Any] = dict.fromkeys(
            ("family", "start_from", "tests", "stored_as", "continues"), True
        )
        ignored["sources"] = {n: {"digest"} for n, source in enumerate(self.sources) if not source.revised}
        values = self.model_dump(mode="json", exclude_defaults=True, exclude=ignored)
        values |= {
            "model": self.model.identity(self.sources[0].format != "direct" or self.learner == "composer"),
            "train": self.resolved_train.identity(),
        }
        if self.start_from:
            values["start_from"] = self.start_from.id
        # A group whose only change was an ignored setting must hash like an untouched one.
        return {key: value for key, value in values.items() if value != {}}

    @property
    def learning(self) -> Learner:
        return LEARNERS[self.learner]

    @property
    def own_classes(self) -> list[str]:
        """The pinned references of the user's model, optimiser, callbacks and loggers, in that order."""
        return [pinned for pinned in (self.model.class_, *self.train.own_classes) if pinned]

    @property
    def budget(self) -> int:
        return self.sources[0].budget

    @property
    def resolved_train(self) -> TrainSettings:
        """`train` with a number for each `auto` that follows the budget. A curve's template has no budget."""
        return self.train.at_budget(sum(each.budget for each in self.sources)) if self.budget else self.train

    @property
    def stages(self) -> list["RunSpec"]:
        """The run itself, then the one that it starts from."""
        return [self, self.start_from] if self.start_from else [self]

    @property
    def samples_digest(self) -> str:
        """A digest of the samples that all the run's tasks gave when it was planned."""
        digests = " ".join(source.digest for stage in self.stages for source in stage.sources)
        return hashlib.sha256(digests.encode()).hexdigest()[:12]

    @property
    def subsets(self) -> dict[str, EvalSubset]:
        """The eval subsets of all the run's named test sets, by key."""
        return {subset.key: subset for test in self.tests for subset in test.subsets}

    @property
    def withheld(self) -> HeldOut | None:
        """The filter that finds the problems with a `held_out` combination."""
        if not self.held_out:
            return None
        return HeldOut(frozenset(self.held_out), load_family(self.family).family.composed)

    @property
    def goal_tasks(self) -> list[str]:
        return [source.task for source in (self.sources if self.goal == "all" else self.sources[:1])]

    @property
    def weights(self) -> list[float]:
        """Each source's share of a batch, up to a factor."""
        return [source.weight * (source.budget if self.mixing == "samples" else 1) for source in self.sources]

    @cached_property
    def ensemble_key(self) -> str | None:
        """A key that runs share if they can train as one ensemble. None for a run that must train alone."""
        plain = self.model.kind.ensembles and not self.train.own_classes and not self.self_training
        if not (self.learning.has_network and plain) or self.sources[0].format == "pencil":
            return None
        # Decaying the other weights takes one more parameter group.
        shape = json.dumps([self.model.identity(), self.train.other_weight_decay > 0])
        return shape + self.train.model_dump_json(include={"batch_size", "optimizer", "precision"})

    def tasks(self) -> list[Task]:
        """Each source's task at its sizes. A task that has been edited since planning is refused."""
        loaded = load_family(self.family)
        tasks = [source.built(loaded) for source in self.sources]
        for task, source in zip(tasks, self.sources, strict=True):
            if loaded.version(task) != source.version:
                raise source.edited()
        return tasks

    def levels(self) -> list[Level]:
        """The curriculum's levels, easiest first. Without a curriculum there is one."""
        task = self.tasks()[0]
        return self.curriculum.levels(task, self.budget) if self.curriculum else [Level(task, self.budget)]

    def on_current_code(self) -> "RunSpec":
        """The same run with its tasks and model as they are now: another run, if one has been edited."""
        loaded = load_family(self.family)
        sources = tuple(
            source.model_copy(update={"version": loaded.version(source.built(loaded))})
            for source in self.sources
        )
        pinned = self.model.class_ and pin_class(self.model.class_, Path(), "model.class")
        model = self.model.model_copy(update={"class_": pinned})
        return self.changed(
            sources=sources, model=model, start_from=self.start_from and self.start_from.on_current_code()
        )

    def changed(self, **changes: Any) -> "RunSpec":
        # model_copy would carry the cached id over.
        return RunSpec(**{**{name: getattr(self, name) for name in RunSpec.model_fields}, **changes})

    def format_of(self, task: Task) -> Format:
        """The format of `task` in the last stage that trains on it."""
        return next(own.format for stage in self.stages for own in stage.sources if own.task == task.name)

    def with_format(self, form: Format) -> "RunSpec":
        return self.changed(sources=(self.sources[0].model_copy(update={"format": form}), *self.sources[1:]))

    def with_budget(self, budget: int, seed: int) -> "RunSpec":
        measured = self.sources[0].model_copy(update={"budget": budget})
        return self.changed(sources=(measured, *self.sources[1:]), seed=seed)
