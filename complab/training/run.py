"""One transformer run, from its spec to its result."""

import sys
import threading
from collections.abc import Iterator
from itertools import islice

import torch
from pytorch_lightning.loggers import Logger

from complab.config.placement import Placement
from complab.config.run import RunSpec
from complab.data.order import training_order
from complab.data.run_data import RunData, build_data
from complab.data.splits import stream
from complab.errors import DamagedError
from complab.models.aux_heads import AuxHeads
from complab.models.matmul import cpu_facts
from complab.models.pretrained import make_model
from complab.models.weights import adopt, load_tensors, save_tensors
from complab.storage.runs import Result, RunFolder
from complab.training.forward import hardware_name
from complab.training.module import Learner, Step, Stretch
from complab.training.monitor import Monitor
from complab.training.state import State
from complab.training.testing import final_result
from complab.training.trainer import make_trainer, own_rank

_MOST_TOGETHER = 10
_STRETCH_WORK = 2e9
"""Parameters x tokens: under half a second on a CPU, so that a run still stops promptly."""


class Run:
    """A run that is ready for its next step: its first, or the one after its checkpoint."""

    def __init__(
        self,
        spec: RunSpec,
        folder: RunFolder,
        placement: Placement,
        stop: threading.Event,
        logger: Logger | None,
    ) -> None:
        torch.set_num_threads(placement.threads)
        # The tiny gradients of a fitted model would slow a CPU severalfold.
        torch.set_flush_denormal(True)
        # cuDNN plans its attention afresh for each shape, and nearly every batch has another.
        torch.backends.cuda.enable_cudnn_sdp(False)
        self.spec, self.folder, self._leads = spec, folder, own_rank(placement) == 0
        self.data = build_data(spec)
        self.learner = build_learner(spec, self.data, folder, placement)
        self.monitor = Monitor(
            self.learner, self.data, _starting_state(folder), folder, placement, stop, logger
        )
        if self._leads:
            folder.write_provenance(
                placement=placement.model_dump(),
                hardware=hardware_name(placement.device),
                processor=cpu_facts().get("cpu_name"),
                precision=self.learner.precision,
            )

    def conclude(self) -> Result | None:
        """Test it and save its weights. None if it was stopped before its end."""
        state = self.monitor.state
        if not state.progress.stopped:
            return None
        result = final_result(self.spec, self.data, self.learner, self.monitor)
        if self._leads and result.stopped != "diverged":
            save_tensors(self.folder.weights, state.best_weights, {"pieces": self.data.tokenizer.pieces})
        return result


def train(
    spec: RunSpec,
    folder: RunFolder,
    placement: Placement,
    stop: threading.Event,
    logger: Logger | None = None,
) -> Result | None:
    """Train, or carry on from the checkpoint. None if `stop` was set first; a checkpoint is then saved."""
    run = Run(spec, folder, placement, stop, logger)
    trainer = make_trainer(placement, run.monitor, logger)
    trainer.fit(run.learner, stretches(run.learner, placement, run.monitor.state.progress.step))
    run.learner.to(trainer.strategy.root_device)  # Lightning moves it back to the CPU
    return run.conclude()


def build_learner(spec: RunSpec, data: RunData, folder: RunFolder, placement: Placement) -> Learner:
    model_seed, heads_seed = stream(spec.seed, spec.budget, spec.sources[0].task, "weights").integers(
        2**62, size=2
    )
    model = make_model(spec.model, len(data.tokenizer), int(model_seed))
    if spec.start_from:
        weights, notes = load_tensors(folder.sibling(spec.start_from.id).weights)
        adopt(model, data.tokenizer.pieces, weights, notes["pieces"])
    heads = AuxHeads(spec.model, data.aux_classes, int(heads_seed))
    return Learner(model, heads, data, spec, placement)


def steps(spec: RunSpec, start: int) -> Iterator[Step]:
    sizes = [source.budget for source in spec.sources]
    order = training_order(sizes, spec.weights, spec.train.batch_size, spec.seed, spec.budget)
    yield from islice(enumerate(order), start, spec.train.steps)


def stretches(learner: Learner, placement: Placement, start: int) -> Iterator[Stretch]:
    """Lightning's loop takes a millisecond an item, which a small model's steps had better share."""
    settings = learner.spec.train
    tokens = settings.batch_size * learner.corpus.lengths.mean()
    work = tokens * sum(parameter.numel() for parameter in learner.parameters())
    # Ranks vote on stopping at fixed steps.
    most = 1 if placement.processes > 1 else min(_MOST_TOGETHER, _STRETCH_WORK // work)
    stretch: list[Step] = []
    for step in steps(learner.spec, start):
        stretch.append(step)
        done = step[0] + 1
        if len(stretch) >= most or done % settings.eval_every == 0 or done == settings.steps:
            yield tuple(stretch)
            stretch = []


def _starting_state(folder: RunFolder) -> State:
    try:
        return State.load(folder.checkpoint) if folder.checkpoint.exists() else State()
    except DamagedError as error:
        print(f"warning: {error}, so this run starts again.", file=sys.stderr)
        return State()
