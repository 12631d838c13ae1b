"""Back ends: the ways of taking optimiser steps. Everything between the steps is left to `training.loop`."""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

from torch import Tensor

from complab.config.runtime import Runtime
from complab.data.order import Samples

if TYPE_CHECKING:
    from complab.training.loop import Run

Step = tuple[int, Samples]
"""A step's number from 0, and the samples of its whole batch."""
Stretch = tuple[Step, ...]
"""Steps with no validation or checkpoint between them."""
TakeSteps = Callable[[Sequence[Stretch]], Sequence[Tensor]]
"""Takes each run through its stretch, and returns the loss of each one's last step."""
TakeStretch = Callable[[Sequence["Run"], TakeSteps, int], bool]
"""`loop.take_stretch`."""


class Backend(Protocol):
    def train(self, runs: Sequence["Run"], take_stretch: TakeStretch) -> None:
        """Call `take_stretch` at least once, and not again after it has returned False."""


def backend_for(runtime: Runtime) -> Backend:
    # Imported on demand, since Lightning takes seconds to load.
    return cast(Backend, import_module(f"{__name__}.{'stacked' if runtime.stack > 1 else 'single'}"))
