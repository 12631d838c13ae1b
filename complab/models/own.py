"""A user's own `nn.Module`, and the checks that it keeps the contract that scoring relies on."""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor, nn

from complab.config.model import ModelSettings, Size
from complab.config.own_class import load_class, name_of, place_of
from complab.errors import InputError
from complab.inputs.user_code import blamed_on
from complab.models.base import Model
from complab.models.seeding import seeded

_CUTS = 6
"""The random places at which causality is checked."""
_NEGLIGIBLE = 30
"""Logits further than this under the largest are not compared."""
_ROUNDING, _ROUNDING_BETWEEN_SHAPES = 1e-4, 2e-3
"""Tolerances, as shares of a typical logit. Kernels add up in another order for another shape."""
_MEASURED_TOKENS = 64


class Own(Model):
    uses_every_parameter = False

    def __init__(self, settings: ModelSettings, vocabulary: int, seed: int = 0) -> None:
        super().__init__(settings, vocabulary)
        self.name, self.place = name_of(str(settings.class_)), place_of(str(settings.class_))
        kind = load_class(str(settings.class_))
        if not issubclass(kind, nn.Module):
            raise self._refusal("is not a `torch.nn.Module`. Give a subclass of it")
        doing, fix = f"{self.name}(vocabulary, **args)", "Correct `model.args`, or the class"
        with blamed_on(self.place, doing, fix), seeded(seed):
            self.inner = kind(vocabulary, **settings.args)
            if torch.initial_seed() != seed:
                raise self._refusal("sets torch's seed, so that all runs would start alike. Remove that call")
        if not any(weight.requires_grad for weight in self.parameters()):
            raise self._refusal("has no parameters to train. Make its layers attributes in `__init__`")
        if any(nn.parameter.is_lazy(weight) or weight.dtype != torch.float32 for weight in self.parameters()):
            raise self._refusal("has lazy parameters, or some that are not float32. Use plain float32 ones")

    @property
    def module(self) -> nn.Module:
        return self.inner

    def forward(self, tokens: Tensor) -> Tensor:
        logits = self.inner(tokens)
        wanted = (*tokens.shape, self.vocabulary)
        if not isinstance(logits, Tensor) or logits.shape != wanted:
            got = (
                f"the shape {tuple(logits.shape)}"
                if isinstance(logits, Tensor)
                else f"a {type(logits).__name__}"
            )
            raise self._refusal(
                f"returns {got}, not logits (batch, time, vocabulary), here {wanted}. "
                "Return only those, for the vocabulary that the constructor gets first"
            )
        return logits

    def matrices(self) -> dict[str, int]:
        """Every 2-D weight but embeddings and those whose shape follows the vocabulary."""
        by_token = self.token_axes()
        embeddings = {module.weight for module in self.modules() if isinstance(module, nn.Embedding)}
        return {
            name: 1
            for name, weight in self.named_parameters()
            if weight.ndim == 2 and name not in by_token and weight not in embeddings
        }

    def check_causal(self, length: int) -> None:
        """One teacher-forced pass decides exact match, so a model that looks ahead would read the answer."""
        with self.evaluating():
            self._check_causal(self, length, "")

    def check_fresh(self, length: int) -> None:
        tokens = _random_tokens(self.vocabulary, length)
        self.check_causal(length)
        with self.evaluating():
            logits = self(tokens)
            if logits.min() >= 0 and torch.allclose(logits.sum(-1), torch.tensor(1.0), atol=1e-4):
                raise self._refusal("returns probabilities. Leave out the softmax, and return logits")
            for cut in _cuts(length):
                if _differ(self(tokens[:, :cut]), logits[:, :cut], _ROUNDING_BETWEEN_SHAPES):
                    raise self._refusal(
                        "is not causal: its logits depend on how many tokens follow. Ignore those"
                    )
            reloaded = Own(self.settings, self.vocabulary, seed=1).eval()
            reloaded.load_state_dict(self.state_dict())
            if _differ(reloaded(tokens), logits, _ROUNDING_BETWEEN_SHAPES):
                raise self._refusal(
                    "has weights outside its `state_dict`, which would be neither trained nor saved. "
                    "Keep layers in an `nn.ModuleList`, and random tensors in `register_buffer`"
                )

        def in_training(batch: Tensor) -> Tensor:
            with seeded(0):
                return reloaded(batch)

        # Batch normalisation mixes tokens while it trains, but only through their statistics.
        for module in reloaded.modules():
            module.training = "BatchNorm" not in type(module).__name__
        with torch.no_grad():
            self._check_causal(in_training, length, " in `train()` mode")

    def _check_causal(self, forward: Callable[[Tensor], Tensor], length: int, mode: str) -> None:
        tokens = _random_tokens(self.vocabulary, length).to(self.device)
        logits, others = forward(tokens), (tokens + 1) % self.vocabulary
        if _differ(forward(tokens), logits):
            if mode:
                return  # it has a state or a generator of its own, so there is nothing to compare
            raise self._refusal(
                "gives other logits for the same tokens. Keep no state, nor dropout in `eval()`"
            )
        if _differ(forward(torch.stack([others[0], tokens[1], others[2]]))[1], logits[1]):
            raise self._refusal(
                f"is not causal{mode}: it mixes the samples of a batch. Set `batch_first=True`"
            )
        for cut in _cuts(length):
            if _differ(
                forward(torch.cat([tokens[:, :cut], others[:, cut:]], dim=1))[:, :cut], logits[:, :cut]
            ):
                raise self._refusal(f"is not causal{mode}: its logits depend on later tokens. Mask those out")

    def _refusal(self, fault: str) -> InputError:
        return InputError(f"model.class: {self.name} {fault}.")


