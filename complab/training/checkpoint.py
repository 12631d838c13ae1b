"""All that changes as a run trains, and the checkpoint from which it carries on bit for bit."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from complab.config.settings import TrainSettings
from complab.models.base import is_exempt_from_decay
from complab.models.weights import load_tensors, save_tensors
from complab.training.objective import Objective
from complab.training.optimizers import Named, Rates, make_optimizer


@dataclass
class Progress:
    step: int = 0
    """Steps done."""
    stopped: str | None = None
    seconds: float = 0.0
    supervised_tokens: int = 0
    """Tokens that the loss has covered, repeats included."""
    history: list[dict[str, Any]] = field(default_factory=list)
    best_step: int = 0
    best_score: list[float] = field(default_factory=lambda: [-1.0, 0.0])
    """Validation accuracy, then minus the validation loss to break ties."""
    fitted_step: int | None = None
    accuracy_at_fit: float | None = None
    rung_accuracies: dict[str, float] = field(default_factory=dict)
    """By step: the test accuracy that the run would have had, had it ended at a rung that it went on from."""


class State:
    def __init__(self, objective: Objective, settings: TrainSettings) -> None:
        self.objective, self.progress = objective, Progress()
        self.weights: Named = {name: w for name, w in objective.named_parameters() if w.requires_grad}
        matrices = {f"model.{name}": parts for name, parts in objective.model.matrices().items()}
        decayed = {name for name, weight in self.weights.items() if not is_exempt_from_decay(name, weight)}
        self.optimizer = make_optimizer(
            self.weights, {name: parts for name, parts in matrices.items() if name in decayed}, settings
        )
        self.best_weights: Named = {}
        self.extras: Named = {}
        """What self-training has kept."""

    def step(self, rates: Rates) -> None:
        """One optimiser step from the gradients that `backward` has left, which are then cleared."""
        gradients = {name: weight.grad for name, weight in self.weights.items() if weight.grad is not None}
        self.optimizer.native = self.objective.model.fast_path == "kernels"
        with torch.no_grad():
            self.optimizer.step(self.weights, gradients, self.optimizer.state, rates)
        for weight in self.weights.values():
            weight.grad = None

    def save(self, path: Path) -> None:
        tensors = {f"learner/{name}": tensor for name, tensor in self.objective.state_dict().items()}
        tensors |= {f"best/{name}": tensor for name, tensor in self.best_weights.items()}
        tensors |= {f"extra/{name}": tensor for name, tensor in self.extras.items()}
        save_tensors(path, tensors | self.optimizer.state_dict(), {"progress": vars(self.progress)})

    def load(self, path: Path) -> None:
        tensors, notes = load_tensors(path)

        def under(prefix: str) -> Named:
            return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}

        self.objective.load_state_dict(under("learner/"))
        self.optimizer.load_state_dict(tensors)
        self.progress, self.best_weights = Progress(**notes["progress"]), under("best/")
        self.extras = under("extra/")
