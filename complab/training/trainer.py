"""Training a single run with Lightning's Trainer, on one device or with DDP."""

import contextlib
import copy
import inspect
import logging
import math
import signal
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pytorch_lightning import Callback, LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint, LambdaCallback, ProgressBar, StochasticWeightAveraging
from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.plugins import Precision
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities import rank_zero_only

from complab.config.own_class import load_class, name_of, place_of
from complab.config.runtime import Runtime
from complab.config.settings import AUTO, ClassSpec, TrainSettings
from complab.errors import InputError
from complab.inputs.user_code import blamed_on
from complab.jobs import own_rank
from complab.models.seeding import seeded
from complab.training import callbacks
from complab.training.datamodule import Draw, Loader
from complab.training.fast_paths import choose_fast_path
from complab.training.run import Run

_MAX_CHUNK_SIZE = 50
_CHUNK_WORK = 6e9
"""Parameters x tokens in a chunk: about a second on a slow CPU, so that a run still stops promptly."""
_LOG_EVERY = 10
"""Steps between logged rows, lowered where that makes every validation fall on one."""


def fit(run: Run) -> None:
    """Train the run until it ends, or until it is interrupted and has saved a checkpoint."""
    spec, settings = run.spec, run.spec.train
    prepare(run)
    with seeded(spec.seed):
        own_callbacks = make_callbacks(settings)
    # Some loggers empty their folder when they start, so a resumed run takes a new one.
    version = f"{spec.id}-from-{run.progress.step}" if run.progress.step else spec.id
    loggers = make_loggers(settings, run.job.folder.path, version)
    if own_callbacks or loggers:
        loggers.append(callbacks.MetricsLogger(run))
    history = callbacks.History(run)
    every, ends = settings.eval_every, settings.cycle_ends
    trainer = _make_trainer(
        run,
        callbacks=[
            callbacks.Checkpointing(run, own_callbacks),
            history,
            callbacks.BestWeights(run, history),
            callbacks.Stopping(run),
            callbacks.SelfTrainingRound(run),
            callbacks.Heartbeat(run),
            callbacks.Seeding(run),
            *own_callbacks,
        ],
        logger=loggers,
        log_every_n_steps=math.gcd(_LOG_EVERY, every, *ends),
        max_epochs=settings.limit // every + sum(end % every > 0 for end in ends),
        max_steps=settings.limit,
        reload_dataloaders_every_n_epochs=1,
    )
    _resume_counters(trainer, run.progress.step, epochs=len(run.progress.history))
    for logger in loggers:
        logger.log_hyperparams({"task": spec.sources[0].task, "budget": spec.budget, "seed": spec.seed})
    with (
        contextlib.ExitStack() as stack,
        contextlib.suppress(callbacks.TrainingInterrupted),
        seeded(spec.seed),
    ):
        for logger in loggers:
            if isinstance(logger, WandbLogger):  # it would go on logging the worker's next run to this one
                stack.callback(logger.experiment.finish)
        trainer.fit(run.module, datamodule=run.datamodule)
    run.module.to(run.device)  # Lightning moves it back to the CPU
    run.write_metrics()
    run.ended = True


def take_steps(run: Run, draws: Sequence[Draw]) -> float:
    """Take only the optimiser steps of a run that has been through `prepare`, and return their seconds."""
    data, size, times = run.datamodule, run.datamodule.chunk_size, []
    chunks = [draws[start : start + size] for start in range(0, len(draws), size)]

    def read_clock(*_: object) -> None:
        run.module.grad_norm.item()  # waits for the device
        times.append(time.perf_counter())

    clock = LambdaCallback(on_train_start=read_clock, on_train_end=read_clock)
    trainer = _make_trainer(run, callbacks=[clock], logger=False, max_epochs=1, limit_val_batches=0)
    _resume_counters(trainer, draws[0].step, epochs=0)
    trainer.fit(run.module, Loader(len(chunks), lambda index: list(map(data.batch, chunks[index]))))
    run.module.to(run.device)
    return times[1] - times[0]


