"""The time to one laptop N*, and where the gain comes from.

The baseline is a grid of 8 budgets a factor of 2 apart by 5 seeds, and is credited with the best interval
that such a grid can give, a factor of 2. Its runs all go to the step limit and so take equally long: one
is timed, and counted 40 times. Each recipe gets the fewest steps, doubling, with which it learns the task
from plentiful data.
"""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import complab
from benchmarks.speed.measuring import PLAIN, Row, seconds, spec_of, started
from complab.config.placement import Placement
from complab.config.run import RunSpec
from complab.training.loop import advance

GRID_RUNS = 40
LOW, HIGH = 250, 32_000
LEARNED = 0.98
_COMMON = {"model.preset": "50k", "train.batch_size": 64, "train.eval_every": 250}


def _enough_steps(recipe: dict[str, Any], placement: Placement) -> tuple[RunSpec, float]:
    """That run, and the seconds that complab takes over it."""
    for steps in (500 * 2**doubling for doubling in range(6)):
        spec = spec_of(
            "hss", HIGH, {**_COMMON, **recipe, "train.steps": steps, "train.stop_at": None}, seed=100
        )
        advance([run := started(spec, placement)])
        result = run.finish()
        assert result is not None
        if float(result.columns["validation_accuracy"] or 0) >= LEARNED:
            return spec, float(result.columns["seconds"] or 0)
    raise RuntimeError("the recipe does not learn the task")


def answer(placement: Placement) -> Iterator[Row]:
    (plain, plain_time), (tuned, tuned_time) = (_enough_steps(recipe, placement) for recipe in (PLAIN, {}))
    job = [sys.executable, "-m", "benchmarks.speed.baseline", plain.model_dump_json(), placement.device]
    their_time = seconds(lambda: subprocess.run(job, check=True, capture_output=True))

    search = {"low": LOW, "high": HIGH, "precision": 2, "max_runs": GRID_RUNS, "parallel": 1}
    experiment = {"family": "hss", "measure_subtasks": False, "search": search}
    settings, found = {**_COMMON, "train.steps": tuned.train.limit}, []
    with tempfile.TemporaryDirectory() as scratch:
        flags: dict[str, Any] = {"quiet": True, "workers": 1, "device": placement.device}
        our_total = seconds(
            lambda: found.append(complab.run(experiment, scratch, settings=settings, **flags))
        )
    table, (requirement,) = found[0].table, found[0].requirements
    share = float(table["steps"].astype(float).mean()) / tuned.train.limit
    note = (
        f"speed {their_time / plain_time:.1f}x; "
        f"recipe {plain_time / tuned_time:.1f}x ({plain.train.limit} against {tuned.train.limit} steps); "
        f"stopping {1 / share:.2f}x; search {GRID_RUNS / len(table):.1f}x "
        f"({len(table)} runs, interval {requirement.low or 0:.0f}-{requirement.high or 0:.0f})"
    )
    their_total = GRID_RUNS * their_time
    yield Row(
        "Time to N* of laptop HSS within a factor of 2",
        "s",
        their_total,
        our_total,
        their_total / our_total,
        note,
    )
