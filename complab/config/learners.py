"""What can learn a task: a neural network, or the hill climber."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Learner:
    """One way to learn a task. `module` implements it, and is imported only where it trains."""

    module: str
    keys: frozenset[str]
    """The learner-specific keys of an arm that apply to this learner."""

    @property
    def has_network(self) -> bool:
        return "model" in self.keys


_NETWORK_KEYS = {"model", "train", "subtasks", "curriculum", "self_training", "start_from", "format"}
_NETWORK_DATA_KEYS = {"data.tokenizer", "data.validation_size", "data.relabel"}
LEARNERS = {
    "transformer": Learner("complab.network", frozenset(_NETWORK_KEYS | _NETWORK_DATA_KEYS)),
    "climber": Learner("complab.climber.learner", frozenset({"climber"})),
}


def unused_by(learner: Learner) -> frozenset[str]:
    """The keys of an arm that apply only to other learners."""
    return frozenset(key for other in LEARNERS.values() for key in other.keys) - learner.keys
