"""The process that times a few steps of each run on its standard input, for `wall_time.py`."""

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
from complab.sweep.planning.cost import estimate
from complab.sweep.planning.wall_time import Pace, drawn_by
from complab.training.backends import single, stacked
from complab.training.fast_paths import choose_fast_path
from complab.training.loop import Run

_PATIENCE_SECONDS = 10
"""After this long no further run is timed."""
_MOST_DRAWN = 8192
_MOST_CPU_FLOPS = 2e10
"""A larger step is timed on part of its batch."""
_STACKED_STEPS = 10


def pace_of(spec: RunSpec, runtime: Runtime, company: int, scratch: Path) -> Pace:
    """Of an untrained model on less data, which take as long for a step."""
    sources = tuple(own.model_copy(update={"budget": min(own.budget, _MOST_DRAWN)}) for own in spec.sources)
    small = spec.changed(sources=sources, start_from=None, curriculum=None, self_training=None)
    alone = runtime.model_copy(update={"processes": 1, "nodes": 1})
    runs = [Run(Job(small, RunFolder(scratch), alone)) for _ in range(company)]
    run, samples, is_single = runs[0], spec.train.batch_size // runtime.processes, runtime.stack == 1
    if runtime.device == "cpu" and is_single:
        share = _MOST_CPU_FLOPS * spec.train.limit / estimate(spec).flops
        samples = max(1, min(samples, int(share * spec.train.batch_size)))

    def train() -> None:
        # Step 0 stands for all, so that a short schedule cannot run out.
        if is_single:
            single.take_step(run, (0, run.next_steps(1)[0][1][:samples])).item()
        else:
            stacked.take_steps(runs, [tuple((0, s) for _, s in r.next_steps(_STACKED_STEPS)) for r in runs])

    began = time.perf_counter()
    if is_single:
        choose_fast_path(
            run.model, run.spec, run.job.runtime, run.precision, run.data.train, run.job.folder.notify
        )
    train()
    first, steps = time.perf_counter() - began, _seconds_for(train, 1.0)
    whole = run.data.validation[0]
    chunk = list(whole.bodies[: 8 * samples]), list(whole.answers[: 8 * samples])
    some = Problems.of(whole.task, whole.format, run.data.tokenizer, [chunk])
    trained = samples * (1 if is_single else len(runs) * _STACKED_STEPS)
    return Pace(
        compiling=max(0, first - steps),
        drawing=_seconds_for(lambda: build_data(small), 0.1) / drawn_by(small),
        training=steps / trained / runtime.processes,
        scoring=_seconds_for(lambda: run.score(some), 0.2) / len(some.bodies) / runtime.processes,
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
        for spec, runtime, company in json.load(sys.stdin):
            paces.append(pace_of(RunSpec(**spec), Runtime(**runtime), company, Path(scratch)))
            if time.time() - ready > _PATIENCE_SECONDS:
                break
    print(json.dumps({"ready": ready, "paces": paces}), file=replies)


if __name__ == "__main__":
    main()
