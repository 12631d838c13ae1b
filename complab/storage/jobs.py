"""One run as a worker hands it to a learner."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from complab.config.placement import Placement
from complab.config.run import RunSpec
from complab.storage.runs import RunFolder


def own_rank(placement: Placement) -> int:
    """Our executors start every rank themselves and set RANK. A lone run ignores what it inherits."""
    return int(os.environ["RANK"]) if placement.processes > 1 else 0


@dataclass(frozen=True)
class Job:
    spec: RunSpec
    folder: RunFolder
    placement: Placement
    stop: threading.Event = field(default_factory=threading.Event)
    """Set when the run should save a checkpoint and end."""
    log: Callable[[dict[str, Any]], None] = lambda row: None
    """Takes each row of the run's history, from the first."""

    @property
    def leads(self) -> bool:
        """Only the first rank writes to the folder."""
        return own_rank(self.placement) == 0
