"""The native CPU kernels, swapped in on top of a plain model.

`fuse` changes the class of each module that has a twin here, so its parameters, hooks and `state_dict` stay.
A twin calls any child that has hooks or has been replaced, and a hook that only watches changes no bit. For a
tensor that is not fp32 on a CPU, it falls back to the plain `forward`. A subclass, a wrapper or a module
whose code has been edited has no twin, and runs as it is written.

The last block computes only the tokens that the logits depend on. Hooks inside it see just those rows.
"""

import contextlib
import hashlib
import inspect
from collections.abc import Callable, Iterator
from functools import cache
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from complab.models import kernels, llama
from complab.models.base import Model, Streams
from complab.models.kernels import is_fp32_on_cpu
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


def fuse(model: Model) -> list[str]:
    """Swap in every twin that applies, in place. Returns the classes that stay plain as they were edited."""
    swaps: dict[type, type] = {nn.Linear: FusedLinear} if kernels.OWN_PRODUCTS else {}
    swaps |= {nn.RMSNorm: FusedRMSNorm, nn.Dropout: FusedDropout}
    edited = set()
    for twin, (expected, *functions) in restated_code().items():
        if digest(*functions) == expected:
            swaps[twin.__bases__[0]] = twin
        else:
            edited.add(twin.__bases__[0])
    for module in model.modules():
        module.__class__ = swaps.get(type(module), type(module))
    model.fast_path = "kernels"
    return sorted({type(module).__name__ for module in model.modules() if type(module) in edited})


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
    """For each twin: a `digest` of the plain functions that it stands in for, and those functions.

    An edit to one of them switches that twin off. Once the twin has been made to match, renew its digest.
    """
    return {
        FusedLlama: ("acf7f556", Llama.forward, Llama.rotary, llama.rotary_angles),
        FusedBlock: ("e29dd3c2", Block.forward, NoConvolution.forward),
        FusedAttention: ("e7ab15de", Attention.forward, llama.rotate, Groups.attend, DecodingStep.attend),
        FusedFeedForward: ("26865fc8", FeedForward.forward),
        FusedConvolution: (
            "ed4934ea",
            Convolution.forward,
            *(layout.preceding for layout in (Groups, Trees, DecodingStep)),
        ),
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


def is_hooked(module: nn.Module) -> bool:
    """Whether calling the module does more than its class's `forward`."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in vars(module)
        or nn.modules.module._has_any_global_hook()
    )


def _is_bare(module: nn.Module, kind: type) -> bool:
    """Whether a kernel may stand in for a call of the module, taking it for a `kind`."""
    return type(module) is kind and not is_hooked(module)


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


class FusedFeedForward(FeedForward):
    def forward(self, x: Tensor) -> Tensor:
        if not is_fp32_on_cpu(x):
            return super().forward(x)
        gate_up, down = self.gate_up, self.down
        if (
            _is_bare(gate_up, FusedLinear)
            and _is_bare(down, FusedLinear)
            and gate_up.bias is down.bias is None
        ):
            return kernels.Mlp.run(x, gate_up.weight, down.weight)
        return down(kernels.SwiGlu.run(gate_up(x).float()))


class Subset(NamedTuple):
    """The tokens of a batch whose attention output reaches the kept tokens, through any convolution."""

    mask: Tensor
    places: Tensor
    parents: Tensor | None = None
    """In a tree, each token's parent as a place in the subset. It is right wherever a kept token reads it."""
    kept: Tensor | None = None
    """With a convolution, the kept tokens as places in the subset."""

    @classmethod
    def reaching(cls, keep: Tensor, layout: Layout, taps: int) -> "Subset":
        mask, kept = np.zeros(layout.positions.numel(), bool), keep.numpy()
        mask[kept] = True
        if not taps:
            return cls(torch.from_numpy(mask), keep)
        parents, reached = layout.parents.numpy() if isinstance(layout, Trees) else None, kept
        for _ in range(taps - 1):
            reached = reached - 1 if parents is None else parents[reached]
            mask.put(reached, True, mode="clip")
        (places,) = mask.nonzero()
        subset = cls(
            torch.from_numpy(mask), torch.from_numpy(places), kept=torch.from_numpy(places.searchsorted(kept))
        )
        if parents is None:
            return subset
        # A root may name any token as its parent, but the kernel needs one that is no later.
        parents = places.searchsorted(np.minimum(parents[places], places))
        return subset._replace(parents=torch.from_numpy(parents))


class FusedAttention(Attention):
    def forward(self, x: Tensor, layout: Layout, rotary: Rotary, subset: Subset | None = None) -> Tensor:
        """With a `subset`, the result has only its tokens."""
        cos, sin = rotary
        is_learned = cos.requires_grad or sin.requires_grad
        if not is_fp32_on_cpu(x) or is_learned or cos.shape != (*x.shape[:-1], 1, self.head_size):
            out = super().forward(x, layout, rotary)
            return select_tokens(out, subset.places) if subset else out
        query, key, value = self._split_heads(self.query_key_value(x).float(), rotary)
        if type(layout) is DecodingStep:
            keys, values = next(layout.states), next(layout.states)
            attended = kernels.attend_cached(query, key, value, keys, values, layout.positions)
        elif type(layout) is Groups:
            if layout.cache:
                layout.cache.add(key, value)
            attended = kernels.Attend.run(layout.positions, subset and subset.mask, query, key, value)
        else:
            attended = layout.attend(query, key, value)
        attended = attended.flatten(-2)
        return self.out(select_tokens(attended, subset.places) if subset else attended)

    def _split_heads(self, projected: Tensor, rotary: Rotary) -> tuple[Tensor, Tensor, Tensor]:
        query_norm, key_norm = self.query_norm, self.key_norm
        if _is_bare(query_norm, nn.Identity) and _is_bare(key_norm, nn.Identity):
            return kernels.SplitHeads.run(projected, *rotary, 0.0)
        if _is_bare(query_norm, FusedRMSNorm) and _is_bare(key_norm, FusedRMSNorm):
            weights, epsilon = (query_norm.weight, key_norm.weight), query_norm.eps
            if epsilon and epsilon == key_norm.eps and all(weight is not None for weight in weights):
                return kernels.SplitHeads.run(projected, *rotary, epsilon, *weights)
        # Called as modules, RMSNorms give the same bits as inside the kernel.
        query, key, value = projected.unflatten(-1, (3, -1, self.head_size)).unbind(-3)
        normed = torch.stack([query_norm(query), key_norm(key), value], dim=-3)
        return kernels.SplitHeads.run(normed.flatten(-3), *rotary, 0.0)


class FusedConvolution(Convolution):
    def forward(self, x: Tensor, layout: Layout, subset: Subset | None = None) -> Tensor:
        """With a `subset`, `x` has only its tokens, and the result only the kept ones."""
        if not is_fp32_on_cpu(x) or type(layout) not in (Groups, Trees, DecodingStep):
            return super().forward(x, layout)
        positions = layout.positions
        if isinstance(layout, DecodingStep):
            return kernels.convolve_cached(x, self.taps, next(layout.states), positions)
        if isinstance(layout, Groups) and layout.cache:
            # Decoding never goes back before a prompt's last token, so it reads no token outside the subset.
            whole = (
                x.new_zeros(len(subset.mask), x.shape[1]).index_copy_(0, subset.places, x) if subset else x
            )
            layout.cache.add(whole.reshape(*positions.shape, 1, -1))
        if subset is None or subset.kept is None:
            return kernels.Convolve.run(x, self.taps, positions, getattr(layout, "parents", None))
        mixed = kernels.Convolve.run(x, self.taps, positions.take(subset.places), subset.parents)
        return mixed.index_select(0, subset.kept)


class FusedBlock(Block):
    def forward(self, x: Tensor, layout: Layout, rotary: Rotary, keep: Tensor | None = None) -> Tensor:
        """With `keep`, the result is (kept, width)."""
        if keep is None or not is_fp32_on_cpu(x):
            x = super().forward(x, layout, rotary)
            return x if keep is None else select_tokens(x, keep)
        convolution = self.mlp_conv
        taps = len(convolution.taps) if isinstance(convolution, Convolution) else 0
        subset = Subset.reaching(keep, layout, taps)
        h = self.attention_conv(self.attention_norm(x), layout)
        x = select_tokens(x, subset.places) + self.dropout(self.attention(h, layout, rotary, subset=subset))
        if subset.kept is None:
            h = convolution(self.mlp_norm(x), layout)
        else:
            h = convolution(self.mlp_norm(x), layout, subset=subset)
            x = x.index_select(0, subset.kept)
        return x + self.dropout(self.mlp(h))


def _can_skip_tokens(block: nn.Module, layout: Layout) -> bool:
    """Whether each part of the block that mixes tokens is a twin, whose reach is known."""
    if type(block) is not FusedBlock or type(layout) not in (Groups, Trees) or not layout.positions.is_cpu:
        return False
    attention, convolution = block.attention, block.mlp_conv
    return (
        type(attention) is FusedAttention
        and type(convolution) in (FusedConvolution, NoConvolution)
        and not any("forward" in vars(module) for module in (block, attention, convolution))
    )


@cache
def _rotary_table(length: int, head_size: int, base: float) -> list[np.ndarray]:
    return [table[:, 0].numpy() for table in llama.rotary_angles(torch.arange(length), head_size, base)]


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
        if keep is None or layout is None or layers in streams or not _can_skip_tokens(last, layout):
            return super().forward(tokens, layout, keep, streams)
        x, rotary = self.embed(tokens, layout.positions), self.rotary(layout.positions)
        if 0 in streams:
            streams[0] = x
        for layer, block in enumerate(blocks, 1):
            x = block(x, layout, rotary)
            if layer in streams:
                streams[layer] = x
        return self.head(self.norm(last(x, layout, rotary, keep=keep)))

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
