"""Training throughput."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from benchmarks.speed.baseline import Baseline
from benchmarks.speed.measuring import PLAIN, Row, bare_step, profile_of, ready_learner, side_by_side, spec_of
from complab.config.placement import Placement
from complab.data.corpus import Corpus
from complab.models.matmul import linear
from complab.sweep.planning.cost import estimate
from complab.training.forward import autocast, resolve_precision
from complab.training.module import Step
from complab.training.run import steps
from complab.training.stacking import train_together

_STACK = 64


def training(placement: Placement) -> Iterator[Row]:
    on_cpu = placement.device == "cpu"
    mixed = {**PLAIN, "arms.alone.subtasks": 2000}
    yield _throughput("Training, 130K model, laptop PEN family", mixed, placement, 20, 9)
    large = {**mixed, "scale": "paper", "model.preset": "28m", "train.batch_size": 8 if on_cpu else 64}
    yield _throughput("Training, 28M model, paper PEN family", large, placement, 1 if on_cpu else 10, 5)


def _throughput(
    what: str, settings: dict[str, Any], placement: Placement, per_round: int, rounds: int
) -> Row:
    spec = spec_of("pen", 2000, settings)
    learner, data = ready_learner(spec, placement)
    baseline = Baseline(spec, learner.model, placement.device)
    theirs, ours = steps(spec, 0), steps(spec, 0)
    square = torch.randn(1024, 1024, device=placement.device)

    def products() -> None:
        with autocast(square.device, resolve_precision("auto", placement.device)):
            for _ in range(10):
                linear(square, square)

    def take(stream: Iterator[Step], step: Callable[[Step], None]) -> None:
        for item in islice(stream, per_round):
            step(item)

    their_time, our_time, product_time = side_by_side(
        rounds,
        lambda: take(theirs, lambda item: baseline.step(data.train, *item)),
        lambda: take(ours, partial(bare_step, learner)),
        products,
    )
    samples, peak = per_round * spec.train.batch_size, 10 * 2 * 1024**3 / product_time
    achieved = estimate(spec).flops / spec.train.steps * per_round / our_time
    note = f"{achieved / peak:.0%} of the matrix-product peak, {peak / 1e9:.0f} GFLOP/s"
    note += profile_of(lambda: take(ours, partial(bare_step, learner)))
    return Row(what, "samples/s", samples / their_time, samples / our_time, their_time / our_time, note)


def stacks(placement: Placement) -> Iterator[Row]:
    """Both sides are complab's trainer, compiled, in one process."""
    if placement.device == "cpu":
        return  # one run fills a core already
    compiled = placement.model_copy(update={"compile": "on"})
    specs = [spec_of("pen", 2000, {}, seed) for seed in range(_STACK + 1)]
    alone, *stacked = (ready_learner(spec, compiled)[0] for spec in specs)
    own, *theirs = (steps(spec, 0) for spec in specs)

    def one_at_a_time() -> None:
        for step in islice(own, 100):
            bare_step(alone, step)

    alone_time, stack_time = side_by_side(
        5, one_at_a_time, lambda: train_together(stacked, [tuple(islice(stream, 100)) for stream in theirs])
    )
    rates = 100 / alone_time, 100 * _STACK / stack_time
    what = f"{_STACK} stacked runs, 130K model, laptop PEN"
    yield Row(what, "steps/s", *rates, rates[1] / rates[0], "against one run at a time")


def pencil(placement: Placement) -> Iterator[Row]:
    """Both sides are complab's trainer. Only the layout of the same targets differs."""
    spec = spec_of(
        "qbf",
        8,
        {"sizes.variables": 6, "arms.alone.format": "pencil", "data.test_size": 8, "data.validation_size": 8},
    )
    trees, data = ready_learner(spec, placement.model_copy(update={"compile": "on"}))
    plain, _ = ready_learner(spec, placement.model_copy(update={"compile": "on"}))
    plain.corpus = _one_sequence_per_reduction(data.train)
    whole = [np.arange(len(learner.corpus)) for learner in (plain, trees)]
    torch.testing.assert_close(
        plain.loss(whole[0], whole[0]), trees.loss(whole[1], whole[1]), rtol=1e-2, atol=0
    )
    plain_time, tree_time = side_by_side(
        5, partial(bare_step, plain, (0, whole[0])), partial(bare_step, trees, (0, whole[1]))
    )
    excess = len(plain.corpus.tokens) / len(data.train.tokens)
    note = f"against one sequence per reduction, which has {excess:.0f}x the tokens"
    yield Row(
        "PENCIL training, QBF with 6 variables",
        "traces/s",
        8 / plain_time,
        8 / tree_time,
        plain_time / tree_time,
        note,
    )


def _one_sequence_per_reduction(corpus: Corpus) -> Corpus:
    assert corpus.depths is not None and corpus.copies is not None
    sequences, firsts = [], []
    for start, length, prompt_length in zip(
        corpus.starts, corpus.lengths, corpus.prompt_lengths, strict=True
    ):
        context: list[int] = []
        first = prompt_length
        for place in range(start, start + length):
            if corpus.depths[place] < len(context):
                sequences.append(context)
                firsts.append(first)
                context = context[: corpus.depths[place]]
                first = len(context)
            context.append(corpus.tokens[place])
            first += corpus.copies[place]
        sequences.append(context)
        firsts.append(first)
    lengths, prompts = np.array([len(sequence) for sequence in sequences]), np.array(firsts)
    flat = replace(corpus, tokens=np.concatenate(sequences), depths=None, copies=None)
    return replace(flat, lengths=lengths, prompt_lengths=prompts, written_lengths=lengths - prompts)
