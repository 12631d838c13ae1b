"""Batches: samples laid out for the model with next to no padding, and PENCIL's as trees."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from complab.data.corpus import Corpus, offsets_within
from complab.data.labels import NO_LABEL
from complab.data.order import Samples
from complab.data.tokenizer import PAD, Lengths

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
"""In `rectangles`, the target of a place that has no loss."""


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


def collate(corpus: Corpus, samples: Samples, answer_only: bool, group_cost: float) -> Batch:
    """A batch, bucketed by length. A further group must save more than `group_cost` padding tokens."""
    if corpus.depths is not None:
        return _collate_trees(corpus, samples, answer_only)
    order = np.argsort(-corpus.lengths[samples], kind="stable")
    samples = samples[order]
    inputs = corpus.lengths[samples] - 1  # END is only ever a target
    groups = _group(inputs, group_cost)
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


def _collate_trees(corpus: Corpus, samples: Samples, answer_only: bool) -> Batch:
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


def _group(lengths: Lengths, cost: float) -> list[tuple[int, int]]:
    """Groups of descending lengths: cut where that saves the most padding, and again while it pays."""
    saved = (lengths[0] - lengths) * np.arange(len(lengths), 0, -1)
    cut = int(saved.argmax())
    if saved[cut] <= cost:
        return [(len(lengths), int(lengths[0]))]
    return _group(lengths[:cut], cost) + _group(lengths[cut:], cost)


def rectangles(
    runs: Sequence[tuple[Corpus, Samples, bool]], batch_size: int, length: int = 0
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


def count_labels(corpus: Corpus, samples: Samples, head: str) -> int:
    """How many tokens of `samples` have a label for an auxiliary head."""
    spans = zip(corpus.starts[samples], corpus.lengths[samples], strict=True)
    return sum(
        int(np.count_nonzero(corpus.labels[head][start : start + n] != NO_LABEL)) for start, n in spans
    )


def by_length(corpus: Corpus, samples: Samples, most: int) -> list[Samples]:
    """`samples` in batches of at most `most`, sorted by length."""
    ordered = samples[np.argsort(corpus.lengths[samples], kind="stable")]
    return [ordered[start : start + most] for start in range(0, len(ordered), most)]
