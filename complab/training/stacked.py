"""The weights and optimiser states of an ensemble's runs, stacked, and the step that trains them all.

The step is `torch.vmap` over one run's loss and update. Each run has a *slot* along the first axis. The
embedding and the output layers are padded with zeros to one number of classes, and the padding's logits are
masked, so it gets no gradient.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from complab.data.batches import IGNORED
from complab.models.layout import Groups
from complab.training.batching import Targets
from complab.training.devices import autocast
from complab.training.module import TaskModule
from complab.training.optim import NamedTensors, clip_grad_norm, update
from complab.training.run import Run

_ParameterGroups = Sequence[tuple[list[str], int | None]]
"""Each parameter group's names and `muon_rows`."""


def classes_of(run: Run) -> list[int]:
    """The size of a run's vocabulary, then each auxiliary head's number of classes."""
    return [len(run.data.tokenizer), *run.data.aux_classes.values()]


class Stacked:
    """Slots for runs of one `ensemble_key`. The tensors never move, so that a CUDA graph can work on them."""

    def __init__(self, example: Run, slots: int, most_classes: int) -> None:
        self.module, self.precision, self.device = example.module, example.precision, example.device
        """The module only lends its code. The weights come from the slots."""
        self.slots, self.most_classes = slots, most_classes
        zeros = partial(torch.zeros, device=self.device)
        self._padded = ("heads.", *(f"model.{name}" for name in example.model.token_axes()))

        def room_for(named: NamedTensors) -> NamedTensors:
            return {
                name: zeros(
                    slots, most_classes if name.startswith(self._padded) else len(own), *own.shape[1:]
                )
                for name, own in named.items()
            }

        self.weights, self.state = room_for(self.module.weights), room_for(_optimizer_state(self.module))
        self.classes = zeros(slots, len(classes_of(example)), dtype=torch.long)
        """Each slot's `classes_of`."""
        self.hyperparameters = zeros(slots, len(self.module.optimizer.param_groups), 4)
        """Each parameter group's learning rate, weight decay, step number and largest gradient norm."""
        self.measures = zeros(slots, 2)
        """The loss and the gradient norm of the last step."""

    @torch.no_grad()
    def load(self, runs: Sequence[Run]) -> None:
        """Copy the runs into the first slots. The other slots go on training on what they held, unread."""
        for name, stacked in (self.weights | self.state).items():
            if name.startswith(self._padded):
                stacked.zero_()
        self.measures.zero_()  # so that a capture's check compares whole losses, and not their changes
        torch._foreach_copy_(*self._paired(runs))

    @torch.no_grad()
    def store(self, runs: Sequence[Run]) -> None:
        """Copy the first slots back into the runs."""
        slots, own = self._paired(runs)
        torch._foreach_copy_(own, slots)

    def _paired(self, runs: Sequence[Run]) -> tuple[list[Tensor], list[Tensor]]:
        """The slots without their padding, and the runs' own tensors in the same order."""
        by_run, slots, own = [run.module.weights | _optimizer_state(run.module) for run in runs], [], []
        for name, stacked in (self.weights | self.state).items():
            for slot, named in zip(stacked.unbind(), by_run, strict=False):
                own.append(named[name])
                slots.append(slot[: len(own[-1])] if name.startswith(self._padded) else slot)
        return slots, own

    def changed_by_step(self, runs: int) -> NamedTensors:
        """All that a step changes for the first `runs` slots."""
        named = self.weights | self.state | {"measures": self.measures}
        return {name: stacked[:runs] for name, stacked in named.items()}

    def step_on(self, batch: Tensor, compiled: bool) -> Callable[[], None]:
        """A step of the first slots on whatever `batch` then holds: (slots, kinds, samples, length).

        The kinds are the tokens, their targets, and each auxiliary head's labels.
        """
        # A lone run needs no `vmap`, which would also cost it torch's fused kernels.
        used = slice(len(batch)) if len(batch) > 1 else 0
        groups = [(group["param_names"], group["muon_rows"]) for group in self.module.optimizer.param_groups]
        step: Callable[..., None] = partial(_step, self.module, self.precision, groups)
        if compiled:
            # Every kind of ensemble counts as a recompilation, and reaching either limit would be an error.
            torch.compiler.config.recompile_limit = torch.compiler.config.accumulated_recompile_limit = 4096
            step = torch.compile(step, fullgraph=True, dynamic=False)
        named = [{name: stacked[used] for name, stacked in own.items()} for own in (self.weights, self.state)]
        plain = [stacked[used] for stacked in (batch, self.classes, self.hyperparameters, self.measures)]
        return partial(step, *named, *plain)


