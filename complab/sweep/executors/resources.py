"""The flags that say where a sweep runs, the hardware that they find, and how it is shared among runs."""

import dataclasses
import json
import math
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self

import psutil
from pydantic import AfterValidator, Field, model_validator

from complab.config.run import RunSpec
from complab.config.runtime import Runtime
from complab.errors import InputError, excerpt
from complab.inputs.fields import Count, Real, Settings
from complab.sweep.checks import LargestRun
from complab.sweep.cost import PROCESS_BYTES, Cost

_PROBE = """
import json, torch
sizes = [torch.cuda.mem_get_info(i)[0] for i in range(torch.cuda.device_count())]
print(json.dumps({"cuda": sizes, "mps": torch.backends.mps.is_available()}))
"""
_SLURM_FLAGS = ("partition", "account", "time_minutes", "memory_gb", "nodes", "sbatch", "detach")
_OUR_SBATCH_OPTIONS = (
    *("account", "array", "clusters", "cpus-per-gpu", "cpus-per-task", "dependency", "error", "job-name"),
    *("mem", "no-requeue", "nodes", "ntasks", "ntasks-per-node", "output", "partition", "quiet", "signal"),
    *("test-only", "time", "wait", "wrap"),
)
MEMORY_OPTIONS = ("mem-per-cpu", "mem-per-gpu")
"""Each of these takes the place of `--mem`: Slurm accepts only one of the three."""
_USABLE = 0.85
_WIDTH_PER_THREAD = 64
"""The operations of a narrower model are too small to share between threads."""
_CUDA_HOST_BYTES = 6 * 2**30
"""CUDA's libraries, and the compiler's helper processes."""
_TYPICAL_GPU_BYTES = 40 * 2**30
_CPU_ACTIVATION_BYTES = 2**29
"""A small model gains nothing from more. It is fixed, so that a run rounds alike whatever the memory."""
_SMALL_RUN_BYTES = 2**29
"""A run whose whole step takes less leaves a GPU mostly idle, so it joins an ensemble by default."""
_LARGEST_ENSEMBLE = 64


def _one_line(text: str) -> str:
    # No quoting keeps a line break inside an #SBATCH comment: what follows it would run as a command.
    if not text or not text.isprintable():
        raise ValueError(f"{excerpt(text)} is not one line of text. Remove the control characters")
    return text


def _sbatch_option(text: str) -> str:
    option = text.removeprefix("--")
    key = option.partition("=")[0]
    if not re.fullmatch(r"[a-z][a-z-]*", key):
        raise ValueError(f"{excerpt(text)} is not an sbatch option. Write one like `constraint=a100`")
    if key in _OUR_SBATCH_OPTIONS:
        raise ValueError(f"complab decides `{key}`. See `complab run --help` for the flags that it has")
    return option


def _wandb_name(text: str) -> str:
    # Offline, the client would accept it and the sync would fail.
    if set(text) & set("/\\#?%:"):
        raise ValueError(f"{excerpt(text)} is not a W&B name. Leave out / \\ # ? % and :")
    return text


Text = Annotated[str, AfterValidator(_one_line)]
WandbName = Annotated[Text, AfterValidator(_wandb_name)]


