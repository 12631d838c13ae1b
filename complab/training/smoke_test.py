"""A smoke test of a user's classes on the CPU, so that what cannot work is refused before any training."""

import tempfile
from functools import cache
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional as F

from complab.config.model import ModelSettings
from complab.config.own_class import name_of, place_of
from complab.config.settings import TrainSettings
from complab.data.tokenizer import Tokenizer
from complab.errors import InputError
from complab.inputs.user_code import blamed_on
from complab.models.aux_heads import AuxHeads
from complab.models.base import Model, make_model
from complab.models.seeding import seeded
from complab.training.checkpoint import State, serialize
from complab.training.fingerprint import perturb_constant_weights
from complab.training.module import TaskModule
from complab.training.scoring import ROOM, Scorer
from complab.training.trainer import make_callbacks, make_loggers

_CHECKED_TOKENS = 128
"""The check is made again at full length when a run ends, on its own device."""


@cache
def smoke_test(model_json: str, train_json: str, vocabulary: int, longest: int) -> None:
    """The settings come as JSON so that the many curves that share them are tried once."""
    settings = ModelSettings.model_validate_json(model_json).model_copy(update={"aux_heads": {}})
    train = TrainSettings.model_validate_json(train_json).at_budget(1)
    with tempfile.TemporaryDirectory() as scratch, seeded(0):
        make_loggers(train, Path(scratch), "smoke-test")
        for own, callback in zip(train.callbacks, make_callbacks(train), strict=True):
            with blamed_on(place_of(own.class_), f"a checkpoint of {name_of(own.class_)}"):
                serialize(callback.state_dict(), "callbacks")
    if settings.class_ or train.own_optimizer:
        _check_training(settings, train, vocabulary, longest)


def _check_training(settings: ModelSettings, train: TrainSettings, vocabulary: int, longest: int) -> None:
    model = make_model(settings, vocabulary)
    of_optimizer = train.own_optimizer.class_ if train.own_optimizer else str(settings.class_)
    of_model = settings.class_ or of_optimizer
    with seeded(0):
        perturb_constant_weights(model)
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
        if not _resumes_exactly(model, train, Path(scratch, "checkpoint")):
            raise InputError(
                f"train.optimizer.class: {name_of(of_optimizer)} takes another step after a checkpoint, so a "
                "resumed run would differ. Keep all its state in `self.state` or `param_groups`."
            )


def _resumes_exactly(model: Model, train: TrainSettings, checkpoint: Path) -> bool:
    """Whether a fresh optimiser takes the same second step from a checkpoint as the one that saved it."""
    gradients = {weight: weight.grad for weight in model.parameters() if weight.grad is not None}

    scorer = Scorer(Tokenizer("char", []), 1, "fp32", lambda: None)  # nothing is scored

    def fresh_state() -> State:
        with seeded(0):
            return State(TaskModule(model, AuxHeads(model.settings, {}, 0), train, scorer))

    def weights_after_step(state: State, step: int) -> list[Tensor]:
        for weight, gradient in gradients.items():
            weight.grad = gradient * (-0.5) ** step
        if train.learning_rate:
            state.module.make_scheduler(step)
        with seeded(step), torch.no_grad():
            state.module.optimizer.step()
        return [weight.detach().nan_to_num() for weight in model.parameters()]

    first = fresh_state()
    weights_after_step(first, 0)
    with seeded(0):
        first.module.on_validation_start()
        first.module.on_validation_end()
    first.save(checkpoint)
    undisturbed = weights_after_step(first, 1)
    second = fresh_state()
    second.load(checkpoint)
    return all(map(torch.equal, weights_after_step(second, 1), undisturbed))
