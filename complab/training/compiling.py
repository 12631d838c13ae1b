"""Compiling the blocks for training, where that repays its cost."""

import sys
from functools import cache

import torch

from complab.config.placement import Placement
from complab.config.run import RunSpec
from complab.data.forests import forest_of
from complab.models.layout import Groups, Layout
from complab.models.llama import EAGER, Halves, Llama
from complab.training.forward import autocast, trees_of

_WORTH_IT = {"cpu": 2.5e8, "cuda": 2.5e10}
"""Tokens x layers x width in a run. On a CPU that is about half a minute of training."""


def should_compile(spec: RunSpec, mean_length: float, placement: Placement) -> bool:
    """It does not look at the rest of the sweep, so that the same flags round a run the same way."""
    if placement.compile != "auto":
        return placement.compile == "on"
    if placement.device == "cuda" and placement.stack > 1:
        return False  # a compiled stack has not been shown to work on a GPU
    tokens = placement.stack * spec.train.steps * spec.train.batch_size * mean_length
    return tokens * spec.model.layers * spec.model.width >= _WORTH_IT.get(placement.device, float("inf"))


@cache
def _compiled() -> Halves:
    """Shared by all of a worker's runs, so each model shape compiles once."""
    torch._dynamo.config.recompile_limit = 64
    before, after = EAGER
    return torch.compile(before, dynamic=True), torch.compile(after, dynamic=True)


def compile_blocks(model: Llama, precision: str, trees: bool = False) -> bool:
    """Returns False, and leaves the model eager, where it cannot be compiled, as without a C++ compiler."""
    model.training_halves = _compiled()
    # The first shapes that the compiler sees steer its choices. A resumed run must show it the same ones.
    layout: Layout = Groups.rectangle(rows=32, length=46, device=model.device)
    if trees:
        layout = trees_of(layout.positions, forest_of(layout.positions.cpu().numpy()))
    keep = torch.arange(0, 1472, 3, device=model.device)[:448].clone()
    try:
        with autocast(model.device, precision):
            logits = model(torch.zeros_like(layout.positions), layout, keep)
        torch.autograd.grad(logits.sum(), list(model.parameters()))
    except Exception as error:
        print(f"warning: training without torch.compile, which failed: {error}", file=sys.stderr)
        model.training_halves = EAGER
    return model.training_halves is not EAGER
