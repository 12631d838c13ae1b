"""Tokenised samples and their auxiliary labels, held flat so that a million long ones fit a laptop.

A PENCIL sample is a tree. Each token hangs from the last token of the context that it was written in,
and a reduction hangs copies of the kept tokens from the end of the kept prefix. Stored in the order
of writing, a token's depth is its position in its context, and the depths alone give the tree.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from complab.config.settings import Format
from complab.data.splits import Chunk, joined
from complab.data.tokenizer import Lengths, Tokenizer
from complab.errors import InputError
from complab.tasks.base import Task
from complab.tasks.steps import CALL, RETURN, SEP, Reduction, reduce, trace_parts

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


def offsets_within(lengths: Lengths) -> Lengths:
    """For samples laid end to end, each token's position in its own sample: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def reduction_of(tokenizer: Tokenizer) -> Reduction:
    """The tokens of PENCIL's three markers."""
    call, sep, returns = (tokenizer.pieces.index(marker) for marker in (CALL, SEP, RETURN))
    return call, sep, returns


@dataclass(frozen=True)
class Tree:
    """One sample's tokens in the order of writing, each with its position in its context."""

    tokens: list[int]
    depths: list[int]
    copies: list[bool]
    """Which tokens a reduction carried over. They are context, and never a target again."""


def unfold(prompt: Sequence[int], written: Sequence[int], reduction: Reduction | None) -> Tree:
    """Replay `written`, with its reductions if `reduction` is given."""
    tree = Tree([*prompt], [*range(len(prompt))], [False] * len(prompt))
    context = [*prompt]
    for token in written:
        tree.tokens.append(token)
        tree.depths.append(len(context))
        tree.copies.append(False)
        context.append(token)
        if not reduction or token != reduction[2]:
            continue
        if (kept := reduce(context, *reduction[:2], len(prompt))) is not None:
            tree.tokens.extend(context[kept:])
            tree.depths.extend(range(kept, len(context)))
            tree.copies.extend([True] * (len(context) - kept))
    return tree


def context_lengths(prompt: Sequence[int], written: Sequence[int], reduction: Reduction | None) -> list[int]:
    """The length of the context just after each token is written, before any reduction that it causes."""
    if not reduction:
        return list(range(len(prompt) + 1, len(prompt) + len(written) + 1))
    tree = unfold(prompt, written, reduction)
    lengths = [depth + 1 for depth, is_copy in zip(tree.depths, tree.copies, strict=True) if not is_copy]
    return lengths[len(prompt) :]


def repeats_a_context(prompt: Sequence[int], written: Sequence[int], reduction: Reduction) -> bool:
    """Whether two tokens are written in the same context, where greedy decoding would go round for ever."""
    tree = unfold(prompt, written, reduction)
    numbers: dict[tuple[int, int], int] = {}
    """A number for each distinct context, keyed by that of the context before it and by its last token."""
    path, written_in = [0], set()
    for token, depth, is_copy in zip(tree.tokens, tree.depths, tree.copies, strict=True):
        del path[depth + 1 :]
        if not is_copy:
            if path[-1] in written_in:
                return True
            written_in.add(path[-1])
        path.append(numbers.setdefault((path[-1], token), len(numbers) + 1))
    return False


@dataclass(frozen=True)
class Corpus:
    """Samples end to end. Each is a prompt, then what the model should write, then END."""

    tokens: NDArray[np.unsignedinteger[Any]]
    lengths: Lengths
    prompt_lengths: Lengths
    written_lengths: Lengths
    """Tokens that the model writes, END included."""
    labels: dict[str, Labels]
    """Each auxiliary head's targets. They stand beside the tokens and never among them."""
    depths: NDArray[np.int32] | None = None
    copies: NDArray[np.bool_] | None = None
    """`depths` and `copies` are those of `Tree`, and are set only for PENCIL samples."""

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Lengths:
        return np.cumsum(self.lengths) - self.lengths

    @property
    def longest_context(self) -> int:
        return int(self.lengths.max() if self.depths is None else self.depths.max() + 1)

    def prompt(self, sample: int) -> list[int]:
        return self.tokens[self.starts[sample] :][: self.prompt_lengths[sample]].tolist()

    def written(self, sample: int) -> list[int]:
        """The tokens that the model should write for a sample."""
        start = self.starts[sample]
        span = slice(start + self.prompt_lengths[sample], start + self.lengths[sample])
        return (self.tokens[span] if self.copies is None else self.tokens[span][~self.copies[span]]).tolist()

    def subset(self, samples: NDArray[np.int64]) -> "Corpus":
        lengths = self.lengths[samples]
        places = np.repeat(self.starts[samples], lengths) + offsets_within(lengths)
        return Corpus(
            self.tokens[places],
            lengths,
            self.prompt_lengths[samples],
            self.written_lengths[samples],
            {head: labels[places] for head, labels in self.labels.items()},
            None if self.depths is None else self.depths[places],
            None if self.copies is None else self.copies[places],
        )

    def extended(
        self, outputs: Sequence[tuple[list[int], list[int]]], reduction: Reduction | None
    ) -> "Corpus":
        """This corpus with further samples, each given as its prompt and what is written after it."""
        added = _unfolded(outputs, reduction)
        fields: dict[str, Any] = {
            name: np.append(own, np.array(values, own.dtype))
            for name, values in added.items()
            if (own := getattr(self, name)) is not None
        }
        return replace(self, **fields)

    def targets(self, samples: NDArray[np.int64] | slice, answer_only: bool) -> int:
        """How many tokens of `samples` the loss covers."""
        in_prompts = 0 if answer_only else (self.prompt_lengths[samples] - 1).sum()
        return int(self.written_lengths[samples].sum() + in_prompts)


