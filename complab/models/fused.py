"""The native CPU kernels, swapped in on top of a plain model.

`fuse` changes the class of each module that has a twin here, so its parameters, hooks and `state_dict` stay.
A block is one native operator. It runs its plain `forward` if one of its parts has hooks or has been
replaced, or if a tensor is not fp32 on a CPU. A subclass, a wrapper or a module whose code has been edited
has no twin, and runs as it is written.

The last block computes only the tokens that the logits depend on. A hook on it sees just those rows.
"""

import contextlib
import hashlib
import inspect
from collections.abc import Callable, Iterator
from functools import cache
from itertools import cycle, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from complab.models import kernels, llama
from complab.models.base import Model, Streams
from complab.models.kernels import BlockInputs, BlockWeights, CheckedBlock, is_fp32_on_cpu
from complab.models.layout import DecodingStep, Groups, Layout, Trees
from complab.models.llama import (
    Attention,
    Block,
    Convolution,
    FeedForward,
    Llama,
    NoConvolution,
    Rotary,
    select_tokens,
)

_WIDEST_WITHOUT_OWN_PRODUCTS = 128
"""Where torch's matrix products are the faster ones, they gain more than the kernel saves past this width."""


def fuse(model: Model) -> list[str]:
    """Swap in every twin that applies, in place. Returns the classes that stay plain as they were edited."""
    swaps: dict[type, type] = {nn.RMSNorm: FusedRMSNorm, nn.Dropout: FusedDropout}
    edited = {kind for kind, (expected, *code) in restated_code().items() if digest(*code) != expected}
    if kernels.OWN_PRODUCTS or model.settings.width <= _WIDEST_WITHOUT_OWN_PRODUCTS:
        swaps |= {nn.Linear: FusedLinear}
        swaps |= {} if edited - {Llama} else {Block: FusedBlock}
        swaps |= {} if edited else {Llama: FusedLlama}
    for module in model.modules():
        module.__class__ = swaps.get(type(module), type(module))
    model.fast_path = "kernels"
    return sorted(kind.__name__ for kind in edited) if isinstance(model, Llama) else []


@contextlib.contextmanager
def unfused(model: nn.Module) -> Iterator[None]:
    """Run the plain modules for a while."""
    twins = {module: type(module) for module in model.modules() if type(module).__module__ == __name__}
    for module, twin in twins.items():
        module.__class__ = twin.__bases__[0]
    try:
        yield
    finally:
        for module, twin in twins.items():
            module.__class__ = twin


def restated_code() -> dict[type, tuple]:
    """For each plain class: a `digest` of its functions that a twin stands in for, and those functions.

    An edit to one of them switches that twin off. Once the twin has been made to match, renew the digest.
    """
    layouts = Groups, Trees, DecodingStep
    return {
        Llama: ("acf7f556", Llama.forward, Llama.rotary, llama.rotary_angles),
        Block: ("e29dd3c2", Block.forward, NoConvolution.forward),
        Attention: ("3d92f84a", Attention.forward, llama.rotate, *(layout.attend for layout in layouts)),
        FeedForward: ("26865fc8", FeedForward.forward),
        Convolution: ("ed4934ea", Convolution.forward, *(layout.preceding for layout in layouts)),
    }


@cache
def digest(*functions: Callable[..., object]) -> str | None:
    """A hash of the functions' source. None if one has no source, or has been wrapped."""
    if any(hasattr(function, "__wrapped__") for function in functions):
        return None
    try:
        return hashlib.sha256("".join(map(inspect.getsource, functions)).encode()).hexdigest()[:8]
    except (OSError, TypeError):
        return None


def is_hooked(*modules: nn.Module) -> bool:
    """Whether calling one of the modules does more than its class's `forward`."""
    for own in map(vars, modules):
        if own["_forward_hooks"] or own["_forward_pre_hooks"] or "forward" in own:
            return True
        if own["_backward_hooks"] or own["_backward_pre_hooks"]:
            return True
    return bool(nn.modules.module._has_any_global_hook())


class FusedLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if not is_fp32_on_cpu(x):
            return super().forward(x)
        out, bias = kernels.Linear.run(x, self.weight), self.bias
        return out if bias is None else out + bias


