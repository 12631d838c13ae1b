"""Sums and ratios of independent N*, from every pair of their quantiles, with no random draws."""

import numpy as np
from numpy.typing import ArrayLike

from complab.stats.estimates import Floats

# Neighbouring quantiles are merged into blocks of these sizes, which stay small in the tails.
_LOWER_BLOCKS = [1] * 6 + [3] * 8 + [5] * 14
_BLOCKS = np.array(_LOWER_BLOCKS + _LOWER_BLOCKS[::-1])
_MIDDLES = np.cumsum(_BLOCKS) - 1 - _BLOCKS // 2

QUANTILES = int(_BLOCKS.sum())
"""So many evenly spaced quantiles stand for a distribution."""
SHARES = (np.arange(QUANTILES) + 0.5) / QUANTILES

_WEIGHTS = np.outer(_BLOCKS, _BLOCKS).ravel() / QUANTILES**2


def paired(join: np.ufunc, first: Floats, second: Floats, shares: ArrayLike = SHARES) -> Floats:
    """The quantiles of `join(first, second)` at `shares`."""
    with np.errstate(divide="ignore"):
        values = join.outer(first[_MIDDLES], second[_MIDDLES]).ravel()
    order = np.argsort(values)
    return values[order[np.searchsorted(np.cumsum(_WEIGHTS[order]), shares)]]
