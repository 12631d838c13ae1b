"""Compiling `kernels.cpp` for this processor, and its kernels as differentiable operators.

C++ would read past a tensor of the wrong shape or dtype, so each operator checks what it is given.
"""

import contextlib
import ctypes
import hashlib
import math
import os
import platform
import shlex
import struct
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import Function, FunctionCtx

_SOURCE = Path(__file__).with_suffix(".cpp")
_FLAGS = ["-std=c++17", "-O3", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast", "-fPIC"]
# Apple's compiler has no OpenMP threads.
_FLAGS += ["-fopenmp-simd" if sys.platform == "darwin" else "-fopenmp"]
_PROCESSORS = {"AVX512": "skylake-avx512", "AVX2": "haswell"}
"""For each of torch's instruction sets, the oldest processor that has it."""

OWN_PRODUCTS = sys.platform != "darwin"
"""Whether to use the kernels' matrix products. On a Mac, torch's use hardware that the kernels cannot."""


class KernelError(Exception):
    """The kernels cannot be built or loaded. The message gives the cause and the fix."""


@cache
def library(instructions: str | None = None) -> ctypes.CDLL:
    """The kernels, compiled once for each source and instruction set, which by default is torch's.

    Nodes may share a home, and one that finds the library there needs no compiler. A file's name ends in its
    checksum, since a damaged library can load and then compute wrong numbers.
    """
    processor = _PROCESSORS.get(instructions or torch.backends.cpu.get_cpu_capability())
    flags = [*_FLAGS, f"-march={processor}"] if processor else _FLAGS
    key = _checksum(repr([sys.platform, platform.machine(), flags, _SOURCE.read_bytes()]).encode())
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "complab"
    try:
        for cached in filter(_is_intact, sorted(folder.glob(f"kernels-{key}-*.so"))):
            with contextlib.suppress(OSError):  # another node's build may need a newer C library
                return ctypes.CDLL(str(cached))
        return ctypes.CDLL(str(_build([*shlex.split(os.environ.get("CXX") or "c++"), *flags], folder, key)))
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


def _run_compiler(command: list[str]) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise KernelError(
            f"{command[0]} cannot be run ({error.strerror}). Install a C++ compiler, or name one in CXX"
        ) from None
    if done.returncode:
        raise KernelError(f"{command[0]} ended with status {done.returncode}: {done.stderr[-200:]}")


_C_TYPES = {int: ctypes.c_int64, float: ctypes.c_float}


def call(name: str, *arguments: Any) -> Any:
    """Run a kernel, unchecked. The first call fixes its signature: ints, floats, and arrays or None."""
    kernel = getattr(library(), name)
    if not kernel.argtypes:
        kernel.argtypes = [_C_TYPES.get(type(value), ctypes.c_void_p) for value in arguments]
    return kernel(*[value.data_ptr() if isinstance(value, Tensor) else value for value in arguments])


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
        x, weight = _checked(x, shape), _checked(weight, (width,))
        ctx.sizes = math.prod(leading), width, float(epsilon)
        call("rms_norm", *ctx.sizes, x, weight, out := torch.empty_like(x))
        ctx.save_for_backward(x, weight)
        return out

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        grad_x, grad_weight = torch.empty_like(x), torch.empty_like(weight)
        call("rms_norm_backward", *ctx.sizes, x, weight, _dense(grad_output), grad_x, grad_weight)
        return grad_x, grad_weight, None


class CrossEntropy(_Operator):
    """The summed cross-entropy of logits (rows, classes) against labels (rows,), divided by `total`."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, labels: Tensor, total: int) -> Tensor:
        shape = rows, _ = labels.numel(), logits.shape[-1]
        logits, labels = _checked(logits, shape), _checked(labels, (rows,), torch.int64)
        loss, gradient = logits.new_empty(()), torch.empty_like(logits)
        if not call("cross_entropy", *shape, int(total), logits, labels, loss, gradient):
            raise IndexError("A kernel needs labels within the vocabulary.")
        ctx.save_for_backward(gradient)
        return loss

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        return ctx.saved_tensors[0] * _dense(grad_output), None, None


class BlockWeights(NamedTuple):
    """The weights of `llama.Block`. It has both taps or neither, and both of the heads' norms or neither."""

    attention_norm: Tensor
    attention_taps: Tensor | None
    query_key_value: Tensor
    query_norm: Tensor | None
    key_norm: Tensor | None
    out: Tensor
    mlp_norm: Tensor
    mlp_taps: Tensor | None
    gate_up: Tensor
    down: Tensor

    def sizes(self, width: int, head_size: int) -> tuple[int, int, int, int] | None:
        """The width, head size, MLP size and number of taps. None if the kernel cannot take these weights."""
        hidden = self.down.shape[-1]
        reach = 0 if self.mlp_taps is None else self.mlp_taps.shape[0]
        taps, norm = (reach, width) if reach else None, None if self.key_norm is None else (head_size,)
        attention = (width,), taps, (3 * width, width), norm, norm, (width, width)
        shapes = *attention, (width,), taps, (2 * hidden, width), (width, hidden)
        found = tuple(
            None if w is None else w.dtype is torch.float32 and w.is_cpu and w.is_contiguous() and w.shape
            for w in self
        )
        fits = found == shapes and head_size % 2 == width % head_size == 0
        return (width, head_size, hidden, reach) if fits else None


class CheckedBlock(NamedTuple):
    weights: BlockWeights
    epsilon: float
    sizes: tuple[int, int, int, int]
    """From `BlockWeights.sizes`, which is the check of the weights."""


class BlockInputs(NamedTuple):
    """What `Block` takes besides the tensors that have gradients. `...` is the shape of `positions`."""

    epsilon: float
    sizes: tuple[int, int, int, int]
    """From `BlockWeights.sizes`, which is the check of the weights."""
    positions: Tensor
    """A token follows the latest one whose position is one less, in a row of samples or in a tree."""
    rotary: tuple[Tensor, Tensor]
    keep: Tensor | None
    """The places whose output is wanted, counted through the whole batch. None for all."""
    dropout: Sequence[Tensor]
    """If any: the factors (..., width) for the outputs of attention and of the MLP."""
    caches: Sequence[Tensor]
    """In decoding, the block's states of a `layout.Cache`. They get the tokens, which are (rows, time)."""
    is_step: bool
    """Whether each row's one token continues what is in the caches. Such a call has no gradient."""


_CALL = struct.Struct("d30q")


class Block(_Operator):
    """`llama.Block` on (..., width), with the tensors of `BlockWeights`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, inputs: BlockInputs, has_backward: bool, *weights: Any) -> Tensor:
        epsilon, sizes, positions, rotary, keep, dropout, caches, is_step = inputs
        leading, (width, head_size, _, reach) = positions.shape, sizes
        shape, tokens = (*leading, width), leading.numel()
        kept = tokens if keep is None else keep.numel()
        tensors = (
            _checked(positions, leading, torch.int64),
            None if keep is None else _checked(keep, (kept,), torch.int64),
            x := _checked(x, shape),
            *[_checked(table, (*leading, 1, head_size)) for table in rotary],
            *([_checked(factors, shape) for factors in dropout] or (None, None)),
            *weights,
        )
        capacity, length, states = 0, 0, (0, 0, 0, 0)
        if caches:
            (rows, length), capacity = leading, caches[0].shape[2]
            heads, whole = (rows, width // head_size, capacity, head_size), (rows, 1, capacity, width)
            shapes = (whole, heads, heads, whole) if reach else (heads, heads)
            if any(_checked(state, own) is not state for state, own in zip(caches, shapes, strict=True)):
                raise ValueError("A kernel needs a contiguous cache, since it writes in place.")
            states = _addresses(caches if reach else (None, *caches, None))
        if is_step and (length != 1 or keep is not None or has_backward):
            raise ValueError("A kernel needs a decoding step of one token a row, without gradients.")
        ctx.numbers = epsilon, tokens, kept, *sizes, capacity, length, is_step
        packed, floats = _CALL.pack(*ctx.numbers, *_addresses(tensors), *states), ctypes.c_int64()
        call("block_memory", packed, ctypes.byref(floats))
        if floats.value < 0:
            raise IndexError("A kernel needs kept places within the batch, and positions within the cache.")
        saved = x.new_empty(floats.value) if has_backward else None
        call("block", packed, saved, out := x.new_empty(shape if keep is None else (kept, width)))
        ctx.save_for_backward(saved, *tensors)
        return out

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        saved, *tensors = ctx.saved_tensors
        grad_x = torch.empty_like(tensors[2])
        gradients = [None if weight is None else torch.empty_like(weight) for weight in tensors[7:]]
        packed = _CALL.pack(*ctx.numbers, *_addresses(tensors), 0, 0, 0, 0)
        call("block_backward", packed, saved, _dense(grad_output), grad_x, _array(gradients))
        return grad_x, None, None, *gradients


class LlamaGradients:
    """A whole LLaMA's loss, whose gradients overwrite the tensors that are now the weights' `grad`."""

    def __init__(self, ends: Sequence[Tensor], epsilon: float, blocks: Sequence[CheckedBlock]) -> None:
        """`ends` are the weights of the embedding, the last norm and the head. The blocks have one size."""
        vocabulary, (self.width, self.head_size, *_) = len(ends[0]), blocks[0].sizes
        every = [*ends, *(weight for block in blocks for weight in block.weights)]
        gradients = [None if weight is None else weight.grad for weight in every]
        calls = b"".join(
            _CALL.pack(own, 0, 0, *sizes, *[0] * 10, *_addresses(weights), 0, 0, 0, 0)
            for weights, own, sizes in blocks
        )
        self.tensors, self.layers = (every, gradients), len(blocks)
        self.model = ctypes.create_string_buffer(calls), vocabulary, epsilon, _array(ends), _array(gradients)

    def __call__(
        self,
        tokens: Tensor,
        positions: Tensor,
        rotary: tuple[Tensor, Tensor],
        keep: Tensor,
        labels: Tensor,
        total: int,
        dropout: Sequence[Tensor],
    ) -> Tensor:
        """`dropout` is empty, or has the factors of the embedding, and then two for each block."""
        count, kept = tokens.numel(), keep.numel()
        shapes = (tokens, count), (positions, count), (keep, kept), (labels, kept)
        indices = [_checked(tensor, (size,), torch.int64) for tensor, size in shapes]
        tables = [_checked(table, (count, 1, self.head_size)) for table in rotary]
        factors = [_checked(dropout[n], (count, self.width)) for n in range(1 + 2 * self.layers) if dropout]
        batch = count, kept, total, *indices, *tables, _array(factors) if factors else None
        if not call("llama_gradients", self.layers, *self.model, *batch, loss := tables[0].new_empty(())):
            raise IndexError("A kernel needs tokens within the vocabulary, and kept places within the batch.")
        return loss


def _array(tensors: Sequence[Tensor | None]) -> bytes:
    return struct.pack(f"{len(tensors)}q", *_addresses(tensors))


def _addresses(tensors: Sequence[Tensor | None]) -> Any:
    return [0 if tensor is None else tensor.data_ptr() for tensor in tensors]