class Resources(Settings):
    """The flags of `complab run`, whose `--help` describes each."""

    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    workers: Annotated[Count, Field(le=1024)] | None = None
    threads: Annotated[Count, Field(le=1024)] | None = None
    runs_per_gpu: Annotated[Count, Field(le=64)] = 1
    stack: Annotated[Count, Field(le=1024)] | None = None
    devices_per_run: Annotated[Count, Field(le=1024)] = 1
    micro_batch: Count | None = None
    compile: Literal["auto", "on", "off"] = "auto"
    checkpoint_seconds: Annotated[Real, Field(ge=0)] = 60.0
    hang_minutes: Annotated[Real, Field(gt=0)] = 30.0

    executor: Literal["local", "slurm"] = "local"
    partition: Text | None = None
    account: Text | None = None
    time_minutes: Annotated[Count, Field(ge=5, le=525_600)] = 240
    memory_gb: Annotated[Real, Field(ge=0.1, le=100_000)] | None = None
    nodes: Annotated[Count, Field(le=1024)] = 1
    sbatch: tuple[Annotated[Text, AfterValidator(_sbatch_option)], ...] = ()
    detach: bool = False

    wandb: Literal["off", "offline", "online"] = "off"
    wandb_project: WandbName = "complab"
    wandb_entity: WandbName | None = None

    @property
    def sbatch_options(self) -> dict[str, str]:
        """`--sbatch` by name. An option without a value has an empty one."""
        return {key: value for key, _, value in (option.partition("=") for option in self.sbatch)}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        def refuse(names: tuple[str, ...], why: str) -> None:
            for name in names:
                if getattr(self, name) != Resources.model_fields[name].default:
                    raise ValueError(f"`--{name.replace('_', '-')}` {why}")

        if self.executor == "local":
            # Ignoring them would train on the login node.
            refuse(_SLURM_FLAGS, "is for a cluster. Add `--executor slurm`")
        else:
            refuse(("runs_per_gpu",), "is for one node: a Slurm job has one worker. Use `--stack`")
            if self.device == "mps":
                raise ValueError("Slurm jobs run on `--device cuda` or `cpu`")
            if sum(key in self.sbatch_options for key in MEMORY_OPTIONS) + bool(self.memory_gb) > 1:
                raise ValueError(
                    "Slurm takes one of `--memory-gb`, `--sbatch mem-per-cpu` and `--sbatch mem-per-gpu`"
                )
        if (self.stack or 1) > 1:
            refuse(
                ("devices_per_run", "micro_batch"),
                "splits a batch, which `--stack` keeps whole. Use only one",
            )
        if self.wandb == "off":
            refuse(("wandb_project", "wandb_entity"), "needs `--wandb online` or `--wandb offline`")
        if self.devices_per_run % self.nodes:
            raise ValueError("`--devices-per-run` counts over all nodes. Make it a multiple of `--nodes`")
        return self


@dataclass(frozen=True)
class Hardware:
    device: Literal["cpu", "cuda", "mps"]
    cores: int
    memory: int
    gpus: tuple[str, ...] = ()
    """The GPUs as CUDA_VISIBLE_DEVICES names them: numbers or UUIDs."""
    gpu_memory: int = 0
    """The bytes that are free on the fullest GPU."""


def find_hardware(device: str) -> Hardware:
    cores, memory = _cores(), _memory()
    sizes, mps = _accelerators() if device != "cpu" else ([], False)
    if sizes and device in ("auto", "cuda"):
        inherited = [
            name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name.strip()
        ]
        gpus = inherited[: len(sizes)] or [str(number) for number in range(len(sizes))]
        return Hardware("cuda", cores, memory, tuple(gpus), min(sizes))
    if mps and device in ("auto", "mps"):
        return Hardware("mps", cores, memory)
    if device not in ("auto", "cpu"):
        raise InputError(
            f"--device {device}: torch finds no such device here. Use `--device cpu`, or leave it out."
        )
    return Hardware("cpu", cores, memory)


