"""What the benchmarks share."""

import re
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import torch

from complab.config.document import load_document
from complab.config.placement import Placement
from complab.config.run import RunSpec
from complab.config.study import expand
from complab.storage.jobs import Job
from complab.storage.runs import RunFolder
from complab.training.fast_paths import choose_fast_path
from complab.training.loop import Run

_SCRATCH = tempfile.TemporaryDirectory()
PLAIN = {
    "model.qk_norm": False,
    "model.convolution": False,
    "model.init": "llama",
    "train.optimizer": "adamw",
}
"""The model and optimiser that the baseline can run too."""

_KERNELS = {
    "products": r"::(mm|addmm|_linear_pointwise)$",
    "attention": r"attention|::bmm|_embedding_bag|::_softmax",
}


@dataclass(frozen=True)
class Row:
    what: str
    unit: str
    baseline: float | None
    complab: float
    ratio: float | None
    note: str = ""


def spec_of(family: str, budget: int, settings: dict[str, Any], seed: int = 0) -> RunSpec:
    document = load_document({"family": family, "budgets": budget, "arms": {"alone": {}}}).with_settings(
        settings
    )
    return expand(document).curves[-1].spec(budget, seed, seed, {})


def started(spec: RunSpec, placement: Placement) -> Run:
    return Run(Job(spec, RunFolder(Path(tempfile.mkdtemp(dir=_SCRATCH.name))), placement))


def ready_run(spec: RunSpec, placement: Placement) -> Run:
    """A run as the single back end leaves it before its first step."""
    run = started(spec, placement)
    choose_fast_path(run)
    return run


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def side_by_side(rounds: int, *works: Callable[[], object]) -> list[float]:
    """Median seconds of each, in turns so that a slow spell of the machine hits all. One round warms up."""
    times = [[seconds(work) for work in works] for _ in range(rounds + 1)]
    return [median(column) for column in zip(*times[1:], strict=True)]


def profile_of(work: Callable[[], object]) -> str:
    """The shares of its time on a CPU that the two kinds of kernel take, which no fusion can shorten."""
    if torch.cuda.is_initialized():
        return ""
    with torch.profiler.profile() as profile:
        whole = seconds(work)
    shares = dict.fromkeys(_KERNELS, 0.0)
    for event in profile.key_averages():
        for kind, pattern in _KERNELS.items():
            if re.search(pattern, event.key):
                shares[kind] += event.self_cpu_time_total / 1e6 / whole
    return "; profile: " + ", ".join(f"{kind} {share:.0%}" for kind, share in shares.items())
