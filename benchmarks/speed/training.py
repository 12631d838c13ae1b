"""Training throughput."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, tee
from typing import Any

import numpy as np
import torch

from benchmarks.speed.baseline import Baseline
from benchmarks.speed.measuring import PLAIN, Row, profile_of, ready_run, side_by_side, spec_of, started
from complab.config.runtime import Runtime
from complab.data.corpus import Corpus
from complab.models import kernels
from complab.sweep.cost import estimate
from complab.training import ensemble
from complab.training.datamodule import Draw
from complab.training.devices import autocast, resolve_precision
from complab.training.run import Run
from complab.training.trainer import take_steps

_ENSEMBLE_SIZE = 64
_MIXED = {**PLAIN, "arms.alone.subtasks": 2000}


def training(runtime: Runtime) -> Iterator[Row]:
    yield _throughput("Training, 130K model, laptop PEN family", _MIXED, runtime, 30, 5)


def large_models(runtime: Runtime) -> Iterator[Row]:
    on_cpu = runtime.device == "cpu"
    large = {**_MIXED, "scale": "paper", "model.preset": "28m", "train.batch_size": 8 if on_cpu else 64}
    yield _throughput("Training, 28M model, paper PEN family", large, runtime, 1 if on_cpu else 10, 5)
    if not on_cpu:
        largest = large | {"model.preset": "150m", "train.batch_size": 32}
        yield _throughput("Training, 150M model, paper PEN family", largest, runtime, 10, 5)


def _throughput(what: str, settings: dict[str, Any], runtime: Runtime, per_round: int, rounds: int) -> Row:
    spec = spec_of("pen", 2000, settings)
    run = ready_run(spec, runtime)
    baseline = Baseline(spec, run.model, runtime.device)
    theirs, ours = tee(run.datamodule.draw((rounds + 3) * per_round))
    square = torch.randn(1024, 1024, device=runtime.device)

    def products(native: bool) -> None:
        with autocast(square.device, resolve_precision("auto", runtime.device)):
            for _ in range(10):
                (kernels.Linear.run if native else torch.nn.functional.linear)(square, square)

    def their_round() -> None:
        for draw in islice(theirs, per_round):
            baseline.step(run.data.train, *draw)

    def our_round() -> None:
        take_steps(run, list(islice(ours, per_round)))

    their_time, our_time, *product_times = side_by_side(
        rounds,
        their_round,
        our_round,
        # Which of torch's products and ours is faster depends on the processor.
        *(partial(products, native) for native in {False, square.is_cpu}),
    )
    samples, peak = per_round * spec.train.batch_size, 10 * 2 * 1024**3 / min(product_times)
    achieved = estimate(spec).flops / spec.train.limit * per_round / our_time
    note = f"{achieved / peak:.0%} of the matrix-product peak, {peak / 1e9:.0f} GFLOP/s"
    note += profile_of(our_round)
    return Row(what, "samples/s", samples / their_time, samples / our_time, their_time / our_time, note)


def ensembles(runtime: Runtime) -> Iterator[Row]:
    """Both sides are complab's trainer, in one process. The single run is compiled."""
    if runtime.device == "cpu":
        return  # one run fills a core already
    compiled = runtime.model_copy(update={"compile": "on"})
    specs = [spec_of("pen", 2000, {}, seed) for seed in range(_ENSEMBLE_SIZE + 1)]
    alone = ready_run(specs[0], compiled)

    def chunk_of(stack: list[Run]) -> None:
        ensemble.take_steps(stack, [run.datamodule.draw(100) for run in stack])

    ways = {"as a CUDA graph": runtime, "compiled, as a CUDA graph": compiled}
    alone_time, *stack_times = side_by_side(
        5,
        lambda: take_steps(alone, alone.datamodule.draw(100)),
        *(partial(chunk_of, [started(spec, way) for spec in specs[1:]]) for way in ways.values()),
    )
    for way, stack_time in zip(ways, stack_times, strict=True):
        rates = 100 / alone_time, 100 * _ENSEMBLE_SIZE / stack_time
        what = f"{_ENSEMBLE_SIZE} runs in an ensemble, {way}, 130K model, laptop PEN"
        yield Row(what, "steps/s", *rates, rates[1] / rates[0], "against one run at a time")


def pencil(runtime: Runtime) -> Iterator[Row]:
    """Both sides are complab's trainer. Only the layout of the same targets differs."""
    spec = spec_of(
        "qbf",
        8,
        {"sizes.variables": 6, "arms.alone.format": "pencil", "data.test_size": 8, "data.validation_size": 8},
    )
    trees, plain = (ready_run(spec, runtime.model_copy(update={"compile": "on"})) for _ in range(2))
    plain.datamodule.data = replace(plain.data, train=_one_sequence_per_reduction(trees.data.train))
    whole = [(run, np.arange(len(run.data.train))) for run in (plain, trees)]
    losses = [
        sum(run.module(*part) for part in run.datamodule.batch(Draw(0, samples)).micro_batches)
        for run, samples in whole
    ]
    torch.testing.assert_close(losses[0], losses[1], rtol=1e-2, atol=0)
    plain_time, tree_time = side_by_side(
        5, *(partial(take_steps, run, [Draw(0, samples)] * 5) for run, samples in whole)
    )
    excess = len(plain.data.train.tokens) / len(trees.data.train.tokens)
    note = f"against one sequence per reduction, which has {excess:.0f}x the tokens"
    yield Row(
        "PENCIL training, QBF with 6 variables",
        "traces/s",
        5 * 8 / plain_time,
        5 * 8 / tree_time,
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
