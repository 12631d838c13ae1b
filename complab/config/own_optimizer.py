"""Recognising a schedule-free optimiser."""


def has_modes(kind: type) -> bool:
    """Whether an optimiser has `train()` and `eval()`, as schedule-free ones do (Defazio et al. 2024)."""
    return all(callable(getattr(kind, mode, None)) for mode in ("train", "eval"))
