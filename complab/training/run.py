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
from complab.model.aux_heads import AuxHeads
from complab.model.pretrained import make_model
from complab.model.weights import adopt, load_tensors, save_tensors
from complab.runs import Result, RunFolder
from complab.training.module import Learner, Step, Stretch
from complab.training.monitor import Monitor
from complab.training.state import State
from complab.training.testing import final_result
from complab.training.trainer import make_trainer, own_rank

_MOST_TOGETHER = 10
_STRETCH_WORK = 2e9
"""Parameters x tokens: under half a second on a CPU, so that a run still stops promptly."""


def train(
    spec: RunSpec,
    folder: RunFolder,
    placement: Placement,
    stop: threading.Event,
    logger: Logger | None = None,
) -> Result | None:
    """Train, or carry on from the checkpoint. None if `stop` was set first; a checkpoint is then saved."""
    torch.set_num_threads(placement.threads)
    # The tiny gradients of a fitted model would slow a CPU severalfold.
    torch.set_flush_denormal(True)
    data = build_data(spec)
    learner = build_learner(spec, data, folder, placement)
    state = _starting_state(folder)
    monitor = Monitor(learner, data, state, folder, placement, stop)
    trainer = make_trainer(placement, monitor, logger)
    if own_rank(placement) == 0:
        device = torch.cuda.get_device_name() if placement.device == "cuda" else placement.device
        folder.write_provenance(
            placement=placement.model_dump(), hardware=device, precision=learner.precision
        )
    trainer.fit(learner, stretches(learner, placement, state.progress.step))
    if not state.progress.stopped:
        return None
    learner.to(trainer.strategy.root_device)  # Lightning moves it back to the CPU
    result = final_result(spec, data, learner, monitor)
    if own_rank(placement) == 0 and result.stopped != "diverged":
        save_tensors(folder.weights, state.best_weights, {"pieces": data.tokenizer.pieces})
    return result


def build_learner(spec: RunSpec, data: RunData, folder: RunFolder, placement: Placement) -> Learner:
    model_seed, heads_seed = stream(spec.seed, spec.budget, spec.sources[0].task, "weights").integers(
        2**62, size=2
    )
    model = make_model(spec.model, len(data.tokenizer), int(model_seed))
    if spec.start_from:
        weights, notes = load_tensors(folder.sibling(spec.start_from.id).weights)
        adopt(model, data.tokenizer.pieces, weights, notes["pieces"])
    heads = AuxHeads(spec.model, data.aux_classes, int(heads_seed))
    return Learner(model, heads, data.train, spec, placement)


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
