"""Fitting runs to hardware: how many at once, on which devices, and in what micro-batches."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from complab.config.placement import Placement
from complab.config.run import RunSpec
from complab.errors import InputError
from complab.sweep.checks import Checked
from complab.sweep.cost import Cost
from complab.sweep.resources import Hardware, Resources

_USABLE = 0.85
_CPU_ACTIVATION_BYTES = 2**29
"""A CPU gains nothing from more. It is fixed, so that a run rounds alike on machines of any memory."""


@dataclass(frozen=True)
class Fit:
    resources: Resources
    hardware: Hardware
    slots: list[tuple[str, ...]]
    """The GPUs of each run that can be in flight. Empty tuples where there are none."""
    threads: int

    def placement(self, spec: RunSpec, cost: Cost) -> Placement:
        if spec.learner == "climber":
            return Placement()
        return Placement(
            device=self.hardware.device,
            threads=self.threads,
            micro_batch=micro_batch(spec, cost, self.resources, self.hardware),
            processes=self.resources.devices_per_run,
            compile=self.resources.compile,
            checkpoint_seconds=self.resources.checkpoint_seconds,
        )


def gigabytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GB"


def micro_batch(spec: RunSpec, cost: Cost, resources: Resources, hardware: Hardware) -> int:
    per_device = math.ceil(spec.train.batch_size / resources.devices_per_run)
    if resources.micro_batch or not cost.sample_bytes:
        return min(resources.micro_batch or 1, per_device)
    room: float = _CPU_ACTIVATION_BYTES
    if hardware.device == "cuda":
        room = _USABLE * hardware.gpu_memory / resources.runs_per_gpu - cost.model_bytes
    elif hardware.device == "mps":
        room = hardware.memory / 4
    passes = math.ceil(per_device / max(1, room // cost.sample_bytes))
    return math.ceil(per_device / passes)


def fit(largest: Iterable[Checked], runs: int, resources: Resources, hardware: Hardware, source: str) -> Fit:
    ranks = resources.devices_per_run
    per_run = max(_host_bytes(checked, resources, hardware, source) for checked in largest) * ranks
    slots = _slots(resources, hardware)
    if resources.workers:
        if hardware.device == "cuda" and resources.workers > len(slots):
            raise InputError(
                f"--workers: the GPUs have room for {len(slots)} runs. Raise `--runs-per-gpu` instead."
            )
        slots = (slots * resources.workers)[: resources.workers]
    else:
        slots = slots[: max(1, int(_USABLE * hardware.memory // per_run))]
    slots = slots[: max(runs, 1)]
    if len(slots) * per_run > hardware.memory:
        raise InputError(
            f"{source}: {len(slots) * ranks} processes need about {gigabytes(len(slots) * per_run)} of "
            f"memory, and there is {gigabytes(hardware.memory)}. Lower `--workers` or `--devices-per-run`."
        )
    threads = resources.threads or max(1, hardware.cores // (len(slots) * ranks))
    return Fit(resources, hardware, slots, threads)


def _slots(resources: Resources, hardware: Hardware) -> list[tuple[str, ...]]:
    ranks = resources.devices_per_run
    if hardware.device == "cpu":
        return [()] * max(1, hardware.cores // (ranks * (resources.threads or 1)))
    if ranks > max(1, len(hardware.gpus)):
        raise InputError(
            f"--devices-per-run: {ranks} is more than the {len(hardware.gpus) or 1} here. Lower it."
        )
    groups = [
        hardware.gpus[start : start + ranks] for start in range(0, len(hardware.gpus) - ranks + 1, ranks)
    ]
    # Every GPU gets a run before any gets a second.
    return (groups or [()]) * resources.runs_per_gpu


def _host_bytes(checked: Checked, resources: Resources, hardware: Hardware, source: str) -> int:
    spec, cost = checked.spec, checked.cost
    place = f"{source} (task {spec.sources[0].task} at budget {spec.budget:,})"
    if spec.learner == "transformer" and spec.train.batch_size < resources.devices_per_run:
        raise InputError(
            f"{place}: train.batch_size: is below `--devices-per-run`. Give each device a sample."
        )
    total = cost.memory(micro_batch(spec, cost, resources, hardware))
    host = cost.host_bytes if hardware.device == "cuda" else total
    if host > hardware.memory:
        raise InputError(
            f"{place}: needs about {gigabytes(host)} of memory, and there is {gigabytes(hardware.memory)}. "
            "Use a smaller `model`, lower the budgets or `sizes`, or lower `--micro-batch`."
        )
    if hardware.device == "cuda" and (total - host) * resources.runs_per_gpu > hardware.gpu_memory:
        raise InputError(
            f"{place}: needs about {gigabytes((total - host) * resources.runs_per_gpu)} on a GPU, which has "
            f"{gigabytes(hardware.gpu_memory)}. Use a smaller `model`, "
            "or lower `--micro-batch` or `--runs-per-gpu`."
        )
    return host
