"""A stretch of steps for several learners at once. One small model leaves most of a GPU idle."""

import sys
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from complab.data.batches import IGNORED, rectangles
from complab.models.stack import BlockFunction, block, compiled_block, normalise, project, residual_streams
from complab.training.forward import autocast, on_device
from complab.training.module import Learner, Stretch
from complab.training.stacked_weights import StackedWeights


def train_together(learners: Sequence[Learner], stretches: Sequence[Stretch]) -> Tensor:
    """Take each learner through its stretch, as it would go alone. Returns each one's last loss.

    The stretches are equally long, and the learners' specs have one `stack_key`.
    """
    first, runs = learners[0], len(learners)
    compiling = any(learner.compiled for learner in learners)
    if compiling and runs == 1:
        # A lone run goes twice over, since an axis of one would be compiled anew.
        learners, stretches = [first] * 2, [stretches[0]] * 2
    weights, device = StackedWeights(learners), first.model.device
    drawn = [
        (*learner.samples_of(s), learner.answer_only) for learner, s in zip(learners, stretches, strict=True)
    ]
    # (steps, tokens and then each head's targets, runs, samples, length)
    laid_out = on_device(rectangles(drawn, first.spec.train.batch_size), device)
    schedule = weights.schedule(np.array([[step for step, _ in stretch] for stretch in stretches]).T)
    absent = _absent_classes(learners)
    for batch, factors in zip(laid_out, schedule, strict=True):
        try:
            losses = _losses(first, weights, batch, absent, compiled_block() if compiling else block)
            gradient = weights.gradient(losses.sum())  # the backward pass is compiled at its first use
        except Exception as error:
            if not compiling or isinstance(error, torch.OutOfMemoryError):
                raise
            print(f"warning: training without torch.compile, which failed: {error}", file=sys.stderr)
            compiling, losses = False, _losses(first, weights, batch, absent, block)
            gradient = weights.gradient(losses.sum())
        weights.update(gradient, factors)
    weights.hand_back(len(schedule), runs)
    for learner in learners:
        learner.compiled = compiling
    return losses.detach()[:runs]


def _absent_classes(learners: Sequence[Learner]) -> list[Tensor]:
    """For each head, (runs, 1, 1, classes): minus infinity for the classes that only other runs have."""
    heads = [(each.model.get_parameter("head.weight"), *each.heads.weights) for each in learners]
    counts = np.array([[len(weight) for weight in own] for own in heads])
    masks = [np.where(np.arange(own.max()) < own[:, None, None, None], 0, -np.inf) for own in counts.T]
    return [on_device(mask.astype(np.float32), learners[0].model.device) for mask in masks]


def _losses(
    first: Learner, weights: StackedWeights, batch: Tensor, absent: list[Tensor], apply: BlockFunction
) -> Tensor:
    settings, named = first.spec.model, weights.by_name
    tokens, *targets = batch.long()
    with autocast(tokens.device, first.precision):
        streams = residual_streams(
            settings, {n.removeprefix("model."): w for n, w in named.items()}, tokens, apply
        )
        logits = project(normalise(streams[-1], named["model.norm.weight"]), named["model.head.weight"])
        losses = _mean_loss(logits + absent[0], targets[0])
        for number, (name, head) in enumerate(settings.aux_heads.items()):
            logits = project(normalise(streams[first.heads.layers[name]]), named[f"heads.weights.{number}"])
            losses = losses + head.weight * _mean_loss(logits + absent[number + 1], targets[number + 1])
    return losses


def _mean_loss(logits: Tensor, targets: Tensor) -> Tensor:
    each = F.cross_entropy(logits.flatten(0, 2), targets.flatten(), ignore_index=IGNORED, reduction="none")
    return each.view(len(targets), -1).sum(dim=1) / (targets != IGNORED).sum(dim=(1, 2)).clamp(min=1)
