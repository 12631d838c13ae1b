"""The fastest other ways to train the plain LLaMA on a CPU: JAX, and `torch.compile`.

Each starts from complab's weights, and takes the same samples, clipping, schedule and AdamW. Batches are
padded to the longest training sample and built ahead of the clock. The head and the last block's queries and
MLP run from the first place at which any sample has a loss. complab, which needs no fixed shape, pads less
and runs them only at each sample's own places.
"""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.speed.measuring import PLAIN, Row, profile_of, ready_run, side_by_side, spec_of
from complab.config.model import NORM_EPSILON
from complab.config.runtime import Runtime
from complab.data.batches import IGNORED, padded_batches
from complab.models.llama import rotary_angles
from complab.training.datamodule import Draw
from complab.training.optim import ADAM_BETAS, ADAM_EPSILON
from complab.training.run import Run
from complab.training.schedule import rate_factor
from complab.training.trainer import take_steps

Batches = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each step: the tokens (samples, time), the targets from the first scored place on, and the rate."""

_JAX_ENVIRONMENT = {
    "JAX_PLATFORMS": "cpu",
    "NPROC": "1",  # XLA's threads
    # Together these take up to a tenth off the step.
    "XLA_FLAGS": "--xla_cpu_prefer_vector_width=512 --xla_cpu_enable_fast_math=true",
}
_ROUNDS = 5
_COMPARED_STEP = 20


def peers(runtime: Runtime) -> Iterator[Row]:
    if runtime.device != "cpu":
        return
    yield hss_step(runtime)
    yield _against_peers("Training step, 50K model, laptop lookups", "lookup", "50k", 200, runtime)
    yield _against_peers("Training step, 130K model, laptop PEN", "pen", "130k", 40, runtime)


def hss_step(runtime: Runtime) -> Row:
    return _against_peers("Training step, 50K model, laptop HSS", "hss", "50k", 300, runtime)


def _against_peers(what: str, family: str, preset: str, steps: int, runtime: Runtime) -> Row:
    os.environ.update(_JAX_ENVIRONMENT)
    run = ready_run(spec_of(family, 2000, {**PLAIN, "model.preset": preset}), runtime)
    others, draws = {"JAX": Jax(run), "torch.compile": TorchCompile(run)}, run.datamodule.draw(steps)
    take_steps(run, draws[:_COMPARED_STEP])
    loss = sum(run.module(*part).item() for part in run.datamodule.batch(draws[_COMPARED_STEP]).micro_batches)
    works = [partial(peer.train, peer.batches(draws)) for peer in others.values()]
    for work in works:
        np.testing.assert_allclose(work()[_COMPARED_STEP], loss, rtol=1e-4)
    ours = partial(take_steps, run, draws)
    *theirs, our_time = (1000 * time / steps for time in side_by_side(_ROUNDS, *works, ours))
    note = ", ".join(f"{name} {time:.3g} ms" for name, time in zip(others, theirs, strict=True))
    return Row(what, "ms", min(theirs), our_time, min(theirs) / our_time, note + profile_of(ours))


class Peer:
    def __init__(self, run: Run) -> None:
        corpus, self.model, self.settings = run.data.train, run.spec.model, run.spec.train
        assert self.settings.loss == "answer"
        matrices = run.model.matrices()
        self.decays = {
            name: self.settings.weight_decay * (name in matrices) for name in run.model.state_dict()
        }
        self.corpus, self.length = corpus, int(corpus.lengths.max()) - 1
        self.first = int(corpus.prompt_lengths.min()) - 1
        self.weights: Any = {name: weight.detach().clone() for name, weight in run.model.named_parameters()}
        size = self.model.width // self.model.heads
        self.rotary: Any = rotary_angles(torch.arange(self.length), size, self.model.rope_base)

    def batches(self, draws: Sequence[Draw]) -> Batches:
        samples = np.concatenate([draw.samples for draw in draws])
        laid_out = padded_batches([(self.corpus, samples, True)], self.settings.batch_size, self.length + 1)
        rates = np.array([rate_factor(draw.step, self.settings) for draw in draws], np.float32)
        return (
            laid_out[:, 0, 0],
            laid_out[:, 1, 0, :, self.first :],
            rates * float(self.settings.learning_rate or 0),
        )

    def train(self, batches: Batches) -> list[float]:
        """Take a step for each batch, and return the losses."""
        raise NotImplementedError


class Jax(Peer):
    """All the steps of a call are one `lax.scan` under one `jax.jit`, so no Python runs between them."""

    def __init__(self, run: Run) -> None:
        import jax

        super().__init__(run)
        self.rotary = [table.numpy()[:, 0] for table in self.rotary]
        # XLA's products are fastest with (inputs, outputs) matrices.
        weights = {
            name: w.numpy() if "embedding" in name else w.numpy().T for name, w in self.weights.items()
        }
        zeros = jax.tree.map(np.zeros_like, weights)
        self.state = jax.tree.map(jax.numpy.array, (weights, zeros, zeros, np.float32(0)))
        self.steps = jax.jit(partial(jax.lax.scan, self._step), donate_argnums=0)

    def train(self, batches: Batches) -> list[float]:
        self.state, losses = self.steps(self.state, batches)
        return losses.tolist()

    def _step(self, state: Any, batch: Any) -> Any:
        import jax
        from jax import numpy as jnp

        (weights, means, squares, count), (tokens, targets, rate) = state, batch
        (beta1, beta2), count = ADAM_BETAS, count + 1
        loss, gradients = jax.value_and_grad(self._loss)(weights, tokens, targets)
        norm = jnp.sqrt(sum(jnp.vdot(gradient, gradient) for gradient in gradients.values()))
        scale = jnp.minimum(1, self.settings.clip / (norm + 1e-6))
        means = jax.tree.map(lambda m, g: beta1 * m + (1 - beta1) * scale * g, means, gradients)
        squares = jax.tree.map(lambda s, g: beta2 * s + (1 - beta2) * (scale * g) ** 2, squares, gradients)
        size, unbiased = rate / (1 - beta1**count), 1 / (1 - beta2**count)
        weights = {
            name: weight * (1 - rate * self.decays[name])
            - size * means[name] / (jnp.sqrt(squares[name] * unbiased) + ADAM_EPSILON)
            for name, weight in weights.items()
        }
        return (weights, means, squares, count), loss

    def _loss(self, weights: Any, tokens: Any, targets: Any) -> Any:
        import jax
        from jax import numpy as jnp

        (cos, sin), rows, width, heads = self.rotary, len(tokens), self.model.width, self.model.heads

        def norm(x: Any, name: str) -> Any:
            return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + NORM_EPSILON) * weights[name]

        def rotate(x: Any, first: int) -> Any:
            return x * cos[first:] + jnp.roll(x, x.shape[-1] // 2, -1) * sin[first:]

        x = weights["embedding.weight"][tokens.ravel()]  # XLA's products are fastest on flat activations
        for layer in range(self.model.layers):
            name, first = f"blocks.{layer}.{{}}.weight".format, self.first * (layer == self.model.layers - 1)
            projected = norm(x, name("attention_norm")) @ weights[name("attention.query_key_value")]
            q, k, v = projected.reshape(rows, -1, 3, heads, width // heads).transpose(2, 0, 3, 1, 4)
            scores = rotate(q[:, :, first:], first) @ rotate(k, 0).mT * (width // heads) ** -0.5
            shares = jax.nn.softmax(jnp.where(np.tri(self.length, dtype=bool)[first:], scores, -1e30))
            attended = (shares @ v).swapaxes(1, 2).reshape(-1, width)
            x = x.reshape(rows, -1, width)[:, first:].reshape(-1, width)
            x += attended @ weights[name("attention.out")]
            gate, up = jnp.split(norm(x, name("mlp_norm")) @ weights[name("mlp.gate_up")], 2, -1)
            x += jax.nn.silu(gate) * up @ weights[name("mlp.down")]
        logs = jax.nn.log_softmax(norm(x, "norm.weight") @ weights["head.weight"])
        return -(logs * jax.nn.one_hot(targets.ravel(), logs.shape[-1])).sum() / (targets != IGNORED).sum()


class TorchCompile(Peer):
    """The loss and its gradients are compiled for one shape, with the C++ wrapper. AdamW is the fused one."""

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        groups = [
            {
                "params": [
                    w.requires_grad_() for name, w in self.weights.items() if self.decays[name] == decay
                ],
                "weight_decay": decay,
            }
            for decay in set(self.decays.values())
        ]
        self.optimizer = torch.optim.AdamW(groups, 0, ADAM_BETAS, ADAM_EPSILON, fused=True)
        self.loss = torch.compile(self._loss, fullgraph=True, dynamic=False, options={"cpp_wrapper": True})

    def train(self, batches: Batches) -> list[float]:
        every_tokens, every_targets = (torch.from_numpy(array.astype(np.int64)) for array in batches[:2])
        losses = []
        for tokens, targets, rate in zip(every_tokens, every_targets, batches[2].tolist(), strict=True):
            self.optimizer.zero_grad()
            (loss := self.loss(tokens, targets)).backward()
            losses.append(loss.item())
            torch.nn.utils.clip_grad_norm_(self.weights.values(), self.settings.clip, foreach=True)
            for group in self.optimizer.param_groups:
                group["lr"] = rate
            self.optimizer.step()
        return losses

    def _loss(self, tokens: Tensor, targets: Tensor) -> Tensor:
        weights, (cos, sin) = self.weights, (table[:, 0] for table in self.rotary)
        width, heads = self.model.width, self.model.heads

        def norm(x: Tensor, name: str) -> Tensor:
            return F.rms_norm(x, (width,), weights[name], NORM_EPSILON)

        def rotate(x: Tensor, first: int) -> Tensor:
            return x * cos[first:] + torch.cat(x.chunk(2, -1)[::-1], -1) * sin[first:]

        x = F.embedding(tokens, weights["embedding.weight"])
        for layer in range(self.model.layers):
            name, first = f"blocks.{layer}.{{}}.weight".format, self.first * (layer == self.model.layers - 1)
            projected = norm(x, name("attention_norm")) @ weights[name("attention.query_key_value")].T
            q, k, v = projected.unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
            visible = torch.ones(self.length, self.length, dtype=torch.bool).tril()[first:]
            attended = F.scaled_dot_product_attention(
                rotate(q[:, :, first:], first), rotate(k, 0), v, visible
            )
            x = x[:, first:] + attended.transpose(1, 2).flatten(2) @ weights[name("attention.out")].T
            gate, up = (norm(x, name("mlp_norm")) @ weights[name("mlp.gate_up")].T).chunk(2, -1)
            x = x + F.silu(gate) * up @ weights[name("mlp.down")].T
        logits = norm(x, "norm.weight") @ weights["head.weight"].T
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten(), ignore_index=IGNORED)
