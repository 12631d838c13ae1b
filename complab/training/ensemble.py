"""An ensemble: many small runs as one computation, by `torch.vmap` over the first run's loss and update.

One small model leaves most of a GPU idle. Weights are copied in and out for each chunk of steps, so between
two chunks every run is an ordinary one, and others can join.
"""

import math
import time
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from complab.data.batches import IGNORED, padded_batches
from complab.data.splits import stream
from complab.models.layout import Groups
from complab.models.seeding import seed_globals
from complab.training.batching import Targets
from complab.training.datamodule import Draw
from complab.training.devices import autocast, on_device
from complab.training.module import TaskModule
from complab.training.optim import NamedTensors, clip_grad_norm, update
from complab.training.run import Run
from complab.training.schedule import rate_factor, steps_to_validation

_MAX_CHUNK_SIZE = {"cuda": 100, "mps": 10, "cpu": 10}
"""More steps would keep an interruption waiting, and fewer would not repay copying the weights in and out."""
_WARM_UP_STEPS = 3
_CACHED_SHAPES = 8
_compiled_steps: dict[object, "_CompiledStep"] = {}
"""The compiled steps of a worker's latest ensembles, the oldest first."""


def train_chunk(runs: Sequence[Run]) -> None:
    """Train every run for one chunk of steps, in an ensemble with those of its shape."""
    ensembles = defaultdict(list)
    for run in runs:
        ensembles[run.spec.ensemble_key, *(weight.shape for weight in run.module.weights.values())].append(
            run
        )
    for ensemble in ensembles.values():
        remaining = [steps_to_validation(run.progress.step, run.spec.train) for run in ensemble]
        count = min(_MAX_CHUNK_SIZE[ensemble[0].device.type], *remaining)
        began, chunks = time.monotonic(), [run.datamodule.draw(count) for run in ensemble]
        measures = take_steps(ensemble, chunks)
        seconds = time.monotonic() - began
        for run, chunk, last_step, steps in zip(ensemble, chunks, measures, remaining, strict=True):
            samples = np.concatenate([draw.samples for draw in chunk])
            tokens = run.data.train.targets(samples, run.datamodule.answer_only)
            run.count_steps(count, tokens, seconds, sharing=len(ensemble))
            try:
                if steps == count:
                    _validate(run, last_step)
                _save_or_end(run)
            except Exception as error:
                run.ended, run.error = True, error


def _validate(run: Run, last_step: dict[str, float]) -> None:
    began = time.monotonic()
    scores = {problems.task.name: run.module.score(problems) for problems in run.data.validation}
    run.record_validation(scores, last_step)
    run.keep_if_best(scores)
    run.apply_stopping_rule()
    run.save_cycle_checkpoint()
    run.progress.seconds += time.monotonic() - began


def _save_or_end(run: Run) -> None:
    run.heartbeat()
    interrupted, is_due = run.poll()
    run.ended = interrupted or run.progress.stopped is not None
    if not run.progress.stopped and (interrupted or is_due):
        run.save_checkpoint()


def take_steps(runs: Sequence[Run], chunks: Sequence[Sequence[Draw]]) -> list[dict[str, float]]:
    """Take each run through its chunk, and return the measures of each one's last step.

    The runs have one `ensemble_key` and weights of the same shapes, and their chunks are equally long.
    """
    first, members = runs[0], list(zip(runs, chunks, strict=True))
    compiled, length = first.job.runtime.compile == "on", 0
    if compiled:
        # Each shape is compiled afresh, so copies of the first run and longer rows round it up.
        members += members[:1] * (2 ** math.ceil(math.log2(len(runs))) - len(runs))
        length = 8 * math.ceil(max(run.data.train.lengths.max() for run in runs) / 8)
    samples = [(*run.datamodule.augmented(chunk), run.datamodule.answer_only) for run, chunk in members]
    batches = on_device(padded_batches(samples, first.spec.train.batch_size, length), first.device)
    numbers = np.array([[_hyperparameters(run, draw.step) for draw in chunk] for run, chunk in members])
    schedule = on_device(numbers.astype(np.float32), first.device).transpose(0, 1)
    own_weights = [run.module.weights for run, _ in members]
    own_states = [_optimizer_state(run.module) for run, _ in members]
    weights, state = _stack(own_weights), _stack(own_states)
    if first.spec.model.dropout:
        rng = stream(first.spec.seed, first.spec.budget, "dropout", chunks[0][0].step)
        seed_globals(int(rng.integers(2**62)), first.device)
    groups = [(group["param_names"], group["muon_rows"]) for group in first.module.optimizer.param_groups]
    step: Callable[..., Tensor] = partial(_step, first.module, first.precision, groups)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")  # a CPU attends run by run
        if compiled:
            key = first.spec.ensemble_key, batches.shape[1:], *(weight.shape for weight in weights.values())
            cached = _compiled_steps.pop(key, None)
            step = _compiled_steps[key] = cached or _CompiledStep(
                step, [weights, state], [batches[0], schedule[0]]
            )
            if len(_compiled_steps) > _CACHED_SHAPES:
                del _compiled_steps[next(iter(_compiled_steps))]
            weights, state = _compiled_steps[key].load([weights, state])
        else:
            step = partial(step, weights, state)
        for batch, hyperparameters in zip(batches, schedule, strict=True):
            results = step(batch, hyperparameters)
    _unstack(weights, own_weights[: len(runs)])
    _unstack(state, own_states[: len(runs)])
    for run, chunk in members:
        for group in run.module.optimizer.param_groups:
            group["step"] = chunk[-1].step + 1
    return [
        {"loss": loss, "grad_norm": grad_norm, "learning_rate": float(numbers[number, -1, 0, 0])}
        for number, (loss, grad_norm) in enumerate(results[: len(runs)].tolist())
    ]


