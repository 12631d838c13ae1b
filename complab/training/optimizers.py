"""The optimisers.

A built-in optimiser changes only the tensors that `step` is given, and takes its rates as numbers or as
tensors. So `torch.vmap` can apply the same code to a stack of runs.
"""

import contextlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complab.config.own_class import load_class, name_of, place_of
from complab.config.own_optimizer import has_modes
from complab.config.settings import TrainSettings
from complab.errors import InputError
from complab.inputs.user_code import blamed_on
from complab.models.base import is_exempt_from_decay
from complab.training.schedule import rate_factor
from complab.training.serialization import deserialize, serialize
from complab.training.updates import ADAM_BETAS, adamw_update, clip, muon_update

Named = dict[str, Tensor]


class Rates(NamedTuple):
    """The numbers of one step: floats for one run, and tensors for a stack."""

    number: Any
    """The step's, counting from 1."""
    learning_rate: Any
    muon_learning_rate: Any
    weight_decay: Any
    clip: Any

    @classmethod
    def at(cls, step: int, settings: TrainSettings) -> "Rates":
        factor = rate_factor(step, settings)
        peaks = settings.learning_rate or 0.0, settings.muon_learning_rate
        return cls(step + 1, factor * peaks[0], factor * peaks[1], settings.weight_decay, settings.clip)


class Optimizer(ABC):
    native = False

    def __init__(self, weights: Named, matrices: dict[str, int], settings: TrainSettings) -> None:
        """`matrices` is what `Model.matrices` gives, under the names that `weights` has."""
        self.matrices = matrices
        self.state: Named = {}
        """Under the names that checkpoints give it."""
        self.skipped: dict[str, int] = {}
        """By weight, the steps in which it had no gradient. As in `torch.optim`, they leave it untouched."""

    def step(self, weights: Named, gradients: Named, state: Named, rates: Rates) -> Tensor:
        """Clip `gradients`, which may lack unused weights, and update in place. Returns their norm."""
        norm = clip(list(gradients.values()), rates.clip, self.native)
        self.update(weights, gradients, state, rates)
        return norm

    @abstractmethod
    def update(self, weights: Named, gradients: Named, state: Named, rates: Rates) -> None: ...

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        """Give the model the weights to score and keep, where those differ from the trained ones."""
        yield

    def state_dict(self) -> Named:
        return self.state | {f"skipped/{name}": torch.tensor(count) for name, count in self.skipped.items()}

    def load_state_dict(self, stored: Named) -> None:
        for name, tensor in stored.items():
            if name in self.state:
                self.state[name].copy_(tensor)
            elif name.startswith("skipped/"):
                self.skipped[name.removeprefix("skipped/")] = int(tensor)


class AdamW(Optimizer):
    """`torch.optim.AdamW`'s update, with weight decay on the matrices alone."""

    def __init__(
        self, weights: Named, matrices: dict[str, int], settings: TrainSettings, number: int = 0
    ) -> None:
        super().__init__(weights, matrices, settings)
        ordered = [*(name for name in weights if name not in matrices), *matrices]
        self._slots = {name: f"optimizer{number}/{index}" for index, name in enumerate(ordered)}
        for name, slot in self._slots.items():
            self.state |= {
                f"{slot}.{moment}": torch.zeros_like(weights[name]) for moment in ("exp_avg", "exp_avg_sq")
            }

    def update(self, weights: Named, gradients: Named, state: Named, rates: Rates) -> None:
        alike: dict[tuple[bool, int], list[tuple[Tensor, ...]]] = {}
        for name, slot in self._slots.items():
            skipped = self.skipped.get(name, 0)
            if name in gradients:
                tensors = (
                    weights[name],
                    gradients[name],
                    state[f"{slot}.exp_avg"],
                    state[f"{slot}.exp_avg_sq"],
                )
                alike.setdefault((name in self.matrices, skipped), []).append(tensors)
            else:
                self.skipped[name] = skipped + 1
        for (is_decayed, skipped), group in alike.items():
            first, second = (1 - beta ** (rates.number - skipped) for beta in ADAM_BETAS)
            decay_factor = 1 - rates.learning_rate * rates.weight_decay if is_decayed else 1
            adamw_update(group, rates.learning_rate / first, second, decay_factor, self.native)


