"""A Lightning Trainer that does only what it is told, whatever the environment says."""

import logging
import os
import warnings

import torch
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities import rank_zero_only

from complab.config.placement import Placement


def own_rank(placement: Placement) -> int:
    """Our executors start every rank themselves and set RANK. A lone run ignores what it inherits."""
    return int(os.environ["RANK"]) if placement.processes > 1 else 0


def join_ranks(placement: Placement) -> None:
    """Wait for the first rank, which has claimed the folder, so that all ranks read one checkpoint."""
    if placement.processes > 1:
        if placement.device == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        torch.distributed.init_process_group("nccl" if placement.device == "cuda" else "gloo")


class _StartedByExecutor(LightningEnvironment):
    """Keeps Lightning from reading SLURM_* variables, requeueing jobs, or running `sys.argv` again."""

    def __init__(self, placement: Placement) -> None:
        super().__init__()
        self._node, self._local = divmod(own_rank(placement), placement.processes // placement.nodes)

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self._local

    def node_rank(self) -> int:
        return self._node


def make_trainer(placement: Placement, callback: Callback, logger: Logger | None) -> Trainer:
    # Lightning reads this from SLURM_PROCID when it is imported.
    rank_zero_only.rank = own_rank(placement)  # type: ignore[attr-defined]
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", module=r"pytorch_lightning\.|lightning_fabric\.")
    trainer = Trainer(
        accelerator=placement.device,
        devices=placement.processes // placement.nodes,
        num_nodes=placement.nodes,
        strategy=DDPStrategy() if placement.processes > 1 else "auto",
        plugins=[_StartedByExecutor(placement)],
        callbacks=[callback],
        logger=logger or False,
        max_epochs=1,  # the stream of steps is the one epoch
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        use_distributed_sampler=False,
    )
    # Lightning answers SIGTERM by exiting with status 0, unsaved. The worker's own handler saves first.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer
