"""What every task provides, and how tasks form a family."""

import random
import re
import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import PydanticUserError
from pydantic._internal._model_construction import ModelMetaclass

from complab.errors import InputError, excerpt
from complab.inputs.fields import Settings
from complab.tasks.steps import Step

SCALES = ("laptop", "paper")
ANSWER_CUE = " answer: "


@dataclass(frozen=True)
class Head:
    """An auxiliary head. A token's target is its characters' labels, joined."""

    depth: float
    """Where the head is attached, as the fraction of the layers below it."""
    reads: Literal["answer", "body"] = "answer"
    """An answer token's target is due just before the model writes it; a body token's once it is read."""


class _TaskType(ModelMetaclass):
    """Rewords Pydantic's refusal of a class attribute that has no annotation."""

    def __new__(mcs, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **kwargs: Any) -> Any:
        try:
            return super().__new__(mcs, name, bases, namespace, **kwargs)
        except PydanticUserError as error:
            found = re.search(r"[`'](\w+)", error.message)
            if error.code not in ("model-field-missing-annotation", "model-field-overridden") or not found:
                raise
            field, value = found[1], namespace[found[1]]
            is_span = isinstance(value, tuple) and [type(end) for end in value] == [int, int]
            kind, given = "complab.Span" if is_span else type(value).__name__, excerpt(value)
            raise InputError(
                f"{name}.{field} needs an annotation. Write `{field}: {kind} = {given}` for a size that "
                f"experiments can set, or `{field}: typing.ClassVar = {given}` for a constant"
            ) from None