@cache
def _accelerators() -> tuple[list[int], bool]:
    """Each CUDA device's free bytes, and whether MPS exists. A child asks, so the sweep holds no GPU."""
    signs = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
    if (
        sys.platform == "linux"
        and not shutil.which("nvidia-smi")
        and not any(Path(sign).exists() for sign in signs)
    ):
        return [], False
    probe = subprocess.run([sys.executable, "-P", "-c", _PROBE], capture_output=True, text=True, check=False)
    if probe.returncode:
        reason = (probe.stderr.strip().splitlines() or ["no message"])[-1]
        raise InputError(
            f"torch failed while looking for a GPU ({reason}). Repair it, or use `--device cpu`."
        )
    found = json.loads(probe.stdout.splitlines()[-1])
    return found["cuda"], found["mps"]


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _container_limit("cpu.max")
    return max(1, min(cores, quota[0] // quota[1])) if len(quota) == 2 else cores


def _memory() -> int:
    return min([psutil.virtual_memory().total, *_container_limit("memory.max")])


def _container_limit(name: str) -> list[int]:
    try:
        return [int(word) for word in Path("/sys/fs/cgroup", name).read_text().split()]
    except (OSError, ValueError):  # no such limit, or "max"
        return []


@dataclass(frozen=True)
class Allocation:
    """How a sweep shares out the hardware: how many runs at once, on which devices and threads."""

    resources: Resources
    hardware: Hardware
    slots: list[tuple[str, ...]]
    """The GPUs of each run that can be in flight. Empty tuples where there are none."""
    threads: int
    ensemble_size: int = 1
    """The most runs that a worker holds."""
    job_memory: int = 0
    """Bytes that a Slurm job asks for on each node."""
    job_runtimes: tuple[Runtime, ...] = ()
    """The runtime of each curve and first stage of a Slurm sweep."""

    @property
    def summary(self) -> str:
        if self.resources.executor == "local":
            ensembles = f" x {self.ensemble_size}" if self.ensemble_size > 1 else ""
            return f"{len(self.slots)}{ensembles} at a time on {self.hardware.device}"
        jobs = dict.fromkeys(map(self._job_summary, self.job_runtimes))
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
        """The CPUs that a Slurm job asks for on each node. Beside a GPU, they also compile and feed it."""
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
            stack=ensemble_size(spec, cost, self.resources, self.hardware),
            compile=self.resources.compile,
            checkpoint_seconds=self.resources.checkpoint_seconds,
        )


def gigabytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GB"


def ensemble_size(spec: RunSpec, cost: Cost, resources: Resources, hardware: Hardware) -> int:
    """How many runs like this one a worker holds."""
    if not spec.ensemble_key:
        return 1
    if resources.stack:
        return resources.stack
    # An ensemble steps on a copy of its runs' weights and moments.
    on_gpu = 2 * cost.model_bytes + spec.train.batch_size * cost.sample_bytes
    is_split = resources.micro_batch or resources.devices_per_run > 1
    if hardware.device != "cuda" or is_split or on_gpu > _SMALL_RUN_BYTES:
        return 1
    workers = max(1, len(hardware.gpus)) * resources.runs_per_gpu
    gpu_room = _USABLE * hardware.gpu_memory / resources.runs_per_gpu / on_gpu
    host_room = (_USABLE * hardware.memory / workers - PROCESS_BYTES) / (cost.host_bytes - PROCESS_BYTES)
    return max(1, int(min(gpu_room, host_room, _LARGEST_ENSEMBLE)))


def micro_batch(spec: RunSpec, cost: Cost, resources: Resources, hardware: Hardware) -> int:
    """The most samples of a run that one forward pass takes on one device."""
    if ensemble_size(spec, cost, resources, hardware) > 1:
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
    largest: Sequence[LargestRun], runs: int, resources: Resources, hardware: Hardware, source: str
) -> Allocation:
    """Share out this machine among up to `runs` runs at a time, or refuse if they cannot fit."""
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
    size = max(ensemble_size(checked.spec, checked.cost, resources, hardware) for checked in largest)
    return Allocation(resources, hardware, slots, threads, size)


def allocate_cluster(largest: Sequence[LargestRun], resources: Resources, source: str) -> Allocation:
    """Size the Slurm jobs. The login node says nothing of the others, so a job picks its own micro-batch."""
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
    runtimes = tuple(allocation.runtime(checked.spec, checked.cost) for checked in largest)
    return dataclasses.replace(allocation, job_runtimes=runtimes)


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


def _host_bytes(checked: LargestRun, resources: Resources, hardware: Hardware, source: str) -> int:
    """The host memory that one process of a run needs. Refuses a run that fits no host or no GPU."""
    spec, cost = checked.spec, checked.cost
    place = f"{source} (task {spec.sources[0].task} at budget {spec.budget:,})"
    if spec.learning.has_network and spec.train.batch_size < resources.devices_per_run:
        raise InputError(
            f"{place}: train.batch_size: is below `--devices-per-run`. Give each device a sample."
        )
    total = cost.memory(micro_batch(spec, cost, resources, hardware))
    host = cost.host_bytes if hardware.device == "cuda" else total
    runs = ensemble_size(spec, cost, resources, hardware)
    total, host = (PROCESS_BYTES + runs * (size - PROCESS_BYTES) for size in (total, host))
    flag = "`--stack`" if runs > 1 else "`--micro-batch`"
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
