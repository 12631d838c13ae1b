"""A model's predictions, and the schema of the error analysis that is stored as `findings.json`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel

from complab.shares import Share, share
from complab.tasks.base import Task

FORMAT_VERSION = 1
UNFINISHED = "…"
"""Ends an output that hit the token limit or gave no answer."""


@dataclass(frozen=True)
class Prediction:
    """A model's output for one problem."""

    body: str
    answer: str
    written: str
    """The predicted answer, which may end in UNFINISHED."""
    right: bool
    trace: str | None = None
    """The whole output of a format with steps, before any PENCIL reduction."""


Predictor = Callable[[Task, list[str], list[str]], list[Prediction]]
"""Predicts a task's problems, given as their bodies and reference answers."""


class Rate(BaseModel):
    """A proportion, `count` out of `of`, with its 95% interval."""

    count: int
    of: int
    value: float
    low: float
    high: float

    @classmethod
    def counted(cls, count: int, of: int, interval: Share | None = None) -> Self:
        """A rate of at least one trial. The default interval is Wilson's, for independent trials."""
        found = interval or share(count, of)
        assert found
        return cls(count=count, of=of, **found._asdict())


class Place(BaseModel):
    """A position in the output where a first error can occur: a hop, digit or step."""

    name: str
    first_errors: Rate
    """The problems whose first error is here, out of those that are right up to here."""


class Kind(BaseModel):
    """A type of error, with its shortest example."""

    name: str
    count: int
    prompt: str
    answer: str
    output: str


class Feature(BaseModel):
    """Accuracy broken down by a size or another property of the problems."""

    name: str
    accuracy: dict[str, Rate]
    """Accuracy for each value, or range of values."""
    p_value: float
    """The p-value of a permutation test that accuracy is independent of the feature."""


class Composition(BaseModel):
    """The model's answers to each problem's sub-problems, beside its answer to the problem."""

    accuracy: dict[str, Rate]
    """For each sub-task, the problems whose sub-problems of that task are all right."""
    wrong_despite: dict[str, Rate]
    """For each sub-task, the error rate on problems whose sub-problems of that task are all right."""
    all_right: Rate | None
    """The problems whose sub-problems are right for every sub-task that was asked."""
    wrong_despite_all: Rate | None
    """The error rate on the problems that `all_right` counts."""
    not_asked: dict[str, Literal["untrained", "no sub-problems"]]
    first_stage_only: list[str]
    """The sub-tasks that were trained on only before the last stage."""
    same_body: bool
    """Whether the task names no sub-problems, so that each sub-task was given the problem's own body."""


class Calls(BaseModel):
    """How a composer's calls of its sub-tasks went."""

    program: str
    failures: list[Kind]
    """The wrong answers by their first failed call, each with that call's prompt, answer and output."""
    outside: dict[str, Rate]
    """For each sub-task, the calls whose body is unlike all that it was trained on."""
    seen: dict[str, Rate]
    """For each sub-task, the calls whose body the network was trained on."""


class Probe(BaseModel):
    """Linear probes for one of the task's auxiliary labels. Intervals treat a problem as one cluster."""

    label: str
    trained: dict[str, Rate]
    """Probe accuracy for each layer of the trained model."""
    untrained: dict[str, Rate]
    """The control: probe accuracy for each layer of a randomly initialised model."""
    commonest: float
    """The majority-class baseline: the accuracy of always predicting the commonest training label."""
    fitted_on: int
    """Problems that the probes were fitted on."""
    scored_on: int
    """Problems that the probes were scored on."""


class Findings(BaseModel):
    """The error analysis of one run on one set of problems."""

    format_version: int = FORMAT_VERSION
    run_id: str
    task: str
    sizes: dict[str, Any] = {}
    """The task sizes that differ from the run's own."""
    test: str | None = None
    """The named test set that the problems come from."""
    accuracy: Rate
    overlap: float | None = None
    """The share of the problems that the run trained on, where that is known."""
    right_by_wrong_steps: int | None = None
    """For a format with steps: right answers whose steps differ from the task's."""
    places: list[Place]
    kinds: list[Kind]
    features: list[Feature]
    composition: Composition | None = None
    """The analysis of sub-problems. None for a task without sub-tasks."""
    calls: Calls | None = None
    """The analysis of a program. None for any learner but the composer."""
    probes: list[Probe] = []
    why_no_probes: str = ""
