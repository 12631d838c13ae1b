"""AdamW, with Muon (Jordan et al. 2024) for the blocks' matrices where asked, and the schedule."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from complab.config.settings import TrainSettings

ADAM_BETAS = (0.9, 0.95)
ADAM_EPSILON = 1e-8
MUON_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5


def rate_factor(step: int, settings: TrainSettings) -> float:
    """Warm-up, flat, linear decay: the share of the peak rate at `step`, counting from 0."""
    warmup = (step + 1) / max(settings.warmup_steps, 1)
    decay = (settings.steps - step) / max(settings.decay_share * settings.steps, 1)
    return min(1.0, warmup, decay)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of each of (count, rows, columns) towards 1, for rows <= columns."""
    a, b, c = _NEWTON_SCHULZ
    # bf16 is enough and is fast on a GPU, but most CPUs only emulate it.
    work = matrices.bfloat16() if matrices.is_cuda else matrices
    work = work / work.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = work @ work.mT
        work = torch.baddbmm(work, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), work, beta=a)
    return work.to(matrices.dtype)


def muon_direction(gradient: Tensor, momentum: Tensor) -> Tensor:
    """For (count, rows, columns). It moves `momentum` on, and uses `gradient` up."""
    momentum.lerp_(gradient, 1 - MUON_MOMENTUM)
    ahead = gradient.lerp_(momentum, MUON_MOMENTUM)
    return orthogonalise(ahead.mT).mT if ahead.shape[1] > ahead.shape[2] else orthogonalise(ahead)


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon`'s update, with all projections of one shape orthogonalised in one batch."""

    def __init__(self, matrices: list[tuple[nn.Parameter, int]], rate: float, weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix, parts in matrices:
            by_shape[len(matrix) // parts, matrix.shape[1]].append(matrix)
        groups = [{"params": members, "shape": shape} for shape, members in by_shape.items()]
        super().__init__(groups, {"lr": rate, "weight_decay": weight_decay})

    def momenta(self) -> list[Tensor]:
        """Of each group, (projections, rows, columns)."""
        for group in self.param_groups:
            if not (state := self.state[group["params"][0]]):
                count = sum(len(matrix) for matrix in group["params"]) // group["shape"][0]
                state["momentum"] = group["params"][0].new_zeros(count, *group["shape"])
        return [self.state[group["params"][0]]["momentum"] for group in self.param_groups]

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group, momentum in zip(self.param_groups, self.momenta(), strict=True):
            rows, columns = group["shape"]
            members = [matrix.view(-1, rows, columns) for matrix in group["params"]]
            gradient = torch.cat([matrix.grad.view(-1, rows, columns) for matrix in group["params"]])
            update = muon_direction(gradient, momentum)
            torch._foreach_mul_(members, 1 - group["lr"] * group["weight_decay"])
            scale = group["lr"] * max(1, rows / columns) ** 0.5
            torch._foreach_add_(members, update.split([len(member) for member in members]), alpha=-scale)
        return loss


def make_optimizers(
    parameters: Iterable[nn.Parameter], matrices: list[tuple[nn.Parameter, int]], settings: TrainSettings
) -> list[torch.optim.Optimizer]:
    in_blocks = {matrix for matrix, _ in matrices}
    others = [parameter for parameter in parameters if parameter not in in_blocks]
    groups: list[dict[str, Any]] = [{"params": others, "weight_decay": 0.0}]
    optimizers: list[torch.optim.Optimizer] = []
    if settings.optimizer == "muon":
        optimizers.append(Muon(matrices, settings.muon_learning_rate, settings.weight_decay))
    else:
        groups.append({"params": [matrix for matrix, _ in matrices], "weight_decay": settings.weight_decay})
    optimizers.append(torch.optim.AdamW(groups, settings.learning_rate, ADAM_BETAS, ADAM_EPSILON, fused=True))
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["peak_lr"] = group["lr"]
    return optimizers


def set_rates(optimizers: list[torch.optim.Optimizer], factor: float) -> None:
    for optimizer in optimizers:
        for group in optimizer.param_groups:
            group["lr"] = group["peak_lr"] * factor
