"""Greedy decoding: with a key-value cache for LLaMA, and without one for any model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from complab.models.layout import Cache, DecodingStep, Groups
from complab.tasks.steps import Reduction, reduce

Perturb = Callable[[Tensor], Tensor]
"""Changes the logits (rows, vocabulary) before the largest is chosen."""


def unchanged(logits: Tensor) -> Tensor:
    return logits


def with_noise(generator: torch.Generator, logits: Tensor) -> Tensor:
    """Add Gumbel noise, so that the largest logit is a sample from the softmax."""
    return logits - torch.empty_like(logits, dtype=torch.float32).exponential_(generator=generator).log()


@dataclass
class _Row:
    """The state of one prompt's decoding."""

    context: list[int]
    prompt_length: int
    cached: int
    """How much of `context` is in the cache."""
    written: list[int] = field(default_factory=list)
    done: bool = False

    def write(self, token: int, limit: int, end: int, context: int, reduction: Reduction | None) -> None:
        self.written.append(token)
        self.context.append(token)
        if reduction and token == reduction[2]:
            kept = reduce(self.context, *reduction[:2], self.prompt_length)
            if kept is not None:
                # The prefix keeps its cache. What follows it is fed again, at least one token for the logits.
                self.cached = min(kept, len(self.context) - 1)
        self.done = token == end or len(self.written) == limit or len(self.context) >= context


def _padded(rows: Sequence[_Row], device: torch.device) -> Tensor:
    longest = max(len(row.context) for row in rows)
    return torch.tensor([row.context + [0] * (longest - len(row.context)) for row in rows], device=device)


@torch.inference_mode()
def generate_uncached(
    model: nn.Module,
    device: torch.device,
    prompts: Sequence[Sequence[int]],
    limit: int,
    end: int,
    context: int,
    reduction: Reduction | None,
    perturb: Perturb = unchanged,
) -> list[list[int]]:
    """`Model.generate`, reading each whole context again for every token."""
    every = [_Row([*prompt], len(prompt), 0) for prompt in prompts]
    while rows := [row for row in every if not row.done]:
        logits = model(_padded(rows, device))[range(len(rows)), [len(row.context) - 1 for row in rows]]
        for row, token in zip(rows, perturb(logits).argmax(dim=-1).tolist(), strict=True):
            row.write(token, limit, end, context, reduction)
    return [row.written for row in every]


@torch.inference_mode()
def generate_cached(
    model: nn.Module,
    device: torch.device,
    prompts: Sequence[Sequence[int]],
    limit: int,
    end: int,
    context: int,
    reduction: Reduction | None,
    perturb: Perturb = unchanged,
) -> list[list[int]]:
    """`Model.generate`, feeding one new token of each row at a time to a model that takes a layout."""
    longest = max(map(len, prompts))
    every = rows = [_Row([*prompt], len(prompt), len(prompt)) for prompt in prompts]
    tokens = _padded(rows, device)
    last = torch.tensor(
        [row * longest + len(prompt) - 1 for row, prompt in enumerate(prompts)], device=device
    )
    cache = Cache(max(longest, min(context, longest + limit)), longest)
    logits = model(tokens, Groups.padded(tokens, cache), last)
    while True:
        for row, token in zip(rows, perturb(logits).argmax(dim=-1).tolist(), strict=True):
            if not row.done and row.cached == len(row.context):
                row.write(token, limit, end, context, reduction)
        going = [number for number, row in enumerate(rows) if not row.done]
        if not going:
            return [row.written for row in every]
        # Dropping rows copies the cache, so it waits until enough have finished.
        if len(going) <= 0.75 * len(rows):
            cache.keep_rows(torch.tensor(going, device=device))
            rows = [rows[number] for number in going]
        fed = [0 if row.done else row.context[row.cached] for row in rows]
        places = [0 if row.done else row.cached for row in rows]
        tokens, positions = torch.from_numpy(np.array([fed, places])[..., None]).to(
            device, non_blocking=device.type == "cuda"
        )
        logits = model(tokens, DecodingStep(cache, positions, max(places) + 1))[:, 0]
        for row in rows:
            row.cached += 1