class FusedRMSNorm(nn.RMSNorm):
    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        if not is_fp32_on_cpu(x) or weight is None or weight.ndim > 1 or self.eps is None:
            return super().forward(x)
        return kernels.RmsNorm.run(x, weight, self.eps)


class FusedDropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x) if self.p and self.training else x


class FusedBlock(Block):
    def forward(self, x: Tensor, layout: Layout, rotary: Rotary, keep: Tensor | None = None) -> Tensor:
        """With `keep`, the result is (kept, width)."""
        found = self.checked(x.shape[-1], rotary[0].shape[-1]) if _suits_kernel(x, layout, rotary) else None
        if not found:
            x = super().forward(x, layout, rotary)
            return x if keep is None else select_tokens(x, keep)
        (weights, epsilon, sizes), dropout = found, self.dropout
        # The plain block draws the same random numbers.
        factors = [dropout(torch.ones_like(x)) for _ in range(2)] if dropout.p and dropout.training else ()
        caches, is_step = _cached_states(layout, x, sizes), type(layout) is DecodingStep
        inputs = BlockInputs(epsilon, sizes, layout.positions, rotary, keep, factors, caches, is_step)
        return kernels.Block.run(x, inputs, torch.is_grad_enabled(), *weights)

    def checked(self, width: int, head_size: int) -> CheckedBlock | None:
        """The block as the kernel takes it. None if a part is not as built, or has hooks."""
        # A module's attributes are slow to look up, so this reads its dictionaries.
        own: Any = self._modules
        attention, mlp, dropout = own.get("attention"), own.get("mlp"), own.get("dropout")
        if (
            type(attention) is not Attention
            or type(mlp) is not FeedForward
            or type(dropout) is not FusedDropout
        ):
            return None
        named = attention._modules | mlp._modules | own
        parts: list[Any] = [named.get(name) for name in _PARTS]
        weights: list[Any] = []
        epsilons: set[Any] = set()
        for part, kinds in zip(parts, _PARTS.values(), strict=True):
            if type(part) not in kinds:
                return None
            name, parameters = kinds[type(part)], part._parameters
            weights.append(parameters.get(name))
            if parameters.get("bias") is not None or (name and weights[-1] is None):
                return None
            if type(part) is FusedRMSNorm:
                epsilons.add(part.eps)
        if len(epsilons) > 1 or None in epsilons or is_hooked(attention, mlp, dropout, *parts):
            return None
        sizes = (found := BlockWeights(*weights)).sizes(width, head_size)
        return CheckedBlock(found, epsilons.pop(), sizes) if sizes else None


_NORM: dict[type, str] = {FusedRMSNorm: "weight"}
_HEAD_NORM = _NORM | {nn.Identity: ""}
_LINEAR: dict[type, str] = {FusedLinear: "weight"}
_CONVOLUTION: dict[type, str] = {Convolution: "taps", NoConvolution: ""}
_PARTS = {
    "attention_norm": _NORM,
    "attention_conv": _CONVOLUTION,
    "query_key_value": _LINEAR,
    "query_norm": _HEAD_NORM,
    "key_norm": _HEAD_NORM,
    "out": _LINEAR,
    "mlp_norm": _NORM,
    "mlp_conv": _CONVOLUTION,
    "gate_up": _LINEAR,
    "down": _LINEAR,
}
"""A block's parts in the order of `BlockWeights`, with the classes that each may have and their weight."""


def _suits_kernel(x: Tensor, layout: Layout, rotary: Rotary) -> bool:
    kind, (cos, sin) = type(layout), rotary
    return (
        (kind in (Groups, Trees) or (kind is DecodingStep and not torch.is_grad_enabled()))
        and is_fp32_on_cpu(x)
        and x.numel() > 0
        and cos.shape[:-1] == (*x.shape[:-1], 1)
        and not (cos.requires_grad or sin.requires_grad)
    )


