"""What `--compile` does: the native kernels for fp32 on a CPU, and `torch.compile` elsewhere."""

from collections.abc import Callable

import numpy as np
import torch

from complab.config.run import RunSpec
from complab.config.runtime import Runtime
from complab.data.batches import forest_of
from complab.data.corpus import Corpus
from complab.models import kernels
from complab.models.base import Model
from complab.models.fused import fuse
from complab.models.layout import Batched, Groups
from complab.training.batching import trees_of
from complab.training.devices import autocast, on_device

_WORTH_COMPILING = {"cpu": 2.5e8, "cuda": 2.5e10}
"""Tokens x layers x width in a run. On a CPU that is about half a minute of training."""
_WARM_UP_TOKENS = 1472
"""Whole rows of 46 tokens, and whole blocks of PENCIL's attention."""


def choose_fast_path(
    model: Model, spec: RunSpec, runtime: Runtime, precision: str, corpus: Corpus, warn: Callable[[str], None]
) -> None:
    """A fast path changes the rounding, so the choice rests on this run and the flags, not on other runs."""
    tokens = spec.train.limit * spec.train.batch_size * corpus.lengths.mean()
    is_long = tokens * spec.model.layers * spec.model.width >= _WORTH_COMPILING.get(runtime.device, np.inf)
    if suits_kernels(runtime, precision):
        take_kernels(model, warn)
    elif runtime.compile == "on" or (runtime.compile == "auto" and is_long):
        # A GPU's reductions are split and fused for the first size seen, so that must be near the real one.
        scale = runtime.micro_batch * corpus.lengths.mean() // _WARM_UP_TOKENS * (runtime.device == "cuda")
        take_torch_compile(model, precision, corpus, warn, _WARM_UP_TOKENS * int(np.clip(scale, 1, 64)))


def suits_kernels(runtime: Runtime, precision: str) -> bool:
    return (runtime.device, precision) == ("cpu", "fp32") and runtime.compile != "off"


def take_kernels(model: Model, warn: Callable[[str], None]) -> None:
    """Fuse the model's modules. It stays plain if it has no such path, or if the kernels cannot be built."""
    if "kernels" not in model.fast_paths or not all(map(kernels.is_fp32_on_cpu, model.parameters())):
        return
    try:
        kernels.library()
    except kernels.KernelError as error:
        warn(falling_back(error))
        return
    if edited := fuse(model):
        warn(f"The code of {', '.join(edited)} has been edited, so it runs in plain torch, which is slower.")


def take_torch_compile(
    model: Model, precision: str, corpus: Corpus, warn: Callable[[str], None], tokens: int = _WARM_UP_TOKENS
) -> None:
    """Compile the model's blocks in a pass over `tokens`. It stays plain if it cannot be compiled."""
    if "torch.compile" not in model.fast_paths:
        return
    try:
        from complab.models.compiled import compiling  # slow, and fails if torch's cache is unwritable

        with compiling(model):
            _warm_up(model, precision, corpus, tokens)
    except Exception as error:
        warn(falling_back(error))


def falling_back(error: Exception) -> str:
    return f"Using plain torch, which can take several times as long. Compiling failed: {cause_of(error)}."


def cause_of(error: BaseException) -> str:
    """An error on one line, without the wrapper in which torch's compiler adds advice on logging."""
    error = getattr(error, "inner_exception", error)
    text = " ".join(str(error).split()).rstrip(".")
    # A compiler's complaint follows its long command line.
    text = text if len(text) <= 500 else f"{text[:250]} [...] {text[-250:]}"
    return text if isinstance(error, kernels.KernelError) else f"{type(error).__name__}: {text}".rstrip(": ")


def _warm_up(model: Model, precision: str, corpus: Corpus, tokens: int) -> None:
    """The compiler's choices follow the first shapes that it sees, so every start shows it the same ones."""
    length = min(46, model.settings.context)
    positions = np.arange(tokens) % length
    rows, rest = divmod(len(positions), length)
    layout: Batched = Groups(
        on_device(positions, model.device), ((rows, length), (1, rest))[: 1 + bool(rest)]
    )
    if corpus.depths is not None:
        layout = trees_of(layout.positions, forest_of(positions))
    keep = torch.arange(0, len(positions), 3, device=model.device)[:448].clone()
    with autocast(model.device, precision):
        logits = model.logits(torch.zeros_like(layout.positions), layout, keep)
    torch.autograd.grad(logits.sum(), [weight for weight in model.parameters() if weight.requires_grad])
