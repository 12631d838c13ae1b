"""Targets for auxiliary heads, lined up with tokens."""

import re
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from complab.data.splits import Chunk
from complab.data.tokenizer import Lengths, Tokenizer
from complab.errors import InputError
from complab.tasks.base import Task

Labels = NDArray[np.int16]
"""For each token, the class due from the position that has just read it, or NO_LABEL."""

NO_LABEL = -1
UNSEEN = 0
"""The class of labels that training never showed. No head can be right about it."""
MAX_CLASSES = 10_000


class Labeller:
    """Numbers the labels of one task's heads as they turn up."""

    def __init__(self, tokenizer: Tokenizer, task: Task, heads: Iterable[str]) -> None:
        self._task = task
        self._pattern = re.compile(tokenizer.pattern(task))
        self._before_body = len(tokenizer.opening(task))
        self.classes: dict[str, dict[str, int]] = {head: {"": UNSEEN} for head in heads}
        self.growing = True

    def label(self, task: Task, chunk: Chunk, lengths: Lengths) -> dict[str, Labels]:
        found = {head: np.full(lengths.sum(), NO_LABEL, np.int16) for head in self.classes}
        if task.name != self._task.name:
            return found
        ends = np.cumsum(lengths).tolist()
        for head, labels in found.items():
            on_body = task.aux_heads[head].reads == "body"
            for body, answer, length, end in zip(*chunk, lengths.tolist(), ends, strict=True):
                numbers = self._numbers(head, body, body if on_body else answer)
                # The answer ends one token before END, and each of its labels is due one token earlier still.
                first = end - length + self._before_body if on_body else end - 2 - len(numbers)
                labels[first : first + len(numbers)] = numbers
        return found

    def _numbers(self, head: str, body: str, text: str) -> list[int]:
        by_character, classes = self._task.labels(head, body), self.classes[head]
        if len(by_character) != len(text) or len(classes) > MAX_CLASSES:
            raise InputError(
                f"task {self._task.name}: `labels` for head {head} must give one label per character of the "
                f"{self._task.aux_heads[head].reads}, with at most {MAX_CLASSES:,} different ones."
            )
        labels = [
            "".join(by_character[match.start() : match.end()]) for match in self._pattern.finditer(text)
        ]
        if self.growing:
            return [classes.setdefault(label, len(classes)) if label else NO_LABEL for label in labels]
        return [classes.get(label, UNSEEN) if label else NO_LABEL for label in labels]
