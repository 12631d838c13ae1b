"""From a corpus to each step's batch: the order of samples, data augmentation and collation."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from complab.config.run import RunSpec
from complab.data.corpus import NO_LABEL, Corpus, offsets_within
from complab.data.splits import repeats_among, stream
from complab.data.tokenizer import PAD, Lengths, Tokenizer

SampleIds = NDArray[np.int64]
"""Indices of samples in a corpus."""

# Multiples of this fall evenly over [0, 1), so each batch holds each task in close to its share.
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_BLOCK = 4096


class _Epochs:
    """An endless stream of one task's samples, reshuffled for each epoch."""

    def __init__(self, samples: SampleIds, rng: np.random.Generator) -> None:
        self._samples, self._rng = samples, rng
        self._ahead: SampleIds = np.empty(0, np.int64)

    def take(self, count: int) -> SampleIds:
        while len(self._ahead) < count:
            # Many epochs at a time, or a budget of 8 would pay for several shuffles in each step.
            epochs = np.tile(self._samples, (max(1, _BLOCK // len(self._samples)), 1))
            self._ahead = np.concatenate([self._ahead, self._rng.permuted(epochs, axis=1).ravel()])
        taken, self._ahead = self._ahead[:count], self._ahead[count:]
        return taken


def training_order(spec: RunSpec) -> Iterator[SampleIds]:
    """Each step's samples, numbered through the run's sources laid end to end.

    The stream depends on nothing but `spec`, so a run resumes by skipping the steps it has done.
    """
    sizes, batch_size = [source.budget for source in spec.sources], spec.train.batch_size
    epochs, weights = [], spec.weights
    for number, (task, size) in enumerate(zip(spec.tasks(), sizes, strict=True)):
        # Independent draws already hold a repeated row more often.
        repeats = repeats_among(task, size, spec.seed, spec.budget) if spec.data.split == "disjoint" else []
        samples = np.append(np.arange(size), np.array(repeats, np.int64))
        epochs.append(_Epochs(samples, stream(spec.seed, spec.budget, "order", number)))
        weights[number] *= len(samples) / size if spec.mixing == "samples" else 1
    firsts = np.cumsum(sizes) - sizes
    edges = np.cumsum(weights)[:-1] / sum(weights)
    joining = _levels_joining(spec)
    for step in itertools.count():
        if step in joining:
            epochs[0] = _Epochs(joining[step], stream(spec.seed, spec.budget, "level", step))
        spots = (step * batch_size + np.arange(batch_size)) * _GOLDEN_RATIO % 1
        counts = np.bincount(np.searchsorted(edges, spots, side="right"), minlength=len(sizes))
        yield np.concatenate([first + p.take(n) for first, p, n in zip(firsts, epochs, counts, strict=True)])


def _levels_joining(spec: RunSpec) -> dict[int, SampleIds]:
    """For each step at which a curriculum's level joins: the samples in use from then on, which lie last."""
    if not spec.curriculum:
        return {}
    counts = np.cumsum([level.samples for level in spec.levels() if level.samples]).tolist()
    return {
        n * spec.curriculum.steps: np.arange(spec.budget - count, spec.budget)
        for n, count in enumerate(counts)
    }


class Relabeller:
    """Data augmentation that permutes the tokens within each of a task's `interchangeable` groups."""

    def __init__(self, spec: RunSpec, tokenizer: Tokenizer) -> None:
        self._spec, self._vocabulary = spec, len(tokenizer)
        self._ends = np.cumsum([source.budget for source in spec.sources])
        groups: dict[tuple[str, ...], list[int]] = {}
        for number, task in enumerate(spec.tasks()):
            for group in task.interchangeable():
                groups.setdefault(tuple(group), []).append(number)
        self._groups = [
            (np.array([tokenizer.pieces.index(piece) for piece in group]), sources)
            for group, sources in groups.items()
        ]
        """Tokens that may swap places, and the sources in which they may."""

    def relabelled(self, corpus: Corpus, steps: Sequence[tuple[int, SampleIds]]) -> Corpus:
        """The steps' samples, augmented. A permutation depends only on the run, the step and the row."""
        samples = np.concatenate([own for _, own in steps])
        spec, width = self._spec, sum(len(tokens) for tokens, _ in self._groups)
        draws = np.concatenate(
            [stream(spec.seed, spec.budget, "relabel", step).random((len(own), width)) for step, own in steps]
        )
        # The outputs that self-training keeps lie past the last source, and are of the first one's task.
        source_of = np.searchsorted(self._ends, samples, side="right") % len(self._ends)
        names = np.tile(np.arange(self._vocabulary, dtype=corpus.tokens.dtype), (len(samples), 1))
        for tokens, sources in self._groups:
            rows = np.flatnonzero(np.isin(source_of, sources))
            names[rows[:, None], tokens] = tokens[draws[rows, : len(tokens)].argsort(axis=1)]
            draws = draws[:, len(tokens) :]
        chosen = corpus.subset(samples)
        return replace(
            chosen, tokens=names[np.repeat(np.arange(len(samples)), chosen.lengths), chosen.tokens]
        )


Indices = NDArray[np.int64]

BLOCK = 64


@dataclass(frozen=True)
class Forest:
    """The attention mask of PENCIL trees that lie one after another, each in the order of writing.

    A mask over all pairs would grow with the square of the whole trace. But a token sees only tokens of
    its own block, and ancestors of that block's first token, so the cost follows the context instead.
    """

    parents: Indices
    """(tokens,). A root's entry means nothing."""
    keys: Indices
    """(blocks, keys): the tokens that each block of BLOCK tokens may see."""
    visible: NDArray[np.bool_]
    """(blocks, BLOCK, keys)."""


def forest_of(depths: Indices) -> Forest:
    """The mask for tokens at `depths`, which must fill whole blocks."""
    count = len(depths)
    places = np.arange(count)
    by_depth = np.sort(depths * count + places)

    def latest(depth: Indices, before: Indices) -> Indices:
        """The last token of that depth before that place, which is the place's ancestor at that depth."""
        return by_depth[np.searchsorted(by_depth, depth * count + before) - 1] % count

    blocks = depths.reshape(-1, BLOCK)
    # Attention is quickest on a multiple of 16 keys. The extra ones are never visible.
    levels = np.arange(-(-blocks[:, 0].max() // 16) * 16)
    ancestors = latest(levels[None, :], places[::BLOCK, None])
    # Token j is an ancestor of a later token i exactly if everything after j, up to i, lies deeper than j.
    sees_ancestor = levels < np.minimum.accumulate(blocks, axis=1)[:, :, None]
    later = np.arange(BLOCK)[:, None] > np.arange(BLOCK)
    shallowest = np.minimum.accumulate(
        np.where(later, blocks.astype(np.int32)[:, :, None], np.int32(count)), axis=1
    )
    sees_own = (shallowest > blocks[:, None, :]) & ~later.T
    keys = np.concatenate([ancestors, places.reshape(-1, BLOCK)], axis=1)
    return Forest(latest(depths - 1, places), keys, np.concatenate([sees_ancestor, sees_own], axis=2))


IGNORED = NO_LABEL
"""In `padded_batches`, the target of a place that has no loss."""


@dataclass(frozen=True)
class Batch:
    """Samples in one flat row of tokens, longest first, in groups that are each padded to one length."""

    tokens: Indices
    positions: Indices
    """Each token's place within its own sample."""
    groups: tuple[tuple[int, int], ...]
    """(samples, length) of each group."""
    scored: Indices
    """The places in `tokens` whose next token counts."""
    targets: Indices
    """The next token at each of those places."""
    owners: Indices
    """Each target's sample, as a place in the list that was asked for."""
    labels: dict[str, tuple[Indices, Indices]]
    """For each auxiliary head: the places in `tokens` that have a label, and those labels."""
    forest: Forest | None = None
    """The attention mask, which replaces `groups` where the samples are PENCIL trees."""


def collate(corpus: Corpus, samples: SampleIds, answer_only: bool, group_cost: float) -> Batch:
    """A batch, bucketed by length. A further group must save more than `group_cost` padding tokens."""
    if corpus.depths is not None:
        return _collate_trees(corpus, samples, answer_only)
    order = np.argsort(-corpus.lengths[samples], kind="stable")
    samples = samples[order]
    inputs = corpus.lengths[samples] - 1  # END is only ever a target
    groups = length_groups(inputs, group_cost)
    padded = np.repeat([length for _, length in groups], [rows for rows, _ in groups])
    rows = np.repeat(np.arange(len(samples)), padded)
    positions = offsets_within(padded)
    real = positions < inputs[rows]
    sources = corpus.starts[samples][rows] + positions
    tokens = np.where(real, corpus.tokens.take(sources, mode="clip"), PAD).astype(np.int64)
    first_scored = corpus.prompt_lengths[samples][rows] - 1 if answer_only else 0
    scored = np.flatnonzero(real & (positions >= first_scored))
    targets = corpus.tokens[sources[scored] + 1].astype(np.int64)
    labels = {}
    for head, every in corpus.labels.items():
        places = np.flatnonzero(real & (every.take(sources, mode="clip") != NO_LABEL))
        labels[head] = places, every[sources[places]].astype(np.int64)
    return Batch(tokens, positions, tuple(groups), scored, targets, order[rows[scored]], labels)


def _collate_trees(corpus: Corpus, samples: SampleIds, answer_only: bool) -> Batch:
    assert corpus.depths is not None and corpus.copies is not None
    lengths = corpus.lengths[samples]
    owners = np.repeat(np.arange(len(samples)), lengths)
    offsets = offsets_within(lengths)
    sources = corpus.starts[samples][owners] + offsets
    tokens, depths = (
        np.pad(values[sources].astype(np.int64), (0, -len(sources) % BLOCK))
        for values in (corpus.tokens, corpus.depths)
    )
    forest = forest_of(depths)
    first = corpus.prompt_lengths[samples][owners] if answer_only else 1
    written = np.flatnonzero((offsets >= first) & ~corpus.copies[sources])
    return Batch(tokens, depths, (), forest.parents[written], tokens[written], owners[written], {}, forest)


def length_groups(lengths: Lengths, cost: float) -> list[tuple[int, int]]:
    """Groups of descending lengths: cut where that saves the most padding, and again while it pays."""
    saved = (lengths[0] - lengths) * np.arange(len(lengths), 0, -1)
    cut = int(saved.argmax())
    if saved[cut] <= cost:
        return [(len(lengths), int(lengths[0]))]
    return length_groups(lengths[:cut], cost) + length_groups(lengths[cut:], cost)


def padded_batches(
    runs: Sequence[tuple[Corpus, SampleIds, bool]], batch_size: int, length: int = 0
) -> NDArray[np.int32]:
    """An ensemble's padded batches, from each run's corpus, samples and whether only answers have a loss.

    The result is (steps, kinds, runs, samples, length). The kinds are the tokens, their targets, and each
    auxiliary head's labels. What follows a sample's end is never a target, so it may be anything.
    Samples are padded to the longest, and at least to `length`.
    """
    longest = max(corpus.lengths[samples].max() for corpus, samples, _ in runs)
    places = np.arange(max(longest, length), dtype=np.int32)
    steps, kinds = len(runs[0][1]) // batch_size, 2 + len(runs[0][0].labels)
    laid_out = np.empty((steps, kinds, len(runs), batch_size, len(places) - 1), np.int32)
    for run, (corpus, samples, answer_only) in enumerate(runs):
        rows = samples.reshape(-1, batch_size, 1)
        sources = corpus.starts[rows] + places
        tokens = corpus.tokens.take(sources, mode="clip")
        real = places[1:] < corpus.lengths[rows]
        scored = real & (places[1:] >= corpus.prompt_lengths[rows]) if answer_only else real
        laid_out[:, 0, run] = tokens[..., :-1]
        laid_out[:, 1, run] = np.where(scored, tokens[..., 1:], np.int32(IGNORED))
        for kind, labels in enumerate(corpus.labels.values(), 2):
            laid_out[:, kind, run] = np.where(real, labels.take(sources[..., :-1], mode="clip"), IGNORED)
    return laid_out


def count_labels(corpus: Corpus, samples: SampleIds, head: str) -> int:
    """How many tokens of `samples` have a label for an auxiliary head."""
    spans = zip(corpus.starts[samples], corpus.lengths[samples], strict=True)
    return sum(
        int(np.count_nonzero(corpus.labels[head][start : start + n] != NO_LABEL)) for start, n in spans
    )


def by_length(corpus: Corpus, samples: SampleIds, most: int) -> list[SampleIds]:
    """`samples` in batches of at most `most`, sorted by length."""
    ordered = samples[np.argsort(corpus.lengths[samples], kind="stable")]
    return [ordered[start : start + most] for start in range(0, len(ordered), most)]
