"""Making code that draws from the global generators, as `nn.Linear` and dropout do, follow a run's seed."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch


def seed_globals(seed: int, device: torch.device | None = None) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    # `torch.manual_seed` also sets every GPU's generator, and is slow where there is none.
    (torch.manual_seed if device and device.type != "cpu" else torch.default_generator.manual_seed)(seed)


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For work on the CPU. The generators are then put back, since they may be those of a user's notebook."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            seed_globals(seed)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
