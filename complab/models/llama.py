"""LLaMA (Touvron et al. 2023): RMSNorm, rotary positions and SwiGLU.

With `qk_norm` and `convolution` off, its logits are those of Hugging Face's `LlamaForCausalLM`. Activations
are (batch, time, width), or (tokens, width) for the packed batches of training and scoring. A `Layout` says
which tokens see each other, so the same modules serve both, and cached decoding too.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from complab.config.model import NORM_EPSILON, ModelSettings
from complab.models.base import Model, Streams
from complab.models.decoding import Perturb, generate_cached, unchanged
from complab.models.export import save_llama
from complab.models.layout import AttentionRecorder, Groups, Layout
from complab.models.seeding import seeded
from complab.models.weights import ReleasedBlockFormat
from complab.tasks.steps import Reduction

INITIAL_SCALE = 0.02
CONVOLUTION_WIDTH = 4

Rotary = tuple[Tensor, Tensor]
"""Each token's cosines and signed sines, both (..., 1, head size)."""


class Llama(Model):
    fast_paths = ("kernels", "torch.compile")

    def __init__(self, settings: ModelSettings, vocabulary: int, seed: int = 0) -> None:
        super().__init__(settings, vocabulary)
        width, blocks = settings.width, 1 if settings.share_layers else settings.layers
        with seeded(seed):
            self.embedding = nn.Embedding(vocabulary, width)
            self.dropout = nn.Dropout(settings.dropout)
            self.blocks = nn.ModuleList(Block(settings) for _ in range(blocks))
            self.norm = nn.RMSNorm(width, NORM_EPSILON)
            self.head = nn.Linear(width, vocabulary, bias=False)
            if settings.positions == "learned":
                self.positions = nn.Embedding(settings.context, width)
        self._initialise(torch.Generator().manual_seed(seed))

    def forward(
        self,
        tokens: Tensor,
        layout: Layout | None = None,
        keep: Tensor | None = None,
        streams: Streams | None = None,
    ) -> Tensor:
        """Tokens (batch, time) to logits (batch, time, vocabulary). `Model.logits` explains the rest."""
        layout, streams = layout or Groups.padded(tokens), streams or {}
        x, rotary = self.embed(tokens, layout.positions), self.rotary(layout.positions)
        if 0 in streams:
            streams[0] = x
        for layer in range(self.settings.layers):
            x = self.blocks[layer % len(self.blocks)](x, layout, rotary)
            if layer + 1 in streams:
                streams[layer + 1] = x
        return self.head(self.norm(x if keep is None else select_tokens(x, keep)))

    def embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        x = self.embedding(tokens)
        if self.settings.positions == "learned":
            x = x + self.positions(positions)
        return self.dropout(x)

    def rotary(self, positions: Tensor) -> Rotary:
        """The rotation that every block applies. Without RoPE its angles are zero."""
        settings = self.settings
        positions = positions if settings.positions == "rope" else torch.zeros_like(positions)
        return rotary_angles(positions, settings.width // settings.heads, settings.rope_base)

    @torch.no_grad()
    def _initialise(self, generator: torch.Generator) -> None:
        by_fan_in = self.settings.init == "fan-in"
        for module in self.modules():
            if isinstance(module, nn.Linear):
                scale = (3 * module.in_features) ** -0.5 if by_fan_in else INITIAL_SCALE
                module.weight.normal_(0, scale, generator=generator)
                if module.bias is not None:
                    module.bias.zero_()
            elif isinstance(module, nn.Embedding):
                module.weight.normal_(0, 1 if by_fan_in else INITIAL_SCALE, generator=generator)
            elif isinstance(module, Convolution):
                bound = len(module.taps) ** -0.5
                module.taps.uniform_(-bound, bound, generator=generator)

    def logits(
        self, tokens: Tensor, layout: Layout, keep: Tensor | None = None, streams: Streams | None = None
    ) -> Tensor:
        return self(tokens, layout, keep, streams)

    def hidden_states(self, tokens: Tensor) -> dict[str, Tensor]:
        """The residual stream after 0, 1, 2... layers, without the final norm."""
        streams = dict.fromkeys(range(self.settings.layers + 1), torch.empty(0))
        self(tokens, streams=streams)
        return {str(layer): stream for layer, stream in streams.items()}

    def attention_maps(self, tokens: Tensor) -> Tensor:
        self(tokens, recorder := AttentionRecorder(tokens))
        return torch.stack(recorder.maps)

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        limit: int,
        end: int,
        context: int,
        reduction: Reduction | None = None,
        perturb: Perturb = unchanged,
    ) -> list[list[int]]:
        return generate_cached(self, self.device, prompts, limit, end, context, reduction, perturb)

    def matrices(self) -> dict[str, int]:
        return {
            f"{name}.weight": getattr(module, "projections", 1)
            for name, module in self.blocks.named_modules(prefix="blocks")
            if isinstance(module, nn.Linear) and isinstance(module.weight, nn.Parameter)
        }

    def group_cost(self) -> float:
        return (2**12 if self.device.type == "cpu" else 2**19) / self.settings.width

    def scoring_rows(self, length: int, micro_batch: int) -> int:
        """As many samples as stay in a CPU's cache, or as any GPU has room for without a backward pass."""
        per_row = self.settings.width * length
        if self.device.type == "cpu":
            return min(micro_batch, max(1, 2**19 // per_row))
        return max(micro_batch, 2**22 // per_row)

    def save_for_transformers(self, out: Path, end: int) -> None:
        save_llama(self, out, end)


class Block(ReleasedBlockFormat):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        convolution = Convolution if settings.convolution else NoConvolution
        self.attention_norm = nn.RMSNorm(settings.width, NORM_EPSILON)
        self.attention = Attention(settings)
        self.mlp_norm = nn.RMSNorm(settings.width, NORM_EPSILON)
        self.mlp = FeedForward(settings)
        self.attention_conv, self.mlp_conv = convolution(settings.width), convolution(settings.width)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, x: Tensor, layout: Layout, rotary: Rotary) -> Tensor:
        h = self.attention_conv(self.attention_norm(x), layout)
        x = x + self.dropout(self.attention(h, layout, rotary))
        h = self.mlp_conv(self.mlp_norm(x), layout)
        return x + self.dropout(self.mlp(h))


class Attention(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, self.head_size = settings.width, settings.width // settings.heads
        norm = nn.RMSNorm if settings.qk_norm else nn.Identity
        self.query_key_value = stacked_linear(3, width, width)
        self.out = nn.Linear(width, width, bias=False)
        self.query_norm = norm(self.head_size, NORM_EPSILON)
        self.key_norm = norm(self.head_size, NORM_EPSILON)

    def forward(self, x: Tensor, layout: Layout, rotary: Rotary) -> Tensor:
        query, key, value = self.query_key_value(x).unflatten(-1, (3, -1, self.head_size)).unbind(-3)
        # Under autocast, norms and rotations stay in fp32.
        query = rotate(self.query_norm(query.type_as(x)), rotary).type_as(value)
        key = rotate(self.key_norm(key.type_as(x)), rotary).type_as(value)
        return self.out(layout.attend(query, key, value).flatten(-2))


class FeedForward(nn.Module):
    """SwiGLU (Shazeer 2020)."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.gate_up = stacked_linear(2, settings.width, settings.feed_forward)
        self.down = nn.Linear(settings.feed_forward, settings.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, up = self.gate_up(x).chunk(2, dim=-1)
        return self.down(F.silu(gate) * up)


class Convolution(nn.Module):
    """A residual causal depthwise convolution: the Canon layer of Allen-Zhu (2025)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.taps = nn.Parameter(torch.zeros(CONVOLUTION_WIDTH, width))

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        out = x * (1 + self.taps[0])
        for back, earlier in enumerate(layout.preceding(x, len(self.taps) - 1), 1):
            out = torch.addcmul(out, earlier, self.taps[back])
        return out


class NoConvolution(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        return x


def stacked_linear(projections: int, inputs: int, outputs: int) -> nn.Linear:
    """Several projections of one input as one matrix product. Muon still orthogonalises each by itself."""
    linear = nn.Linear(inputs, projections * outputs, bias=False)
    linear.projections = projections  # type: ignore[assignment]
    return linear


def rotary_angles(positions: Tensor, head_size: int, base: float) -> Rotary:
    exponents = torch.arange(0, head_size, 2, device=positions.device, dtype=torch.float32) / head_size
    angles = positions[..., None, None].float() * (1.0 / base**exponents)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], dim=-1), torch.cat([-sin, sin], dim=-1)


def rotate(heads: Tensor, rotary: Rotary) -> Tensor:
    """RoPE (Su et al. 2021). As in Hugging Face's model, it pairs a head's two halves, not neighbours."""
    (cos, sin), (first, second) = rotary, heads.chunk(2, dim=-1)
    return torch.addcmul(heads * cos, torch.cat([second, first], dim=-1), sin)


def select_tokens(x: Tensor, places: Tensor) -> Tensor:
    """(..., width) to (places, width). Places count through the whole batch."""
    return x.flatten(0, -2).index_select(0, places)
