"""Many small runs as one computation: `torch.vmap` over the first run's objective and optimiser.

One small model leaves most of a GPU idle. Weights are copied in and out for each stretch, so between two
stretches every run is an ordinary one, and others can join.
"""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from complab.data.batches import IGNORED, rectangles
from complab.models.layout import Groups
from complab.training.backends import Stretch, TakeStretch
from complab.training.backends.replay import Replayed
from complab.training.devices import autocast, on_device
from complab.training.objective import Objective, Targets
from complab.training.optimizers import Named, Optimizer, Rates

if TYPE_CHECKING:
    from complab.training.loop import Run

_MOST_STEPS = {"cuda": 100, "mps": 10, "cpu": 10}
"""In a stretch. More would keep a stop waiting, and fewer would not repay copying the weights in and out."""
_KEPT_SHAPES = 8
_replayed: dict[object, Replayed] = {}
"""The compiled steps of a worker's latest stacks, the oldest first."""


def train(runs: Sequence["Run"], take_stretch: TakeStretch) -> None:
    """One stretch, so that the worker can let further runs join."""
    take_stretch(runs, partial(take_steps, runs), _MOST_STEPS[runs[0].device.type])


def take_steps(runs: Sequence["Run"], stretches: Sequence[Stretch]) -> Sequence[Tensor]:
    """The runs have one `stack_key` and weights of the same shapes, and their stretches are equally long."""
    first, paired = runs[0], list(zip(runs, stretches, strict=True))
    compiled, length = first.job.runtime.compile == "on", 0
    if compiled:
        # Each shape is compiled afresh, so copies of the first run and longer rows round it up.
        paired += paired[:1] * (_power_of_two(len(runs)) - len(runs))
        length = -8 * (-max(run.longest for run in runs) // 8)
    drawn = [(*run.samples_of(stretch), run.answer_only) for run, stretch in paired]
    batches = on_device(rectangles(drawn, first.spec.train.batch_size, length), first.device)
    rates = [[Rates.at(step, run.spec.train) for step, _ in stretch] for run, stretch in paired]
    schedule = on_device(np.array(rates, np.float32), first.device).permute(1, 2, 0)  # (steps, rates, runs)
    own_weights = [run.state.weights for run, _ in paired]
    own_states = [run.state.optimizer.state for run, _ in paired]
    weights, state = _stacked(own_weights), _stacked(own_states)
    step: Callable[..., Tensor] = partial(_step, first.objective, first.state.optimizer, first.precision)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")  # a CPU attends run by run
        if compiled:
            key = first.spec.stack_key, batches.shape[1:], *(weight.shape for weight in weights.values())
            replayed = _replayed.pop(key, None) or Replayed(step, [weights, state], [batches[0], schedule[0]])
            _replayed[key] = replayed
            if len(_replayed) > _KEPT_SHAPES:
                del _replayed[next(iter(_replayed))]
            (weights, state), step = replayed.load([weights, state]), replayed
        else:
            step = partial(step, weights, state)
        for batch, step_rates in zip(batches, schedule, strict=True):
            losses = step(batch, step_rates)
    _hand_back(weights, own_weights[: len(runs)])
    _hand_back(state, own_states[: len(runs)])
    return losses.to("cpu", copy=True).unbind()[: len(runs)]


def _step(
    objective: Objective,
    optimizer: Optimizer,
    precision: str,
    weights: Named,
    state: Named,
    batch: Tensor,
    rates: Tensor,
) -> Tensor:
    """Updates every run in place, and returns their losses. Nothing in it waits for the device."""
    each_loss = torch.vmap(partial(_loss, objective, precision), in_dims=(0, 1))
    # Each run's loss depends on its own weights alone, so one backward pass gives each its own gradient.
    # Inside the `vmap`, attention's backward pass would go run by run.
    losses, backward = torch.func.vjp(lambda own: each_loss(own, batch.long()), weights)[:2]
    (gradients,) = backward(torch.ones_like(losses), retain_graph=False, create_graph=False)
    torch.vmap(optimizer.step)(weights, gradients, state, Rates(*rates.unbind()))
    return losses


def _loss(objective: Objective, precision: str, weights: Named, batch: Tensor) -> Tensor:
    """Of one run. `batch` is (tokens and then each head's labels, samples, length)."""
    tokens, *labels = batch.flatten(1).unbind()
    layout = Groups.rectangle(batch.shape[1], batch.shape[2], batch.device)
    places = torch.arange(len(tokens), device=batch.device)
    targets = [Targets(places, own, (own != IGNORED).sum().clamp(min=1)) for own in labels]
    # Under `vmap`, CUDA's memory-efficient attention cannot tell that a backward pass will follow.
    with autocast(batch.device, precision), sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        return torch.func.functional_call(objective, weights, (tokens, layout, targets))


def _power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


@torch.no_grad()
def _stacked(by_run: list[Named]) -> Named:
    return {name: torch.stack([own[name] for own in by_run]) for name in by_run[0]}


@torch.no_grad()
def _hand_back(stacked: Named, by_run: list[Named]) -> None:
    for name, tensor in stacked.items():
        torch._foreach_copy_([own[name] for own in by_run], tensor.unbind()[: len(by_run)])
