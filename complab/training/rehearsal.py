"""Trying a user's model or optimiser on the CPU, so that what cannot work is refused before any training."""

import tempfile
from functools import cache
from pathlib import Path

import torch
from torch.nn import functional as F

from complab.config.model import ModelSettings
from complab.config.own_class import name_of, place_of
from complab.config.settings import TrainSettings
from complab.errors import InputError
from complab.inputs.user_code import blamed_on
from complab.models.aux_heads import AuxHeads
from complab.models.base import make_model
from complab.models.seeding import seeded
from complab.training.checkpoint import State
from complab.training.generation import ROOM
from complab.training.objective import Objective
from complab.training.optimizers import Named, Rates

_CHECKED_TOKENS = 128
"""The check is made again at full length when a run ends, on its own device."""


@cache
def rehearse(model_json: str, train_json: str, vocabulary: int, longest: int) -> None:
    """The settings come as JSON so that the many curves that share them are tried once."""
    settings = ModelSettings.model_validate_json(model_json).model_copy(update={"aux_heads": {}})
    train, model = TrainSettings.model_validate_json(train_json), make_model(settings, vocabulary)
    of_optimizer = train.own_optimizer.class_ if train.own_optimizer else str(settings.class_)
    of_model = settings.class_ or of_optimizer
    with seeded(0):
        with torch.no_grad():
            # A gate or a head that starts at zero would hide what the model does once it has learned.
            for weight in model.parameters():
                if weight.min() == weight.max():
                    weight.add_(0.1 * torch.randn_like(weight))
        tokens = torch.randint(vocabulary, (2, min(longest, _CHECKED_TOKENS)))
        with blamed_on(place_of(of_model), f"{name_of(of_model)} on {tokens.shape[1]} tokens"):
            model.check_fresh(tokens.shape[1])
            F.cross_entropy(model(tokens).mT, tokens).backward()
        if settings.class_:
            most = min(settings.context, ROOM * longest)
            doing = (
                f"{name_of(of_model)} on the {most:,} tokens that decoding may reach (see `model.context`)"
            )
            with blamed_on(place_of(of_model), doing), model.evaluating():
                model(tokens.new_zeros(1, most))
    doing = f"a step and a checkpoint of {name_of(of_optimizer)}"
    with (
        blamed_on(place_of(of_optimizer), doing, "Choose another `train.optimizer`, or correct it"),
        tempfile.TemporaryDirectory() as scratch,
    ):
        if not _resumes_exactly(
            Objective(model, AuxHeads(settings, {}, 0)), train, Path(scratch, "checkpoint")
        ):
            raise InputError(
                f"train.optimizer.class: {name_of(of_optimizer)} takes another step after a checkpoint, so a "
                "resumed run would differ. Keep all its state in `self.state` or `param_groups`."
            )


def _resumes_exactly(objective: Objective, train: TrainSettings, checkpoint: Path) -> bool:
    """Whether a fresh optimiser takes the same second step from a checkpoint as the one that saved it."""
    gradients = {weight: weight.grad for weight in objective.parameters() if weight.grad is not None}

    def weights_after_step(state: State, number: int) -> Named:
        for weight, gradient in gradients.items():
            weight.grad = gradient * (-0.5) ** number
        with seeded(number):
            state.step(Rates.at(number, train))
        return {name: weight.detach().nan_to_num() for name, weight in state.weights.items()}

    with seeded(0):
        first = State(objective, train)
    weights_after_step(first, 0)
    with seeded(0), first.optimizer.evaluating():
        pass
    first.save(checkpoint)
    undisturbed = weights_after_step(first, 1)
    with seeded(0):
        second = State(objective, train)
    second.load(checkpoint)
    return all(map(torch.equal, weights_after_step(second, 1).values(), undisturbed.values()))
