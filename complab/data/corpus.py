"""A run's tokenised data, held flat so that a million long samples fit a laptop."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from complab.config.run import RunSpec
from complab.data.splits import Chunk, Split, draw_split, fingerprints
from complab.data.tokenizer import Lengths, Tokenizer
from complab.errors import InputError
from complab.tasks.base import Task


@dataclass(frozen=True)
class Corpus:
    """Samples end to end. Each is a prompt, an answer and END."""

    tokens: NDArray[np.unsignedinteger[Any]]
    lengths: Lengths
    prompt_lengths: Lengths

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Lengths:
        return np.cumsum(self.lengths) - self.lengths

    def prompt(self, sample: int) -> list[int]:
        return self.tokens[self.starts[sample] :][: self.prompt_lengths[sample]].tolist()

    def answer(self, sample: int) -> list[int]:
        return self.tokens[self.starts[sample] :][self.prompt_lengths[sample] : self.lengths[sample] - 1].tolist()


def tokenize(tokenizer: Tokenizer, parts: Iterable[tuple[Task, Chunk]]) -> Corpus:
    token_type = np.min_scalar_type(len(tokenizer) - 1)
    # A bytearray grows in place, where joining arrays at the end would hold the tokens twice.
    tokens, lengths, prompt_lengths = bytearray(), [], []
    for task, chunk in parts:
        chunk_tokens, chunk_lengths, chunk_prompt_lengths = tokenizer.encode(task, *chunk)
        tokens += chunk_tokens.astype(token_type).tobytes()
        lengths.append(chunk_lengths)
        prompt_lengths.append(chunk_prompt_lengths)
    return Corpus(np.frombuffer(tokens, token_type), np.concatenate(lengths), np.concatenate(prompt_lengths))


@dataclass(frozen=True)
class Problems:
    """Problems of one task to be scored, as text and as tokens."""

    task: Task
    bodies: Sequence[str]
    answers: Sequence[str]
    corpus: Corpus

    @classmethod
    def of(cls, task: Task, tokenizer: Tokenizer, chunks: Iterable[Chunk]) -> "Problems":
        pairs = [pair for chunk in chunks for pair in zip(*chunk, strict=True)]
        bodies, answers = [body for body, _ in pairs], [answer for _, answer in pairs]
        return cls(task, bodies, answers, tokenize(tokenizer, [(task, (bodies, answers))]))


@dataclass(frozen=True)
class RunData:
    """The lists follow the run's sources, and `train` holds their samples in that order."""

    tokenizer: Tokenizer
    train: Corpus
    train_probe: Problems
    """The first training problems of the measured task, to see when they are fitted."""
    validation: list[Problems]
    test: list[Problems]
    overlap: float
    """The share of the measured task's test problems that occur, for any task, in the training data."""


def build_data(spec: RunSpec) -> RunData:
    tasks = spec.tasks()
    tokenizer = Tokenizer.for_tasks(spec.data.tokenizer, tasks)
    disjoint = spec.data.split == "disjoint"

    def draw(task: Task, split: Split, count: int) -> Iterable[Chunk]:
        return draw_split(task, split, count, spec.seed, spec.budget, disjoint)

    def held_out(split: Split, count: int) -> list[Problems]:
        return [Problems.of(task, tokenizer, draw(task, split, count)) for task in tasks]

    test = held_out("test", spec.data.test_size)
    test_marks = fingerprints(list(test[0].bodies))
    leaked = np.zeros(len(test_marks), bool)

    def training_chunks() -> Iterable[tuple[Task, Chunk]]:
        for task, source in zip(tasks, spec.sources, strict=True):
            for chunk in draw(task, "train", source.budget):
                leaked[np.isin(test_marks, fingerprints(chunk[0]))] = True
                yield task, chunk

    train = tokenize(tokenizer, training_chunks())
    probe = Problems.of(tasks[0], tokenizer, draw(tasks[0], "train", min(spec.budget, spec.data.validation_size)))
    validation = held_out("validation", spec.data.validation_size)
    longest = max(int(corpus.lengths.max()) for corpus in (train, *(p.corpus for p in (*validation, *test))))
    check_context(longest, spec.model.context)
    return RunData(tokenizer, train, probe, validation, test, float(leaked.mean()))


def check_context(longest: int, context: int) -> None:
    if longest > context:
        raise InputError(
            f"model.context: samples reach {longest:,} tokens, but the context is {context:,}. "
            f"Set `model.context` to {longest} or more, or lower `sizes`."
        )
