"""What training, scoring and decoding ask of a model.

A model has to define only `forward`. The other methods work through it, and a model that knows a faster way
overrides them.
"""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal

import torch
from torch import Tensor, nn

from complab.config.model import ModelSettings
from complab.errors import InputError
from complab.models.decoding import Perturb, generate_uncached, unchanged
from complab.models.layout import Batched
from complab.tasks.steps import Reduction

FastPath = Literal["kernels", "torch.compile"]
Streams = dict[int, Tensor]
"""The residual stream (..., width), by the number of layers that it has passed."""


class Model(nn.Module):
    fast_paths: tuple[FastPath, ...] = ()
    """The fast paths that this model supports."""
    fast_path: FastPath | None = None
    """The fast path that has been installed, if any."""
    uses_every_parameter = True
    """Whether each parameter always gets a gradient, so that DDP need not search for unused ones."""

    def __init__(self, settings: ModelSettings, vocabulary: int, seed: int = 0) -> None:
        """The first weights must depend on nothing but the arguments."""
        super().__init__()
        self.settings, self.vocabulary = settings, vocabulary

    def forward(self, tokens: Tensor) -> Tensor:
        """Tokens (batch, time), padded on the right, to logits (batch, time, vocabulary)."""
        raise NotImplementedError

    @property
    def module(self) -> nn.Module:
        """The module that `complab.load` hands to users."""
        return self

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def logits(self, tokens: Tensor, layout: Batched, keep: Tensor, streams: Streams | None = None) -> Tensor:
        """Logits (kept, vocabulary) at the places `keep` of a packed batch (tokens,) that has this `layout`.

        A model that takes auxiliary heads also fills in `streams`, for each of its keys.
        """
        rows, places = layout.as_rows(keep)
        return self(tokens[rows]).flatten(0, 1).index_select(0, places)

    def hidden_states(self, tokens: Tensor) -> dict[str, Tensor]:
        """States (batch, time, width) to probe, by name: what each of the module's children returns.

        A list of layers is opened up, and a child that is called again gets a name for each call.
        """
        states: dict[str, Tensor] = {}
        # One more row keeps the batch from being taken for the time, in a model that puts time first.
        rows = torch.cat([tokens, tokens[:1]]) if tokens.shape[0] == tokens.shape[1] else tokens

        def keep(name: str, module: nn.Module, inputs: object, output: object) -> None:
            state = output[0] if isinstance(output, tuple) else output
            if isinstance(state, Tensor) and state.ndim == 3:
                state = state if state.shape[:2] == rows.shape else state.transpose(0, 1)
                names = (f"{name} ({call})" if call > 1 else name for call in itertools.count(1))
                if state.shape[:2] == rows.shape:
                    states[next(own for own in names if own not in states)] = state[: len(tokens)].clone()

        with contextlib.ExitStack() as hooks:
            for name, child in _layers_of(self.module):
                hooks.enter_context(child.register_forward_hook(functools.partial(keep, name)))
            self(rows)
        return states

    def attention_maps(self, tokens: Tensor) -> Tensor:
        """Attention weights (layers, batch, heads, query, key)."""
        raise InputError(
            f"{self.settings.kind.label} gives no attention maps. Register a forward hook on `module`."
        )

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        limit: int,
        end: int,
        context: int,
        reduction: Reduction | None = None,
        perturb: Perturb = unchanged,
    ) -> list[list[int]]:
        """Each prompt's greedy continuation, until `end`, `limit` tokens or a full `context`.

        With `reduction`, PENCIL's rule shortens the context during decoding. Outputs are returned unreduced.
        """
        return generate_uncached(self, self.device, prompts, limit, end, context, reduction, perturb)

    def matrices(self) -> dict[str, int]:
        """The hidden weight matrices, which weight decay and Muon apply to.

        Each name comes with the number of separate projections whose rows are stacked in it.
        """
        raise NotImplementedError

    def group_cost(self) -> float:
        """The padding tokens that take as long as one more group of samples. Infinite for a single group."""
        return math.inf

    def scoring_rows(self, length: int, micro_batch: int) -> int:
        """How many samples of `length` tokens to score in one pass."""
        return micro_batch

    def check_causal(self, length: int) -> None:
        """Raise an InputError if logits depend on later tokens. A built-in model's never do."""

    def check_fresh(self, length: int) -> None:
        """Check an untrained model on the CPU, for causality and whatever else a user's may get wrong."""

    def token_axes(self) -> dict[str, int]:
        """For each tensor of the `state_dict` that has an axis of tokens, that axis."""
        # Much wider, since a model may round its vocabulary up.
        wider = type(self)(self.settings, self.vocabulary + 1024).state_dict()
        return {
            name: axis
            for name, tensor in self.state_dict().items()
            for axis, length in enumerate(tensor.shape)
            if length != wider[name].shape[axis]
        }

    def save_for_transformers(self, out: Path, end: int) -> None:
        raise InputError(f"`transformers` cannot load {self.settings.kind.label}. Use `complab.load`.")

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Turn dropout and gradients off, and restore each module's mode afterwards."""
        was_training, modes = self.training, {module: module.training for module in self.modules()}
        self.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.train(was_training)
            for module, mode in modes.items():  # a user's model may keep a frozen part in `eval()`
                module.training = mode


def is_exempt_from_decay(name: str, weight: Tensor) -> bool:
    """Whether a weight has Mamba's mark, or is an `A_log`, which `transformers` leaves unmarked."""
    return getattr(weight, "_no_weight_decay", False) or name.rpartition(".")[2] == "A_log"


def _layers_of(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    for name, child in module.named_children():
        if isinstance(child, nn.ModuleList | nn.ModuleDict | nn.Sequential | nn.TransformerEncoder):
            yield from _layers_of(child, f"{prefix}{name}.")
        else:
            yield prefix + name, child


def make_model(settings: ModelSettings, vocabulary: int, seed: int = 0) -> Model:
    model: Model = resolve_name(settings.kind.implementation)(settings, vocabulary, seed)
    return model
