"""What can be asked about: a task at given sizes, perhaps ablated, with its questions and demonstrations."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from complab.data.splits import draw_split, stream
from complab.errors import InputError
from complab.llm.prompting import ablations, descriptions, working
from complab.llm.prompting.forms import Form
from complab.llm.prompting.strategies import Strategy, Working
from complab.tasks.base import Task
from complab.tasks.hashing import Split
from complab.tasks.pen import PointerExecutionNeighbour as Pen
from complab.tasks.perm import ReversedMulticount as Perm
from complab.tasks.registry import TASKS, find_task, sized

NO_TWINS, NATURAL_WORDS = "pen-no-twins", "pen-natural-words"
PEN_SIZES = {"pairs": (22, 33), "hops": (10, 15)}
"""The paper prompts with shorter PEN problems than it trains on."""

_ONE_WORD_ANSWERS = tuple(TASKS[name] for name in ("sat", "qbf", "puzzle", "turing"))
_DESCRIPTIONS = {"pen": descriptions.PEN, "pen-natural": descriptions.PEN_NATURAL, "perm": descriptions.PERM}
_WORKINGS = {
    (Pen, "hops"): working.pen_hops,
    (Pen, "subtasks"): working.pen_subtasks,
    (Perm, "hops"): working.perm_hops,
    (Perm, "subtasks"): working.perm_subtasks,
}
_SPARE_DOUBLINGS = 6


class Problem(NamedTuple):
    body: str
    answer: str
    steps: tuple[str, ...]


@dataclass(frozen=True)
class Subject:
    name: str
    task: Task
    seed: int

    @property
    def form(self) -> Form:
        if type(self.task) is Pen:
            return "pen-natural" if self.name == NATURAL_WORDS else "pen"
        if type(self.task) is Perm:
            return "perm"
        return "word" if type(self.task) in _ONE_WORD_ANSWERS else "text"

    @property
    def description(self) -> str:
        """Empty for a task that the paper did not prompt."""
        return _DESCRIPTIONS.get(self.form, "")

    def supports(self, strategy: Strategy) -> bool:
        if strategy.describes:
            return bool(self.description)
        return strategy.working == "none" or self.task.has_steps()

    def questions(self, count: int) -> Sequence[Problem]:
        """A larger count only adds to them."""
        return _draw(self, "test", count)

    def demonstrations(self, count: int, question: Problem) -> Sequence[Problem]:
        """The same for every question, except for one that a demonstration would give away.

        The splits keep whole problems apart, but `6*402` is also a step of `68*402`.
        """
        asked = re.compile(rf"(?<!\w){re.escape(question.body)}(?!\w)")
        for doubling in range(_SPARE_DOUBLINGS):
            drawn = _draw(self, "train", count << doubling)
            safe = [shown for shown in drawn if not asked.search("\n".join([shown.body, *shown.steps]))]
            if len(safe) >= count:
                return safe[:count]
        raise InputError(
            f"task {self.name}: nearly every demonstration would contain the question {question.body!r}. "
            "Raise the task's smallest size with `--set`."
        )

    def working(self, problem: Problem, kind: Working) -> Sequence[str]:
        if kind in ("none", "steps"):
            return problem.steps if kind == "steps" else ()
        return _WORKINGS[type(self.task), kind](problem.body)


def find_subjects(
    names: Sequence[str], known: Mapping[str, type[Task]], scale: str, sizes: Mapping[str, Any], seed: int
) -> list[Subject]:
    """Each size goes to the tasks that have it."""
    if known.get("pen") is Pen:
        known = {**known, NO_TWINS: Pen, NATURAL_WORDS: Pen}
    kinds = {
        name if name in known else name.lower(): find_task(name, known, " Your own needs `--family FILE`.")
        for name in names
    }
    taken = {size for kind in kinds.values() for size in kind.model_fields}
    subjects = []
    for name, kind in kinds.items():
        if kind.has_own_scoring():
            raise InputError(
                f"task {name}: replies are compared with one answer, so its `is_right` would be ignored. "
                "Choose a task without it."
            )
        # A size that no task has stays in, so that it is refused.
        own = {size: value for size, value in sizes.items() if size in kind.model_fields or size not in taken}
        defaults = PEN_SIZES if kind is Pen and scale == "paper" else {}
        subjects.append(Subject(name, sized(kind, scale, {**defaults, **own}), seed))
    return subjects


@cache
def _draw(subject: Subject, split: Split, count: int) -> tuple[Problem, ...]:
    try:
        chunks = list(draw_split(subject.task, split, count, subject.seed, budget=0))
    except InputError as error:
        # The advice of a short split names settings that only experiments have.
        fix = "Lower `-n`" if split == "test" else "Choose a strategy with fewer demonstrations"
        raise InputError(re.sub(r"Lower (the budget|`data\.\w+`)", fix, str(error))) from None
    return tuple(_problem(subject, *pair) for chunk in chunks for pair in zip(*chunk, strict=True))


def _problem(subject: Subject, body: str, answer: str) -> Problem:
    task = subject.task
    steps = tuple(working.task_steps(task, body, answer)) if task.has_steps() else ()
    if isinstance(task, Pen) and subject.name == NO_TWINS:
        body = ablations.without_twins(body, task.keys, stream(subject.seed, 0, NO_TWINS, body))
    if isinstance(task, Pen) and subject.name == NATURAL_WORDS:
        spelling = ablations.natural_spelling(body, stream(subject.seed, 0, NATURAL_WORDS, body))
        body, answer, *lines = (ablations.respell(text, spelling) for text in (body, answer, *steps))
        steps = tuple(lines)
    return Problem(body, answer, steps)
