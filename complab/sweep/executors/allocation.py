"""Sharing out the hardware: how many runs at once, on which devices, and in what micro-batches."""

import dataclasses
import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from complab.config.run import RunSpec
from complab.config.runtime import Runtime
from complab.errors import InputError
from complab.sweep.executors.resources import MEMORY_OPTIONS, Hardware, Resources
from complab.sweep.planning.checks import Checked
from complab.sweep.planning.cost import PROCESS_BYTES, Cost

_USABLE = 0.85
_WIDTH_PER_THREAD = 64
"""The operations of a narrower model are too small to share between threads."""
_CUDA_HOST_BYTES = 6 * 2**30
"""CUDA's libraries, and the compiler's helper processes."""
_TYPICAL_GPU_BYTES = 40 * 2**30
_CPU_ACTIVATION_BYTES = 2**29
"""A small model gains nothing from more. It is fixed, so that a run rounds alike whatever the memory."""
_SMALL_RUN_BYTES = 2**29
"""A run whose whole step takes less leaves a GPU mostly idle, so it is stacked by default."""
_MOST_STACKED = 64


@dataclass(frozen=True)
class Allocation:
    resources: Resources
    hardware: Hardware
    slots: list[tuple[str, ...]]
    """The GPUs of each run that can be in flight. Empty tuples where there are none."""
    threads: int
    stack: int = 1
    """The most runs that a worker holds."""
    job_memory: int = 0
    """Bytes that a Slurm job asks for on each node."""
    job_placements: tuple[Runtime, ...] = ()
    """One for each curve and first stage of a Slurm sweep."""

    @property
    def summary(self) -> str:
        if self.resources.executor == "local":
            stacks = f" x {self.stack}" if self.stack > 1 else ""
            return f"{len(self.slots)}{stacks} at a time on {self.hardware.device}"
        jobs = dict.fromkeys(map(self._job_summary, self.job_placements))
        cap = f", {self.resources.workers} at a time" if self.resources.workers else ""
        return f"Slurm jobs of {', or of '.join(jobs)}{cap}"

    def _job_summary(self, runtime: Runtime) -> str:
        gpus = f"{runtime.processes // runtime.nodes} GPU, " if runtime.device == "cuda" else ""
        option, size = self.memory_request(runtime)
        per = option.removeprefix("mem-per-").upper()
        memory = gigabytes(self.job_memory) if option == "mem" else f"{size} of memory per {per}"
        nodes = f" on each of {runtime.nodes} nodes" if runtime.nodes > 1 else ""
        runs = f" for up to {runtime.stack} runs" if runtime.stack > 1 else ""
        return f"{gpus}{self.cpu_request(runtime)} CPU and {memory}{nodes}{runs}"

    def cpu_request(self, runtime: Runtime) -> int:
        """What a Slurm job asks for on each node. Beside a GPU, CPUs also compile and feed it."""
        threads = self.threads if runtime.device == "cuda" else runtime.threads
        return threads * runtime.processes // runtime.nodes

    def memory_request(self, runtime: Runtime) -> tuple[str, str]:
        """The sbatch option that asks for a job's memory, and its value."""
        given = self.resources.sbatch_options
        for option in MEMORY_OPTIONS:
            if option in given and (option != "mem-per-gpu" or runtime.device == "cuda"):
                return option, given[option]
        return "mem", f"{self.job_memory // 2**20}M"

    def runtime(self, spec: RunSpec, cost: Cost) -> Runtime:
        if not spec.learning.has_network:
            return Runtime(micro_batch=1)  # so that a lack of memory is not retried with a smaller one
        return Runtime(
            device=self.hardware.device,
            threads=self.resources.threads or min(self.threads, max(1, cost.width // _WIDTH_PER_THREAD)),
            micro_batch=micro_batch(spec, cost, self.resources, self.hardware),
            processes=self.resources.devices_per_run,
            nodes=self.resources.nodes,
            stack=stack_size(spec, cost, self.resources, self.hardware),
            compile=self.resources.compile,
            checkpoint_seconds=self.resources.checkpoint_seconds,
        )


def gigabytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GB"


def stack_size(spec: RunSpec, cost: Cost, resources: Resources, hardware: Hardware) -> int:
    """How many runs like this one a worker holds."""
    if not spec.stack_key:
        return 1
    if resources.stack:
        return resources.stack
    # A stack steps on a copy of its runs' weights and moments.
    on_gpu = 2 * cost.model_bytes + spec.train.batch_size * cost.sample_bytes
    is_split = resources.micro_batch or resources.devices_per_run > 1
    if hardware.device != "cuda" or is_split or on_gpu > _SMALL_RUN_BYTES:
        return 1
    workers = max(1, len(hardware.gpus)) * resources.runs_per_gpu
    gpu_room = _USABLE * hardware.gpu_memory / resources.runs_per_gpu / on_gpu
    host_room = (_USABLE * hardware.memory / workers - PROCESS_BYTES) / (cost.host_bytes - PROCESS_BYTES)
    return max(1, int(min(gpu_room, host_room, _MOST_STACKED)))


def micro_batch(spec: RunSpec, cost: Cost, resources: Resources, hardware: Hardware) -> int:
    if stack_size(spec, cost, resources, hardware) > 1:
        return spec.train.batch_size
    per_device = math.ceil(spec.train.batch_size / resources.devices_per_run)
    if resources.micro_batch or not cost.sample_bytes:
        return min(resources.micro_batch or 1, per_device)
    # Each pass reads all the weights, so a large model needs larger passes to repay that.
    room: float = max(_CPU_ACTIVATION_BYTES, cost.model_bytes)
    if hardware.device == "cuda":
        room = _USABLE * hardware.gpu_memory / resources.runs_per_gpu - cost.model_bytes
    elif hardware.device == "mps":
        room = hardware.memory / 4
    passes = math.ceil(per_device / max(1, room // cost.sample_bytes))
    return math.ceil(per_device / passes)


def allocate(
    largest: Sequence[Checked], runs: int, resources: Resources, hardware: Hardware, source: str
) -> Allocation:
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
    stack = max(stack_size(checked.spec, checked.cost, resources, hardware) for checked in largest)
    return Allocation(resources, hardware, slots, threads, stack)


def allocate_cluster(largest: Sequence[Checked], resources: Resources, source: str) -> Allocation:
    """The login node says nothing about the compute nodes, so each job chooses its own micro-batch."""
    on_gpus = resources.device != "cpu"
    hardware = Hardware("cuda" if on_gpus else "cpu", cores=1, memory=sys.maxsize, gpu_memory=sys.maxsize)
    per_rank = max(_host_bytes(checked, resources, hardware, source) for checked in largest)
    # Slurm kills a job that passes its request, so the estimate gets a wide margin.
    per_rank = 2 * per_rank + on_gpus * _CUDA_HOST_BYTES
    wanted = resources.memory_gb or math.ceil(per_rank * resources.devices_per_run / resources.nodes / 2**30)
    # Only for the memory column of `--dry-run`.
    typical = dataclasses.replace(hardware, gpu_memory=_TYPICAL_GPU_BYTES)
    threads = resources.threads or (4 if on_gpus else 1)
    allocation = Allocation(resources, typical, [], threads, job_memory=int(wanted * 2**30))
    placements = tuple(allocation.runtime(checked.spec, checked.cost) for checked in largest)
    return dataclasses.replace(allocation, job_placements=placements)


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
    if spec.learning.has_network and spec.train.batch_size < resources.devices_per_run:
        raise InputError(
            f"{place}: train.batch_size: is below `--devices-per-run`. Give each device a sample."
        )
    total = cost.memory(micro_batch(spec, cost, resources, hardware))
    host = cost.host_bytes if hardware.device == "cuda" else total
    stack = stack_size(spec, cost, resources, hardware)
    total, host = (PROCESS_BYTES + stack * (size - PROCESS_BYTES) for size in (total, host))
    flag = "`--stack`" if stack > 1 else "`--micro-batch`"
    if host > hardware.memory:
        raise InputError(
            f"{place}: needs about {gigabytes(host)} of memory, and there is {gigabytes(hardware.memory)}. "
            f"Use a smaller `model`, lower the budgets or `sizes`, or lower {flag}."
        )
    if hardware.device == "cuda" and (total - host) * resources.runs_per_gpu > hardware.gpu_memory:
        raise InputError(
            f"{place}: needs about {gigabytes((total - host) * resources.runs_per_gpu)} on a GPU, which has "
            f"{gigabytes(hardware.gpu_memory)} free. Use a smaller `model`, "
            f"or lower {flag} or `--runs-per-gpu`."
        )
    return host
