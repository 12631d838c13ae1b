"""What a model wrote for one problem."""

from collections.abc import Callable
from dataclasses import dataclass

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
