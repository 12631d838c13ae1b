"""How a sweep shares out the hardware: which device trains a run, and in what ensemble or micro-batches."""

import dataclasses
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from complab.config.arms import Curve
from complab.config.run import RunSpec
from complab.config.runtime import Runtime
from complab.errors import InputError
from complab.sweep.checks import LargestRun
from complab.sweep.cost import PROCESS_BYTES, Cost, core_seconds, gpu_speedup
from complab.sweep.executors.hardware import Hardware, find_hardware, gigabytes
from complab.sweep.executors.resources import MEMORY_OPTIONS, Resources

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
_LARGEST_CUDA_BATCH = 65_535
"""CUDA's attention kernels take no more samples, and `vmap` gives them those of a whole ensemble."""
_MPS_MARGIN = 4
"""MPS has never been timed, so it takes a run only if it should outrun the cores by this factor."""
_WORTH_A_GPU_SECONDS = 120
"""Finding the GPUs and starting on them takes a part of this, and most runs end before their step limit."""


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
    second: "Allocation | None" = None
    """The workers on the other kind of device, if a sweep on one node uses both its GPUs and its cores."""

    @property
    def pools(self) -> list["Allocation"]:
        """The workers on each kind of device, GPUs first."""
        return sorted(filter(None, [self, self.second]), key=lambda pool: pool.hardware.device == "cpu")

    @property
    def summary(self) -> str:
        if self.resources.executor == "local":
            return " and ".join(pool._pool_summary for pool in self.pools)
        jobs = dict.fromkeys(map(self._job_summary, self.job_runtimes))
        cap = f", {self.resources.workers} at a time" if self.resources.workers else ""
        return f"Slurm jobs of {', or of '.join(jobs)}{cap}"

    @property
    def _pool_summary(self) -> str:
        ensembles = f" x {self.ensemble_size}" if self.ensemble_size > 1 else ""
        return f"{len(self.slots)}{ensembles} at a time on {self.hardware.device}{self.hardware.skipping}"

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
        """A run's runtime on this allocation's own workers, or else on the second kind."""
        return max(self.runtimes(spec, cost), key=lambda runtime: runtime.device == self.hardware.device)

    def runtimes(self, spec: RunSpec, cost: Cost) -> list[Runtime]:
        """A run's runtime on each kind of device that may train it."""
        if not self.second:
            return [self._runtime(spec, cost)]
        devices = _devices_for(spec, cost, self.pools[0].resources, self.pools[0].hardware)
        return [pool._runtime(spec, cost) for pool in self.pools if pool.hardware.device in devices]

    def _runtime(self, spec: RunSpec, cost: Cost) -> Runtime:
        if not spec.learning.has_network:
            # With a micro-batch of 1, a lack of memory is not retried with a smaller one.
            return Runtime(micro_batch=1, compile=self.resources.compile)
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


def hardware_for(largest: Mapping[Curve, LargestRun], resources: Resources) -> Hardware:
    """This machine. `auto` does not look for GPUs that could not save the time which that takes."""
    host = find_hardware("cpu")
    networks = {curve: run for curve, run in largest.items() if run.spec.learning.has_network}
    has_stages = any(run.spec.start_from for run in largest.values())
    if (
        resources.device != "auto"
        or has_stages
        or any(
            _asks_for_gpus(run.spec, resources) or curve.search or curve.candidates
            for curve, run in networks.items()
        )
    ):
        return find_hardware(resources.device)
    total = longest = longest_at_best = 0.0
    for curve, run in networks.items():
        seconds = core_seconds(run.spec, run.cost)
        total += seconds * len(curve.budgets) * len(curve.seeds)
        longest = max(longest, seconds)
        longest_at_best = max(longest_at_best, seconds / max(1, gpu_speedup(run.spec, run.cost)))
    saving = max(total / host.cores, longest) - longest_at_best
    return find_hardware("auto") if saving > _WORTH_A_GPU_SECONDS else host


def _asks_for_gpus(spec: RunSpec, resources: Resources) -> bool:
    """Whether a flag or a setting would make no sense on the GPUs and the cores at once."""
    has_flag = resources.workers or resources.stack or resources.devices_per_run > 1
    return bool(has_flag) or spec.train.precision == "bf16"


def _devices_for(spec: RunSpec, cost: Cost, resources: Resources, hardware: Hardware) -> set[str]:
    """The kinds of device that may train a run. `auto` leaves the cores out only where they add little."""
    if not spec.learning.has_network or hardware.device == "cpu":
        return {"cpu"}
    if resources.device != "auto":
        return {hardware.device}
    if hardware.device == "mps":
        return {"mps" if gpu_speedup(spec, cost) >= _MPS_MARGIN * hardware.cores else "cpu"}
    outruns_cores = gpu_speedup(spec, cost) * len(hardware.gpus) >= hardware.cores
    return {"cuda"} if outruns_cores or _asks_for_gpus(spec, resources) else {"cuda", "cpu"}