class Muon(Optimizer):
    """`torch.optim.Muon`'s update (Jordan et al. 2024) for the matrices, and AdamW for the rest.

    All projections of one shape are orthogonalised in one batch.
    """

    def __init__(self, weights: Named, matrices: dict[str, int], settings: TrainSettings) -> None:
        super().__init__(weights, matrices, settings)
        self._rest = AdamW({n: w for n, w in weights.items() if n not in matrices}, {}, settings, number=1)
        self.state, self.skipped = dict(self._rest.state), self._rest.skipped
        by_shape = defaultdict(list)
        for name, parts in matrices.items():
            by_shape[len(weights[name]) // parts, weights[name].shape[1]].append(name)
        self._batches: dict[str, list[str]] = {}
        for shape, names in by_shape.items():
            slot = f"optimizer0/{sum(map(len, self._batches.values()))}.momentum"
            self._batches[slot] = names
            self.state[slot] = weights[names[0]].new_zeros(sum(matrices[name] for name in names), *shape)

    def update(self, weights: Named, gradients: Named, state: Named, rates: Rates) -> None:
        self._rest.native = self.native
        self._rest.update(weights, gradients, state, rates)
        kept = 1 - rates.muon_learning_rate * rates.weight_decay
        for slot, names in self._batches.items():
            batches = [(names, state[slot])]
            if any(name not in gradients for name in names):
                momenta = state[slot].split([self.matrices[name] for name in names])
                batches = [
                    ([name], own) for name, own in zip(names, momenta, strict=True) if name in gradients
                ]
            for batch, momentum in batches:
                matrices, found = [weights[name] for name in batch], [gradients[name] for name in batch]
                muon_update(matrices, found, momentum, rates.muon_learning_rate, kept, self.native)


class OwnOptimizer(Optimizer):
    """A user's `torch.optim.Optimizer`. It keeps its own state, so its runs cannot be stacked."""

    def __init__(self, weights: Named, matrices: dict[str, int], settings: TrainSettings) -> None:
        super().__init__(weights, matrices, settings)
        own = settings.own_optimizer
        assert own is not None
        kind, name = load_class(own.class_), name_of(own.class_)
        if not issubclass(kind, torch.optim.Optimizer):
            raise InputError(
                f"train.optimizer.class: {name} is not a `torch.optim.Optimizer`. Give a subclass of it."
            )
        decayed = {weights[name] for name in matrices if settings.weight_decay}
        exempt = {
            w for n, w in weights.items() if own.args.get("weight_decay") and is_exempt_from_decay(n, w)
        }
        others = set(weights.values()) - decayed - exempt
        groups = [[w for w in weights.values() if w in members] for members in (others, decayed, exempt)]
        rate = {"lr": settings.learning_rate} if settings.learning_rate else {}
        doing, fix = f"{name}(parameters, {'lr, ' * len(rate)}**args)", "Correct `train.optimizer`"
        with blamed_on(place_of(own.class_), doing, fix):
            self.inner = kind([{"params": group} for group in groups if group], **rate, **own.args)
            self._has_modes = has_modes(kind)
            self._set_mode("train")
        if "weight_decay" in self.inner.defaults:
            for group in self.inner.param_groups:
                first = group["params"][0]
                decay = settings.weight_decay if first in decayed else own.args.get("weight_decay", 0)
                group["weight_decay"] = 0 if first in exempt else decay
        elif settings.weight_decay:
            raise InputError(f"train.weight_decay: {name} has no weight decay. Remove the key.")
        # A class may give its groups rates of their own.
        self._shares = [group["lr"] / rate["lr"] for group in self.inner.param_groups] if rate else []
        self._device = next(iter(weights.values())).device

    def update(self, weights: Named, gradients: Named, state: Named, rates: Rates) -> None:
        for number, share in enumerate(self._shares):
            self.inner.param_groups[number]["lr"] = share * rates.learning_rate
        self.inner.step()

    @contextlib.contextmanager
    def evaluating(self) -> Iterator[None]:
        self._set_mode("eval")
        yield
        self._set_mode("train")

    def _set_mode(self, mode: str) -> None:
        if self._has_modes:
            with torch.no_grad():
                getattr(self.inner, mode)()

    def state_dict(self) -> Named:
        """Taken in `train()` mode, since a round trip through `eval()` would round the weights."""
        # Many classes count their steps in an attribute, which `state_dict` leaves out.
        numbers = {name: value for name, value in vars(self.inner).items() if isinstance(value, int | float)}
        return serialize(self.inner.state_dict(), "optimizer") | serialize(numbers, "attributes")

    def load_state_dict(self, stored: Named) -> None:
        saved = deserialize(stored, "optimizer", self._device)
        self.inner.load_state_dict(saved)
        if "attributes/outline" not in stored:
            return  # a checkpoint of version 0.2
        vars(self.inner).update(deserialize(stored, "attributes", self._device))
        if type(self.inner).load_state_dict is torch.optim.Optimizer.load_state_dict:
            # torch has cast each tensor to its weight's dtype, and turned each string into another.
            weights = [weight for group in self.inner.param_groups for weight in group["params"]]
            for number in saved["state"].keys() & range(len(weights)):
                self.inner.state[weights[number]] = saved["state"][number]


OPTIMIZERS: dict[str, type[Optimizer]] = {"adamw": AdamW, "muon": Muon, "class": OwnOptimizer}


def make_optimizer(weights: Named, matrices: dict[str, int], settings: TrainSettings) -> Optimizer:
    kind = OPTIMIZERS["class" if settings.own_optimizer else str(settings.optimizer)]
    return kind(weights, matrices, settings)
