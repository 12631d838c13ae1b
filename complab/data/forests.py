"""Batches of PENCIL trees, laid out so that each shared token is encoded once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]

BLOCK = 64


@dataclass(frozen=True)
class Forest:
    """Who sees whom among trees that lie one after another, each in the order of writing.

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
    """`depths` must fill whole blocks."""
    count = len(depths)
    places = np.arange(count)
    by_depth = np.sort(depths * count + places)

    def latest(depth: Indices, before: Indices) -> Indices:
        """The last token of that depth before that place, which is the place's ancestor at that depth."""
        return by_depth[np.searchsorted(by_depth, depth * count + before) - 1] % count

    blocks = depths.reshape(-1, BLOCK)
    # Attention is quickest on a multiple of 16 keys. The spare ones are never visible.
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
