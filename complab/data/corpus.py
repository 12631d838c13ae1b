"""A run's tokenised data, held flat so that a million long samples fit a laptop."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from complab.data.labels import Labeller, Labels
from complab.data.splits import Chunk
from complab.data.tokenizer import Lengths, Tokenizer
from complab.tasks.base import Task


@dataclass(frozen=True)
class Corpus:
    """Samples end to end. Each is a prompt, an answer and END."""

    tokens: NDArray[np.unsignedinteger[Any]]
    lengths: Lengths
    prompt_lengths: Lengths
    labels: dict[str, Labels]
    """Each auxiliary head's targets. They stand beside the tokens and never among them."""

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Lengths:
        return np.cumsum(self.lengths) - self.lengths

    def prompt(self, sample: int) -> list[int]:
        return self.tokens[self.starts[sample] :][: self.prompt_lengths[sample]].tolist()

    def answer(self, sample: int) -> list[int]:
        return self.tokens[self.starts[sample] :][
            self.prompt_lengths[sample] : self.lengths[sample] - 1
        ].tolist()


def tokenize(
    tokenizer: Tokenizer, parts: Iterable[tuple[Task, Chunk]], labeller: Labeller | None = None
) -> Corpus:
    token_type = np.min_scalar_type(len(tokenizer) - 1)
    # A bytearray grows in place, where joining arrays at the end would hold the tokens twice.
    tokens, lengths, prompt_lengths = bytearray(), [], []
    labels: dict[str, bytearray] = defaultdict(bytearray)
    for task, chunk in parts:
        chunk_tokens, chunk_lengths, chunk_prompt_lengths = tokenizer.encode(task, *chunk)
        tokens += chunk_tokens.astype(token_type).tobytes()
        lengths.append(chunk_lengths)
        prompt_lengths.append(chunk_prompt_lengths)
        for head, found in (labeller.label(task, chunk, chunk_lengths) if labeller else {}).items():
            labels[head] += found.tobytes()
    return Corpus(
        np.frombuffer(tokens, token_type),
        np.concatenate(lengths),
        np.concatenate(prompt_lengths),
        {head: np.frombuffer(found, np.int16) for head, found in labels.items()},
    )


@dataclass(frozen=True)
class Problems:
    """Problems of one task to be scored, as text and as tokens."""

    task: Task
    bodies: Sequence[str]
    answers: Sequence[str]
    corpus: Corpus

    @classmethod
    def of(
        cls, task: Task, tokenizer: Tokenizer, chunks: Iterable[Chunk], labeller: Labeller | None = None
    ) -> "Problems":
        pairs = [pair for chunk in chunks for pair in zip(*chunk, strict=True)]
        bodies, answers = [body for body, _ in pairs], [answer for _, answer in pairs]
        return cls(task, bodies, answers, tokenize(tokenizer, [(task, (bodies, answers))], labeller))
