"""How far a run has got, and the checkpoint from which it carries on bit for bit."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from complab.models.weights import load_tensors, save_tensors
from complab.training.module import Learner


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


@dataclass
class State:
    progress: Progress = field(default_factory=Progress)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    resumed: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    """A checkpoint's tensors by group, until the learner is ready for them."""

    @classmethod
    def load(cls, path: Path) -> "State":
        tensors, notes = load_tensors(path)
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for name, tensor in tensors.items():
            group, _, key = name.partition("/")
            groups[group][key] = tensor
        return cls(Progress(**notes["progress"]), groups.pop("best", {}), dict(groups))

    def save(self, path: Path, learner: Learner) -> None:
        groups = {"learner": learner.state_dict(), "best": self.best_weights}
        for number, optimizer in enumerate(learner.steppers):
            slots = optimizer.state_dict()["state"]
            groups[f"optimizer{number}"] = {
                f"{i}.{key}": v for i, slot in slots.items() for key, v in slot.items()
            }
        tensors = {
            f"{group}/{key}": tensor for group, named in groups.items() for key, tensor in named.items()
        }
        save_tensors(path, tensors, {"progress": vars(self.progress)})

    def restore(self, learner: Learner) -> None:
        """Needs the learner's optimisers, which exist only once Lightning has placed it."""
        if not self.resumed:
            return
        learner.load_state_dict(self.resumed["learner"])
        for number, optimizer in enumerate(learner.steppers):
            slots: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for name, tensor in self.resumed[f"optimizer{number}"].items():
                index, _, key = name.partition(".")
                slots[int(index)][key] = tensor
            optimizer.load_state_dict({**optimizer.state_dict(), "state": slots})
        self.resumed = {}
