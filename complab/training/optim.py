"""AdamW and Muon as torch optimisers, and the set-up of a user's own.

The maths is in `update`, which changes only the tensors that it is given and takes its hyperparameters as
numbers or as tensors. So `torch.vmap` can apply the same code to an ensemble of runs. With `native`, which
is for fp32 on a CPU, each update calls its twin in `models/kernels.cpp`.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.optim import Optimizer

from complab.config.own_class import has_modes, load_class, name_of, place_of
from complab.config.settings import TrainSettings
from complab.errors import InputError
from complab.inputs.user_code import blamed_on
from complab.models import kernels
from complab.models.base import is_exempt_from_decay

ADAM_BETAS = (0.9, 0.95)
ADAM_EPSILON = 1e-8
MUON_MOMENTUM = 0.95
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
_NEWTON_SCHULZ_STEPS = 5

NamedTensors = dict[str, Tensor]


def make_optimizer(weights: NamedTensors, matrices: dict[str, int], settings: TrainSettings) -> Optimizer:
    """`matrices` names the weights that decay, each with the number of projections stacked in its rows."""
    matrices = {
        name: projections
        for name, projections in matrices.items()
        if name in weights and not is_exempt_from_decay(name, weights[name])
    }
    if settings.own_optimizer:
        return _own_optimizer(weights, matrices, settings)
    assert isinstance(settings.learning_rate, float) and settings.weight_decay != "auto"
    others = [(name, weight) for name, weight in weights.items() if name not in matrices]
    decayed = [pair for pair in others if settings.other_weight_decay and not is_exempt_from_decay(*pair)]
    groups = [
        {
            "name": "no_decay",
            "params": [pair for pair in others if pair[0] not in dict(decayed)],
            "weight_decay": 0.0,
        },
        {"name": "others", "params": decayed, "weight_decay": settings.other_weight_decay},
    ]
    if settings.optimizer == "adamw":
        groups.append({"name": "matrices", "params": [(name, weights[name]) for name in matrices]})
    else:
        by_shape = defaultdict(list)
        for name, projections in matrices.items():
            by_shape[len(weights[name]) // projections, weights[name].shape[1]].append(name)
        groups += [
            {
                "name": f"muon_{rows}x{columns}",
                "params": [(name, weights[name]) for name in names],
                "lr": settings.muon_learning_rate,
                "muon_rows": rows,
            }
            for (rows, columns), names in by_shape.items()
        ]
    groups = [group for group in groups if group["params"]]
    return MuonAdamW(groups, lr=settings.learning_rate, weight_decay=settings.weight_decay)


class MuonAdamW(Optimizer):
    """`torch.optim.Muon`'s update (Jordan et al. 2024) for groups with `muon_rows`, and AdamW's for the rest.

    Each matrix of a Muon group is a stack of projections of `muon_rows` rows. They are all orthogonalised in
    one batch, so the group has one momentum tensor, in the state of its first matrix.
    """

    native = False

    def __init__(self, groups: list[dict[str, Any]], lr: float, weight_decay: float) -> None:
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay, "muon_rows": None, "step": 0})
        for group in self.param_groups:
            weights = group["params"]
            if rows := group["muon_rows"]:
                shape = sum(map(len, weights)) // rows, rows, weights[0].shape[1]
                self.state[weights[0]]["momentum"] = weights[0].new_zeros(shape)
            else:
                for weight in weights:
                    self.state[weight] = {key: torch.zeros_like(weight) for key in ("exp_avg", "exp_avg_sq")}

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = torch.enable_grad()(closure)() if closure else None
        for part in self.plan():
            part()
        return loss

    def plan(self) -> list[Callable[[], None]]:
        """The calls that make a step. They make further steps while each `grad` stays the same tensor."""

        def count() -> None:
            for group in self.param_groups:
                group["step"] += 1

        parts: list[Callable[[], None]] = [count]
        for group in self.param_groups:
            weights = group["params"]
            gradients, states = [w.grad for w in weights], [self.state[w] for w in weights]
            parts += _parts_of_update(group, weights, gradients, states, self.native)
        return parts


def update(
    group: Mapping[str, Any],
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor | None],
    states: Sequence[dict[str, Any]],
    native: bool = False,
) -> None:
    """Update one group of `MuonAdamW` in place. As in `torch.optim`, a weight with no gradient is skipped."""
    for part in _parts_of_update(group, weights, gradients, states, native):
        part()


def _parts_of_update(
    group: Mapping[str, Any],
    weights: Sequence[Tensor],
    gradients: Sequence[Any],
    states: Sequence[dict[str, Any]],
    native: bool,
) -> list[Callable[[], None]]:
    if rows := group["muon_rows"]:
        stacks = [(weights, gradients, momentum := states[0]["momentum"])]
        if any(gradient is None for gradient in gradients):
            each = zip(weights, gradients, momentum.split([len(w) // rows for w in weights]), strict=True)
            stacks = [([weight], [gradient], own) for weight, gradient, own in each if gradient is not None]
        native = native and kernels.OWN_PRODUCTS
        return [partial(_muon_update, group, *stack, _listed(native, *stack[:2])) for stack in stacks]
    by_skipped_steps: dict[int, list[tuple[Tensor, ...]]] = {}
    for weight, gradient, state in zip(weights, gradients, states, strict=True):
        skipped = state.get("skipped", 0)
        if gradient is None:
            state["skipped"] = skipped + 1
        else:
            tensors = weight, gradient, state["exp_avg"], state["exp_avg_sq"]
            by_skipped_steps.setdefault(skipped, []).append(tensors)
    return [
        partial(_adamw_update, group, batch, skipped, _listed(native, *zip(*batch, strict=True)))
        for skipped, batch in by_skipped_steps.items()
    ]


def _listed(native: bool, *lists: Sequence[Tensor]) -> tuple[Any, ...]:
    """The tensors as a kernel takes them, or nothing. A pretrained model's may be transposed views."""
    is_native = native and all(tensor.is_contiguous() for tensors in lists for tensor in tensors)
    return kernels.listed(*lists) if is_native else ()


