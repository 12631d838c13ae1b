"""What a model wrote for a set of problems, and the diagnosis that is stored for them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel

from complab.shares import Share, share
from complab.tasks.base import Task

UNFINISHED = "…"


@dataclass(frozen=True)
class Prediction:
    body: str
    answer: str
    written: str
    """The model's answer. It ends in UNFINISHED if the output never ended, or gave no answer."""
    right: bool
    trace: str | None = None
    """For a format with steps: all that it wrote, with nothing erased."""


Predictor = Callable[[Task, list[str], list[str]], list[Prediction]]
"""Puts a task's problems, as bodies and their answers, to a model."""


FORMAT_VERSION = 1


class Rate(BaseModel):
    """`count` out of `of`, and that share with its 95% interval."""

    count: int
    of: int
    value: float
    low: float
    high: float

    @classmethod
    def counted(cls, count: int, of: int, interval: Share | None = None) -> Self:
        """By default the trials are independent. There must be at least one."""
        found = interval or share(count, of)
        assert found
        return cls(count=count, of=of, **found._asdict())


class Place(BaseModel):
    """A hop, digit or step."""

    name: str
    first_errors: Rate
    """Wrong answers whose first error is here, out of the problems that come this far without one."""


class Kind(BaseModel):
    """A kind of wrong answer, with the shortest example of it."""

    name: str
    count: int
    prompt: str
    answer: str
    output: str


class Feature(BaseModel):
    """A size or another property of problems."""

    name: str
    accuracy: dict[str, Rate]
    """By value, or range of values."""
    p_value: float
    """Of the hypothesis that accuracy does not depend on it."""


class Composition(BaseModel):
    """The model's answers to each problem's sub-problems, beside its answer to the problem."""

    accuracy: dict[str, Rate]
    """By sub-task: the problems of which all such sub-problems are right."""
    wrong_despite: dict[str, Rate]
    """By sub-task: the share of those problems that are wrong."""
    all_right: Rate | None
    """The problems whose sub-problems are right for every sub-task that was asked."""
    wrong_despite_all: Rate | None
    not_asked: dict[str, Literal["untrained", "no sub-problems"]]
    first_stage_only: list[str]
    same_body: bool
    """Whether the task names no sub-problems, so that each sub-task was given the problem's own body."""


class Probe(BaseModel):
    """Linear probes for one of the task's auxiliary labels. Intervals treat a problem as one cluster."""

    label: str
    trained: dict[str, Rate]
    """By layer."""
    untrained: dict[str, Rate]
    commonest: float
    """The accuracy of always guessing the label that was commonest in fitting."""
    fitted_on: int
    scored_on: int
    """These two count problems."""


class Findings(BaseModel):
    format_version: int = FORMAT_VERSION
    run_id: str
    task: str
    sizes: dict[str, Any] = {}
    """Those that were changed from the run's own."""
    test: str | None = None
    """The named test set that the problems are of."""
    accuracy: Rate
    overlap: float | None = None
    """The share of the problems that the run trained on, where that is known."""
    right_by_wrong_steps: int | None = None
    """For a format with steps: right answers whose steps differ from the task's."""
    places: list[Place]
    kinds: list[Kind]
    features: list[Feature]
    composition: Composition | None = None
    """None for a task without sub-tasks."""
    probes: list[Probe] = []
    why_no_probes: str = ""
