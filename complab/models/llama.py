"""LLaMA: RMSNorm, rotary positions, SwiGLU. With its options off, it is Hugging Face's model exactly.

Shapes: `tokens` is the length of the flat row that a layout describes.
"""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from complab.config.model import ModelSettings
from complab.models.base import Model, Streams
from complab.models.decoding import Perturb, generate_cached, unchanged
from complab.models.layout import Groups, Layout
from complab.models.operators import NORM_EPSILON, linear, rms_norm, split_heads, swiglu, using_kernels
from complab.tasks.steps import Reduction

CONVOLUTION_WIDTH = 4
ROTARY_BASE = 10_000.0
INITIAL_SCALE = 0.02


def rotary_angles(positions: Tensor, head_size: int) -> tuple[Tensor, Tensor]:
    """Cosines, and sines with the sign that rotating needs. Each is (tokens, 1, head size)."""
    exponents = torch.arange(0, head_size, 2, device=positions.device, dtype=torch.float32) / head_size
    angles = positions[:, None, None].float() * (1.0 / ROTARY_BASE**exponents)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)


class Convolution(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.taps = nn.Parameter(torch.empty(CONVOLUTION_WIDTH, width))

    def forward(self, hidden: Tensor, layout: Layout, slot: int) -> Tensor:
        return layout.convolve(slot, hidden, self.taps)


class Block(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, self.heads = settings.width, settings.heads
        self.attention_norm = nn.RMSNorm(width, NORM_EPSILON)
        self.query_key_value = nn.Linear(width, 3 * width, bias=False)
        self.attention_out = nn.Linear(width, width, bias=False)
        self.mlp_norm = nn.RMSNorm(width, NORM_EPSILON)
        self.gate_up = nn.Linear(width, 2 * settings.feed_forward, bias=False)
        self.down = nn.Linear(settings.feed_forward, width, bias=False)
        self.query_norm, self.key_norm = (
            nn.RMSNorm(width // self.heads, NORM_EPSILON) if settings.qk_norm else None for _ in "qk"
        )
        self.convolutions = nn.ModuleList([Convolution(width) for _ in range(2 * settings.convolution)])

    # The two halves treat each token on its own, so they compile once for batches of any shape.

    def before_attention(
        self, hidden: Tensor, cos: Tensor, sin: Tensor, layout: Layout, layer: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """(tokens, width) to queries, keys and values, each (tokens, heads, head size)."""
        normed = rms_norm(hidden, self.attention_norm.weight)
        if self.convolutions:
            normed = self.convolutions[0](normed, layout, 2 * layer)
        query_norm, key_norm = (norm.weight if norm else None for norm in (self.query_norm, self.key_norm))
        return split_heads(linear(normed, self.query_key_value.weight), query_norm, key_norm, cos, sin)

    def after_attention(
        self, hidden: Tensor, attended: Tensor, layout: Layout, layer: int, keep: Tensor | None
    ) -> Tensor:
        """The block's output (tokens, width), or only the rows in `keep`."""
        if keep is not None and not self.convolutions:
            hidden, attended, keep = hidden.index_select(0, keep), attended.index_select(0, keep), None
        hidden = linear(attended.flatten(1), self.attention_out.weight, residual=hidden)
        normed = rms_norm(hidden, self.mlp_norm.weight)
        if self.convolutions:
            normed = self.convolutions[1](normed, layout, 2 * layer + 1)
        if keep is not None:
            hidden, normed = hidden.index_select(0, keep), normed.index_select(0, keep)
        return linear(swiglu(linear(normed, self.gate_up.weight)), self.down.weight, residual=hidden)


_PROJECTIONS = {"query_key_value": 3, "attention_out": 1, "gate_up": 2, "down": 1}
"""A block's matrices, with the number of separate projections that are stacked in each."""
_EAGER = Block.before_attention, Block.after_attention


@cache
def _compiled_halves() -> tuple[Any, Any]:
    """Shared by all of a worker's runs, so each model shape compiles once."""
    torch.compiler.config.recompile_limit = max(64, torch.compiler.config.recompile_limit)
    return torch.compile(_EAGER[0], dynamic=True), torch.compile(_EAGER[1], dynamic=True)


class Llama(Model):
    fast_paths = ("kernels", "torch.compile")

    def __init__(self, settings: ModelSettings, vocabulary: int, seed: int = 0) -> None:
        super().__init__(settings, vocabulary)
        width = settings.width
        # Building on the meta device spares a default initialisation and leaves the global RNG alone.
        with torch.device("meta"):
            self.embedding = nn.Embedding.from_pretrained(torch.empty(vocabulary, width), freeze=False)
            self.blocks = nn.ModuleList(
                [Block(settings) for _ in range(1 if settings.share_layers else settings.layers)]
            )
            self.norm = nn.RMSNorm(width, NORM_EPSILON)
            self.head = nn.Linear(width, vocabulary, bias=False)
            if settings.positions == "learned":
                self.positions = nn.Embedding.from_pretrained(
                    torch.empty(settings.context, width), freeze=False
                )
        self.to_empty(device="cpu")
        self._initialise(torch.Generator().manual_seed(seed))

    @torch.no_grad()
    def _initialise(self, generator: torch.Generator) -> None:
        by_fan_in = self.settings.init == "fan-in"
        for module in self.modules():
            if isinstance(module, nn.Linear):
                scale = (3 * module.in_features) ** -0.5 if by_fan_in else INITIAL_SCALE
                module.weight.normal_(0, scale, generator=generator)
            elif isinstance(module, nn.Embedding):
                module.weight.normal_(0, 1 if by_fan_in else INITIAL_SCALE, generator=generator)
            elif isinstance(module, nn.RMSNorm):
                module.weight.fill_(1)
            elif isinstance(module, Convolution):
                bound = CONVOLUTION_WIDTH**-0.5
                module.taps.uniform_(-bound, bound, generator=generator)

    def forward(self, tokens: Tensor) -> Tensor:
        layout = Groups.rectangle(len(tokens), tokens.shape[1], tokens.device)
        return self.logits(tokens.flatten(), layout).unflatten(0, tokens.shape)

    def logits(
        self, tokens: Tensor, layout: Layout, keep: Tensor | None = None, streams: Streams | None = None
    ) -> Tensor:
        """The last MLP and the head run only on the places in `keep`, or on all without it."""
        with using_kernels(self.fast_path == "kernels"):
            return self._logits(tokens, layout, keep, streams)

    def _logits(self, tokens: Tensor, layout: Layout, keep: Tensor | None, streams: Streams | None) -> Tensor:
        settings, compiled = self.settings, self.fast_path == "torch.compile" and torch.is_grad_enabled()
        before, after = _compiled_halves() if compiled else _EAGER
        hidden = self.embedding(tokens)
        if settings.positions == "learned":
            hidden = hidden + self.positions(layout.positions)
        # Turning by an angle of zero leaves queries and keys as they are.
        turns = layout.positions if settings.positions == "rope" else torch.zeros_like(layout.positions)
        angles = rotary_angles(turns, settings.width // settings.heads)
        for layer in range(settings.layers):
            wanted = streams is not None and layer + 1 in streams
            narrows = layer + 1 == settings.layers and not wanted
            block: Any = self.blocks[layer % len(self.blocks)]
            needed = self._reaching(keep, len(tokens)) if narrows else None
            query, key, value = before(block, hidden, *angles, layout, layer)
            attended = layout.attend(layer, query, key, value, needed)
            hidden = after(block, hidden, attended, layout, layer, keep if narrows else None)
            if streams is not None and wanted:
                streams[layer + 1] = hidden
        return self.head(rms_norm(hidden if narrows or keep is None else hidden[keep], self.norm.weight))

    def _reaching(self, keep: Tensor | None, tokens: int) -> Tensor | None:
        """The tokens whose last attention reaches the places in `keep`. Only the kernels skip the others.

        A cache then holds wrong convolution inputs for skipped tokens. Decoding never reads them, since it
        never goes back further than a prompt's last token.
        """
        if keep is None or self.fast_path != "kernels":
            return None
        places = keep[:, None] - torch.arange(CONVOLUTION_WIDTH if self.settings.convolution else 1)
        return torch.zeros(tokens, dtype=torch.bool).index_fill_(0, places.clamp(min=0).flatten(), True)

    def hidden_states(self, tokens: Tensor) -> dict[str, Tensor]:
        """The residual stream after each number of layers."""
        flat = tokens.flatten()
        streams = dict.fromkeys(range(self.settings.layers + 1), self.embedding(flat))
        self.logits(flat, Groups.rectangle(len(tokens), tokens.shape[1], tokens.device), flat[:0], streams)
        return {str(layer): stream.unflatten(0, tokens.shape) for layer, stream in streams.items()}

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        limit: int,
        end: int,
        context: int,
        reduction: Reduction | None = None,
        perturb: Perturb = unchanged,
    ) -> list[list[int]]:
        return generate_cached(self, prompts, limit, end, context, reduction, perturb)

    def matrices(self) -> dict[str, int]:
        blocks = range(len(self.blocks))
        return {
            f"blocks.{block}.{name}.weight": parts for block in blocks for name, parts in _PROJECTIONS.items()
        }

    def group_cost(self) -> float:
        if self.fast_path == "kernels":
            return 2**9 / self.settings.width
        return (2**12 if self.device.type == "cpu" else 2**19) / self.settings.width

    def scoring_rows(self, length: int, micro_batch: int) -> int:
        """As many as stay in a CPU's cache, or as any GPU has room for without a backward pass."""
        per_row = self.settings.width * length
        return (
            min(micro_batch, max(1, 2**19 // per_row))
            if self.device.type == "cpu"
            else max(micro_batch, 2**22 // per_row)
        )

    def save_for_transformers(self, out: Path, end: int) -> None:
        from complab.models.export import save_llama  # which imports this module

        save_llama(self, out, end)
