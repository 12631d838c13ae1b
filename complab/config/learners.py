"""What can learn a task: a neural network, or the hill climber."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Learner:
    module: str
    keys: frozenset[str]
    """The keys of an arm that mean something only to some learners, and that do to this one."""

    @property
    def has_network(self) -> bool:
        return "model" in self.keys


_NETWORK_DATA = ("data.tokenizer", "data.validation_size", "data.relabel")
LEARNERS = {
    "transformer": Learner(
        "complab.network",
        frozenset(
            {
                "model",
                "train",
                "subtasks",
                "curriculum",
                "self_training",
                "start_from",
                "format",
                *_NETWORK_DATA,
            }
        ),
    ),
    "climber": Learner("complab.climber.learner", frozenset({"climber"})),
}


def unused_by(learner: Learner) -> frozenset[str]:
    return frozenset(key for other in LEARNERS.values() for key in other.keys) - learner.keys
