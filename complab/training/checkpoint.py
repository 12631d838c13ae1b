"""All that changes as a run trains, and the checkpoint from which it resumes bit for bit.

A checkpoint is a safetensors file, where Lightning's own would be a pickle.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch.optim import Optimizer

from complab.models.weights import load_tensors, save_tensors
from complab.training.module import TaskModule
from complab.training.optim import MuonAdamW, NamedTensors
from complab.training.serialization import deserialize, serialize

_RENAMED = {"rung_accuracies": "cycle_accuracies"}
"""Fields of `Progress` that version 0.2 stored under another name."""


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

    def save(self, path: Path) -> None:
        """Save in the optimiser's `train()` mode, since a round trip through `eval()` rounds the weights."""
        optimizer = self.module.optimizer
        tensors = {f"learner/{name}": tensor for name, tensor in self.module.state_dict().items()}
        tensors |= {f"best/{name}": tensor for name, tensor in self.best_weights.items()}
        tensors |= {f"extra/{name}": tensor for name, tensor in self.extras.items()}
        # Many optimisers count their steps in an attribute, which `state_dict` leaves out.
        numbers = {name: value for name, value in vars(optimizer).items() if isinstance(value, int | float)}
        tensors |= serialize(optimizer.state_dict(), "optimizer") | serialize(numbers, "attributes")
        save_tensors(path, tensors | self.callbacks, {"progress": vars(self.progress)})

    def load(self, path: Path) -> None:
        tensors, notes = load_tensors(path)

        def under(prefix: str) -> NamedTensors:
            return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}

        progress = notes["progress"]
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

    def _load_optimizer(self, tensors: NamedTensors) -> None:
        optimizer, device = self.module.optimizer, self.module.device
        saved = deserialize(tensors, "optimizer", device)
        optimizer.load_state_dict(saved)
        vars(optimizer).update(deserialize(tensors, "attributes", device))
        if type(optimizer).load_state_dict is Optimizer.load_state_dict:
            # torch has cast each tensor to its weight's dtype, and turned each string into another.
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            for number in saved["state"].keys() & range(len(weights)):
                optimizer.state[weights[number]] = saved["state"][number]

    def _load_released_optimizer(self, tensors: NamedTensors) -> None:
        """Versions 0.1 and 0.2 numbered Muon's weights as `optimizer0`, and AdamW's as the next optimiser."""
        optimizer = self.module.optimizer
        if not isinstance(optimizer, MuonAdamW):
            optimizer.load_state_dict(deserialize(tensors, "optimizer", self.module.device))
            return
        under_muon, counts = self.module.settings.optimizer == "muon", [0, 0]
        for group in optimizer.param_groups:
            group["step"] = self.progress.step
            number = int(under_muon and not group["muon_rows"])
            for weight in group["params"]:
                for key, tensor in optimizer.state[weight].items():
                    tensor.copy_(tensors[f"optimizer{number}/{counts[number]}.{key}"])
                counts[number] += 1
