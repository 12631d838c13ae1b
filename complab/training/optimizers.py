"""The optimisers.

A built-in optimiser changes only the tensors that `step` is given, and takes its rates as numbers or as
tensors. So `torch.vmap` can apply the same code to a stack of runs.
"""

import json
from abc import ABC, abstractmethod
from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor

from complab.config.own_class import load_class, name_of, place_of
from complab.config.settings import TrainSettings
from complab.errors import InputError
from complab.inputs.user_code import blamed_on
from complab.models.operators import ADAM_BETAS, adamw_update, clip, muon_update
from complab.training.length import rate_factor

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
        peaks = settings.learning_rate, settings.muon_learning_rate
        return cls(step + 1, factor * peaks[0], factor * peaks[1], settings.weight_decay, settings.clip)


class Optimizer(ABC):
    def __init__(self, weights: Named, matrices: dict[str, int], settings: TrainSettings) -> None:
        """`matrices` is what `Model.matrices` gives, under the names that `weights` has."""
        self.matrices = matrices
        self.state: Named = {}
        """Under the names that checkpoints give it."""

    def step(self, weights: Named, gradients: Named, state: Named, rates: Rates) -> Tensor:
        """Clip `gradients`, which may lack unused weights, and update in place. Returns their norm."""
        norm = clip(list(gradients.values()), rates.clip)
        self.update(weights, gradients, state, rates)
        return norm

    @abstractmethod
    def update(self, weights: Named, gradients: Named, state: Named, rates: Rates) -> None: ...

    def state_dict(self) -> Named:
        return self.state

    def load_state_dict(self, stored: Named) -> None:
        for name in self.state.keys() & stored.keys():
            self.state[name].copy_(stored[name])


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
        first, second = ADAM_BETAS
        rate, debias = rates.learning_rate / (1 - first**rates.number), 1 - second**rates.number
        by_decay: dict[bool, list[tuple[Tensor, ...]]] = {False: [], True: []}
        for name, slot in self._slots.items():
            if name in gradients:
                moments = state[f"{slot}.exp_avg"], state[f"{slot}.exp_avg_sq"]
                by_decay[name in self.matrices].append((weights[name], gradients[name], *moments))
        adamw_update(by_decay[False], rate, debias, 1)
        adamw_update(by_decay[True], rate, debias, 1 - rates.learning_rate * rates.weight_decay)


class Muon(Optimizer):
    """`torch.optim.Muon`'s update (Jordan et al. 2024) for the matrices, and AdamW for the rest.

    All projections of one shape are orthogonalised in one batch.
    """

    def __init__(self, weights: Named, matrices: dict[str, int], settings: TrainSettings) -> None:
        super().__init__(weights, matrices, settings)
        self._rest = AdamW({n: w for n, w in weights.items() if n not in matrices}, {}, settings, number=1)
        self.state = dict(self._rest.state)
        by_shape = defaultdict(list)
        for name, parts in matrices.items():
            by_shape[len(weights[name]) // parts, weights[name].shape[1]].append(name)
        self._batches: dict[str, list[str]] = {}
        for shape, names in by_shape.items():
            slot = f"optimizer0/{sum(map(len, self._batches.values()))}.momentum"
            self._batches[slot] = names
            self.state[slot] = weights[names[0]].new_zeros(sum(matrices[name] for name in names), *shape)

    def update(self, weights: Named, gradients: Named, state: Named, rates: Rates) -> None:
        self._rest.update(weights, gradients, state, rates)
        kept = 1 - rates.muon_learning_rate * rates.weight_decay
        for slot, names in self._batches.items():
            found = [
                gradients[name] if name in gradients else torch.zeros_like(weights[name]) for name in names
            ]
            muon_update([weights[name] for name in names], found, state[slot], rates.muon_learning_rate, kept)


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
        decayed = matrices if settings.weight_decay else {}
        groups = [[w for n, w in weights.items() if (n in decayed) == wanted] for wanted in (False, True)]
        doing, fix = f"{name}(parameters, lr, **args)", "Correct `train.optimizer`"
        with blamed_on(place_of(own.class_), doing, fix):
            self.inner = kind(
                [{"params": group} for group in groups if group], lr=settings.learning_rate, **own.args
            )
        if "weight_decay" in self.inner.defaults:
            hidden = set(groups[1])
            for group in self.inner.param_groups:
                ours = settings.weight_decay if group["params"][0] in hidden else 0
                group["weight_decay"] = ours or own.args.get("weight_decay", 0)
        elif settings.weight_decay:
            raise InputError(f"train.weight_decay: {name} has no weight decay. Remove the key.")
        # A class may give its groups rates of their own.
        self._shares = [group["lr"] / settings.learning_rate for group in self.inner.param_groups]

    def update(self, weights: Named, gradients: Named, state: Named, rates: Rates) -> None:
        for group, share in zip(self.inner.param_groups, self._shares, strict=True):
            group["lr"] = share * rates.learning_rate
        self.inner.step()

    def state_dict(self) -> Named:
        """Its tensors, and all else as JSON that refers to them, since checkpoints hold no pickles."""
        tensors: Named = {}

        def refer(value: object) -> dict[str, str]:
            if not isinstance(value, Tensor):
                raise TypeError(f"its state holds a {type(value).__name__}, which a checkpoint cannot")
            tensors[name := f"optimizer/{len(tensors)}"] = value
            return {"$tensor": name}

        outline = json.dumps(self.inner.state_dict(), default=refer).encode()
        return tensors | {"optimizer/outline": torch.frombuffer(bytearray(outline), dtype=torch.uint8)}

    def load_state_dict(self, stored: Named) -> None:
        def look_up(value: dict[str, Any]) -> Any:
            if "$tensor" in value:
                return stored[value["$tensor"]]
            return {int(key) if key.isdecimal() else key: inner for key, inner in value.items()}

        self.inner.load_state_dict(
            json.loads(stored["optimizer/outline"].numpy().tobytes(), object_hook=look_up)
        )


OPTIMIZERS: dict[str, type[Optimizer]] = {"adamw": AdamW, "muon": Muon, "class": OwnOptimizer}


def make_optimizer(weights: Named, matrices: dict[str, int], settings: TrainSettings) -> Optimizer:
    kind = OPTIMIZERS["class" if settings.own_optimizer else str(settings.optimizer)]
    return kind(weights, matrices, settings)