def ensemble_size(spec: RunSpec, cost: Cost, resources: Resources, hardware: Hardware) -> int:
    """How many runs like this one a worker holds."""
    if not spec.ensemble_key:
        return 1
    fitting = max(1, _LARGEST_CUDA_BATCH // spec.train.batch_size)
    if resources.stack:
        return min(resources.stack, fitting) if hardware.device == "cuda" else resources.stack
    # An ensemble steps on a copy of its runs' weights and moments.
    on_gpu = 2 * cost.model_bytes + spec.train.batch_size * cost.sample_bytes
    is_split = resources.micro_batch or resources.devices_per_run > 1
    if hardware.device != "cuda" or is_split or on_gpu > _SMALL_RUN_BYTES:
        return 1
    workers = max(1, len(hardware.gpus)) * resources.runs_per_gpu
    gpu_room = _USABLE * hardware.gpu_memory / resources.runs_per_gpu / on_gpu
    host_memory = (_USABLE * hardware.memory - hardware.reserved) / workers
    host_room = (host_memory - PROCESS_BYTES) / (cost.host_bytes - PROCESS_BYTES)
    return max(1, int(min(gpu_room, host_room, fitting, _LARGEST_ENSEMBLE)))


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
        room = min(room, _LARGEST_CUDA_BATCH * cost.sample_bytes)
    elif hardware.device == "mps":
        room = hardware.memory / 4
    passes = math.ceil(per_device / max(1, room // cost.sample_bytes))
    return math.ceil(per_device / passes)


def allocate(
    largest: Sequence[LargestRun], runs: int, resources: Resources, hardware: Hardware, source: str
) -> Allocation:
    """Share out this machine among up to `runs` runs at a time, or refuse if they cannot fit."""
    devices = [(own, _devices_for(own.spec, own.cost, resources, hardware)) for own in largest]
    on_cores = [own for own, kinds in devices if "cpu" in kinds]
    on_gpus = [own for own, kinds in devices if kinds != {"cpu"}]
    if not on_cores:
        return _pool(on_gpus, runs, resources, hardware, source)[0]
    host, for_cores = Hardware("cpu", hardware.cores, hardware.memory), resources
    if hardware.device == "cuda":
        for_cores = resources.model_copy(update={"devices_per_run": 1, "stack": None})
    cores, per_core = _pool(on_cores, runs, for_cores, host, source)
    if not on_gpus:
        return cores
    # Where memory is short, each GPU's worker comes first, then the cores', and then larger ensembles.
    hardware = dataclasses.replace(hardware, reserved=len(cores.slots) * per_core)
    gpus, per_gpu = _pool(on_gpus, runs, resources, hardware, source)
    fitting = max(1, int((_USABLE * hardware.memory - len(gpus.slots) * per_gpu) // per_core))
    cores = dataclasses.replace(cores, slots=cores.slots[:fitting])
    # `--dry-run` times the first kind of worker, so that is the one which holds more of the runs.
    if len(on_cores) == len(largest) and len(cores.slots) >= min(runs, len(gpus.slots) * gpus.ensemble_size):
        return dataclasses.replace(cores, second=gpus)
    return dataclasses.replace(gpus, second=cores)


def _pool(
    largest: Sequence[LargestRun], runs: int, resources: Resources, hardware: Hardware, source: str
) -> tuple[Allocation, int]:
    """The workers on one kind of device, and the host memory that each slot needs."""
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
    size = max(ensemble_size(checked.spec, checked.cost, resources, hardware) for checked in largest)
    # A search may fill further ensembles with speculative runs. A worker starts only when it gets a run.
    slots = slots if size > 1 and hardware.device == "cuda" else slots[: max(runs, 1)]
    if len(slots) * per_run > hardware.memory:
        raise InputError(
            f"{source}: {len(slots) * ranks} processes need about {gigabytes(len(slots) * per_run)} of "
            f"memory, and there is {gigabytes(hardware.memory)}. Lower `--workers` or `--devices-per-run`."
        )
    threads = resources.threads or max(1, hardware.cores // (len(slots) * ranks))
    return Allocation(resources, hardware, slots, threads, size), per_run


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
        found = f"the {len(hardware.gpus) or 1} here{hardware.skipping}"
        raise InputError(f"--devices-per-run: {ranks} is more than {found}. Lower it.")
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
