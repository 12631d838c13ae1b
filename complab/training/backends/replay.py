"""A step that is compiled whole, and on a GPU replayed as a CUDA graph.

A small model's step is thousands of tiny kernels, and launching them takes longer than running them. A graph
launches all at once, but always on the same memory. So the step works on tensors of its own.
"""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from complab.training.optimizers import Named

_WARM_UP_STEPS = 3


class Replayed:
    def __init__(self, step: Callable[..., Tensor], kept: Sequence[Named], inputs: Sequence[Tensor]) -> None:
        """`step(*kept, *inputs)` changes `kept` in place. The tensors given here only show the shapes."""
        # Every shape of stack counts as a recompilation, and reaching either limit would be an error.
        torch.compiler.config.recompile_limit = torch.compiler.config.accumulated_recompile_limit = 4096
        self._kept = [{name: tensor.clone() for name, tensor in named.items()} for named in kept]
        self._inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
        compiled = torch.compile(step, fullgraph=True, dynamic=False)
        self._step: Callable[[], Tensor] = partial(compiled, *self._kept, *self._inputs)
        if inputs[0].is_cuda:
            self._step = _captured(self._step)

    def load(self, kept: Sequence[Named]) -> list[Named]:
        """Returns the copies that the next steps will change."""
        for ours, theirs in zip(self._kept, kept, strict=True):
            torch._foreach_copy_([*ours.values()], [theirs[name] for name in ours])
        return self._kept

    def __call__(self, *inputs: Tensor) -> Tensor:
        """The next call overwrites the result."""
        for ours, theirs in zip(self._inputs, inputs, strict=True):
            ours.copy_(theirs)
        return self._step()


def _captured(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    # Compiling, and the libraries' own set-up, must be over before the capture, and on another stream.
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP_STEPS):
            step()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        result = step()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay
