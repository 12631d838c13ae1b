"""Runs the default CUDA paths on fake tensors, and prints their kernel launches and waits as JSON.

Fake tensors have shapes, dtypes and devices but no values. This is a process of its own, since `device.cpp`
must be loaded before torch, and cannot be unloaded.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import SingleDeviceStrategy
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from complab.training import ensemble, graphs, trainer
from complab.training.devices import autocast
from complab.training.stacked_scoring import score_together
from tests.specs import spec_of, start_run

aten = torch.ops.aten
WAIT = "wait"
_FREE = {aten.empty, aten.new_empty, aten.empty_like, aten._unsafe_view, torch.ops.prim.device}
counts, captured = Counter(), {}


class Counting(TorchDispatchMode):
    """Counts the operators on the device. Whatever makes the host wait for it counts as WAIT."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.overloadpacket
        if name is aten._local_scalar_dense and getattr(args[0], "constant", None) is None:
            return read(args[0]).item()
        result = operator(*args, **kwargs)
        if operator.is_view or name in _FREE:
            return result
        tensors = [leaf for leaf in tree_leaves([args, result]) if isinstance(leaf, torch.Tensor)]
        if any(tensor.is_cuda for tensor in tensors):
            crosses = name in (aten._to_copy, aten.copy_) and any(tensor.is_cpu for tensor in tensors)
            is_queued = (
                result.is_cuda and (kwargs.get("non_blocking") or True in args[2:]) if crosses else True
            )
            counts[name.__name__ if is_queued else WAIT] += 1
        return result


def read(tensor):
    counts[WAIT] += tensor.is_cuda
    return np.ones(tensor.shape, np.float32 if tensor.is_floating_point() else np.int64)


def attention(query, key, value, mask=None, is_causal=False):
    """The kernels that an H100 would choose. A CPU build would always take the plain path."""
    if mask is None:
        return aten._scaled_dot_product_flash_attention(query, key, value, is_causal=is_causal)[0]
    bias = torch.where(mask, 0.0, -torch.inf).to(query.dtype).expand(*query.shape[:3], -1)
    return aten._scaled_dot_product_efficient_attention(query, key, value, bias, False)[0]


def moved(module, device):
    """`Module.to`, whose own way of swapping a parameter's data fails on fake tensors."""
    for part in module.modules():
        for name, weight in part.named_parameters(recurse=False):
            if weight.device != device:
                setattr(part, name, torch.nn.Parameter(weight.detach().to(device)))
    return module


def replay_of(_, key, step, changed, warn):
    """Counts what a CUDA graph would hold. A replay is then one launch."""
    if key not in captured:
        captured[key] = counted(step)
    return lambda: counts.update(["replay"])


def pretend_to_have_a_gpu():
    FakeTensor.numpy, FakeTensor.tolist = read, lambda tensor: read(tensor).tolist()
    FakeTensor.pin_memory = lambda tensor: tensor
    torch.nn.Module.to = moved
    torch.nn.functional.scaled_dot_product_attention = attention
    torch.cuda.is_bf16_supported = lambda including_emulation=True: True
    torch.cuda.amp.common.amp_definitely_not_available = lambda: False
    torch.cuda.get_device_name = lambda: "fake"
    graphs.Graphs.replay_of = replay_of
    # Lightning would ask the driver. So it is told that it trains on a CPU, and kept from moving anything.
    trainer.Trainer = lambda **options: Trainer(**options | {"accelerator": "cpu"})
    SingleDeviceStrategy.model_to_device = SingleDeviceStrategy.teardown = lambda strategy: None
    SingleDeviceStrategy.batch_to_device = lambda strategy, batch, **_: batch


def counted(work):
    before = counts.copy()
    work()
    return counts - before


def each_further(work):
    """What one more step costs, without what a call costs in any case."""
    one, two = counted(lambda: work(1)), counted(lambda: work(2))
    return two - one


def measure(root):
    def start(seed, stack, model):
        """A run with the laptop scale's defaults. Every other one has the sub-tasks' vocabulary too."""
        arms = {"own": {"subtasks": 10} if seed % 2 else {}}
        spec = spec_of(seed=seed, family="pen", model=model, train={}, arms=arms)
        run = start_run(spec, root, device="cuda", stack=stack, compile="auto")
        assert (run.precision, spec.train.optimizer) == ("bf16", "muon")
        return run

    def steps_of(runs):
        return lambda steps: ensemble.take_steps(runs, [run.datamodule.draw(steps) for run in runs])

    def graph_of(runs):
        steps_of(runs)(1)
        return list(captured.values())[-1]

    found, options = {}, {"preset": "50k", "layers": 1, "dropout": 0.1, "aux_heads": True}
    for name, model in {"130k": "130k", "options": options, "50k": "50k"}.items():
        runs = [start(seed, 8, model) for seed in range(2)]
        found[f"{name}, 2 runs"] = graph_of(runs)
    runs += [start(seed, 8, "50k") for seed in (2, 3)]
    found["50k, 1 run"], found["50k, 4 runs"] = graph_of(runs[:1]), graph_of(runs)
    found["around a replay"] = each_further(steps_of(runs))
    found["chunk"] = counted(lambda: steps_of(runs)(100))
    stacked = ensemble._ensemble_for(runs).stacked
    corpora = [(slot, run.data.validation[0].corpus) for slot, run in enumerate(runs)]
    found["validation"] = counted(lambda: score_together(stacked, corpora, 512))
    trainer.prepare(single := start(4, 1, "50k"))
    trainer.take_steps(single, single.datamodule.draw(1))  # the first call also sets things up
    found["single step"] = each_further(lambda n: trainer.take_steps(single, single.datamodule.draw(n)))
    with single.model.evaluating(), autocast(single.device, single.precision):
        found["decoding"] = each_further(lambda n: single.model.generate([[3, 4], [5]], 1 + n, 0, 99))
    return found


def main():
    pretend_to_have_a_gpu()
    with FakeTensorMode(allow_non_fake_inputs=True), Counting():
        print(json.dumps(measure(Path(sys.argv[-1]))))
