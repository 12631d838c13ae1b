"""Auxiliary heads: linear read-outs that stand outside the model, and so play no part in its answers."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from complab.config.model import NORM_EPSILON, ModelSettings
from complab.models.base import Streams
from complab.models.llama import INITIAL_SCALE


class AuxHeads(nn.Module):
    def __init__(self, settings: ModelSettings, classes: dict[str, int], seed: int) -> None:
        super().__init__()
        generator = torch.Generator().manual_seed(seed)
        self.layers = {
            name: max(1, int((head.depth or 1) * settings.layers + 1e-9))
            for name, head in settings.aux_heads.items()
        }
        self.weights = nn.ParameterList(
            torch.randn(classes[name], settings.width, generator=generator) * INITIAL_SCALE
            for name in self.layers
        )

    def empty_streams(self) -> Streams:
        return dict.fromkeys(self.layers.values(), torch.empty(0))

    def forward(self, name: str, streams: Streams, places: Tensor) -> Tensor:
        """One head's logits (places, classes)."""
        hidden = streams[self.layers[name]].index_select(0, places)
        weight = self.weights[list(self.layers).index(name)]
        return F.linear(F.rms_norm(hidden, hidden.shape[-1:], eps=NORM_EPSILON), weight)