def _random_tokens(vocabulary: int, length: int) -> Tensor:
    return torch.randint(vocabulary, (3, length), generator=torch.Generator().manual_seed(0))


def _cuts(length: int) -> list[int]:
    drawn = torch.randint(1, length, (_CUTS,), generator=torch.Generator().manual_seed(0))
    return sorted({1, length - 1, *drawn.tolist()})


def _differ(got: Tensor, wanted: Tensor, tolerance: float = _ROUNDING) -> bool:
    # Measured from the top logit and cut off below, so that one masked with -1e9 does not hide all else.
    got, wanted = (
        (logits - logits.amax(-1, keepdim=True)).clamp(min=-_NEGLIGIBLE) for logits in (got, wanted)
    )
    typical = float(wanted.nan_to_num().abs().median())
    return not torch.allclose(got, wanted, tolerance, tolerance * typical, equal_nan=True)


@cache
def measure(settings: str, vocabulary: int, length: int) -> Size:
    """A model's size, from one short forward pass. Each weight but embeddings counts once for each token."""
    model, tokens = (
        Own(ModelSettings.model_validate_json(settings), vocabulary),
        min(length, _MEASURED_TOKENS),
    )
    weights, kept = {weight.untyped_storage().data_ptr() for weight in model.parameters()}, {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes() // 4
        return tensor

    with (
        blamed_on(model.place, f"{model.name} on {tokens} tokens"),
        seeded(0),
        torch.autograd.graph.saved_tensors_hooks(note, lambda t: t),
    ):
        model(torch.zeros(2, tokens, dtype=torch.long))
    parameters = sum(weight.numel() for weight in model.parameters())
    embedded = sum(module.weight.numel() for module in model.modules() if isinstance(module, nn.Embedding))
    return Size(
        parameters=parameters,
        width=round(math.sqrt(parameters / 32)),  # that of a small LLaMA with as many
        flops=6 * (parameters - embedded),
        activations=sum(size for place, size in kept.items() if place not in weights) / (2 * tokens),
    )
