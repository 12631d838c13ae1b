"""All that changes as a run trains, and the checkpoint from which it resumes bit for bit.

A checkpoint is a safetensors file, where Lightning's own would be a pickle.
"""

import json
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from complab.config.runtime import Runtime
from complab.jobs import SAVING
from complab.models.weights import load_tensors, save_tensors
from complab.training.module import TaskModule
from complab.training.optim import MuonAdamW, NamedTensors

_SAVING_SHARE = 0.04
"""The most of a worker's time that goes to checkpoints."""
_RENAMED = {"rung_accuracies": "cycle_accuracies"}
"""Fields of `Progress` that version 0.2 stored under another name."""


class CheckpointTimer:
    """Spaces checkpoints by `checkpoint_seconds`, or further where saving is slow. 0 means always."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._due = runtime, time.monotonic() + runtime.checkpoint_seconds

    @property
    def is_due(self) -> bool:
        return not self._runtime.checkpoint_seconds or time.monotonic() > self._due

    def save(self, save: Callable[[], None]) -> None:
        began = time.monotonic()
        save()
        # An ensemble waits while each of its runs saves.
        pause = (time.monotonic() - began) * self._runtime.stack
        self._due = time.monotonic() + max(self._runtime.checkpoint_seconds, pause / _SAVING_SHARE)


@dataclass
class Progress:
    step: int = 0
    """Steps done."""
    stopped: str | None = None
    seconds: float = 0.0
    supervised_tokens: int = 0
    """Tokens that the loss has covered, repeats included."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """A row for each validation."""
    logged: list[dict[str, Any]] = field(default_factory=list)
    """The rows that were logged through Lightning. No choice depends on them."""
    best_step: int = 0
    best_score: list[float] = field(default_factory=lambda: [-1.0, 0.0])
    """Validation accuracy, then minus the validation loss to break ties."""
    fitted_step: int | None = None
    accuracy_at_fit: float | None = None
    cycle_accuracies: dict[str, float] = field(default_factory=dict)
    """By step: the test accuracy that the run would have had, had it stopped at the end of that cycle."""

    def metrics(self) -> list[dict[str, Any]]:
        """The rows of `metrics.jsonl`, one for each step at which anything was recorded."""
        by_step: dict[int, dict[str, Any]] = {}
        for row in [*self.logged, *self.history]:
            by_step.setdefault(row["step"], {}).update(row)
        return [by_step[step] for step in sorted(by_step)]


@dataclass
class State:
    module: TaskModule
    extras: NamedTensors = field(default_factory=dict)
    """Further tensors to save, and to restore in place."""
    progress: Progress = field(default_factory=Progress)
    best_weights: NamedTensors = field(default_factory=dict)
    callbacks: NamedTensors = field(default_factory=dict)
    """The serialised state of a user's callbacks."""
    saved_on_cpu: bool = True

    def save(self, path: Path) -> None:
        """Save in the optimiser's `train()` mode, since a round trip through `eval()` rounds the weights."""
        optimizer = self.module.optimizer
        tensors = {f"learner/{name}": tensor for name, tensor in self.module.state_dict().items()}
        tensors |= {f"best/{name}": tensor for name, tensor in self.best_weights.items()}
        tensors |= {f"extra/{name}": tensor for name, tensor in self.extras.items()}
        # Many optimisers count their steps in an attribute, which `state_dict` leaves out.
        numbers = {name: value for name, value in vars(optimizer).items() if isinstance(value, int | float)}
        tensors |= serialize(optimizer.state_dict(), "optimizer") | serialize(numbers, "attributes")
        notes = {"progress": vars(self.progress), "device": self.module.device.type}
        with SAVING:
            save_tensors(path, tensors | self.callbacks, notes)

    def load(self, path: Path) -> None:
        tensors, notes = load_tensors(path)

        def under(prefix: str) -> NamedTensors:
            return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}

        progress, self.saved_on_cpu = notes["progress"], notes.get("device", "cpu") == "cpu"
        self.progress = Progress(**{_RENAMED.get(name, name): value for name, value in progress.items()})
        self.module.load_state_dict(under("learner/"))
        self.best_weights = under("best/")
        for name, tensor in under("extra/").items():
            self.extras[name].copy_(tensor)
        self.callbacks = {name: t for name, t in tensors.items() if name.startswith("callbacks/")}
        if "attributes/outline" in tensors:
            self._load_optimizer(tensors)
        else:
            self._load_released_optimizer(tensors)

    def restored(self, tensors: NamedTensors, prefix: str) -> Any:
        return deserialize(tensors, prefix, self.module.device, self.saved_on_cpu)

    def _load_optimizer(self, tensors: NamedTensors) -> None:
        optimizer = self.module.optimizer
        saved = self.restored(tensors, "optimizer")
        optimizer.load_state_dict(saved)
        vars(optimizer).update(self.restored(tensors, "attributes"))
        if type(optimizer).load_state_dict is Optimizer.load_state_dict:
            # torch has cast each tensor to its weight's dtype, and turned each string into another.
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            for number in saved["state"].keys() & range(len(weights)):
                optimizer.state[weights[number]] = saved["state"][number]

    def _load_released_optimizer(self, tensors: NamedTensors) -> None:
        """Versions 0.1 and 0.2 numbered Muon's weights as `optimizer0`, and AdamW's as the next optimiser."""
        optimizer = self.module.optimizer
        if not isinstance(optimizer, MuonAdamW):
            optimizer.load_state_dict(self.restored(tensors, "optimizer"))
            return
        under_muon, counts = self.module.settings.optimizer == "muon", [0, 0]
        for group in optimizer.param_groups:
            group["step"] = self.progress.step
            number = int(under_muon and not group["muon_rows"])
            for weight in group["params"]:
                for key, tensor in optimizer.state[weight].items():
                    tensor.copy_(tensors[f"optimizer{number}/{counts[number]}.{key}"])
                counts[number] += 1


