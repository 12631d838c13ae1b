"""Saving and loading weights, reading those of earlier releases, and starting from another run's."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from complab.files import load_arrays, save_arrays
from complab.models.base import Model

_PINNED_VALUES = 2**24
"""Copies that are not waited for land in pinned memory, which is never given back."""


def save_tensors(path: Path, tensors: Mapping[str, Tensor], notes: dict[str, Any]) -> None:
    # On a GPU that others share, each wait for a copy can take a turn of them all. So wait once.
    small = sum(tensor.numel() for tensor in tensors.values()) <= _PINNED_VALUES
    copies = {name: t.detach().to("cpu", non_blocking=small and t.is_cuda) for name, t in tensors.items()}
    for device in {tensor.device for tensor in tensors.values() if tensor.is_cuda}:
        torch.cuda.synchronize(device)
    save_arrays(path, {name: copy.contiguous().numpy() for name, copy in copies.items()}, notes)


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    arrays, notes = load_arrays(path)
    # The copy gives torch's own alignment, on which the rounding of matrix products can depend.
    return {name: torch.from_numpy(array).clone() for name, array in arrays.items()}, notes


def adopt(model: Model, pieces: list[str], weights: Mapping[str, Tensor], their_pieces: list[str]) -> None:
    """Load another stage's weights. Tokens that it did not have keep their fresh rows."""
    merged, fresh = dict(weights), model.state_dict()
    rows = torch.tensor([pieces.index(piece) for piece in their_pieces], dtype=torch.long)
    for name, axis in (model.token_axes() if pieces != their_pieces else {}).items():
        merged[name] = fresh[name].index_copy(axis, rows, weights[name].narrow(axis, 0, len(rows)))
    model.load_state_dict(merged)


_NESTED_KEYS = {
    "query_key_value.weight": "attention.query_key_value.weight",
    "attention_out.weight": "attention.out.weight",
    "query_norm.weight": "attention.query_norm.weight",
    "key_norm.weight": "attention.key_norm.weight",
    "gate_up.weight": "mlp.gate_up.weight",
    "down.weight": "mlp.down.weight",
    "convolutions.0.taps": "attention_conv.taps",
    "convolutions.1.taps": "mlp_conv.taps",
}
_LISTED_LAST = {"query_norm": 1, "key_norm": 1, "attention_conv": 2, "mlp_conv": 2}


class ReleasedBlockFormat(nn.Module):
    """Lets a LLaMA block take the weights and checkpoints of releases whose blocks had no nested modules."""

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        for flat, nested in _NESTED_KEYS.items():
            if prefix + flat in state_dict:
                state_dict[prefix + nested] = state_dict.pop(prefix + flat)
        super()._load_from_state_dict(state_dict, prefix, *arguments)

    def named_modules(self, *arguments: Any, **options: Any) -> Iterator[tuple[str, nn.Module]]:
        """Keep the released order of `named_parameters()`, by which checkpoints number optimiser states."""
        modules = list(super().named_modules(*arguments, **options))
        yield from sorted(modules, key=lambda named: _LISTED_LAST.get(named[0].rpartition(".")[2], 0))