class Task(Settings, metaclass=_TaskType):
    """A task at given sizes. Its fields are the sizes, and their defaults are the `paper` scale."""

    name: ClassVar[str]
    """The task's name in experiments and tables."""
    tag: ClassVar[str]
    """The tag that opens the prompt, `<tag>: <body> answer: `. By default the name."""
    version: ClassVar[int | str] = 1
    """The version of the task's rules, which is part of every run id."""
    laptop: ClassVar[dict[str, Any]] = {}
    """The sizes that differ at `laptop` scale."""
    piece_pattern: ClassVar[str] = r"(?s:.)"
    """One token of the `key` tokenizer. Text between matches, such as spaces, is dropped."""
    word_pattern: ClassVar[str] = r"(?s:.+)"
    """One word of an answer whose spaces were dropped, so that they can be put back."""
    chunk: ClassVar[int] = 2048
    """Problems drawn at a time; fewer suit a slow generator. Changing it changes the samples."""
    aux_heads: ClassVar[dict[str, Head]] = {}
    """The auxiliary heads that `labels` has targets for."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" in vars(cls) and "tag" not in vars(cls):
            cls.tag = cls.name

    def generate(self, rng: random.Random) -> tuple[str, str]:
        """One problem, as its body and its answer. All randomness must come from `rng`."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, count: int) -> tuple[list[str], list[str]]:
        """`count` independent problems, as their bodies and their answers. Override it to vectorise."""
        plain = random.Random(int(rng.integers(2**63)))
        samples = [self.generate(plain) for _ in range(count)]
        for sample in samples:
            if not (isinstance(sample, tuple) and [type(part) for part in sample] == [str, str]):
                raise InputError(f"task {self.name}: `generate` gave {excerpt(sample)}. Return two strings.")
        return [body for body, _ in samples], [answer for _, answer in samples]

    @classmethod
    def solve(cls, body: str) -> str:
        """The answer, by plain rules that share nothing with `draw`. ValueError if `body` is malformed."""
        raise NotImplementedError

    def is_right(self, body: str, answer: str, written: str) -> bool:
        """Whether `written` solves `body`. Override it where `answer` is only one of several solutions."""
        return written == answer

    @classmethod
    def has_own_scoring(cls) -> bool:
        return cls.class_defining("is_right") is not Task

    @classmethod
    def problem(cls, body: str) -> str:
        """What decides a body's split. Bodies whose answers give each other away must agree on it."""
        return body

    @classmethod
    def combination(cls, body: str) -> tuple[str, ...]:
        """The names of the parts that a problem combines, in order, so that some can be held out."""
        raise NotImplementedError

    def test_sets(self) -> Mapping[str, Sequence[tuple[str, str]]]:
        """The named test sets that come with the task, each as its bodies and their answers."""
        return {}

    def spelled_out(self, bodies: list[str], traced: bool) -> list[str]:
        """Bodies of other problems whose answers leak through those of `bodies`, or through their steps."""
        return []

    def space(self) -> int | None:
        """How many distinct bodies there are; a lower bound where that is beyond any budget."""
        return None

    def longest(self) -> tuple[str, str] | None:
        """A body and an answer, valid or not, with at least as many tokens as any that `draw` gives."""
        return None

    def pieces(self) -> list[str]:
        """Every match of `piece_pattern` that a body or an answer can hold."""
        return list(string.printable)

    def word_list(self) -> list[str]:
        """For the `word` tokenizer: every word that a body, an answer or a step can hold."""
        return []

    def interchangeable(self) -> list[list[str]]:
        """Groups of `pieces` for augmentation: permuting one maps a sample, with its steps, to another."""
        return []

    @classmethod
    def steps(cls, body: str) -> Sequence[Step]:
        """The intermediate steps that lead to the answer, for the `scratchpad` and `pencil` formats."""
        raise NotImplementedError

    @classmethod
    def has_steps(cls) -> bool:
        return cls.class_defining("steps") is not Task

    @classmethod
    def class_defining(cls, member: str) -> type:
        """The class, this one or a base, whose `member` is in force."""
        return next(kind for kind in cls.__mro__ if member in vars(kind))

    def step_pieces(self) -> list[str]:
        """The matches of `piece_pattern` that steps can hold beyond `pieces`."""
        return []

    @classmethod
    def labels(cls, head: str, body: str) -> Sequence[str]:
        """A head's target for each character of the answer or the body; empty where it has none."""
        raise NotImplementedError

    @classmethod
    def partial_credit(cls, body: str, written: str) -> dict[str, tuple[int, int]]:
        """Finer scores of a model's answer, each as (right, out of)."""
        return {}

    @classmethod
    def parts(cls, answer: str) -> dict[str, str]:
        """Any answer, even a malformed one, cut into named parts such as hops, to place a first error."""
        raise NotImplementedError

    @classmethod
    def step_parts(cls, number: int, step: str) -> dict[str, str]:
        """Step `number` of a trace, counted from 1, cut into named parts. Empty leaves it whole."""
        return {}

    @classmethod
    def features(cls, body: str) -> dict[str, int | str]:
        """A problem's sizes, and any other properties that accuracy is broken down by."""
        return {}

    @classmethod
    def mistake_kind(cls, body: str, written: str) -> str:
        """What a wrong answer does, as in `skips a hop`. Empty leaves it to the general kinds."""
        return ""

    @classmethod
    def subproblems(cls, body: str) -> dict[str, list[str]]:
        """The bodies of each sub-task that solving `body` involves. If undefined, each gets `body` itself."""
        raise NotImplementedError

    @classmethod
    def prompt(cls, body: str) -> str:
        return f"{cls.tag}: {body}{ANSWER_CUE}"

    @classmethod
    def respace(cls, text: str) -> str:
        """An answer with the spaces that the `key` tokenizer dropped."""
        return " ".join(re.findall(f"{cls.word_pattern}|(?s:.)", text))


@dataclass(frozen=True)
class Family:
    """A composed task and the sub-tasks that it is made of."""

    name: str
    composed: type[Task]
    subtasks: Sequence[type[Task]]

    @property
    def tasks(self) -> dict[str, type[Task]]:
        return {task.name: task for task in (*self.subtasks, self.composed)}
