"""Trying a user's model or optimiser on the CPU, so that what cannot work is refused before any training."""

import tempfile
from functools import cache
from pathlib import Path

import torch
from torch.nn import functional as F

from complab.config.model import ModelSettings
from complab.config.own_class import name_of, place_of
from complab.config.settings import TrainSettings
from complab.inputs.user_code import blamed_on
from complab.models.aux_heads import AuxHeads
from complab.models.base import make_model
from complab.models.seeding import seeded
from complab.training.checkpoint import State
from complab.training.generation import ROOM
from complab.training.objective import Objective
from complab.training.optimizers import Rates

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
        state = State(Objective(model, AuxHeads(settings, {}, 0)), train)
        doing = f"a step and a checkpoint of {name_of(of_optimizer)}"
        with (
            blamed_on(place_of(of_optimizer), doing, "Choose another `train.optimizer`, or correct it"),
            tempfile.TemporaryDirectory() as scratch,
        ):
            state.step(Rates.at(0, train))
            state.save(Path(scratch, "checkpoint"))
            state.load(Path(scratch, "checkpoint"))
