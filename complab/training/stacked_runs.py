"""Runs that one process trains side by side. They join and leave between stretches of steps."""

import threading
import time
from collections import defaultdict
from itertools import islice

from pytorch_lightning.loggers import Logger

from complab.config.placement import Placement
from complab.config.run import RunSpec
from complab.storage.runs import RunFolder
from complab.training.run import Run, steps
from complab.training.stacking import train_together

_MOST_STEPS = {"cuda": 100, "mps": 10, "cpu": 10}
"""In a stretch. More would keep a stop waiting, and fewer would not repay copying the weights in and out."""


class StackedRun(Run):
    def __init__(
        self,
        spec: RunSpec,
        folder: RunFolder,
        placement: Placement,
        stop: threading.Event,
        logger: Logger | None,
    ) -> None:
        super().__init__(spec, folder, placement, stop, logger)
        self.learner.to(placement.device, non_blocking=placement.device == "cuda")
        self.learner.configure_optimizers()
        self.monitor.start()
        self.progress = self.monitor.state.progress
        self.steps = steps(spec, self.progress.step)
        self.ended = False
        """It has finished, or has saved a checkpoint because it was told to stop."""

    def steps_to_validation(self) -> int:
        every = self.spec.train.eval_every
        return min(every - self.progress.step % every, self.spec.train.steps - self.progress.step)


def advance(runs: list[StackedRun]) -> None:
    """Take every run a stretch further, then let each validate or save if that is due."""
    stacks = defaultdict(list)
    for run in runs:
        stacks[run.spec.stack_key].append(run)
    for members in stacks.values():
        began = time.monotonic()
        most = _MOST_STEPS[members[0].monitor.placement.device]
        count = min(most, *(run.steps_to_validation() for run in members))
        stretches = [tuple(islice(run.steps, count)) for run in members]
        losses = train_together([run.learner for run in members], stretches).cpu()
        share = (time.monotonic() - began) / len(members)
        for run, stretch, loss in zip(members, stretches, losses, strict=True):
            run.ended = run.monitor.after(stretch, loss, share)
