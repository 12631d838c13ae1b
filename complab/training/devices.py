"""Devices, number formats and ranks."""

import contextlib
import os
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed, nn

from complab.config.runtime import Runtime
from complab.data.batches import SampleIds


def claim_device(runtime: Runtime) -> torch.device:
    """Set torch up for a run. Other ranks wait here for the first, so that all read one checkpoint."""
    torch.set_num_threads(runtime.threads)
    # The tiny gradients of a fitted model would slow a CPU severalfold.
    torch.set_flush_denormal(True)
    # cuDNN plans its attention afresh for each shape, and nearly every batch has another.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if runtime.processes > 1:
        if runtime.device == "cuda":
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        distributed.init_process_group("nccl" if runtime.device == "cuda" else "gloo")
    return torch.empty(0, device=runtime.device).device


def cuda_is_broken() -> bool:
    """Whether this process has lost its GPU. After an error such as an illegal access, every call fails."""
    try:
        torch.cuda.synchronize()
    except Exception:  # torch raises several kinds, depending on how far CUDA got
        return True
    return False


def on_device(values: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(values)
    # A copy from pinned memory lets the host run ahead of the GPU.
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def hardware_name(device: str) -> str:
    return torch.cuda.get_device_name() if device == "cuda" else device


def processor_name() -> str | None:
    return torch.cpu.get_capabilities().get("cpu_name") if hasattr(torch.cpu, "get_capabilities") else None


def resolve_precision(setting: str, device: str, model: nn.Module | None = None) -> str:
    if setting != "auto":
        return setting
    if model is not None and any(isinstance(module, nn.RNNBase) for module in model.modules()):
        return "fp32"  # autocast may run cuDNN's recurrent layers in fp16, where small gradients vanish
    return "bf16" if device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"


def autocast(device: torch.device, precision: str) -> contextlib.AbstractContextManager[Any]:
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16")


def our_share(samples: SampleIds) -> SampleIds:
    """This rank's samples. Nothing is padded, so with few samples a rank may have none."""
    if not distributed.is_initialized():
        return samples
    return samples[distributed.get_rank() :: distributed.get_world_size()]


def share_buffers(model: nn.Module) -> None:
    """Give every rank the first one's running statistics, which are the ones that are saved."""
    for buffer in model.buffers() if distributed.is_initialized() else ():
        distributed.broadcast(buffer, 0)


def summed_over_ranks(values: NDArray[np.float64], device: torch.device) -> NDArray[np.float64]:
    if not distributed.is_initialized():
        return values
    total = torch.from_numpy(values).to(device)
    distributed.all_reduce(total)
    return total.cpu().numpy()
