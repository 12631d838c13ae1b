"""What every task provides, and how tasks form a family."""

import re
import string
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from complab.fields import Settings

SCALES = ("laptop", "paper")
ANSWER_CUE = " answer: "


class Task(Settings):
    """A task at given sizes. Its fields are the sizes, and their defaults are the `paper` scale."""

    name: ClassVar[str]
    tag: ClassVar[str]
    """Opens the prompt: `<tag>: <body> answer: `."""
    version: ClassVar[int | str] = 1
    """Part of every run id. Change it with anything that changes the samples."""
    laptop: ClassVar[dict[str, Any]] = {}
    """The sizes that differ at `laptop` scale."""
    piece_pattern: ClassVar[str] = r"(?s:.)"
    """One token of the `key` tokenizer. Text between matches, such as spaces, is dropped."""
    word_pattern: ClassVar[str] = r"(?s:.+)"
    """One word of an answer whose spaces were dropped, so that they can be put back."""

    def draw(self, rng: np.random.Generator, count: int) -> tuple[list[str], list[str]]:
        """`count` independent problems, as their bodies and their answers."""
        raise NotImplementedError

    @classmethod
    def solve(cls, body: str) -> str:
        """The answer, by plain rules that share nothing with `draw`. ValueError if `body` is malformed."""
        raise NotImplementedError

    @classmethod
    def problem(cls, body: str) -> str:
        """What decides a body's split. Bodies whose answers give each other away must agree on it."""
        return body

    def space(self) -> int | None:
        """How many distinct bodies there are; a lower bound where that is beyond any budget."""
        return None

    def longest(self) -> tuple[str, str] | None:
        """A body and an answer, valid or not, with at least as many tokens as any that `draw` gives."""
        return None

    def pieces(self) -> list[str]:
        """Every match of `piece_pattern` that a body or an answer can hold."""
        return list(string.printable)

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
    subtasks: tuple[type[Task], ...]

    @property
    def tasks(self) -> dict[str, type[Task]]:
        return {task.name: task for task in (*self.subtasks, self.composed)}
