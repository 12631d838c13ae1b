"""What `--compile` does: our kernels for fp32 on a CPU, and `torch.compile` elsewhere."""

import textwrap
from collections.abc import Callable

import numpy as np
import torch

from complab.config.run import RunSpec
from complab.config.runtime import Runtime
from complab.data.batches import forest_of
from complab.data.corpus import Corpus
from complab.models import kernels
from complab.models.base import FastPath, Model
from complab.models.layout import Batched, Groups
from complab.training.devices import autocast, on_device
from complab.training.objective import trees_of

_WORTH_COMPILING = {"cpu": 2.5e8, "cuda": 2.5e10}
"""Tokens x layers x width in a run. On a CPU that is about half a minute of training."""


def choose_fast_path(
    model: Model, spec: RunSpec, runtime: Runtime, precision: str, corpus: Corpus, warn: Callable[[str], None]
) -> None:
    """A fast path changes the rounding, so the choice rests on this run and the flags, not on other runs."""
    tokens = spec.train.limit * spec.train.batch_size * corpus.lengths.mean()
    is_long = tokens * spec.model.layers * spec.model.width >= _WORTH_COMPILING.get(runtime.device, np.inf)
    if suits_kernels(runtime, precision):
        take_kernels(model, warn)
    elif runtime.compile == "on" or (runtime.compile == "auto" and is_long):
        take_torch_compile(model, precision, corpus, warn)


def suits_kernels(runtime: Runtime, precision: str) -> bool:
    return (runtime.device, precision) == ("cpu", "fp32") and runtime.compile != "off"


def take_kernels(model: Model, warn: Callable[[str], None]) -> None:
    """The model must then stay on the CPU and in fp32: the kernels would misread any other memory."""
    if all(weight.is_cpu and weight.dtype == torch.float32 for weight in model.parameters()):
        _take(model, "kernels", kernels.library, warn)


def take_torch_compile(model: Model, precision: str, corpus: Corpus, warn: Callable[[str], None]) -> None:
    _take(model, "torch.compile", lambda: _compile(model, precision, corpus), warn)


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


def _compile(model: Model, precision: str, corpus: Corpus) -> None:
    """The compiler's choices follow the first shapes that it sees, so every start shows it the same ones."""
    length = min(46, model.settings.context)
    positions = np.arange(1472) % length
    rows, rest = divmod(len(positions), length)
    layout: Batched = Groups(
        on_device(positions, model.device), ((rows, length), (1, rest))[: 1 + bool(rest)]
    )
    if corpus.depths is not None:
        layout = trees_of(layout.positions, forest_of(positions))
    keep = torch.arange(0, len(positions), 3, device=model.device)[:448].clone()
    with autocast(model.device, precision):
        logits = model.logits(torch.zeros_like(layout.positions), layout, keep)
    torch.autograd.grad(logits.sum(), list(model.parameters()))
