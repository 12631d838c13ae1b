"""Everything that decides one run's result, and the id that follows from it."""

import hashlib
import json
from functools import cached_property
from typing import Any, Literal

from complab.config.settings import DataSettings, ModelSettings, TrainSettings
from complab.fields import Settings
from complab.tasks.base import Task
from complab.tasks.registry import find_family


class Source(Settings):
    """One task's part in a run's training data."""

    task: str
    version: int | str
    sizes: dict[str, Any]
    """Those that differ from the task's defaults, as JSON values."""
    budget: int

    @classmethod
    def of(cls, task: Task, budget: int) -> "Source":
        sizes = task.model_dump(mode="json", exclude_defaults=True)
        return cls(task=task.name, version=task.version, sizes=sizes, budget=budget)


class RunSpec(Settings):
    family: str
    sources: tuple[Source, ...]
    """The task that is measured, then any that are mixed in."""
    seed: int
    mixing: Literal["tasks", "samples"] = "tasks"
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    train: TrainSettings = TrainSettings()

    @cached_property
    def id(self) -> str:
        values = self.model_dump(mode="json", exclude_defaults=True, exclude={"model": {"context"}})
        # A group whose only change was an excluded setting must hash like an untouched one.
        canonical = json.dumps({key: value for key, value in values.items() if value != {}}, sort_keys=True)
        return hashlib.sha256(canonical.encode()).hexdigest()[:16]

    @property
    def budget(self) -> int:
        return self.sources[0].budget

    def tasks(self) -> list[Task]:
        family = find_family(self.family)
        return [family.tasks[source.task](**source.sizes) for source in self.sources]

    def changed(self, **changes: Any) -> "RunSpec":
        # model_copy would carry the cached id over.
        return RunSpec(**{**{name: getattr(self, name) for name in RunSpec.model_fields}, **changes})
