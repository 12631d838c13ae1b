"""The process that times a few steps of each run on its standard input, for `preview.py`."""

import contextlib
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from complab.config.run import RunSpec
from complab.config.runtime import Runtime
from complab.data.corpus import Problems
from complab.data.run_data import build_data
from complab.jobs import Job
from complab.storage.runs import RunFolder
from complab.sweep.cost import estimate
from complab.sweep.preview import Pace, drawn_by
from complab.training import ensemble, trainer
from complab.training.datamodule import Draw
from complab.training.run import Run

_PATIENCE_SECONDS = 10
"""After this long no further run is timed."""
_MOST_DRAWN = 8192
_MOST_CPU_FLOPS = 2e10
"""A larger step is timed on part of its batch."""
_ENSEMBLE_STEPS = 10


def pace_of(spec: RunSpec, runtime: Runtime, ensemble_size: int, scratch: Path) -> Pace:
    """Time an untrained model on less data, whose steps take as long as the run's."""
    sources = tuple(own.model_copy(update={"budget": min(own.budget, _MOST_DRAWN)}) for own in spec.sources)
    small = spec.changed(sources=sources, start_from=None, continues="", curriculum=None, self_training=None)
    alone = runtime.model_copy(update={"processes": 1, "nodes": 1})
    runs = [Run(Job(small, RunFolder(scratch), alone)) for _ in range(ensemble_size)]
    run, samples, is_single = runs[0], spec.train.batch_size // runtime.processes, runtime.stack == 1
    if runtime.device == "cpu" and is_single:
        share = _MOST_CPU_FLOPS * spec.train.limit / estimate(spec).flops
        samples = max(1, min(samples, int(share * spec.train.batch_size)))

    def seconds_for(steps: int) -> float:
        # Step 0 stands for all, so that a short schedule cannot run out.
        chunks = [[Draw(0, draw.samples[:samples]) for draw in own.datamodule.draw(steps)] for own in runs]
        if is_single:
            return trainer.take_steps(run, chunks[0])
        began = time.perf_counter()
        ensemble.take_steps(runs, chunks)
        return time.perf_counter() - began

    steps, began = 1 if is_single else _ENSEMBLE_STEPS, time.perf_counter()
    if is_single:
        trainer.prepare(run)
    seconds_for(steps)
    first, seconds = time.perf_counter() - began, seconds_for(steps)
    compiling = max(0, first - seconds)
    while is_single and seconds < 0.3:
        seconds = seconds_for(steps := 4 * steps)
    whole = run.data.validation[0]
    chunk = list(whole.bodies[: 8 * samples]), list(whole.answers[: 8 * samples])
    some = Problems.of(whole.task, whole.format, run.data.tokenizer, [chunk])
    return Pace(
        compiling=compiling,
        drawing=_seconds_for(lambda: build_data(small), 0.1) / drawn_by(small),
        training=seconds / (samples * steps * len(runs)) / runtime.processes,
        scoring=_seconds_for(lambda: run.module.score(some), 0.2) / len(some.bodies) / runtime.processes,
    )


def _seconds_for(work: Callable[[], object], at_least: float) -> float:
    began, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - began < at_least:
        work()
        calls += 1
    return (time.perf_counter() - began) / calls


def main() -> None:
    ready, replies = time.time(), sys.stdout
    paces: list[Pace] = []
    # A user's task or model may print.
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(sys.stderr):
        for spec, runtime, ensemble_size in json.load(sys.stdin):
            paces.append(pace_of(RunSpec(**spec), Runtime(**runtime), ensemble_size, Path(scratch)))
            if time.time() - ready > _PATIENCE_SECONDS:
                break
    print(json.dumps({"ready": ready, "paces": paces}), file=replies)
