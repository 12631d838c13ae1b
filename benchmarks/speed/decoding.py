"""Evaluation and decoding."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.speed.baseline import Baseline
from benchmarks.speed.measuring import PLAIN, Row, profile_of, ready_run, side_by_side, spec_of
from complab.config.runtime import Runtime
from complab.data.run_data import RunData
from complab.training.devices import autocast
from complab.training.run import Run
from complab.training.scoring import generate, score
from complab.training.trainer import take_steps

_BATCH = 256
_QUICK = {**PLAIN, "model.init": "fan-in", "train.optimizer": "muon"}
"""A plain LLaMA that learns enough in seconds to get some answers right, and to end them."""
_MIXED = {"arms.alone.subtasks": 2000, "data.validation_size": 8}


def _trained(family: str, settings: dict[str, Any], runtime: Runtime) -> tuple[Run, Baseline, RunData]:
    spec = spec_of(family, 2000, {**_QUICK, **settings})
    # Compiled, as a run of the default length is.
    run = ready_run(spec, runtime.model_copy(update={"compile": "on"}))
    take_steps(run, run.datamodule.draw(spec.train.limit))
    return run, Baseline(spec, run.model, runtime.device), run.data


def evaluation(runtime: Runtime) -> Iterator[Row]:
    laptop = {**_MIXED, "train.steps": 500, "data.test_size": 512}
    yield _exact_match("Exact match, laptop PEN family", *_trained("pen", laptop, runtime), _BATCH)


def long_prompts(runtime: Runtime) -> Iterator[Row]:
    paper = {
        **_MIXED,
        "scale": "paper",
        "model.preset": "130k",
        "train.steps": 1,
        "train.batch_size": 2,
        "data.test_size": 64,
    }
    yield _exact_match(
        "Exact match, paper PEN family, untrained 130K model", *_trained("pen", paper, runtime), 64
    )


def _exact_match(what: str, run: Run, baseline: Baseline, data: RunData, batch: int) -> Row:
    verdicts: dict[str, list[bool]] = {}

    def theirs() -> None:
        verdicts["theirs"] = [right for p in data.test for right in baseline.exact_match(p.corpus, batch)]

    def ours() -> None:
        with autocast(run.device, run.precision):
            verdicts["ours"] = [right for p in data.test for right in score(run.model, p, batch).right]

    their_time, our_time = side_by_side(3, theirs, ours)
    count, same = len(verdicts["ours"]), int(np.equal(verdicts["theirs"], verdicts["ours"]).sum())
    note = f"{same} of {count} verdicts identical; {sum(verdicts['ours'])} right{profile_of(ours)}"
    return Row(what, "samples/s", count / their_time, count / our_time, their_time / our_time, note)


def scratchpads(runtime: Runtime) -> Iterator[Row]:
    settings = {
        "arms.alone.format": "scratchpad",
        "train.steps": 250,
        "train.batch_size": 16,
        "data.test_size": 512,
    }
    run, baseline, data = _trained("addition", settings, runtime)
    problems, outputs = data.test[0], dict[str, list[list[int]]]()
    prompts, limit = (
        [problems.corpus.prompt(i) for i in range(512)],
        2 * int(problems.corpus.written_lengths.max()),
    )

    def theirs() -> None:
        outputs["theirs"] = [
            row for i in range(0, 512, _BATCH) for row in baseline.generate(prompts[i : i + _BATCH], limit)
        ]

    def ours(skip_exact: bool) -> None:
        with autocast(run.device, run.precision):
            exact = score(run.model, problems, _BATCH).right if skip_exact else None
            written = generate(run.model, data.tokenizer, problems, np.arange(512), exact)
        outputs[str(skip_exact)] = [output.tokens for output in written]

    their_time, *our_times = side_by_side(3, theirs, partial(ours, False), partial(ours, True))
    exact_traces = sum(got == problems.corpus.written(i) for i, got in enumerate(outputs["theirs"]))
    cases = {
        "decoding": f"every one is decoded{profile_of(partial(ours, False))}",
        "scoring": f"{exact_traces} exact traces need no decoding",
    }
    for skip_exact, our_time, (job, note) in zip((False, True), our_times, cases.items(), strict=True):
        same = sum(a == b for a, b in zip(outputs["theirs"], outputs[str(skip_exact)], strict=True))
        rates = 512 / their_time, 512 / our_time, their_time / our_time
        yield Row(
            f"Scratchpad {job}, laptop addition",
            "samples/s",
            *rates,
            f"{same} of 512 outputs identical; {note}",
        )
