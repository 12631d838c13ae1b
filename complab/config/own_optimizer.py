"""The defaults of `train` under a user's optimiser, which follow the conventions that its class shows."""

import inspect
from pathlib import Path
from typing import Any

from complab.config.own_class import load_class, pin_class
from complab.config.settings import ClassSpec


def has_modes(kind: type) -> bool:
    """Whether an optimiser has `train()` and `eval()`, as schedule-free ones do (Defazio et al. 2024)."""
    return all(callable(getattr(kind, mode, None)) for mode in ("train", "eval"))


def defaults_under(optimizer: ClassSpec, folder: Path) -> dict[str, Any]:
    kind = load_class(pin_class(optimizer.class_, folder, "train.optimizer.class"))
    # The built-in optimisers' weight decay would be a strong L2 penalty in SGD.
    defaults: dict[str, Any] = {"weight_decay": 0}
    if has_modes(kind):
        defaults["decay_share"] = 0  # averaging the weights takes the place of decaying the rate
    arguments = inspect.signature(kind.__init__).parameters
    passes_on = any(argument.kind is argument.VAR_KEYWORD for argument in arguments.values())
    # These find their own step size: Adafactor takes no rate, and Prodigy's is a factor of 1.
    if "lr" in arguments and arguments["lr"].default in (None, 1):
        defaults["learning_rate"] = arguments["lr"].default
    elif "lr" not in arguments and not passes_on:
        defaults["learning_rate"] = None
    return defaults