def _optimizer_state(module: TaskModule) -> NamedTensors:
    return {
        f"{name}:{key}": tensor
        for name, weight in module.weights.items()
        for key, tensor in module.optimizer.state[weight].items()
    }


def _step(
    module: TaskModule,
    precision: str,
    groups: _ParameterGroups,
    weights: NamedTensors,
    state: NamedTensors,
    batch: Tensor,
    classes: Tensor,
    hyperparameters: Tensor,
    measures: Tensor,
) -> None:
    loss: Callable[..., Tensor] = partial(_loss, module, precision)
    clip_and_update: Callable[..., Tensor] = partial(_update, groups)
    if batch.ndim == 4:
        loss, clip_and_update = torch.vmap(loss, randomness="different"), torch.vmap(clip_and_update)
    # Each run's loss depends on its own weights alone, so one backward pass gives each its own gradient.
    # Inside the `vmap`, attention's backward pass would go run by run.
    losses, backward = torch.func.vjp(lambda own: loss(own, batch, classes), weights)[:2]
    (gradients,) = backward(torch.ones_like(losses), retain_graph=False, create_graph=False)
    norms = clip_and_update(weights, gradients, state, hyperparameters)
    measures.copy_(torch.stack([losses, norms], dim=-1))


def without_padding(logits: Tensor, classes: Tensor) -> Tensor:
    """Logits that give no probability to any class past the first `classes`."""
    return logits.masked_fill(torch.arange(logits.shape[-1], device=logits.device) >= classes, -torch.inf)


@dataclass
class _PaddedTargets:
    """`Targets` for logits that are padded past a run's own classes."""

    places: Tensor
    labels: Tensor
    classes: Tensor

    def loss(self, logits: Tensor) -> Tensor:
        total = (self.labels != IGNORED).sum().clamp(min=1)
        return Targets(self.places, self.labels, total).loss(without_padding(logits, self.classes))


def _loss(
    module: TaskModule, precision: str, weights: NamedTensors, batch: Tensor, classes: Tensor
) -> Tensor:
    """One run's loss."""
    tokens, *labels = batch.flatten(1).unbind()
    layout = Groups.rectangle(batch.shape[1], batch.shape[2], batch.device)
    places = torch.arange(len(tokens), device=batch.device)
    targets = [_PaddedTargets(places, *pair) for pair in zip(labels, classes.unbind(), strict=True)]
    # Under `vmap`, CUDA's memory-efficient attention cannot tell that a backward pass will follow.
    with autocast(batch.device, precision), sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        return torch.func.functional_call(module, weights, (tokens, layout, targets))


def _update(
    groups: _ParameterGroups,
    weights: NamedTensors,
    gradients: NamedTensors,
    state: NamedTensors,
    hyperparameters: Tensor,
) -> Tensor:
    """Clip one run's gradients and update its weights. Returns the gradient norm."""
    norm = clip_grad_norm(list(gradients.values()), hyperparameters[0, 3])
    for (names, muon_rows), (lr, weight_decay, step, _) in zip(groups, hyperparameters.unbind(), strict=True):
        group = {"lr": lr, "weight_decay": weight_decay, "step": step, "muon_rows": muon_rows}
        states: list[dict[str, Any]] = [
            {key.removeprefix(f"{name}:"): state[key] for key in state if key.startswith(f"{name}:")}
            for name in names
        ]
        update(group, [weights[name] for name in names], [gradients[name] for name in names], states)
    return norm
