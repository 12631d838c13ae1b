"""Several learners' weights and optimiser states as matrices with a row for each, and the update of all.

They are copied in and out, so between two stretches of steps each learner is an ordinary one.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from complab.training.forward import on_device
from complab.training.module import Learner
from complab.training.optimizer import ADAM_BETAS, ADAM_EPSILON, Muon, muon_direction, rate_factor


class StackedWeights:
    """The learners may differ in vocabulary and in classes. Missing rows are zeros, and stay so."""

    def __init__(self, learners: Sequence[Learner]) -> None:
        first = learners[0]
        self._adams = [learner.steppers[-1] for learner in learners]
        self._muons = [
            stepper for learner in learners for stepper in learner.steppers if isinstance(stepper, Muon)
        ]
        self._settings = [learner.spec.train for learner in learners]
        self._device = first.model.device
        # In the optimisers' order, which puts the blocks' matrices last.
        self._parameters = [
            [
                p
                for stepper in reversed(learner.steppers)
                for group in stepper.param_groups
                for p in group["params"]
            ]
            for learner in learners
        ]
        self._shapes = [
            (max(map(len, same)), *same[0].shape[1:]) for same in zip(*self._parameters, strict=True)
        ]
        self._sizes = [math.prod(shape) for shape in self._shapes]
        self._undecayed = sum(self._sizes[: -len(first.model.matrices())])
        self._in_adam = sum(len(group["params"]) for group in self._adams[0].param_groups)

        self._flat = self._gather(self._parameters)
        self._moments = [self._gather(self._adam_states(key)) for key in ("exp_avg", "exp_avg_sq")]
        self._momenta = [torch.stack(same) for same in zip(*(m.momenta() for m in self._muons), strict=True)]
        names = {parameter: name for name, parameter in first.named_parameters()}
        self.by_name = {
            names[parameter]: self._flat.new_empty(len(learners), *shape).requires_grad_()
            for parameter, shape in zip(self._parameters[0], self._shapes, strict=True)
        }
        """What the model computes with, each (runs, *shape)."""
        self._spread()

    def schedule(self, steps: np.ndarray) -> Tensor:
        """For step numbers (steps, runs): the factors that `update` takes at each, (steps, 5, runs, 1)."""
        table = np.empty((len(steps), 5, len(self._settings), 1), np.float32)
        for run, (own, settings) in enumerate(zip(steps.T, self._settings, strict=True)):
            share = np.array([rate_factor(step, settings) for step in own.tolist()])
            of_matrices = share * (settings.muon_learning_rate if self._muons else settings.learning_rate)
            table[:, :, run, 0] = np.column_stack(
                [
                    np.full(len(own), settings.clip),
                    share * settings.learning_rate / (1 - ADAM_BETAS[0] ** (own + 1)),
                    1 / (1 - ADAM_BETAS[1] ** (own + 1)),
                    of_matrices,
                    1 - of_matrices * settings.weight_decay,
                ]
            )
        return on_device(table, self._device)

    def gradient(self, loss: Tensor) -> Tensor:
        return torch.cat(
            [g.flatten(1) for g in torch.autograd.grad(loss, list(self.by_name.values()))], dim=1
        )

    def update(self, gradient: Tensor, factors: Tensor) -> None:
        """Clipping, AdamW and Muon, as `Learner.update` does them. No run's row affects another's."""
        clip, adam_rate, debias, muon_rate, kept = factors
        gradient *= (clip / (gradient.norm(dim=1, keepdim=True) + 1e-6)).clamp_(max=1)
        self._flat[:, self._undecayed :] *= kept

        mean, square = self._moments
        end = mean.shape[1]
        mean.lerp_(gradient[:, :end], 1 - ADAM_BETAS[0])
        square.lerp_(gradient[:, :end].square(), 1 - ADAM_BETAS[1])
        self._flat[:, :end].addcdiv_(mean * adam_rate, (square * debias).sqrt_().add_(ADAM_EPSILON), value=-1)
        for momentum in self._momenta:
            start, end = end, end + momentum[0].numel()
            direction = muon_direction(
                gradient[:, start:end].reshape(momentum.flatten(0, 1).shape), momentum.flatten(0, 1)
            )
            rows, columns = momentum.shape[2:]
            self._flat[:, start:end].addcmul_(
                direction.reshape(len(momentum), -1), muon_rate, value=-(max(1, rows / columns) ** 0.5)
            )
        self._spread()

    @torch.no_grad()
    def hand_back(self, steps: int, runs: int) -> None:
        """Give the first `runs` learners their weights and optimiser states, after `steps` updates."""
        self._scatter(self._flat[:runs], self._parameters[:runs])
        for key, moment in zip(("exp_avg", "exp_avg_sq"), self._moments, strict=True):
            self._scatter(moment[:runs], self._adam_states(key)[:runs])
        torch._foreach_add_([count for counts in self._adam_states("step")[:runs] for count in counts], steps)
        for run, muon in enumerate(self._muons[:runs]):
            torch._foreach_copy_(muon.momenta(), [momentum[run] for momentum in self._momenta])

    def _adam_states(self, key: str) -> list[list[Tensor]]:
        for adam, parameters in zip(self._adams, self._parameters, strict=True):
            for parameter in [] if adam.state else parameters[: self._in_adam]:
                adam.state[parameter] = {
                    "step": parameter.new_zeros(()),
                    "exp_avg": torch.zeros_like(parameter),
                    "exp_avg_sq": torch.zeros_like(parameter),
                }
        return [
            [adam.state[parameter][key] for parameter in parameters[: self._in_adam]]
            for adam, parameters in zip(self._adams, self._parameters, strict=True)
        ]

    def _with_sizes(self, by_run: list[list[Tensor]]) -> Iterator[tuple[Tensor, int]]:
        return (pair for tensors in by_run for pair in zip(tensors, self._sizes, strict=False))

    @torch.no_grad()
    def _gather(self, by_run: list[list[Tensor]]) -> Tensor:
        pieces = [
            tensor.flatten()
            if tensor.numel() == size
            else F.pad(tensor.flatten(), (0, size - tensor.numel()))
            for tensor, size in self._with_sizes(by_run)
        ]
        return torch.cat(pieces).view(len(by_run), -1)

    def _scatter(self, matrix: Tensor, by_run: list[list[Tensor]]) -> None:
        tensors, sizes = zip(*self._with_sizes(by_run), strict=True)
        pieces = zip(matrix.flatten().split(list(sizes)), tensors, strict=True)
        torch._foreach_copy_(
            list(tensors), [piece[: tensor.numel()].view_as(tensor) for piece, tensor in pieces]
        )

    @torch.no_grad()
    def _spread(self) -> None:
        torch.split_with_sizes_copy(
            self._flat, self._sizes, 1, out=[w.view(len(w), -1) for w in self.by_name.values()]
        )