def _cached_states(layout: Layout, x: Tensor, sizes: tuple[int, int, int, int]) -> list[Tensor]:
    """A block's states in the layout's cache, if it has one. For prompts, they are added to it."""
    width, head_size, _, reach = sizes
    if type(layout) is DecodingStep:
        return list(islice(layout.states, 4 if reach else 2))
    if type(layout) is not Groups or not layout.cache:
        return []
    parts = (width, head_size, head_size, width) if reach else (head_size, head_size)
    layout.cache.add(*(x.new_zeros(()).expand(*x.shape[:-1], width // size, size) for size in parts))
    return layout.cache.states[-len(parts) :]


@cache
def _rotary_table(length: int, head_size: int, base: float) -> list[np.ndarray]:
    return [table[:, 0].numpy() for table in llama.rotary_angles(torch.arange(length), head_size, base)]


def _has_plain_gradient(weight: Tensor) -> bool:
    gradient, is_watched = weight.grad, weight._backward_hooks or weight._post_accumulate_grad_hooks
    return gradient is not None and gradient.is_contiguous() and weight.is_contiguous() and not is_watched


class FusedLlama(Llama):
    def forward(
        self,
        tokens: Tensor,
        layout: Layout | None = None,
        keep: Tensor | None = None,
        streams: Streams | None = None,
    ) -> Tensor:
        layers, streams = self.settings.layers, streams or {}
        *blocks, last = islice(cycle(self.blocks), layers)
        takes_keep = type(last) is FusedBlock and "forward" not in vars(last)
        if keep is None or layout is None or layers in streams or not takes_keep:
            return super().forward(tokens, layout, keep, streams)
        x, rotary = self.embed(tokens, layout.positions), self.rotary(layout.positions)
        if 0 in streams:
            streams[0] = x
        for layer, block in enumerate(blocks, 1):
            x = block(x, layout, rotary)
            if layer in streams:
                streams[layer] = x
        return self.head(self.norm(last(x, layout, rotary, keep=keep)))

    def gradient_kernel(self, weights: list[nn.Parameter]) -> Callable[..., Tensor] | None:
        """A function from a packed batch to its loss, which overwrites the `grad` of each of `weights`.

        It takes tokens, positions, kept places, their labels and the loss's divisor. It is None unless the
        model is as built, has no hooks, and uses each of `weights` once.
        """
        settings, blocks = self.settings, list[Any](self.blocks)
        parts = self.embedding, self.norm, self.head, self.dropout, *blocks
        kinds = nn.Embedding, FusedRMSNorm, FusedLinear, FusedDropout, *[FusedBlock] * settings.layers
        if tuple(map(type, parts)) != kinds or is_hooked(self, *parts) or not self.training:
            return None
        checked = [block.checked(settings.width, settings.width // settings.heads) for block in blocks]
        if not all(checked) or len({block.sizes for block in checked}) > 1:
            return None
        ends = self.embedding.weight, self.norm.weight, self.head.weight
        used = [*ends, *(weight for block in checked for weight in block.weights if weight is not None)]
        if sorted(map(id, used)) != sorted(map(id, weights)) or not all(map(_has_plain_gradient, used)):
            return None
        embedding, dropouts = self.embedding, [self.dropout, *(b.dropout for b in blocks for _ in range(2))]
        is_plain = embedding.padding_idx is embedding.max_norm is None and not embedding.scale_grad_by_freq
        table = (self.vocabulary, settings.width)
        if not is_plain or not self.norm.eps or [w.shape for w in ends] != [table, table[1:], table]:
            return None
        kernel, drops = kernels.LlamaGradients(ends, self.norm.eps, checked), any(own.p for own in dropouts)

        def loss(tokens: Tensor, positions: Tensor, keep: Tensor, labels: Tensor, total: int) -> Tensor:
            factors = [own(torch.ones(len(tokens), settings.width)) for own in dropouts] if drops else ()
            return kernel(tokens, positions, self.rotary(positions), keep, labels, total, factors)

        return loss

    def rotary(self, positions: Tensor) -> Rotary:
        settings = self.settings
        if settings.positions != "rope" or not positions.is_cpu:
            return super().rotary(positions)
        places = positions.numpy()[..., None]
        length = 2 ** int(places.max(initial=0)).bit_length()
        cos, sin = _rotary_table(length, settings.width // settings.heads, settings.rope_base)
        return torch.from_numpy(cos.take(places, 0)), torch.from_numpy(sin.take(places, 0))

    def group_cost(self) -> float:
        return 2**9 / self.settings.width if self.device.type == "cpu" else super().group_cost()
