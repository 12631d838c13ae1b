"""Running the model on a batch."""

import contextlib
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from complab.data.batches import Batch
from complab.data.forests import Forest
from complab.models.layout import Groups, Layout, Trees
from complab.models.matmul import ROUND_TOKENS
from complab.models.pretrained import Model, Pretrained


def group_cost(model: Model) -> float:
    """The padding tokens that take about as long as one more attention call."""
    if isinstance(model, Pretrained):
        return math.inf  # it takes one rectangle
    return (2**12 if model.device.type == "cpu" else 2**19) / model.settings.width


def on_device(values: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(values)
    # A copy from pinned memory lets the host run ahead of the GPU.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def trees_of(positions: Tensor, forest: Forest) -> Trees:
    return Trees(
        positions, *(on_device(v, positions.device) for v in (forest.parents, forest.keys, forest.visible))
    )


def scored_logits(model: Model, batch: Batch, taps: dict[int, Tensor] | None = None) -> Tensor:
    """Logits (targets, vocabulary), in fp32."""
    spare, spare_scored = (-len(values) % ROUND_TOKENS for values in (batch.tokens, batch.scored))
    spare = 0 if isinstance(model, Pretrained) else spare
    tokens, positions, scored = (
        on_device(np.concatenate([values, np.zeros(count, np.int64)]), model.device)
        for values, count in ((batch.tokens, spare), (batch.positions, spare), (batch.scored, spare_scored))
    )
    layout: Layout
    if batch.forest:
        layout = trees_of(positions, batch.forest)
    else:
        layout = Groups(positions, (*batch.groups, (spare, 1)) if spare else batch.groups)
    return model(tokens, layout, scored, taps)[: len(batch.scored)].float()


def hardware_name(device: str) -> str:
    return torch.cuda.get_device_name() if device == "cuda" else device


def resolve_precision(setting: str, device: str) -> str:
    if setting != "auto":
        return setting
    return "bf16" if device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"


def autocast(device: torch.device, precision: str) -> contextlib.AbstractContextManager[Any]:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")
