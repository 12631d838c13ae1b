"""The flags that say where a sweep runs, and the hardware that they find."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Literal, Self

import psutil
from pydantic import AfterValidator, Field, model_validator

from complab.errors import InputError, excerpt
from complab.inputs.fields import Count, Real, Settings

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
"""Each takes the place of `--mem`: Slurm accepts only one of the three."""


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
    """As CUDA_VISIBLE_DEVICES names them: numbers or UUIDs."""
    gpu_memory: int = 0
    """What is free on the fullest of them."""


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
    """Asked of a child process, so that the sweep itself neither loads torch nor holds a GPU."""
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
