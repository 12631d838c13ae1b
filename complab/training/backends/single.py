"""One run under Lightning, on one device or with DDP, in micro-batches that fit."""

import contextlib
import itertools
import logging
import signal
import threading
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy, ParallelStrategy
from pytorch_lightning.utilities import rank_zero_only
from torch import Tensor

from complab.config.runtime import Runtime
from complab.data.batches import by_length
from complab.data.splits import stream
from complab.jobs import own_rank
from complab.models.seeding import seed_globals
from complab.training.backends import Step, Stretch, TakeStretch
from complab.training.devices import autocast, our_share
from complab.training.fast_paths import choose_fast_path
from complab.training.optimizers import Rates

if TYPE_CHECKING:
    from complab.training.loop import Run

_MOST_STEPS = 50
_STRETCH_WORK = 2e9
"""Parameters x tokens in a stretch: under half a second on a CPU, so that a run still stops promptly."""


def train(runs: Sequence["Run"], take_stretch: TakeStretch) -> None:
    """Train the one run until it ends."""
    (run,) = runs
    choose_fast_path(
        run.model, run.spec, run.job.runtime, run.precision, run.data.train, run.job.folder.notify
    )
    _trainer(run).fit(Module(run, take_stretch), itertools.count())
    run.objective.to(run.device)  # Lightning moves it back to the CPU


def take_step(run: "Run", step: Step, module: "Module | None" = None) -> Tensor:
    """One optimiser step. Returns this rank's share of the batch's mean loss."""
    spec, runtime, (number, _) = run.spec, run.job.runtime, step
    # Dropout then depends only on the run and the step, whether or not the run was resumed.
    rng = stream(spec.seed, spec.budget, "dropout", number, own_rank(runtime))
    seed_globals(int(rng.integers(2**62)), run.device)
    corpus, samples = run.samples_of([step])
    parts, losses = by_length(corpus, our_share(samples), runtime.micro_batch), []
    for part in parts:
        with module.syncing(part is parts[-1]) if module else contextlib.nullcontext():
            with autocast(run.device, run.precision):
                losses.append(run.objective.loss(corpus, part, samples, run.answer_only))
            # DDP averages gradients over ranks, but each part's loss is already a share of the whole batch's.
            (module.manual_backward if module else Tensor.backward)(losses[-1] * runtime.processes)
    run.state.step(Rates.at(number, spec.train))
    return torch.stack(losses).detach().sum()


class Module(LightningModule):
    """Each item that Lightning asks it to train on is a stretch of steps."""

    def __init__(self, run: "Run", take_stretch: TakeStretch) -> None:
        super().__init__()
        # Lightning's own accumulation averages micro-batches, which is wrong when their token counts differ.
        self.automatic_optimization = False
        self.objective, self._run, self._take_stretch = run.objective, run, take_stretch
        self._on_sigterm = signal.getsignal(signal.SIGTERM)
        # Lightning takes a millisecond for each item, so a small model takes several steps in one.
        tokens = run.spec.train.batch_size * run.data.train.lengths.mean()
        work = tokens * sum(weight.numel() for weight in self.parameters())
        self._most = (
            1 if run.job.runtime.processes > 1 else int(np.clip(_STRETCH_WORK // work, 1, _MOST_STEPS))
        )

    def configure_optimizers(self) -> None:
        """The run has its own, which the stacked back end uses too."""

    def on_train_start(self) -> None:
        # Lightning answers SIGTERM by exiting unsaved. The worker's own handler has the run save first.
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, self._on_sigterm)

    def training_step(self, item: int) -> None:
        self.trainer.should_stop = not self._take_stretch([self._run], self._take_steps, self._most)

    def syncing(self, sync: bool) -> contextlib.AbstractContextManager[Any]:
        """Ranks exchange gradients only after their last micro-batch."""
        strategy = self.trainer.strategy
        if sync or not isinstance(strategy, ParallelStrategy):
            return contextlib.nullcontext()
        return strategy.block_backward_sync()

    def _take_steps(self, stretches: Sequence[Stretch]) -> list[Tensor]:
        return [take_step(self._run, step, self) for step in stretches[0]][-1:]


class _StartedByExecutor(LightningEnvironment):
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


def _trainer(run: "Run") -> Trainer:
    """One that does only what it is told, whatever the environment says."""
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
        plugins=[_StartedByExecutor(runtime)],
        logger=False,
        max_epochs=1,  # the stream of stretches is the one epoch
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
    )
