"""How long a sweep will take on this machine, from a few timed steps of each kind of run."""

import heapq
import json
import math
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle, islice
from typing import NamedTuple

from complab.config.run import RunSpec
from complab.config.runtime import Runtime
from complab.data.run_data import PROBE_SIZE
from complab.sweep.executors.base import worker_environment
from complab.sweep.executors.local import SPECULATIVE_SHARE
from complab.sweep.executors.resources import Allocation
from complab.sweep.planning.cost import estimate

_NOISE = 1.15
"""A second of timing is off by about this factor."""
_DECODING = 5
"""Decoding a problem takes up to this many times as long as scoring it in one pass."""
_REPORTING = 2
"""The plan, the analysis and the report take about this many times as long as a worker's start."""


class Pace(NamedTuple):
    """The seconds that a kind of run takes to compile, and to draw, train on and score one sample."""

    compiling: float
    drawing: float
    training: float
    scoring: float


@dataclass(frozen=True, eq=False)
class Work:
    """The unfinished runs of one curve, or its first stages."""

    runtime: Runtime
    certain: Sequence[RunSpec]
    possible: Sequence[RunSpec] = ()
    """The runs that a search may add."""
    parallel: int = sys.maxsize
    """The most runs that are in flight at once."""

    @property
    def example(self) -> RunSpec:
        return (self.certain or self.possible)[0]

    @property
    def sample_flops(self) -> float:
        return estimate(self.example).flops / self.example.train.limit / self.example.train.batch_size


class NotTimedError(Exception):
    """The wall time cannot be estimated. The message says why."""


def drawn_by(spec: RunSpec) -> int:
    held_out = spec.data.validation_size + spec.data.test_size + PROBE_SIZE
    return sum(source.budget + held_out for source in spec.sources)


def wall_time(works: Sequence[Work], allocation: Allocation) -> tuple[float, float]:
    """The seconds if every run ends after one learning-rate cycle, and if every run goes to its limit."""
    if allocation.resources.executor == "slurm":
        raise NotTimedError("a cluster's nodes cannot be timed from here")
    if not works:
        raise NotTimedError("there is no network left to train")
    at_once = sum(min(len(work.certain) + len(work.possible), work.parallel) for work in works)
    # How many runs a worker will hold. A search fills its ensemble with speculative runs.
    speculative = (
        SPECULATIVE_SHARE * allocation.ensemble_size * any(work.parallel < sys.maxsize for work in works)
    )
    held = max(math.ceil(at_once / len(allocation.slots)), int(speculative))
    ensemble_sizes = {work: min(work.runtime.stack, held) for work in works}
    starting, paces = _measure(ensemble_sizes, allocation)

    def seconds(longest: bool) -> float:
        slots, chains = [0.0] * len(allocation.slots), [0.0]
        for work in works:
            specs = [*work.certain, *(work.possible if longest else ())]
            times = [_seconds_of(spec, paces[work], longest) for spec in specs]
            chains.append(sum(times) * ensemble_sizes[work] / work.parallel)
            for duration in times:
                heapq.heapreplace(slots, slots[0] + duration)
        compiling = max(pace.compiling for pace in paces.values())
        return (1 + _REPORTING) * starting + compiling + max(*slots, *chains)

    return seconds(longest=False) / _NOISE, seconds(longest=True) * _NOISE


def _seconds_of(spec: RunSpec, pace: Pace, longest: bool) -> float:
    cycle_ends = spec.train.cycle_ends if longest else spec.train.cycle_ends[:1]
    validated = len(spec.sources) * spec.data.validation_size + min(spec.budget, PROBE_SIZE)
    if own := spec.self_training:
        validated += min(own.tries, own.problems) * _DECODING
    scored = math.ceil(cycle_ends[-1] / spec.train.eval_every) * validated
    scored += (len(cycle_ends) + len(spec.sources) - 1 + _DECODING * longest) * spec.data.test_size
    scored += sum(subset.count for subset in spec.subsets.values())
    trained = cycle_ends[-1] * spec.train.batch_size
    return drawn_by(spec) * pace.drawing + trained * pace.training + scored * pace.scoring


def _measure(works: Mapping[Work, int], allocation: Allocation) -> tuple[float, dict[Work, Pace]]:
    """A worker's start, and every pace. All slots are timed at once, since busy cores slow each other."""
    flops = {work: work.sample_flops for work in works}
    # The costliest go first, in case there is no time for all.
    order = sorted(works, key=lambda work: -flops[work] * (len(work.certain) + len(work.possible)))
    count = len(allocation.slots)
    padded = list(islice(cycle(order), max(count, len(order))))
    shares = [{work: works[work] for work in padded[slot::count]} for slot in range(count)]
    environments = [worker_environment(allocation.threads, gpus) for gpus in allocation.slots]
    with ThreadPoolExecutor(count) as pool:
        starts, found = zip(*pool.map(_timed, shares, environments), strict=True)
    timed = {work: pace for own in found for work, pace in own.items()}

    def guessed(work: Work) -> Pace:
        nearest = min(timed, key=lambda other: abs(math.log(flops[other] / flops[work])))
        pace, factor = timed[nearest], flops[work] / flops[nearest]
        return pace._replace(training=factor * pace.training, scoring=factor * pace.scoring)

    return max(starts), {work: timed.get(work) or guessed(work) for work in works}


def _timed(works: Mapping[Work, int], environment: dict[str, str]) -> tuple[float, dict[Work, Pace]]:
    jobs = [
        [work.example.model_dump(mode="json"), work.runtime.model_dump(mode="json"), ensemble_size]
        for work, ensemble_size in works.items()
    ]
    command, began = [sys.executable, "-P", "-m", "complab.sweep.planning.timer"], time.time()
    done = subprocess.run(command, input=json.dumps(jobs), env=environment, capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise NotTimedError(f"a trial step failed ({cause})")
    reply = json.loads(done.stdout.splitlines()[-1])
    return reply["ready"] - began, {w: Pace(*pace) for w, pace in zip(works, reply["paces"], strict=False)}