def prepare(run: Run) -> None:
    """Install the model's fast path, and fit the batches to it."""
    runtime, settings, data = run.job.runtime, run.spec.train, run.datamodule
    choose_fast_path(run.model, run.spec, runtime, run.precision, run.data.train, run.job.folder.notify)
    data.group_cost = run.model.group_cost()
    # A turn of Lightning's loop costs a good part of a small model's step, so one turn takes several steps,
    # like Keras's `steps_per_execution`. Callbacks, loggers and DDP need a turn for each step.
    if not (settings.callbacks or settings.loggers or runtime.processes > 1):
        tokens = settings.batch_size * run.data.train.lengths.mean()
        work = tokens * sum(weight.numel() for weight in run.module.parameters())
        data.chunk_size = int(np.clip(_CHUNK_WORK // work, 1, _MAX_CHUNK_SIZE))


def make_callbacks(settings: TrainSettings) -> list[Callback]:
    made = [_instantiate(own, Callback, "train.callbacks") for own in settings.callbacks]
    if settings.steps == AUTO and any(isinstance(callback, StochasticWeightAveraging) for callback in made):
        raise InputError(
            "train.callbacks: StochasticWeightAveraging takes effect only at a known last step. Give a "
            "number for `train.steps`, or use `EMAWeightAveraging`."
        )
    return made


def make_loggers(settings: TrainSettings, folder: Path, version: str) -> list[Logger]:
    """The user's loggers. Unless their `args` say otherwise, they write in `folder` under `version`."""
    defaults = {"save_dir": str(folder), "version": version}
    return [_instantiate(own, Logger, "train.loggers", **defaults) for own in settings.loggers]


def _instantiate(own: ClassSpec, base: type, key: str, **defaults: str) -> Any:
    kind, name = load_class(own.class_), name_of(own.class_)
    if not issubclass(kind, base):
        raise InputError(
            f"{key}: {name} is not a {base.__name__} of `pytorch_lightning`. Give a subclass of it, imported "
            "from that package and not from `lightning`."
        )
    accepted = {name: value for name, value in defaults.items() if name in inspect.signature(kind).parameters}
    with blamed_on(place_of(own.class_), f"{name}(**args)", f"Correct `{key}`"):
        return kind(**accepted | own.args)


def _make_trainer(run: Run, callbacks: list[Callback], **options: Any) -> Trainer:
    """A Trainer that does only what it is told, whatever the environment says."""
    runtime = run.job.runtime
    # Lightning reads this from SLURM_PROCID when it is imported.
    rank_zero_only.rank = own_rank(runtime)  # type: ignore[attr-defined]
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module=r"pytorch_lightning\.|lightning_fabric\.")
    some_unused = not run.model.uses_every_parameter
    return Trainer(
        accelerator=runtime.device,
        devices=runtime.processes // runtime.nodes,
        num_nodes=runtime.nodes,
        strategy=DDPStrategy(find_unused_parameters=some_unused) if runtime.processes > 1 else "auto",
        plugins=[_ExecutorEnvironment(runtime), _StepWithoutClosure()],
        callbacks=[_KeepSigtermHandler(), _KeepOptimizerState(), *callbacks],
        default_root_dir=run.job.folder.path,
        num_sanity_val_steps=0,
        enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
        enable_progress_bar=any(isinstance(callback, ProgressBar) for callback in callbacks),
        enable_model_summary=False,
        use_distributed_sampler=False,
        **options,
    )


def _resume_counters(trainer: Trainer, step: int, epochs: int) -> None:
    """Set `global_step`, `current_epoch` and the loggers' step, which Lightning reads only from a pickle."""
    epoch_loop = trainer.fit_loop.epoch_loop
    epoch_progress: Any = trainer.fit_loop.epoch_progress
    epoch_loop.manual_optimization.optim_step_progress.total.completed = step
    epoch_loop._batches_that_stepped = step
    epoch_progress.current.processed = epoch_progress.current.completed = epochs


class _ExecutorEnvironment(LightningEnvironment):
    """Keeps Lightning from reading SLURM_* variables, requeueing jobs, or running `sys.argv` again."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__()
        self._node, self._local = divmod(own_rank(runtime), runtime.processes // runtime.nodes)

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self._local

    def node_rank(self) -> int:
        return self._node


class _StepWithoutClosure(Precision):
    """Lightning runs `on_before_optimizer_step` inside a closure, which many users' optimisers ignore."""

    def optimizer_step(  # type: ignore[override]
        self, optimizer: Any, model: LightningModule, closure: Callable[[], Any], **kwargs: Any
    ) -> Any:
        self._after_closure(model, optimizer)
        with torch.no_grad():
            return optimizer.step(**kwargs)


class _KeepSigtermHandler(Callback):
    """Lightning answers SIGTERM by exiting unsaved. The worker's own handler has the run save first."""

    def __init__(self) -> None:
        self._handler = signal.getsignal(signal.SIGTERM)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._handler)


class _KeepOptimizerState(Callback):
    """Lightning rebuilds an optimiser's state as it moves it to a device, and a deque loses its maxlen."""

    def _save(self, trainer: Trainer, pl_module: Any, stage: str = "fit") -> None:
        self._state = {weight: copy.copy(state) for weight, state in pl_module.optimizer.state.items()}

    def _restore(self, trainer: Trainer, pl_module: Any) -> None:
        pl_module.optimizer.state.update(self._state)

    setup = on_train_end = _save
    on_fit_start = on_fit_end = _restore
