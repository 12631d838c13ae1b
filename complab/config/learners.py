"""What can learn a task: a neural network, or the hill climber."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

if TYPE_CHECKING:
    from collections.abc import Sequence

    from complab.config.run import RunSpec
    from complab.data.named_tests import Judge
    from complab.data.run_data import RunData
    from complab.storage.jobs import Job
    from complab.storage.runs import Result


class Attempt(Protocol):
    """A run in a worker's hands."""

    ended: bool
    """It has finished, or has saved a checkpoint because it was told to stop."""

    @property
    def data(self) -> "RunData | None":
        """Its samples as tokens. None for a learner that reads text."""

    def finish(self) -> "Result | None":
        """Test it. None if it was stopped before its end."""


class Implementation(Protocol):
    """The functions of a learner's module, which must import without torch."""

    def check(self, spec: "RunSpec", longest: int) -> None:
        """Raise an InputError if it could not learn from samples of up to `longest` tokens."""

    def start(self, job: "Job") -> Attempt: ...

    def advance(self, attempts: "Sequence[Attempt]") -> None:
        """Take them further, side by side. It may return before any has ended."""

    def judge(self, job: "Job") -> "Judge":
        """What a finished run has learned, read from its folder."""


@dataclass(frozen=True)
class Learner:
    module: str
    keys: frozenset[str]
    """The keys of an arm that mean something only to some learners, and that do to this one."""

    @property
    def has_network(self) -> bool:
        return "model" in self.keys

    @property
    def implementation(self) -> Implementation:
        return cast(Implementation, import_module(self.module))


_NETWORK_DATA = ("data.tokenizer", "data.validation_size", "data.relabel")
LEARNERS = {
    "transformer": Learner(
        "complab.training.learner",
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
