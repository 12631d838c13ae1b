"""What the benchmarks share."""

import re
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import torch

from complab.config.document import load_document
from complab.config.run import RunSpec
from complab.config.runtime import Runtime
from complab.config.study import expand
from complab.jobs import Job
from complab.models import kernels
from complab.storage.runs import RunFolder
from complab.training.run import Run
from complab.training.trainer import prepare

ROOT = Path(__file__).parents[2]
SCRATCH = tempfile.TemporaryDirectory()
PLAIN = {
    "model.qk_norm": False,
    "model.convolution": False,
    "model.init": "llama",
    "train.optimizer": "adamw",
}
"""The model and optimiser that the baseline can run too."""

_KINDS = {
    "products": r"^linear|::(mm|addmm)$",
    "model kernels": r"^block|^llama",
    "other kernels": r"^\w+$",
}
"""By the names of complab's kernels, and of torch's operators, which have `::` in them."""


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


def started(spec: RunSpec, runtime: Runtime) -> Run:
    return Run(Job(spec, RunFolder(Path(tempfile.mkdtemp(dir=SCRATCH.name))), runtime))


def ready_run(spec: RunSpec, runtime: Runtime) -> Run:
    """A single run with its fast path, before its first step."""
    run = started(spec, runtime)
    prepare(run)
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
    """Each kind of kernel's share of its time on a CPU. The rest is Python and small operators."""
    if torch.cuda.is_initialized():
        return ""
    spent, call = Counter[str](), kernels.call

    def timed(name: str, *arguments: Any) -> Any:
        start = time.perf_counter_ns()
        result = call(name, *arguments)
        spent[name] += time.perf_counter_ns() - start
        return result

    # The profiler slows the calls around the kernels, so the whole is timed without it.
    with mock.patch.object(kernels, "call", timed):
        whole = seconds(work)
    with torch.profiler.profile() as profile:
        work()
    spent.update({e.key: 1000 * e.self_cpu_time_total for e in profile.key_averages() if "::" in e.key})
    shares = dict.fromkeys(_KINDS, 0.0)
    for name, nanoseconds in spent.items():
        if kind := next((kind for kind, pattern in _KINDS.items() if re.search(pattern, name)), None):
            shares[kind] += nanoseconds / 1e9 / whole
    return "; profile: " + ", ".join(f"{kind} {share:.0%}" for kind, share in shares.items())
