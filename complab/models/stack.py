"""Many small LLaMAs as one computation. Every weight, and every activation, has a leading axis of runs."""

from collections.abc import Callable, Mapping
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from complab.config.settings import ModelSettings
from complab.models.layout import CONVOLUTION_WIDTH
from complab.models.llama import NORM_EPSILON, rotary_angles, rotate

Weights = Mapping[str, Tensor]
"""Under the names that `Llama` gives them."""
BlockFunction = Callable[[Tensor, Weights, Tensor, Tensor], Tensor]


def project(inputs: Tensor, weight: Tensor) -> Tensor:
    """(runs, samples, length, channels) through each run's own matrix."""
    return torch.bmm(inputs.flatten(1, 2), weight.mT).unflatten(1, inputs.shape[1:3])


def normalise(values: Tensor, weight: Tensor | None = None) -> Tensor:
    normed = F.rms_norm(values, values.shape[-1:], eps=NORM_EPSILON)
    return normed if weight is None else normed * weight[(slice(None), *[None] * (values.ndim - 2))]


def _convolve(hidden: Tensor, taps: Tensor | None) -> Tensor:
    if taps is None:
        return hidden
    padded, length = F.pad(hidden, (0, 0, CONVOLUTION_WIDTH - 1, 0)), hidden.shape[2]
    for back, tap in enumerate(taps[:, :, None, None].unbind(1)):
        hidden = torch.addcmul(hidden, padded.narrow(2, CONVOLUTION_WIDTH - 1 - back, length), tap)
    return hidden


def block(hidden: Tensor, weights: Weights, cos: Tensor, sin: Tensor) -> Tensor:
    """`llama.Block` on (runs, samples, length, width)."""
    normed = _convolve(
        normalise(hidden, weights["attention_norm.weight"]), weights.get("convolutions.0.taps")
    )
    projected = project(normed, weights["query_key_value.weight"])
    query, key, value = projected.unflatten(-1, (3, -1, cos.shape[-1])).unbind(3)
    query, key = query.float(), key.float()
    if "query_norm.weight" in weights:
        query, key = (
            normalise(query, weights["query_norm.weight"]),
            normalise(key, weights["key_norm.weight"]),
        )
    query, key = (rotate(heads, cos, sin).to(value.dtype) for heads in (query, key))
    query, key, value = (heads.flatten(0, 1).transpose(1, 2) for heads in (query, key, value))
    attended = F.scaled_dot_product_attention(query, key, value, is_causal=True)
    hidden = hidden + project(attended.transpose(1, 2).reshape(hidden.shape), weights["attention_out.weight"])
    normed = _convolve(normalise(hidden, weights["mlp_norm.weight"]), weights.get("convolutions.1.taps"))
    gate, up = project(normed, weights["gate_up.weight"]).chunk(2, dim=-1)
    return hidden + project(F.silu(gate) * up, weights["down.weight"])


@cache
def compiled_block() -> BlockFunction:
    """It compiles once for each model shape, whatever the numbers of runs, samples and tokens."""
    torch._dynamo.config.recompile_limit = 64
    compiled = torch.compile(block, dynamic=False)

    def call(hidden: Tensor, weights: Weights, cos: Tensor, sin: Tensor) -> Tensor:
        torch._dynamo.maybe_mark_dynamic(hidden, [0, 1, 2])
        for tensor in (*weights.values(), cos, sin):
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        return compiled(hidden, weights, cos, sin)

    return call


def residual_streams(
    settings: ModelSettings, weights: Weights, tokens: Tensor, apply: BlockFunction = block
) -> list[Tensor]:
    """For tokens (runs, samples, length): the embeddings, then the stream after each layer."""
    table = weights["embedding.weight"]
    # As a product, since the gradient of a look-up sorts all the tokens.
    with torch.autocast(tokens.device.type, enabled=False):
        one_hot = (tokens[..., None] == torch.arange(table.shape[1], device=tokens.device)).float()
        streams = [project(one_hot, table.mT)]
    angles = rotary_angles(
        torch.arange(tokens.shape[2], device=tokens.device), settings.width // settings.heads
    )
    for layer in range(settings.layers):
        prefix = f"blocks.{0 if settings.share_layers else layer}."
        own = {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}
        streams.append(apply(streams[-1], own, *angles))
    return streams