def tokenize(
    tokenizer: Tokenizer,
    parts: Iterable[tuple[Task, Format, Chunk]],
    labeller: Labeller | None = None,
    trees: bool = False,
) -> Corpus:
    """The corpus of chunks of problems. `trees` must be set if any is in the `pencil` format."""
    types: dict[str, Any] = {
        "tokens": np.min_scalar_type(len(tokenizer) - 1),
        "depths": np.int32,
        "copies": np.bool_,
    }
    # A bytearray grows in place, where joining arrays at the end would hold the tokens twice.
    fields: dict[str, bytearray] = defaultdict(bytearray)
    labels: dict[str, bytearray] = defaultdict(bytearray)
    for task, form, chunk in parts:
        encoded = (
            _direct(tokenizer, task, chunk, trees)
            if form == "direct"
            else _traced(tokenizer, task, form, chunk)
        )
        for name, values in encoded.items():
            if trees or name not in ("depths", "copies"):
                fields[name] += np.asarray(values, types.get(name, np.int64)).tobytes()
        for head, found in (labeller.label(task, chunk, encoded["lengths"]) if labeller else {}).items():
            labels[head] += found.tobytes()
    arrays: dict[str, Any] = {
        name: np.frombuffer(raw, types.get(name, np.int64)) for name, raw in fields.items()
    }
    return Corpus(labels={head: np.frombuffer(raw, np.int16) for head, raw in labels.items()}, **arrays)


def _direct(tokenizer: Tokenizer, task: Task, chunk: Chunk, trees: bool) -> dict[str, Any]:
    tokens, lengths, prompt_lengths = tokenizer.encode(task, *chunk)
    encoded = {"tokens": tokens, "lengths": lengths, "prompt_lengths": prompt_lengths}
    if trees:
        encoded |= {"depths": offsets_within(lengths), "copies": np.zeros(len(tokens), np.int64)}
    return {**encoded, "written_lengths": lengths - prompt_lengths}


def _traced(tokenizer: Tokenizer, task: Task, form: Format, chunk: Chunk) -> dict[str, Any]:
    direct, lengths, prompt_lengths = tokenizer.encode(task, *chunk)
    reduction = reduction_of(tokenizer) if form == "pencil" else None
    starts = np.cumsum(lengths) - lengths
    prompts = (
        direct[start : start + length].tolist() for start, length in zip(starts, prompt_lengths, strict=True)
    )
    traces = (trace_parts(task.steps(body), answer) for body, answer in zip(*chunk, strict=True))
    return _unfolded(zip(prompts, tokenizer.encode_traces(task, traces), strict=True), reduction)


def _unfolded(outputs: Iterable[tuple[list[int], list[int]]], reduction: Reduction | None) -> dict[str, Any]:
    fields: dict[str, list[Any]] = defaultdict(list)
    for prompt, written in outputs:
        tree = unfold(prompt, written, reduction)
        for name, values in vars(tree).items():
            fields[name] += values
        fields["lengths"].append(len(tree.tokens))
        fields["prompt_lengths"].append(len(prompt))
        fields["written_lengths"].append(len(written))
    return fields


@dataclass(frozen=True)
class Problems:
    """Problems of one task to be scored, as text and as tokens."""

    task: Task
    format: Format
    bodies: Sequence[str]
    answers: Sequence[str]
    corpus: Corpus

    @classmethod
    def of(
        cls,
        task: Task,
        form: Format,
        tokenizer: Tokenizer,
        chunks: Iterable[Chunk],
        labeller: Labeller | None = None,
    ) -> "Problems":
        bodies, answers = joined(chunks)
        corpus = tokenize(tokenizer, [(task, form, (bodies, answers))], labeller, trees=form == "pencil")
        return cls(task, form, bodies, answers, corpus)
