"""What `--compile` does: our kernels for fp32 on a CPU, and `torch.compile` elsewhere."""

import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import torch

from complab.config.placement import Placement
from complab.data.forests import forest_of
from complab.models import kernels
from complab.models.base import FastPath, Model
from complab.models.layout import Batched, Groups
from complab.training.devices import autocast, on_device
from complab.training.objective import trees_of

if TYPE_CHECKING:
    from complab.training.loop import Run

_WORTH_COMPILING = {"cpu": 2.5e8, "cuda": 2.5e10}
"""Tokens x layers x width in a run. On a CPU that is about half a minute of training."""


def choose_fast_path(run: "Run") -> None:
    """A fast path changes the rounding, so the choice rests on this run and the flags, not on other runs."""
    spec, placement = run.spec, run.job.placement
    tokens = spec.train.limit * spec.train.batch_size * run.data.train.lengths.mean()
    is_long = tokens * spec.model.layers * spec.model.width >= _WORTH_COMPILING.get(placement.device, np.inf)
    if suits_kernels(placement, run.precision):
        take_kernels(run.model, run.job.folder.notify)
    elif placement.compile == "on" or (placement.compile == "auto" and is_long):
        take_torch_compile(run)


def suits_kernels(placement: Placement, precision: str) -> bool:
    return (placement.device, precision) == ("cpu", "fp32") and placement.compile != "off"


def take_kernels(model: Model, warn: Callable[[str], None]) -> None:
    """The model must then stay on the CPU and in fp32: the kernels would misread any other memory."""
    if all(weight.is_cpu and weight.dtype == torch.float32 for weight in model.parameters()):
        _take(model, "kernels", kernels.library, warn)


def take_torch_compile(run: "Run") -> None:
    _take(run.model, "torch.compile", lambda: _compile(run), run.job.folder.notify)


def _take(
    model: Model, path: FastPath, compile_it: Callable[[], object], warn: Callable[[str], None]
) -> None:
    """The model stays plain if it has no such path, or if compiling fails."""
    if path not in model.fast_paths:
        return
    model.fast_path = path
    try:
        compile_it()
    except Exception as error:
        model.fast_path = None
        cause = textwrap.shorten(str(error), 500).rstrip(".")
        warn(f"Using plain torch, which takes up to twice as long. Compiling failed: {cause}.")


def _compile(run: "Run") -> None:
    """The compiler's choices follow the first shapes that it sees, so every start shows it the same ones."""
    length = min(46, run.spec.model.context)
    positions = np.arange(1472) % length
    rows, rest = divmod(len(positions), length)
    layout: Batched = Groups(on_device(positions, run.device), ((rows, length), (1, rest))[: 1 + bool(rest)])
    if run.data.train.depths is not None:
        layout = trees_of(layout.positions, forest_of(positions))
    keep = torch.arange(0, len(positions), 3, device=run.device)[:448].clone()
    with autocast(run.device, run.precision):
        logits = run.model.logits(torch.zeros_like(layout.positions), layout, keep)
    torch.autograd.grad(logits.sum(), list(run.model.parameters()))
