"""The optimisers' updates."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm

from complab.models import kernels

ADAM_BETAS = (0.9, 0.95)
ADAM_EPSILON = 1e-8
MUON_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5

_OWN_PRODUCTS = sys.platform != "darwin"


def _are_native(*lists: Sequence[Tensor]) -> bool:
    """A pretrained model's weights may lie transposed in memory, and their gradients with them."""
    return all(tensor.is_contiguous() for own in lists for tensor in own)


def clip(gradients: Sequence[Tensor], most: Any, native: bool) -> Tensor:
    """Scale them in place to a joint norm of at most `most`. Returns the norm that they had."""
    if native and _are_native(gradients):
        kernels.call("clip", *kernels.listed(gradients), float(most), norm := torch.empty(()))
        return norm
    norm = vector_norm(torch.stack([vector_norm(gradient) for gradient in gradients]))
    scale = (most / (norm + 1e-6)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(scale)
    return norm


def adamw_update(
    tensors: Sequence[Sequence[Tensor]], rate: Any, debias: Any, kept: Any, native: bool
) -> None:
    """In place, for each (weight, gradient, mean, square).

    `rate` and `debias` correct the two moments' bias, and `kept` is what weight decay leaves.
    """
    first, second = ADAM_BETAS
    if native and tensors and _are_native(*tensors):
        numbers = map(float, (1 - first, 1 - second, ADAM_EPSILON, rate, debias, kept))
        kernels.call("adamw_update", *kernels.listed(*zip(*tensors, strict=True)), *numbers)
        return
    for weight, gradient, mean, square in tensors:
        mean.mul_(first).add_(gradient, alpha=1 - first)
        square.mul_(second).add_(gradient * gradient, alpha=1 - second)
        weight.mul_(kept).sub_((mean * rate).div_((square / debias).sqrt_().add_(ADAM_EPSILON)))


def muon_update(
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    momenta: Tensor,
    rate: Any,
    kept: Any,
    native: bool,
) -> None:
    """In place. `momenta` is (projections, rows, columns), and each weight is a stack of such projections."""
    _, rows, columns = momenta.shape
    rate = rate * max(1, rows / columns) ** 0.5
    if native and _OWN_PRODUCTS and _are_native(weights, gradients):
        numbers = 1 - MUON_MOMENTUM, _NEWTON_SCHULZ_STEPS, *_NEWTON_SCHULZ, float(rate), float(kept)
        kernels.call("muon_update", *kernels.listed(weights, gradients), rows, columns, momenta, *numbers)
        return
    gradient = torch.cat(list(gradients)).view(-1, rows, columns)
    ahead = gradient.lerp(momenta.mul_(MUON_MOMENTUM).add_(gradient, alpha=1 - MUON_MOMENTUM), MUON_MOMENTUM)
    direction = orthogonalise(ahead.mT).mT if rows > columns else orthogonalise(ahead)
    changes = (direction.reshape(-1, columns) * rate).split([len(weight) for weight in weights])
    for weight, change in zip(weights, changes, strict=True):
        weight.mul_(kept).sub_(change)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Newton-Schulz steps that push each matrix's singular values towards 1, for rows <= columns."""
    a, b, c = _NEWTON_SCHULZ
    # bf16 is enough and is fast on a GPU, but most CPUs only emulate it.
    work = matrices.bfloat16() if matrices.is_cuda else matrices
    work = work.contiguous() / vector_norm(work, dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = work @ work.mT
        work = torch.baddbmm(work, torch.baddbmm(gram, gram, gram, alpha=c, beta=b), work, beta=a)
    return work.to(matrices.dtype)
