"""The cores, memory and GPUs that this process may use."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

import psutil

from complab.errors import InputError

_PROBE = """
import json, torch

def memory(gpu):
    try:
        return torch.cuda.mem_get_info(gpu)
    except RuntimeError as error:
        return str(error).strip().partition("\\n")[0]

gpus = [memory(gpu) for gpu in range(torch.cuda.device_count())]
print(json.dumps({"cuda": gpus, "mps": torch.backends.mps.is_available()}))
"""
_PROBE_SECONDS = 300
"""Importing torch from a cold network file system can take minutes."""
_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_BUSY_BELOW = 0.75
"""A GPU is busy if less than this share of its memory is free, unless the others have little more."""


@dataclass(frozen=True)
class Hardware:
    device: Literal["cpu", "cuda", "mps"]
    cores: int
    memory: int
    gpus: tuple[str, ...] = ()
    """The GPUs as CUDA_VISIBLE_DEVICES names them: numbers or UUIDs."""
    gpu_memory: int = 0
    """The bytes that are free on the fullest of them."""
    skipped: tuple[str, ...] = ()
    """Each further GPU, and why it is not used."""
    reserved: int = 0
    """Host memory that ensembles leave to the workers on the cores."""

    @property
    def skipping(self) -> str:
        """The skipped GPUs, as the end of a sentence."""
        return f" (skipping {'; '.join(self.skipped)})" if self.skipped else ""


def find_hardware(device: str) -> Hardware:
    cores, memory = _cores(), _memory()
    gpus, mps = _accelerators() if device != "cpu" else ([], False)
    if gpus and device in ("auto", "cuda"):
        free, skipped = _usable(gpus)
        return Hardware("cuda", cores, memory, tuple(free), min(free.values()), skipped)
    if mps and device in ("auto", "mps"):
        return Hardware("mps", cores, memory)
    if device not in ("auto", "cpu"):
        raise InputError(
            f"--device {device}: torch finds no such device here. Use `--device cpu`, or leave it out."
        )
    return Hardware("cpu", cores, memory)


def _usable(gpus: Sequence[Sequence[int] | str]) -> tuple[dict[str, int], tuple[str, ...]]:
    """The free bytes of each GPU that is neither busy nor broken, and why the others are skipped."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES", "").replace(",", " ").split() or map(str, range(len(gpus)))
    most = max((gpu[0] for gpu in gpus if not isinstance(gpu, str)), default=0)
    free, skipped = {}, []
    for name, gpu in zip(names, gpus, strict=False):
        if isinstance(gpu, str):
            skipped.append(f"GPU {name}, which fails with `{gpu}`")
        elif gpu[0] < _BUSY_BELOW * min(gpu[1], most):
            skipped.append(f"GPU {name}, which is busy with {gigabytes(gpu[0])} of {gigabytes(gpu[1])} free")
        else:
            free[name] = gpu[0]
    if not free:
        raise InputError(f"torch finds only {'; '.join(skipped)}. Repair that, or use `--device cpu`.")
    return free, tuple(skipped)


@cache
def _accelerators() -> tuple[list[Sequence[int] | str], bool]:
    """Each CUDA device's free and total bytes, or its error, and whether MPS exists.

    A child process asks, so that the sweep holds no GPU.
    """
    signs = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
    if (
        sys.platform == "linux"
        and not shutil.which("nvidia-smi")
        and not any(Path(sign).exists() for sign in signs)
    ):
        return [], False
    command = [sys.executable, "-P", "-c", _PROBE]
    try:
        probe = subprocess.run(command, capture_output=True, check=True, timeout=_PROBE_SECONDS)
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        said = (error.stderr or b"").decode(errors="replace").strip().splitlines() or ["no message"]
        reason = said[-1] if isinstance(error, subprocess.CalledProcessError) else "it hangs"
        raise InputError(
            f"torch failed while looking for a GPU ({reason}). Repair it, or use `--device cpu`."
        ) from None
    found = json.loads(probe.stdout.splitlines()[-1])
    return found["cuda"], found["mps"]


def _cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = _cgroup_limits("", "cpu.max") + _cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return max(1, min([cores, *(quota // period for quota, period in quotas)]))


def _memory() -> int:
    limits = _cgroup_limits("", "memory.max") + _cgroup_limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def _cgroup_limits(controller: str, *files: str) -> list[list[int]]:
    """The numbers in `files`, of this process's cgroup and of each above it that sets this limit.

    `controller` is empty for cgroup v2. Slurm sets its limits on a job, a few levels above its processes.
    """
    limits = []
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents) if controller in controllers.split(",") else ():
            with contextlib.suppress(OSError):  # a container sees only its own part of the tree
                words = " ".join((_CGROUPS / controller / group / file).read_text() for file in files).split()
                if all(map(str.isdigit, words)):  # no limit is "max" or -1
                    limits.append([int(word) for word in words])
    return limits


def gigabytes(size: float) -> str:
    return f"{size / 2**30:,.1f} GB"
