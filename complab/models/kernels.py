"""Compiling `kernels.cpp` for this processor, and its kernels as differentiable operators.

C++ would read past a tensor of the wrong shape or dtype, so each operator checks what it is given.
"""

import ctypes
import hashlib
import math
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
from torch.autograd.function import Function, FunctionCtx

_SOURCE = Path(__file__).with_suffix(".cpp")
_FLAGS = ["-std=c++17", "-O3", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-fPIC"]
# Apple's compiler has no OpenMP threads.
_FLAGS += ["-fopenmp-simd" if sys.platform == "darwin" else "-fopenmp"]

OWN_PRODUCTS = sys.platform != "darwin"
"""Whether to use the kernels' matrix products. On a Mac, torch's use hardware that the kernels cannot."""


class KernelError(Exception):
    """The kernels cannot be built or loaded. The message gives the cause and the fix."""


@cache
def library(processor: str = "native") -> ctypes.CDLL:
    """The kernels, compiled once for each source, compiler and instruction set: nodes may share a home.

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
    """Run a kernel, unchecked. The first call fixes its signature: ints, floats, and arrays or None."""
    kernel = getattr(library(), name)
    if not kernel.argtypes:
        kernel.argtypes = [_C_TYPES.get(type(value), ctypes.c_void_p) for value in arguments]
    kernel(*[value.data_ptr() if isinstance(value, Tensor) else value for value in arguments])


def listed(*lists: Sequence[Tensor]) -> tuple[Any, ...]:
    """Lists of like tensors as a kernel takes them: a count, the sizes, and each list's addresses."""
    sizes, array = [tensor.numel() for tensor in lists[0]], ctypes.c_int64 * len(lists[0])
    for tensors in lists:
        if [t.numel() for t in tensors if t.dtype is torch.float32 and t.is_cpu] != sizes:
            raise ValueError("A kernel needs lists of float32 tensors on the CPU, with matching sizes.")
    return len(sizes), array(*sizes), *(array(*[tensor.data_ptr() for tensor in own]) for own in lists)


def is_fp32_on_cpu(tensor: Tensor) -> bool:
    return tensor.dtype is torch.float32 and tensor.is_cpu


def _checked(tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype = torch.float32) -> Tensor:
    """`tensor`, made contiguous."""
    if tensor.shape != shape or tensor.dtype is not dtype or not tensor.is_cpu:
        raise ValueError(
            f"A kernel needs a {dtype} tensor of shape {tuple(shape)} on the CPU, and was given a "
            f"{tensor.dtype} one of shape {tuple(tensor.shape)} on {tensor.device}."
        )
    return tensor.contiguous()


def _dense(grad_output: Tensor) -> Tensor:
    """An output's gradient, made contiguous. Autograd has checked its shape and dtype."""
    if torch.is_grad_enabled():
        raise RuntimeError("complab's kernels have no second derivative. Run with `--compile off`.")
    return grad_output.contiguous()


class _Operator(Function):
    @classmethod
    def run(cls, *arguments: Any) -> Any:
        """`apply`, without the Python overhead that only `torch.func` or a backward pass has use for."""
        if torch.is_grad_enabled():
            return super(Function, cls).apply(*arguments)  # type: ignore[misc]
        return cls.forward(FunctionCtx(), *arguments)


class Linear(_Operator):
    """(..., inputs) times the transpose of (outputs, inputs)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        *leading, inputs = shape = x.shape
        outputs = weight.shape[0]
        x, weight = _checked(x, shape), _checked(weight, (outputs, inputs))
        ctx.sizes = math.prod(leading), outputs, inputs
        call("linear", *ctx.sizes, x, weight, out := x.new_empty((*leading, outputs)))
        ctx.save_for_backward(x, weight)
        return out

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad_x, grad_weight = torch.empty_like(x), torch.empty_like(weight)
        call("linear_backward", *ctx.sizes, x, weight, _dense(grad_output), grad_x, grad_weight)
        return grad_x, grad_weight


class RmsNorm(_Operator):
    """RMSNorm of (..., width)."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        *leading, width = shape = x.shape
        x, weight, rows = _checked(x, shape), _checked(weight, (width,)), math.prod(leading)
        scales, out = x.new_empty(rows), torch.empty_like(x)
        call("rms_norm", rows, width, float(epsilon), x, weight, scales, out)
        ctx.sizes = math.prod(leading[:1]), math.prod(leading[1:]), width
        ctx.save_for_backward(x, weight, scales)
        return out

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, scales = ctx.saved_tensors
        grad_x, grad_weight = torch.empty_like(x), torch.empty_like(weight)
        call("rms_norm_backward", *ctx.sizes, x, weight, scales, _dense(grad_output), grad_x, grad_weight)
        return grad_x, grad_weight, None


class SwiGlu(_Operator):
    """(..., 2 x size) to the SiLU of its first half times its second half."""

    @staticmethod
    def forward(ctx: Any, gate_up: Tensor) -> Tensor:
        *leading, both = gate_up.shape
        gate_up = _checked(gate_up, (*leading, both // 2 * 2))
        ctx.sizes = math.prod(leading), both // 2
        call("swiglu", *ctx.sizes, gate_up, out := gate_up.new_empty((*leading, both // 2)))
        ctx.save_for_backward(gate_up)
        return out

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> Tensor:
        (gate_up,) = ctx.saved_tensors
        grad_gate_up = torch.empty_like(gate_up)
        call("swiglu_backward", *ctx.sizes, gate_up, _dense(grad_output), grad_gate_up)
        return grad_gate_up


class Mlp(_Operator):
    """`Linear`, `SwiGlu` and `Linear` as one node of the graph. It gives the same bits in less time."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        (*leading, width), size = x.shape, down.shape[-1]
        x, tokens = _checked(x, x.shape), math.prod(leading)
        gate_up, down = _checked(gate_up, (2 * size, width)), _checked(down, (width, size))
        call("linear", tokens, 2 * size, width, x, gate_up, projected := x.new_empty(tokens, 2 * size))
        call("swiglu", tokens, size, projected, gated := x.new_empty(tokens, size))
        call("linear", tokens, width, size, gated, down, out := torch.empty_like(x))
        ctx.sizes = tokens, width, size
        ctx.save_for_backward(x, gate_up, projected, gated, down)
        return out

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, gate_up, projected, gated, down = saved = ctx.saved_tensors
        grad_x, grad_gate_up, grad_projected, grad_gated, grad_down = map(torch.empty_like, saved)
        tokens, width, size = ctx.sizes
        call("linear_backward", tokens, width, size, gated, down, _dense(grad_output), grad_gated, grad_down)
        call("swiglu_backward", tokens, size, projected, grad_gated, grad_projected)
        call("linear_backward", tokens, 2 * size, width, x, gate_up, grad_projected, grad_x, grad_gate_up)
        return grad_x, grad_gate_up, grad_down


class Convolve(_Operator):
    """`llama.Convolution` on (..., width). `parents` has each token's predecessor, in a tree."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, taps: Tensor, positions: Tensor, parents: Tensor | None) -> Tensor:
        leading, (reach, width) = positions.shape, taps.shape
        x, taps = _checked(x, (*leading, width)), _checked(taps, (max(reach, 1), width))
        positions = _checked(positions, leading, torch.int64)
        parents = None if parents is None else _checked(parents, leading, torch.int64)
        ctx.sizes = leading.numel(), width, reach
        call("convolve", *ctx.sizes, positions, parents, x, taps, out := torch.empty_like(x))
        ctx.save_for_backward(positions, parents, x, taps)
        return out

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        *_, x, taps = saved = ctx.saved_tensors
        grad_x, grad_taps = torch.empty_like(x), torch.empty_like(taps)
        call("convolve_backward", *ctx.sizes, *saved, _dense(grad_output), grad_x, grad_taps)
        return grad_x, grad_taps, None, None


class SplitHeads(_Operator):
    """(..., 3 x width) to queries, keys and values, each (..., heads, head size).

    Queries and keys are RMS-normalised if there are two `norms` for them, and rotated.
    """

    @staticmethod
    def forward(
        ctx: Any, projected: Tensor, cos: Tensor, sin: Tensor, epsilon: float, *norms: Tensor
    ) -> tuple[Tensor, ...]:
        (*leading, stacked), size = projected.shape, cos.shape[-1] // 2 * 2
        tokens, heads, _ = ctx.sizes = math.prod(leading), stacked // (3 * size), size
        projected = _checked(projected, (*leading, 3 * heads * size))
        cos, sin = _checked(cos, (*leading, 1, size)), _checked(sin, (*leading, 1, size))
        query_norm, key_norm = [_checked(norm, (size,)) for norm in norms] or (None, None)
        inputs, scales = (projected, query_norm, key_norm, cos, sin), projected.new_empty(2 * tokens * heads)
        outs = [projected.new_empty((*leading, heads, size)) for _ in "qkv"]
        call("split_heads", *ctx.sizes, float(epsilon), *inputs, scales, *outs)
        ctx.save_for_backward(*inputs, scales)
        return tuple(outs)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        projected, query_norm, *_ = saved = ctx.saved_tensors
        grad_projected, grad_norms = torch.empty_like(projected), projected.new_empty(2, ctx.sizes[-1])
        dense = [_dense(grad_output) for grad_output in grad_outputs]
        call("split_heads_backward", *ctx.sizes, *saved, *dense, grad_projected, grad_norms)
        return grad_projected, None, None, None, *(() if query_norm is None else grad_norms.unbind())


class Attend(_Operator):
    """Causal attention on (..., heads, head size). A sample begins wherever the position is 0.

    The output of a token that is not `needed` may be zero.
    """

    @staticmethod
    def forward(ctx: Any, positions: Tensor, needed: Tensor | None, *query_key_value: Tensor) -> Tensor:
        leading, (heads, size) = positions.shape, query_key_value[0].shape[-2:]
        query, key, value = (_checked(tensor, (*leading, heads, size)) for tensor in query_key_value)
        positions = _checked(positions, leading, torch.int64)
        needed = None if needed is None else _checked(needed, (leading.numel(),), torch.bool)
        ctx.sizes = leading.numel(), heads, size
        call("attend", *ctx.sizes, positions, needed, query, key, value, out := torch.empty_like(query))
        ctx.save_for_backward(positions, needed, query, key, value)
        return out

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        grad_output = _dense(grad_output)
        gradients = [torch.empty_like(grad_output) for _ in "qkv"]
        call("attend_backward", *ctx.sizes, *ctx.saved_tensors, grad_output, *gradients)
        return None, None, *gradients


def attend_cached(
    query: Tensor, key: Tensor, value: Tensor, keys: Tensor, values: Tensor, positions: Tensor
) -> Tensor:
    """Attention for one new token in each row, which is added to the cache. It has no gradient."""
    rows, heads, _, size = shape = keys.shape
    new = [_checked(tensor, (rows, 1, heads, size)) for tensor in (query, key, value)]
    positions, cached = _checked(positions, (rows, 1), torch.int64), _writable(shape, keys, values)
    call("attend_cached", *shape, positions, *new, *cached, out := torch.empty_like(new[0]))
    return out


def convolve_cached(x: Tensor, taps: Tensor, cached: Tensor, positions: Tensor) -> Tensor:
    """The convolution for one new token in each row, which is added to the cache. It has no gradient."""
    (rows, _, capacity, width), reach = cached.shape, max(taps.shape[0], 1)
    x, taps = _checked(x, (rows, 1, width)), _checked(taps, (reach, width))
    positions, out = _checked(positions, (rows, 1), torch.int64), torch.empty_like(x)
    (cached,) = _writable((rows, 1, capacity, width), cached)
    call("convolve_cached", rows, capacity, width, reach, positions, x, taps, cached, out)
    return out


def _writable(shape: tuple[int, ...], *caches: Tensor) -> tuple[Tensor, ...]:
    if any(_checked(tensor, shape) is not tensor for tensor in caches):
        raise ValueError("A kernel needs a contiguous cache, since it writes in place.")
    return caches
