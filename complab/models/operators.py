"""The operators that a transformer is made of.

Each is written in plain torch, which runs on any device, in any precision and under `torch.vmap`. Within
`using_kernels`, which is for fp32 on a CPU, it calls its twin in `kernels.cpp`.
"""

import contextlib
import sys
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from complab.models import kernels

NORM_EPSILON = 1e-6

_OWN_PRODUCTS = sys.platform != "darwin"
"""On a Mac, torch's matrix products use hardware and threads that our kernels cannot."""

_native = False


@contextlib.contextmanager
def using_kernels(on: bool) -> Iterator[None]:
    global _native
    before, _native = _native, on
    try:
        yield
    finally:
        _native = before


def linear(inputs: Tensor, weight: Tensor, residual: Tensor | None = None) -> Tensor:
    """(tokens, inputs) to (tokens, outputs), plus any `residual`."""
    if _native and _OWN_PRODUCTS:
        residual = None if residual is None else residual.contiguous()
        return kernels.Linear.apply(inputs.contiguous(), weight.contiguous(), residual)
    return F.linear(inputs, weight) if residual is None else residual + F.linear(inputs, weight)


def rms_norm(hidden: Tensor, weight: Tensor) -> Tensor:
    if _native:
        return kernels.RmsNorm.apply(hidden.contiguous(), weight, NORM_EPSILON)
    return F.rms_norm(hidden, weight.shape, weight, NORM_EPSILON)


def swiglu(gate_up: Tensor) -> Tensor:
    if _native:
        return kernels.SwiGlu.apply(gate_up.contiguous())
    gate, up = gate_up.chunk(2, dim=-1)
    return F.silu(gate) * up


def split_heads(
    projected: Tensor, query_norm: Tensor | None, key_norm: Tensor | None, cos: Tensor, sin: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """(tokens, 3 x width) to queries, keys and values, each (tokens, heads, head size).

    Queries and keys are normalised if there are weights for it, and rotated.
    """
    if _native:
        return kernels.SplitHeads.apply(NORM_EPSILON, projected.contiguous(), query_norm, key_norm, cos, sin)

    def prepared(heads: Tensor, norm: Tensor | None) -> Tensor:
        heads = heads.float() if norm is None else rms_norm(heads.float(), norm)
        # Hugging Face pairs the two halves of a head, where Meta pairs neighbours.
        first, second = heads.chunk(2, dim=-1)
        return torch.addcmul(heads * cos, torch.cat([second, first], dim=-1), sin).to(projected.dtype)

    query, key, value = projected.unflatten(-1, (3, -1, cos.shape[-1])).unbind(1)
    return prepared(query, query_norm), prepared(key, key_norm), value


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    positions: Tensor,
    groups: Sequence[tuple[int, int]],
    needed: Tensor | None = None,
) -> Tensor:
    """Causal attention within samples that lie one after another, in `groups` of (samples, length).

    The output of a token that is not `needed` may be zero.
    """
    if _native:
        return kernels.Attend.apply(
            positions, needed, query.contiguous(), key.contiguous(), value.contiguous()
        )
    sizes, results = [rows * length for rows, length in groups], []
    for shape, *parts in zip(groups, *(t.split(sizes) for t in (query, key, value)), strict=True):
        q, k, v = (part.unflatten(0, shape).transpose(1, 2) for part in parts)
        results.append(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(0, 1))
    return torch.cat(results) if len(results) > 1 else results[0]


def attend_cached(
    query: Tensor, key: Tensor, value: Tensor, keys: Tensor, values: Tensor, positions: Tensor, span: int
) -> Tensor:
    """Attention for one new token in each row, with no gradient. Every position is under `span`.

    `keys` and `values` are (rows, heads, capacity, head size), and get the new ones at `positions`.
    """
    if _native:
        new, out = [t.contiguous() for t in (query, key, value)], query.new_empty(query.shape)
        kernels.call("attend_cached", *keys.shape, positions, *new, keys, values, out)
        return out
    rows = torch.arange(len(positions), device=positions.device)
    keys[rows, :, positions], values[rows, :, positions] = key, value
    visible = torch.arange(span, device=positions.device) <= positions[:, None, None, None]
    return F.scaled_dot_product_attention(query[:, :, None], keys[:, :, :span], values[:, :, :span], visible)[
        :, :, 0
    ]


def convolve(hidden: Tensor, taps: Tensor, positions: Tensor, parents: Tensor | None = None) -> Tensor:
    """A residual causal depthwise convolution: the "Canon layer" of Allen-Zhu (2025).

    `parents` has the token before each one, if that is not the previous one in the row.
    """
    if _native:
        return kernels.Convolve.apply(positions, parents, hidden.contiguous(), taps)
    shifted = [hidden]
    for _ in range(1, len(taps)):
        shifted.append(shifted[-1].roll(1, 0) if parents is None else shifted[-1].index_select(0, parents))
    return _mix(shifted, taps, positions)


def convolve_cached(hidden: Tensor, taps: Tensor, earlier: Tensor, positions: Tensor) -> Tensor:
    """The same for one new token in each row. `earlier` is (rows, capacity, width), and gets the new ones."""
    if _native:
        new, out = hidden.contiguous(), hidden.new_empty(hidden.shape)
        kernels.call("convolve_cached", *earlier.shape, len(taps), positions, new, taps, earlier, out)
        return out
    rows = torch.arange(len(positions), device=positions.device)
    earlier[rows, positions] = hidden
    shifted = [earlier[rows, (positions - back).clamp(min=0)] for back in range(1, len(taps))]
    return _mix([hidden, *shifted], taps, positions)


def _mix(shifted: Sequence[Tensor], taps: Tensor, positions: Tensor) -> Tensor:
    """The convolution, from the hidden states 0, 1, 2... tokens earlier. Only the sample's own count."""
    mixed = shifted[0] * (1 + taps[0])
    for back in range(1, len(taps)):
        mixed = torch.addcmul(mixed, shifted[back] * (positions >= back)[:, None], taps[back])
    return mixed
