"""A small LLaMA's optimiser step as a few native calls, with no autograd and no Lightning between them.

As with a CUDA graph, an ordinary step comes first. It leaves each gradient in a tensor, which the later steps
of the chunk then overwrite. They run the same kernels in the same order, so they give the same bits.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from complab.models import kernels
from complab.models.fused import FusedLlama, digest, is_hooked
from complab.models.llama import Llama
from complab.training import optim
from complab.training.batching import MicroBatch, Targets

RESTATED_DIGEST = "77d7d5ed"
"""The `digest` of `restated_code`. An edit to that code switches the native step, loss and optimiser off."""


def restated_code(module: Any) -> tuple[Callable[..., object], ...]:
    """The functions that a native step stands in for, given the class `TaskModule`."""
    step = module.training_step, module.forward, module.accumulate_gradients, module.on_before_optimizer_step
    return *step, Llama.logits, Llama.embed, Targets.loss, *optim.restated_code()


def is_as_restated(module: type) -> bool:
    return digest(*restated_code(module)) == RESTATED_DIGEST


def native_step(module: Any) -> Callable[[MicroBatch], Tensor] | None:
    """For a `TaskModule` that has just taken a step: a function that takes another, and returns its loss."""
    model, optimizer, weights = module.model, module.optimizer, list(module.parameters())
    if type(model) is not FusedLlama or type(optimizer) is not optim.MuonAdamW or is_hooked(module):
        return None
    if not (compute_gradients := model.gradient_kernel(weights)):
        return None
    updates, gradients = optimizer.plan(), kernels.listed([weight.grad for weight in weights])
    clip, norm = float(module.settings.clip), module.grad_norm
    progress = module.trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress

    def step(batch: MicroBatch) -> Tensor:
        loss = compute_gradients(batch.tokens, batch.layout.positions, *batch.targets[0])
        kernels.call("clip", *gradients, clip, norm)
        for update in updates:
            update()
        progress.total.completed += 1  # `trainer.global_step`
        return loss

    return step