def _hyperparameters(run: Run, step: int) -> list[tuple[float, ...]]:
    """Each parameter group's learning rate, weight decay, step number and largest gradient norm."""
    module, factor = run.module, rate_factor(step, run.spec.train)
    return [
        (factor * peak, group["weight_decay"], step + 1, run.spec.train.clip)
        for group, peak in zip(module.optimizer.param_groups, module.peak_rates, strict=True)
    ]


def _optimizer_state(module: TaskModule) -> NamedTensors:
    return {
        f"{name}:{key}": tensor
        for name, weight in module.weights.items()
        for key, tensor in module.optimizer.state[weight].items()
    }


def _step(
    module: TaskModule,
    precision: str,
    groups: Sequence[tuple[list[str], int | None]],
    weights: NamedTensors,
    state: NamedTensors,
    batch: Tensor,
    hyperparameters: Tensor,
) -> Tensor:
    """Update every run in place, with no wait for the device. Returns each one's loss and gradient norm."""
    each_loss = torch.vmap(partial(_loss, module, precision), in_dims=(0, 1), randomness="different")
    # Each run's loss depends on its own weights alone, so one backward pass gives each its own gradient.
    # Inside the `vmap`, attention's backward pass would go run by run.
    losses, backward = torch.func.vjp(lambda own: each_loss(own, batch.long()), weights)[:2]
    (gradients,) = backward(torch.ones_like(losses), retain_graph=False, create_graph=False)
    norms = torch.vmap(partial(_update, groups))(weights, gradients, state, hyperparameters)
    return torch.stack([losses, norms], dim=1)


def _loss(module: TaskModule, precision: str, weights: NamedTensors, batch: Tensor) -> Tensor:
    """One run's loss. `batch` is (tokens, then the targets and each head's labels; samples; length)."""
    tokens, *labels = batch.flatten(1).unbind()
    layout = Groups.rectangle(batch.shape[1], batch.shape[2], batch.device)
    places = torch.arange(len(tokens), device=batch.device)
    targets = [Targets(places, own, (own != IGNORED).sum().clamp(min=1)) for own in labels]
    # Under `vmap`, CUDA's memory-efficient attention cannot tell that a backward pass will follow.
    with autocast(batch.device, precision), sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        return torch.func.functional_call(module, weights, (tokens, layout, targets))


def _update(
    groups: Sequence[tuple[list[str], int | None]],
    weights: NamedTensors,
    gradients: NamedTensors,
    state: NamedTensors,
    hyperparameters: Tensor,
) -> Tensor:
    """Clip one run's gradients and update its weights. Returns the gradient norm."""
    norm = clip_grad_norm(list(gradients.values()), hyperparameters[0, 3])
    for (names, muon_rows), (lr, weight_decay, step, _) in zip(groups, hyperparameters.unbind(), strict=True):
        group = {"lr": lr, "weight_decay": weight_decay, "step": step, "muon_rows": muon_rows}
        states: list[dict[str, Any]] = [
            {key.removeprefix(f"{name}:"): state[key] for key in state if key.startswith(f"{name}:")}
            for name in names
        ]
        update(group, [weights[name] for name in names], [gradients[name] for name in names], states)
    return norm


@torch.no_grad()
def _stack(by_run: list[NamedTensors]) -> NamedTensors:
    return {name: torch.stack([own[name] for own in by_run]) for name in by_run[0]}


@torch.no_grad()
def _unstack(stacked: NamedTensors, by_run: list[NamedTensors]) -> None:
    for name, tensor in stacked.items():
        torch._foreach_copy_([own[name] for own in by_run], tensor.unbind()[: len(by_run)])


class _CompiledStep:
    """A step that is compiled whole, and on a GPU replayed as a CUDA graph.

    A small model's step is thousands of tiny kernels, and launching them takes longer than running them. A
    graph launches all at once, but always on the same memory. So the step works on static copies.
    """

    def __init__(
        self, step: Callable[..., Tensor], states: Sequence[NamedTensors], inputs: Sequence[Tensor]
    ) -> None:
        """`step(*states, *inputs)` changes `states` in place. The tensors given here only show the shapes."""
        # Every shape of ensemble counts as a recompilation, and reaching either limit would be an error.
        torch.compiler.config.recompile_limit = torch.compiler.config.accumulated_recompile_limit = 4096
        self._states = [{name: tensor.clone() for name, tensor in named.items()} for named in states]
        self._inputs = [tensor.clone(memory_format=torch.contiguous_format) for tensor in inputs]
        compiled = torch.compile(step, fullgraph=True, dynamic=False)
        self._step: Callable[[], Tensor] = partial(compiled, *self._states, *self._inputs)
        if inputs[0].is_cuda:
            self._step = _capture(self._step)

    def load(self, states: Sequence[NamedTensors]) -> list[NamedTensors]:
        """Copy `states` in, and return the static copies that the next steps will change."""
        for static, given in zip(self._states, states, strict=True):
            torch._foreach_copy_([*static.values()], [given[name] for name in static])
        return self._states

    def __call__(self, *inputs: Tensor) -> Tensor:
        """Take a step. The next call overwrites the result."""
        for static, given in zip(self._inputs, inputs, strict=True):
            static.copy_(given)
        return self._step()


def _capture(step: Callable[[], Tensor]) -> Callable[[], Tensor]:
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
