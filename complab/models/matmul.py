"""Matrix multiplication by the fastest fp32 route on this processor."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


def cpu_facts() -> Mapping[str, Any]:
    return torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}


def _onednn_is_faster() -> bool:
    """torch's default, MKL, leaves AVX-512 unused on AMD processors, where oneDNN is twice as fast."""
    facts = cpu_facts()
    available = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return bool(available and facts.get("avx512_f") and "AMD" in facts.get("cpu_name", ""))


# Decided by the processor's name, not by timing, so that one machine always rounds the same way.
USE_ONEDNN = _onednn_is_faster()

_allowed = True


@contextlib.contextmanager
def without_onednn() -> Iterator[None]:
    """`torch.vmap` has no rule for oneDNN's operator."""
    global _allowed
    _allowed = False
    try:
        yield
    finally:
        _allowed = True


ROUND_TOKENS = 64
"""oneDNN builds a kernel for each shape, which pays only if callers keep to multiples of this."""


# An operator of our own, since the compiler takes oneDNN's to have constant weights.
torch.library.define("complab::matmul", "(Tensor left, Tensor right) -> Tensor")


def _worth_it(left: Tensor, right: Tensor) -> bool:
    """A call to oneDNN costs as much as a small product, and an odd shape is not likely to come again."""
    return left.numel() * len(right) >= 2**22 and not (len(left) % 16 or left.shape[1] % 16)


@torch.library.impl("complab::matmul", "cpu")
def _onednn_matmul(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right.T`. `right` may be transposed in memory at no cost; `left` is then copied."""
    if not _worth_it(left, right):
        return left @ right.T
    return torch.ops.mkldnn._linear_pointwise(left.contiguous(), right, None, "none", [], "")


@torch.library.register_fake("complab::matmul")
def _matmul_shape(left: Tensor, right: Tensor) -> Tensor:
    return left.new_empty(left.shape[0], right.shape[0])


_matmul = torch.ops.complab.matmul.default


class OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(inputs, weight)
        return _matmul(inputs, weight)

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor, Tensor]:
        inputs, weight = context.saved_tensors
        outer = outer.contiguous()
        # One of the two has to be copied transposed, so let it be the narrower.
        narrow_inputs = weight.shape[1] <= weight.shape[0]
        of_weight = _matmul(inputs.T, outer.T).T.contiguous() if narrow_inputs else _matmul(outer.T, inputs.T)
        return _matmul(outer, weight.T), of_weight


def linear(inputs: Tensor, weight: Tensor) -> Tensor:
    """`F.linear` for (tokens, channels)."""
    plain_cpu = inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    # Compiled training must not branch on shapes here; the operator does that for it.
    if USE_ONEDNN and _allowed and plain_cpu and (torch.is_grad_enabled() or _worth_it(inputs, weight)):
        return OneDnnLinear.apply(inputs.contiguous(), weight)
    return F.linear(inputs, weight)
