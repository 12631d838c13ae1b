"""A user's own `nn.Module`, and the checks that it keeps the contract that scoring relies on."""

import math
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
_ROUNDING, _ROUNDING_BETWEEN_SHAPES = 1e-5, 1e-3
"""As shares of the largest logit. Kernels add up in another order when a tensor has another shape."""
_MEASURED_TOKENS = 64


class Own(Model):
    uses_every_parameter = False

    def __init__(self, settings: ModelSettings, vocabulary: int, seed: int = 0) -> None:
        super().__init__(settings, vocabulary)
        self.name, self.place = name_of(str(settings.class_)), place_of(str(settings.class_))
        kind = load_class(str(settings.class_))
        if not issubclass(kind, nn.Module):
            raise self._refusal("is not a `torch.nn.Module`. Give a subclass of it")
        with blamed_on(self.place, f"{self.name}(vocabulary, **args)"), seeded(seed):
            self.inner = kind(vocabulary, **settings.args)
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
            raise self._refusal(f"returns {got}. Return logits (batch, time, vocabulary), here {wanted}")
        return logits

    def matrices(self) -> dict[str, int]:
        """Every 2-D weight but embeddings and those whose shape follows the vocabulary."""
        wider = dict(Own(self.settings, self.vocabulary + 1).named_parameters())
        embeddings = {module.weight for module in self.modules() if isinstance(module, nn.Embedding)}
        return {
            name: 1
            for name, weight in self.named_parameters()
            if weight.ndim == 2 and weight.shape == wider[name].shape and weight not in embeddings
        }

    def check_causal(self, length: int) -> None:
        """One teacher-forced pass decides exact match, so a model that looks ahead would read the answer."""
        generator = torch.Generator().manual_seed(0)
        tokens, others = torch.randint(self.vocabulary, (2, 3, length), generator=generator).to(self.device)
        cuts = {1, length - 1, *torch.randint(1, length, (_CUTS,), generator=generator).tolist()}
        with self.evaluating():
            logits = self(tokens)

            def differs(got: Tensor, tolerance: float, row: int = 0) -> bool:
                wanted = logits[row : row + len(got), : got.shape[1]]
                scale = float(wanted.nan_to_num(0, 0, 0).abs().max())
                return not torch.allclose(got, wanted, 0, tolerance * scale, equal_nan=True)

            if differs(self(tokens), _ROUNDING):
                raise self._refusal(
                    "gives other logits for the same tokens. Keep no state, nor dropout in `eval()`"
                )
            if differs(self(torch.stack([others[0], tokens[1], others[2]]))[1:2], _ROUNDING, row=1):
                raise self._refusal("is not causal: it mixes the samples of a batch. Set `batch_first=True`")
            for cut in sorted(cuts):
                changed = torch.cat([tokens[:, :cut], (tokens[:, cut:] + 1) % self.vocabulary], dim=1)
                if differs(self(changed)[:, :cut], _ROUNDING):
                    raise self._refusal("is not causal: its logits depend on later tokens. Mask those out")
                # A GPU's kernels for different shapes can differ by more than any fault that this could find.
                if tokens.is_cpu and differs(self(tokens[:, :cut]), _ROUNDING_BETWEEN_SHAPES):
                    raise self._refusal(
                        "is not causal: its logits depend on how many tokens follow. Ignore those"
                    )

    def _refusal(self, fault: str) -> InputError:
        return InputError(f"model.class: {self.name} {fault}.")


@cache
def measure(settings: str, vocabulary: int, length: int) -> Size:
    """From one short forward pass, taking each weight outside an embedding to be used once for each token."""
    model, tokens = (
        Own(ModelSettings.model_validate_json(settings), vocabulary),
        min(length, _MEASURED_TOKENS),
    )
    weights, kept = {weight.untyped_storage().data_ptr() for weight in model.parameters()}, {}

    def note(tensor: Tensor) -> Tensor:
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes() // 4
        return tensor

    with (
        blamed_on(model.place, model.name),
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
