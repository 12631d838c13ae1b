"""The time to one laptop N*, and where the gain comes from.

The baseline is the fastest peer on a grid of 8 budgets a factor of 2 apart by 5 seeds. It is credited with
the best interval that such a grid can give, a factor of 2. Each of its runs takes as many steps as complab's
do on average, and is charged only for those: not for compiling, data, validation or testing.
"""

import tempfile
import time
from collections.abc import Iterator

import complab
from benchmarks.speed.measuring import Row
from benchmarks.speed.peers import hss_step
from complab.config.runtime import Runtime

GRID_RUNS = 40
LOW, HIGH = 250, 32_000


def answer(runtime: Runtime) -> Iterator[Row]:
    if runtime.device != "cpu":
        return
    peers_step = (hss_step(runtime).baseline or 0) / 1000
    search = {"low": LOW, "high": HIGH, "precision": 2, "max_runs": GRID_RUNS, "parallel": 1}
    experiment = {"family": "hss", "model": "50k", "measure_subtasks": False, "search": search}
    with tempfile.TemporaryDirectory() as scratch:
        began = time.perf_counter()
        found = complab.run(experiment, scratch, quiet=True, workers=1, device=runtime.device)
        ours = time.perf_counter() - began
    steps, (requirement,) = found.table["steps"].astype(float), found.requirements
    theirs = GRID_RUNS * steps.mean() * peers_step
    fewer = GRID_RUNS / len(steps)
    note = (
        f"speed {theirs / ours / fewer:.2f}x; search {fewer:.1f}x ({len(steps)} runs of {steps.mean():,.0f} "
        f"steps on average and {steps.max():,.0f} at most, interval {requirement.low or 0:.0f}-"
        f"{requirement.high or 0:.0f})"
    )
    yield Row("N* of laptop HSS within a factor of 2", "s", theirs, ours, theirs / ours, note)
