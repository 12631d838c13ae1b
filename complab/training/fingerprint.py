"""What a model and an optimiser do with fixed inputs, which shows a change that their source does not.

Settings come as JSON, so that the many runs that share them are probed once.
"""

from collections.abc import Set
from functools import cache

import torch

from complab.config.model import ModelSettings
from complab.config.settings import TrainSettings
from complab.models.base import Model, is_exempt_from_decay, make_model
from complab.models.seeding import seeded
from complab.training.optim import make_optimizer
from complab.training.schedule import rate_factor

_MAX_TOKENS = 512
_LOGITS = 8
_STEPS = 3
_PASSES = 32


def behaviour(model_json: str, train_json: str, vocabulary: int, length: int) -> list[list[float]]:
    """Groups of numbers, each of one scale, from the model, the optimiser and the schedule."""
    of_model, ranks = _model_behaviour(model_json, vocabulary, min(length, _MAX_TOKENS))
    return [*of_model, *_optimizer_behaviour(train_json, ranks)]


def forget() -> None:
    """Probe again at the next call, since a notebook may have changed what a class reads."""
    for probe in (_model_behaviour, _optimizer_behaviour, has_undecayed_weight):
        probe.cache_clear()


@torch.no_grad()
def perturb_constant_weights(model: Model) -> None:
    """A gate or a head that starts at zero would hide what a model does once it has learned."""
    for weight in model.parameters():
        if weight.min() == weight.max():
            weight.add_(0.1 * torch.randn_like(weight))


@cache
def _model_behaviour(model_json: str, vocabulary: int, length: int) -> tuple[list[list[float]], Set[int]]:
    """A fresh model's parameter count and logits in training mode, and the ranks of its weights."""
    settings = ModelSettings.model_validate_json(model_json)
    if settings.pretrained:
        return [], frozenset({1, 2})  # it is pinned by a digest of its files
    model = make_model(settings, vocabulary).train()
    with seeded(0), torch.no_grad():
        perturb_constant_weights(model)
        logits = model(torch.randint(vocabulary, (2, length)))[0, :, -_LOGITS:].nan_to_num()
    # Its digits, since the count itself would be compared only to a few of them.
    count = [float(digit) for digit in str(sum(weight.numel() for weight in model.parameters()))]
    ranks = frozenset(weight.ndim for weight in model.parameters())
    return [count, [*logits[-1].tolist(), *logits.mean(dim=0).tolist()]], ranks


@cache
def _optimizer_behaviour(train_json: str, ranks: Set[int]) -> list[list[float]]:
    """How a few steps on fixed gradients move small weights of those ranks, and the schedule's shape."""
    settings = TrainSettings.model_validate_json(train_json).at_budget(1)
    with seeded(0), torch.no_grad():
        shapes = {str(rank): (4,) * rank for rank in sorted(ranks)} | (
            {"matrix": (8, 4)} if 2 in ranks else {}
        )
        weights = {name: (0.1 * torch.randn(shape)).requires_grad_() for name, shape in shapes.items()}
        first = {name: weight.clone() for name, weight in weights.items()}
        gradients = {name: torch.randn(_STEPS, *shape) for name, shape in shapes.items()}
        optimizer = make_optimizer(weights, {"matrix": 1}, settings)
        for step in range(_STEPS):
            for name, weight in weights.items():
                weight.grad = gradients[name][step].clone()
            optimizer.step()
        moves = [(weights[name] - first[name]).nan_to_num().flatten()[:4].tolist() for name in weights]
    settings = settings.model_copy(update={"max_steps": 4 * settings.min_steps})  # a run outlives its cap
    return [*moves, [rate_factor(settings.limit * tenth // 10, settings) for tenth in range(10)]]


@cache
def has_undecayed_weight(model_json: str, vocabulary: int) -> bool:
    """Whether a weight of the model is exempt from decay, or can go through a step without a gradient."""
    model = make_model(ModelSettings.model_validate_json(model_json), vocabulary).train()
    weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
    if any(is_exempt_from_decay(name, weight) for name, weight in weights.items()):
        return True
    # Many tiny batches also find the experts and layers that a model skips only now and then.
    with seeded(0), torch.enable_grad():
        for _ in range(_PASSES):
            model.zero_grad()
            model(torch.randint(vocabulary, (2, 2))).sum().backward()
            if any(weight.grad is None for weight in weights.values()):
                return True
    return False
