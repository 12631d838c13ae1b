"""Compiling `kernels.cpp` for this processor, and its kernels as differentiable functions.

They take fp32 tensors on a CPU and check no shapes, so use them through `operators.py`.
"""

import ctypes
import hashlib
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

_SOURCE = Path(__file__).with_suffix(".cpp")
_FLAGS = ["-std=c++17", "-O3", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-fPIC"]
# Apple's compiler has no OpenMP threads.
_FLAGS += ["-fopenmp-simd" if sys.platform == "darwin" else "-fopenmp"]


class KernelError(Exception):
    """The kernels cannot be built or loaded. The message gives the cause and the fix."""


@cache
def library(processor: str = "native") -> ctypes.CDLL:
    """Compiled once for each source, compiler and set of instructions: a cluster's nodes may share a home.

    A file's name ends in its checksum, since a damaged library can load and then compute wrong numbers.
    """
    command = [*shlex.split(os.environ.get("CXX") or "c++"), *_FLAGS, f"-march={processor}"]
    macros = _run_compiler([*command, "-dM", "-E", "-x", "c++", os.devnull])
    key = _checksum(repr([command, sorted(macros.splitlines()), _SOURCE.read_bytes()]).encode())
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "complab"
    try:
        cached = next(filter(_is_intact, folder.glob(f"kernels-{key}-*.so")), None)
        return ctypes.CDLL(str(cached or _build(command, folder, key)))
    except OSError as error:
        raise KernelError(
            f"the kernel cache {folder} cannot be used ({error.strerror or error}). "
            "Set XDG_CACHE_HOME to another folder"
        ) from None


def _build(command: list[str], folder: Path, key: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        built = Path(scratch, "kernels.so")
        _run_compiler([*command, "-shared", str(_SOURCE), "-o", str(built)])
        path = folder / f"kernels-{key}-{_checksum(built.read_bytes())}.so"
        # Another worker may have loaded its own build by now, and on NFS a replaced file would crash it.
        if not _is_intact(path):
            built.replace(path)
    return path


def _is_intact(path: Path) -> bool:
    try:
        return path.stem.endswith(_checksum(path.read_bytes()))
    except OSError:
        return False


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _run_compiler(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise KernelError(
            f"{command[0]} cannot be run ({error.strerror}). Install a C++ compiler, or name one in CXX"
        ) from None
    if done.returncode:
        raise KernelError(f"{command[0]} ended with status {done.returncode}: {done.stderr[-200:]}")
    return done.stdout


_C_TYPES = {int: ctypes.c_int64, float: ctypes.c_float}


def call(name: str, *arguments: Any) -> None:
    """The first call fixes the kernel's signature: each argument is an int, a float, or an array or None."""
    kernel = getattr(library(), name)
    if not kernel.argtypes:
        kernel.argtypes = [_C_TYPES.get(type(value), ctypes.c_void_p) for value in arguments]
    kernel(*[value.data_ptr() if isinstance(value, Tensor) else value for value in arguments])


def listed(*lists: Sequence[Tensor]) -> tuple[Any, ...]:
    """Lists of like tensors as a kernel takes them: a count, the sizes, and each list's addresses."""
    array = ctypes.c_int64 * len(lists[0])
    sizes = array(*[tensor.numel() for tensor in lists[0]])
    return len(sizes), sizes, *(array(*[tensor.data_ptr() for tensor in own]) for own in lists)


class Linear(Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, residual: Tensor | None) -> Tensor:
        out = inputs.new_empty(inputs.shape[0], weight.shape[0])
        call("linear", *out.shape, weight.shape[1], inputs, weight, residual, out)
        context.save_for_backward(inputs, weight)
        return out

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        inputs, weight = context.saved_tensors
        gradients = torch.empty_like(inputs), torch.empty_like(weight)
        call("linear_backward", *outer.shape, weight.shape[1], inputs, weight, outer.contiguous(), *gradients)
        return *gradients, outer if context.needs_input_grad[2] else None


class RmsNorm(Function):
    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        scales, out = hidden.new_empty(hidden.shape[0]), torch.empty_like(hidden)
        call("rms_norm", *hidden.shape, epsilon, hidden, weight, scales, out)
        context.save_for_backward(hidden, weight, scales)
        return out

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        saved = context.saved_tensors
        gradients = torch.empty_like(saved[0]), torch.empty_like(saved[1])
        call("rms_norm_backward", *outer.shape, *saved, outer.contiguous(), *gradients)
        return *gradients, None


class Convolve(Function):
    @staticmethod
    def forward(
        context: Any, positions: Tensor, parents: Tensor | None, hidden: Tensor, taps: Tensor
    ) -> Tensor:
        out = torch.empty_like(hidden)
        call("convolve", *hidden.shape, taps.shape[0], positions, parents, hidden, taps, out)
        context.save_for_backward(positions, parents, hidden, taps)
        return out

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        *_, hidden, taps = saved = context.saved_tensors
        gradients = torch.empty_like(hidden), torch.empty_like(taps)
        call("convolve_backward", *hidden.shape, taps.shape[0], *saved, outer.contiguous(), *gradients)
        return None, None, *gradients


class SplitHeads(Function):
    @staticmethod
    def forward(
        context: Any, epsilon: float, projected: Tensor, *norms_and_angles: Tensor
    ) -> tuple[Tensor, ...]:
        tokens, size = projected.shape[0], norms_and_angles[-1].shape[-1]
        shape = tokens, projected.shape[1] // (3 * size), size
        scales, outs = projected.new_empty(tokens, 2, shape[1]), [projected.new_empty(shape) for _ in "qkv"]
        call("split_heads", *shape, epsilon, projected, *norms_and_angles, scales, *outs)
        context.save_for_backward(projected, *norms_and_angles, scales)
        return tuple(outs)

    @staticmethod
    def backward(context: Any, *outers: Tensor) -> tuple[Tensor | None, ...]:
        projected, query_norm, *_ = saved = context.saved_tensors
        shape, dense = outers[0].shape, [outer.contiguous() for outer in outers]
        of_projected, of_norms = torch.empty_like(projected), projected.new_empty(2, shape[-1])
        call("split_heads_backward", *shape, *saved, *dense, of_projected, of_norms)
        return None, of_projected, *((None, None) if query_norm is None else of_norms.unbind()), None, None


class Attend(Function):
    @staticmethod
    def forward(context: Any, positions: Tensor, needed: Tensor | None, *heads: Tensor) -> Tensor:
        call("attend", *heads[0].shape, positions, needed, *heads, out := torch.empty_like(heads[0]))
        context.save_for_backward(positions, needed, *heads)
        return out

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        outer = outer.contiguous()
        gradients = [torch.empty_like(outer) for _ in "qkv"]
        call("attend_backward", *outer.shape, *context.saved_tensors, outer, *gradients)
        return None, None, *gradients


class SwiGlu(Function):
    @staticmethod
    def forward(context: Any, gate_up: Tensor) -> Tensor:
        out = gate_up.new_empty(gate_up.shape[0], gate_up.shape[1] // 2)
        call("swiglu", *out.shape, gate_up, out)
        context.save_for_backward(gate_up)
        return out

    @staticmethod
    def backward(context: Any, outer: Tensor) -> Tensor:
        (gate_up,) = context.saved_tensors
        call(
            "swiglu_backward",
            *outer.shape,
            gate_up,
            outer.contiguous(),
            gradient := torch.empty_like(gate_up),
        )
        return gradient
