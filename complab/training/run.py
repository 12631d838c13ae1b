"""One transformer run, from its spec to its result."""

import math
import sys
import threading
from collections.abc import Iterator
from itertools import islice
from typing import Any

import torch
from pytorch_lightning.loggers import Logger

from complab.config.placement import Placement
from complab.config.run import RunSpec
from complab.data.order import training_order
from complab.data.run_data import RunData, build_data
from complab.data.splits import stream
from complab.errors import DamagedError
from complab.model.aux_heads import AuxHeads
from complab.model.llama import Llama
from complab.model.weights import adopt, load_tensors, save_tensors
from complab.runs import Result, RunFolder
from complab.table import IMPROVING, MIXED_PREFIX
from complab.training.forward import autocast
from complab.training.module import Learner, Step
from complab.training.monitor import Monitor
from complab.training.scoring import some_mistakes
from complab.training.state import Progress, State
from complab.training.trainer import make_trainer, own_rank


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
    trainer.fit(learner, steps(spec, state.progress.step))
    if not state.progress.stopped:
        return None
    learner.to(trainer.strategy.root_device)  # Lightning moves it back to the CPU
    result = _test(spec, data, learner, monitor)
    if own_rank(placement) == 0 and result.stopped != "diverged":
        save_tensors(folder.weights, state.best_weights, {"pieces": data.tokenizer.pieces})
    return result


def build_learner(spec: RunSpec, data: RunData, folder: RunFolder, placement: Placement) -> Learner:
    model_seed, heads_seed = stream(spec.seed, spec.budget, spec.sources[0].task, "weights").integers(
        2**62, size=2
    )
    model = Llama(spec.model, len(data.tokenizer), int(model_seed))
    if spec.start_from:
        weights, notes = load_tensors(folder.sibling(spec.start_from.id).weights)
        adopt(model, data.tokenizer.pieces, weights, notes["pieces"])
    heads = AuxHeads(spec.model, data.aux_classes, int(heads_seed))
    return Learner(model, heads, data.train, spec, placement)


def steps(spec: RunSpec, start: int) -> Iterator[Step]:
    sizes = [source.budget for source in spec.sources]
    order = training_order(sizes, spec.weights, spec.train.batch_size, spec.seed, spec.budget)
    yield from islice(enumerate(order), start, spec.train.steps)


def _starting_state(folder: RunFolder) -> State:
    try:
        return State.load(folder.checkpoint) if folder.checkpoint.exists() else State()
    except DamagedError as error:
        print(f"warning: {error}, so this run starts again.", file=sys.stderr)
        return State()


def _test(spec: RunSpec, data: RunData, learner: Learner, monitor: Monitor) -> Result:
    progress, corpus = monitor.state.progress, data.train
    first_scored = corpus.prompt_lengths if learner.answer_only else 1
    columns: dict[str, Any] = {
        "steps": progress.step,
        "parameters": sum(parameter.numel() for parameter in learner.model.parameters()),
        "budget_tokens": int((corpus.lengths - first_scored)[: spec.budget].sum()),
        "supervised_tokens": progress.supervised_tokens,
        "overlap": data.overlap,
        "precision": learner.precision,
        "compiled": learner.compiled,
        "seconds": round(progress.seconds, 1),
    }
    if progress.stopped == "diverged":
        return Result(run_id=spec.id, accuracy=0.0, stopped="diverged", columns=columns)

    learner.model.load_state_dict(monitor.state.best_weights)
    scores = [monitor.score(problems) for problems in data.test]
    best = next(row for row in progress.history if row["step"] == progress.best_step)
    columns |= {
        "best_step": progress.best_step,
        "validation_accuracy": best[f"accuracy/{spec.sources[0].task}"],
        "train_accuracy": max(row["train_accuracy"] for row in progress.history),
        IMPROVING: _still_improving(progress, spec),
        "fitted_step": progress.fitted_step,
        "accuracy_at_fit": progress.accuracy_at_fit,
    }
    columns |= {name.replace("/", "."): value for name, value in best.items() if name.startswith("aux/")}
    columns |= {
        MIXED_PREFIX + source.task: s.accuracy for source, s in zip(spec.sources[1:], scores[1:], strict=True)
    }
    with autocast(learner.model.device, learner.precision):
        mistakes = some_mistakes(learner.model, data.tokenizer, data.test[0], scores[0])
    stopped: Any = progress.stopped
    return Result(
        run_id=spec.id, accuracy=scores[0].accuracy, stopped=stopped, columns=columns, mistakes=mistakes
    )


def _still_improving(progress: Progress, spec: RunSpec) -> bool:
    """Whether the last tenth of the steps beat all earlier ones by more than two standard errors."""
    scores = [(row["step"], row[f"accuracy/{spec.sources[0].task}"]) for row in progress.history]
    before = max((accuracy for step, accuracy in scores if step <= 0.9 * spec.train.steps), default=0.0)
    best = max(accuracy for _, accuracy in scores)
    middle = (best + before) / 2
    noise = math.sqrt(2 * middle * (1 - middle) / spec.data.validation_size)
    return progress.stopped == "limit" and best - before > 2 * noise
