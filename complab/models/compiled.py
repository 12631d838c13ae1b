"""`torch.compile` on top of LLaMA, for GPUs and bf16.

Attention's shapes differ in nearly every batch, so it stays eager. The rest of a block treats each token on
its own, and compiles once for all batches, layers and runs of a model shape.
"""

import contextlib
from collections.abc import Iterator

import torch
from torch import Tensor

from complab.models.base import Model
from complab.models.fused import is_hooked
from complab.models.layout import Layout
from complab.models.llama import Block, Rotary

torch.compiler.config.recompile_limit = max(64, torch.compiler.config.recompile_limit)
_compiled_forward = torch.compile(Block.forward, dynamic=True)


@contextlib.contextmanager
def compiling(model: Model) -> Iterator[None]:
    """Swap the model's blocks for compiled ones in place. They are swapped back only if the body fails."""
    _set_compiled(model, True)
    try:
        yield
    except BaseException:
        _set_compiled(model, False)
        raise


def _set_compiled(model: Model, compiled: bool) -> None:
    for module in model.modules():
        if type(module) in (Block, CompiledBlock):
            module.__class__ = CompiledBlock if compiled else Block
    model.fast_path = "torch.compile" if compiled else None


class CompiledBlock(Block):
    def forward(self, x: Tensor, layout: Layout, rotary: Rotary) -> Tensor:
        # Compiled code would not notice a hook that was registered after it had been traced.
        if not torch.is_grad_enabled() or any(is_hooked(part) for part in self.modules() if part is not self):
            return super().forward(x, layout, rotary)
        return _compiled_forward(self, x, _EagerAttention(layout), rotary)


class _EagerAttention:
    """A layout whose attention is left out of the compiled graph."""

    def __init__(self, layout: Layout) -> None:
        self.layout, self.positions = layout, layout.positions

    @torch.compiler.disable
    def attend(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        return self.layout.attend(query, key, value)

    def preceding(self, x: Tensor, count: int) -> list[Tensor]:
        return self.layout.preceding(x, count)