def serialize(state: Any, prefix: str) -> dict[str, Tensor]:
    """A nested state as flat tensors: the bytes of each storage, and a JSON outline that refers to them.

    Like `torch.save`, it stores each storage once. So strides, on which rounding depends, and views survive.
    """
    storages: dict[int, tuple[str, Tensor]] = {}

    def outline(value: Any) -> Any:
        match value:
            case Tensor():
                storage = value.untyped_storage()
                content = torch.empty(0, dtype=torch.uint8, device=value.device).set_(storage)
                name, _ = storages.setdefault(storage.data_ptr(), (f"{prefix}/{len(storages)}", content))
                dtype = outline(value.dtype)
                return {
                    "$view": [name, dtype, value.shape, value.stride(), value.storage_offset(), value.is_cpu]
                }
            case torch.dtype():
                return {"$dtype": str(value).removeprefix("torch.")}
            case np.number() | np.bool_():
                return {"$numpy": [value.dtype.name, value.item()]}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [outline(item) for item in value]
            case tuple():
                return {"$tuple": outline(list(value))}
            case deque():
                return {"$deque": [outline(list(value)), value.maxlen]}
            case dict():
                return {"$dict": [outline(list(pair)) for pair in value.items()]}
        raise TypeError(f"its state holds a {type(value).__name__}, which a checkpoint cannot")

    text = bytearray(json.dumps(outline(state)).encode())
    return dict(storages.values()) | {f"{prefix}/outline": torch.frombuffer(text, dtype=torch.uint8)}


def deserialize(stored: dict[str, Tensor], prefix: str, device: torch.device, saved_on_cpu: bool) -> Any:
    """The state with its tensors on `device`, except those that belong on the CPU.

    Those are the ones that a GPU run kept there, and a CPU run's scalars, such as torch's step counts.
    """

    @cache
    def storage_of(name: str, home: torch.device | str) -> torch.UntypedStorage:
        return stored[name].to(home).untyped_storage()

    def restore(value: dict[str, Any]) -> Any:
        match value:
            case {"$view": [name, dtype, shape, stride, offset, was_on_cpu]}:
                stays = was_on_cpu and not (saved_on_cpu and shape) and device.type != "cpu"
                storage = storage_of(name, "cpu" if stays else device)
                empty = torch.empty(0, dtype=dtype, device=storage.device)
                return empty.set_(storage, offset, shape, stride)
            case {"$dtype": name}:
                return getattr(torch, name)
            case {"$numpy": [dtype, number]}:
                return np.dtype(dtype).type(number)
            case {"$tuple": items}:
                return tuple(items)
            case {"$deque": [items, maxlen]}:
                return deque(items, maxlen)
            case {"$dict": pairs}:
                return dict(pairs)
            case {"$tensor": name}:  # this form and the next are those of version 0.2's checkpoints
                return stored[name]
        return {int(key) if key.isdecimal() else key: inner for key, inner in value.items()}

    return json.loads(stored[f"{prefix}/outline"].numpy().tobytes(), object_hook=restore)
