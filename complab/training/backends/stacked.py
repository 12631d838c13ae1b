"""Many small runs as one computation: `torch.vmap` over the first run's objective and optimiser.

One small model leaves most of a GPU idle. Weights are copied in and out for each stretch, so between two
stretches every run is an ordinary one, and others can join.
"""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from complab.data.batches import IGNORED, rectangles
from complab.models.layout import Groups
from complab.training.backends import Stretch, TakeStretch
from complab.training.devices import autocast, on_device
from complab.training.objective import Objective, Targets
from complab.training.optimizers import Named, Rates

if TYPE_CHECKING:
    from complab.training.loop import Run

_MOST_STEPS = {"cuda": 100, "mps": 10, "cpu": 10}
"""In a stretch. More would keep a stop waiting, and fewer would not repay copying the weights in and out."""


def train(runs: Sequence["Run"], take_stretch: TakeStretch) -> None:
    """One stretch, so that the worker can let further runs join."""
    take_stretch(runs, partial(take_steps, runs), _MOST_STEPS[runs[0].device.type])


def take_steps(runs: Sequence["Run"], stretches: Sequence[Stretch]) -> Sequence[Tensor]:
    """The runs have one `stack_key` and weights of the same shapes, and their stretches are equally long."""
    first, paired = runs[0], list(zip(runs, stretches, strict=True))
    own_weights, own_states = [run.state.weights for run in runs], [run.state.optimizer.state for run in runs]
    weights, state = _stacked(own_weights), _stacked(own_states)
    drawn = [(*run.samples_of(stretch), run.answer_only) for run, stretch in paired]
    batches = on_device(rectangles(drawn, first.spec.train.batch_size), first.device)
    rates = [[Rates.at(step, run.spec.train) for step, _ in stretch] for run, stretch in paired]
    schedule = on_device(np.array(rates, np.float32), first.device).permute(1, 2, 0)  # (steps, rates, runs)
    for weight in weights.values():
        weight.requires_grad_()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")  # a CPU attends run by run
        for batch, step_rates in zip(batches, schedule, strict=True):
            with autocast(first.device, first.precision):
                losses = torch.vmap(partial(_loss, first.objective), in_dims=(0, 1))(weights, batch.long())
            # Each run's loss depends on its own weights alone, so the sum gives each its own gradient.
            gradients = dict(
                zip(weights, torch.autograd.grad(losses.sum(), [*weights.values()]), strict=True)
            )
            with torch.no_grad():
                torch.vmap(first.state.optimizer.step)(weights, gradients, state, Rates(*step_rates))
    _hand_back(weights, own_weights)
    _hand_back(state, own_states)
    return losses.detach().cpu().unbind()


def _loss(objective: Objective, weights: Named, batch: Tensor) -> Tensor:
    """Of one run. `batch` is (tokens and then each head's labels, samples, length)."""
    tokens, *labels = batch.flatten(1).unbind()
    layout = Groups.rectangle(batch.shape[1], batch.shape[2], batch.device)
    places = torch.arange(len(tokens), device=batch.device)
    targets = [Targets(places, own, (own != IGNORED).sum().clamp(min=1)) for own in labels]
    return torch.func.functional_call(objective, weights, (tokens, layout, targets))


@torch.no_grad()
def _stacked(by_run: list[Named]) -> Named:
    return {name: torch.stack([own[name] for own in by_run]) for name in by_run[0]}


@torch.no_grad()
def _hand_back(stacked: Named, by_run: list[Named]) -> None:
    for name, tensor in stacked.items():
        torch._foreach_copy_([own[name] for own in by_run], tensor.unbind())
