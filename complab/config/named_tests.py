"""Named test sets as a run stores them, and the columns that they add. They never enter a run's id."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from pydantic import Field

from complab.columns import TEST_PREFIX
from complab.inputs.fields import Settings
from complab.tasks.base import Task
from complab.tasks.combinations import Combination
from complab.tasks.family_files import FileForm
from complab.tasks.registry import sized


class Counts(Settings):
    """One run's counts on one eval subset."""

    problems: int
    right: int
    seen: int
    """How many of the problems the run was trained on."""
    digest: str = ""
    """A digest of the problems and of how they are scored. Version 0.2 stored none."""


class EvalSubset(Settings):
    """Problems of the measured task that are scored together. A set by `sizes` has one for each size."""

    sizes: dict[str, Any] = {}
    """The sizes that replace the task's own."""
    combinations: tuple[Combination, ...] = ()
    """Held-out combinations. If any are given, each problem has one of them."""
    count: int = 0
    """How many problems to draw. None are drawn for a `file`, or for a set that the task has `supplied`."""
    file: str = ""
    form: FileForm = FileForm()
    supplied: str = ""
    digest: str = ""
    """A digest of the problems that the task or the file gave when the run was planned."""

    @property
    def key(self) -> str:
        """The key of the subset's stored counts. It follows the problems, and not their name or place."""
        values = self.model_dump(mode="json", exclude_defaults=True, exclude={"file", "form", "supplied"})
        return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]

    def resized(self, task: Task) -> Task:
        return sized(type(task), "paper", task.model_dump() | self.sizes) if self.sizes else task


class NamedTest(Settings, validate_by_name=True):
    name: str
    subsets: tuple[EvalSubset, ...] = Field(alias="portions")
    facts: dict[str, str] = {}
    """The columns that need no scoring: `trained.SIZE` and `held_out.NAME`."""
    logged: bool = False
    """Whether it is also scored at every validation."""

    @property
    def metric(self) -> str:
        """Its name in `metrics.jsonl`. The digest tells it from a set that had the same name before."""
        keys = " ".join(subset.key for subset in self.subsets)
        return f"test/{self.name}/{hashlib.sha256(keys.encode()).hexdigest()[:6]}"


def size_label(value: object) -> str:
    """A range as `4-5`, and a range of one as its number."""
    return "-".join(map(str, dict.fromkeys(value))) if isinstance(value, list | tuple) else str(value)


def columns_of(
    tests: Sequence[NamedTest], test_counts: Mapping[str, Counts], diverged: bool
) -> dict[str, Any]:
    """The columns that named test sets add to a finished run's row. A half-scored set gets no accuracy."""
    columns: dict[str, Any] = {}
    for test in tests:
        columns |= test.facts
        found = [counts for subset in test.subsets if (counts := test_counts.get(subset.key))]
        scored = len(found) == len(test.subsets)
        within = defaultdict(list)
        for number, subset in enumerate(test.subsets):
            within[TEST_PREFIX + test.name].append(number)
            for size, value in subset.sizes.items():
                within[f"{TEST_PREFIX}{test.name}.{size}={size_label(value)}"].append(number)
        for column, numbers in within.items():
            # Each size counts equally, as it does when a task draws from a range.
            known = scored and all(found[n].problems for n in numbers)
            mean = fmean(found[n].right / found[n].problems for n in numbers) if known else None
            columns[column] = 0.0 if diverged else mean
        if scored:
            problems = columns[f"problems.{test.name}"] = sum(counts.problems for counts in found)
            columns[f"overlap.{test.name}"] = sum(counts.seen for counts in found) / max(1, problems)
    return columns