def _adamw_update(
    group: Mapping[str, Any], tensors: Sequence[Sequence[Tensor]], skipped: int, listed: tuple[Any, ...]
) -> None:
    """AdamW's update in place, for each (weight, gradient, exp_avg, exp_avg_sq)."""
    (beta1, beta2), lr, steps = ADAM_BETAS, group["lr"], group["step"] - skipped
    step_size, bias_correction2 = lr / (1 - beta1**steps), 1 - beta2**steps
    decay_factor = 1 - lr * group["weight_decay"]
    if listed:
        numbers = map(float, (1 - beta1, 1 - beta2, ADAM_EPSILON, step_size, bias_correction2, decay_factor))
        kernels.call("adamw_update", *listed, *numbers)
        return
    for weight, gradient, exp_avg, exp_avg_sq in tensors:
        exp_avg.mul_(beta1).add_(gradient, alpha=1 - beta1)
        exp_avg_sq.mul_(beta2).add_(gradient * gradient, alpha=1 - beta2)
        denominator = (exp_avg_sq / bias_correction2).sqrt_().add_(ADAM_EPSILON)
        weight.mul_(decay_factor).sub_((exp_avg * step_size).div_(denominator))


def _muon_update(
    group: Mapping[str, Any],
    weights: Sequence[Tensor],
    gradients: Sequence[Tensor],
    momentum: Tensor,
    listed: tuple[Any, ...],
) -> None:
    """Muon's update in place. `momentum` is (projections, rows, columns), over all of `weights`."""
    _, rows, columns = momentum.shape
    lr, decay_factor = group["lr"] * max(1, rows / columns) ** 0.5, 1 - group["lr"] * group["weight_decay"]
    if listed:
        numbers = 1 - MUON_MOMENTUM, _NEWTON_SCHULZ_STEPS, *_NEWTON_SCHULZ, float(lr), float(decay_factor)
        kernels.call("muon_update", *listed, rows, columns, momentum, *numbers)
        return
    gradient = torch.cat(list(gradients)).view(-1, rows, columns)
    momentum.mul_(MUON_MOMENTUM).add_(gradient, alpha=1 - MUON_MOMENTUM)
    nesterov = gradient.lerp(momentum, MUON_MOMENTUM)
    direction = orthogonalise(nesterov.mT).mT if rows > columns else orthogonalise(nesterov)
    changes = (direction.reshape(-1, columns) * lr).split([len(weight) for weight in weights])
    for weight, change in zip(weights, changes, strict=True):
        weight.mul_(decay_factor).sub_(change)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Newton-Schulz steps that push each matrix's singular values towards 1, for rows <= columns."""
    a, b, c = _NEWTON_SCHULZ
    # bf16 is enough and is fast on a GPU, but most CPUs only emulate it.
    work = matrices.bfloat16() if matrices.is_cuda else matrices
    work = work.contiguous() / vector_norm(work, dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = work @ work.mT
        work = torch.baddbmm(work, torch.baddbmm(gram, gram, gram, alpha=c, beta=b), work, beta=a)
    return work.to(matrices.dtype)


def clip_grad_norm(gradients: Sequence[Tensor], max_norm: Any, native: bool = False) -> Tensor:
    """Scale `gradients` in place to a joint norm of at most `max_norm`, and return the norm that they had."""
    if listed := _listed(native, gradients):
        kernels.call("clip", *listed, float(max_norm), norm := torch.empty(()))
        return norm
    norm = vector_norm(torch.stack([vector_norm(gradient) for gradient in gradients]))
    scale = (max_norm / (norm + 1e-6)).clamp(max=1)
    for gradient in gradients:
        gradient.mul_(scale)
    return norm


def restated_code() -> tuple[Callable[..., object], ...]:
    """The functions whose maths the kernels stand in for."""
    return inspect.unwrap(MuonAdamW.step), _adamw_update, _muon_update, orthogonalise, clip_grad_norm


def _own_optimizer(weights: NamedTensors, matrices: dict[str, int], settings: TrainSettings) -> Optimizer:
    """A user's optimiser class, with `train.weight_decay` on the matrices and its own on other weights."""
    own = settings.own_optimizer
    assert own is not None
    kind, name = load_class(own.class_), name_of(own.class_)
    if not issubclass(kind, Optimizer):
        raise InputError(
            f"train.optimizer.class: {name} is not a `torch.optim.Optimizer`. Give a subclass of it."
        )
    decayed = {weights[name] for name in matrices if settings.weight_decay}
    exempt = {w for n, w in weights.items() if own.args.get("weight_decay") and is_exempt_from_decay(n, w)}
    others = set(weights.values()) - decayed - exempt
    groups = [[w for w in weights.values() if w in members] for members in (others, decayed, exempt)]
    lr = {"lr": settings.learning_rate} if settings.learning_rate else {}
    doing, fix = f"{name}(parameters, {'lr, ' * len(lr)}**args)", "Correct `train.optimizer`"
    with blamed_on(place_of(own.class_), doing, fix):
        optimizer: Optimizer = kind([{"params": group} for group in groups if group], **lr, **own.args)
        set_mode(optimizer, "train")
    if "weight_decay" in optimizer.defaults:
        for group in optimizer.param_groups:
            first = group["params"][0]
            decay = settings.weight_decay if first in decayed else own.args.get("weight_decay", 0)
            group["weight_decay"] = 0 if first in exempt else decay
    elif settings.weight_decay:
        raise InputError(f"train.weight_decay: {name} has no weight decay. Remove the key.")
    return optimizer


@torch.no_grad()
def set_mode(optimizer: Optimizer, mode: str) -> None:
    """Call a schedule-free optimiser's `train()` or `eval()`, which swap the model's weights."""
    if has_modes(type(optimizer)):
        getattr(optimizer, mode)()
