"""What `--dry-run` finds: runs, tokens, memory, and the wall time from a few timed steps."""

import dataclasses
import heapq
import json
import math
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle, islice
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Table
from rich.text import Text

from complab.config.arms import Curve
from complab.config.run import RunSpec
from complab.config.runtime import Runtime
from complab.config.settings import AUTO
from complab.config.tuning import ROUNDS
from complab.data.run_data import PROBE_SIZE
from complab.inputs.fields import format_count
from complab.storage.runs import Result
from complab.sweep.cost import estimate
from complab.sweep.executors.allocation import Allocation
from complab.sweep.executors.base import worker_environment
from complab.sweep.executors.hardware import gigabytes
from complab.sweep.executors.local import SPECULATIVE_SHARE
from complab.sweep.folder import SweepFolder
from complab.sweep.plan import Plan, Planner
from complab.sweep.reuse import Reuse

_NOISE = 1.15
"""A second of timing is off by about this factor."""
_DECODING = 5
"""Decoding a problem takes up to this many times as long as scoring it in one pass."""
_REPORTING = 2
"""The plan, the analysis and the report take about this many times as long as a worker's start."""
_TIMER = "from complab.imports import import_frozen; import_frozen('complab.sweep.timer').main()"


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
    validated += sum(subset.count for test in spec.tests if test.logged for subset in test.subsets)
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
    command, began = [sys.executable, "-P", "-c", _TIMER], time.time()
    done = subprocess.run(command, input=json.dumps(jobs), env=environment, capture_output=True, text=True)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise NotTimedError(f"a trial step failed ({cause})")
    reply = json.loads(done.stdout.splitlines()[-1])
    return reply["ready"] - began, {w: Pace(*pace) for w, pace in zip(works, reply["paces"], strict=False)}


_ROWS = 100


@dataclass
class Preview:
    runs: int = 0
    """The most runs that the sweep can have, first stages and tuning trials included."""
    trials: int = 0
    finished: int = 0
    tokens: float = 0
    flops: float = 0
    """Like `tokens`, the total of all runs at their step limits."""
    seconds: dict[str, float] | None = None
    """The `low` and `high` estimate of the wall time of the unfinished runs."""
    why_not_timed: str | None = None
    reuse: str | None = None
    """How many finished runs are reused, and why others are set aside."""

    def to_json(self) -> dict[str, Any]:
        return {"format_version": 1, **dataclasses.asdict(self)}


def preview_of(plan: Plan, folder: SweepFolder) -> Preview:
    reuse = Reuse(plan.study, folder, record=False)
    planner, results = Planner(plan.study, reuse.resolve), dict[str, Result]()
    # Finished runs let a search place its next ones.
    while cells := planner.advance(results):
        for spec in (spec for cell in cells for spec in cell.spec.stages):
            if spec.id not in results and (result := folder.run(spec.id).sound_result()):
                results[spec.id] = result
    preview, works, counted = Preview(finished=len(results)), list[Work](), set[str]()
    preview.trials = ROUNDS * sum(len(curve.candidates) for curve in plan.study.curves)
    preview.reuse = reuse.summary(results.keys(), folder.last_manifest())
    for curve in plan.study.curves:
        for specs, certain, possible, parallel in _groups(plan, planner, curve):
            new = {spec.id: spec for spec in specs if spec.id not in counted}
            counted |= new.keys()
            if not (every := [*new.values(), *certain, *possible]):
                continue
            cost = plan.cost(curve, every[0])
            preview.runs += len(every)
            preview.tokens += len(every) * cost.tokens
            preview.flops += len(every) * cost.flops
            certain += [spec for spec in new.values() if spec.id not in results]
            if cost.flops and (certain or possible):
                works.append(Work(plan.runtime(curve, every[0]), certain, possible, parallel or len(every)))
    try:
        low, high = wall_time(works, plan.allocation)
        preview.seconds = {"low": round(low, 1), "high": round(high, 1)}
    except NotTimedError as error:
        preview.why_not_timed = str(error)
    return preview


def _groups(
    plan: Plan, planner: Planner, curve: Curve
) -> Iterator[tuple[list[RunSpec], list[RunSpec], list[RunSpec], int | None]]:
    """A curve's first stages, trials and reported runs.

    Each group has its placed runs, stand-ins for those that will and that may follow, and any limit on
    how many are in flight.
    """
    tuning, placed, largest = planner.tuning[curve], planner.placed[curve], plan.largest[curve].spec
    trials = [spec for _, spec in tuning.trials]
    stages = [spec.start_from for spec in (*trials, *placed) if spec.start_from]
    # Which candidates share a first stage, and which of them wins, is not known yet.
    unknown = tuning.trials_to_come + _most_runs(curve) if curve.candidates and not placed else 0
    yield stages, [], [largest.start_from] * unknown if largest.start_from else [], None
    yield trials, (trials[-1:] or [largest]) * tuning.trials_to_come, [], len(curve.candidates)
    yield placed, *_to_come(plan, planner, curve), curve.search.parallel if curve.search else None


def _to_come(plan: Plan, planner: Planner, curve: Curve) -> tuple[list[RunSpec], list[RunSpec]]:
    """Stand-ins for the runs that a curve has yet to place: those that it will, and those that it may."""
    if curve not in planner.open:
        return [], []
    placed, search = planner.placed[curve], curve.search
    spec = placed[-1] if placed else plan.largest[curve].spec
    most = _most_runs(curve) - len(placed)
    least = min(most, max(0, search.min_runs - len(placed))) if search else most
    return [spec] * least, [spec] * (most - least)


def _most_runs(curve: Curve) -> int:
    return curve.search.max_runs if curve.search else len(curve.budgets) * len(curve.seeds)


def print_preview(preview: Preview, plan: Plan, folder: SweepFolder, console: Console) -> None:
    curves = plan.study.curves
    table = Table(
        "task", "arm", "budgets", "runs", "parameters", "tokens", "memory", box=None, pad_edge=False
    )
    for curve in curves[:_ROWS]:
        largest = plan.largest[curve]
        memory = largest.cost.memory(plan.runtime(curve, largest.spec).micro_batch)
        cells = [
            curve.task,
            _arm(curve),
            _budgets(curve),
            f"{'≤' if curve.search else ''}{_most_runs(curve)}"
            + f" + {ROUNDS * len(curve.candidates)} trials" * bool(curve.candidates),
        ]
        sizes = [format_count(n) if n else "-" for n in (largest.cost.parameters, largest.cost.tokens)]
        table.add_row(*map(Text, [*cells, *sizes, gigabytes(memory)]))
    console.print(table)
    if len(curves) > _ROWS:
        console.print(f"... and {len(curves) - _ROWS:,} more curves.")
    first_with: dict[tuple[str, ...], Curve] = {}
    copies = [
        f"Arm {curve.arm} has the same settings as arm {first.arm}, so they share their runs."
        for curve in curves
        if (first := first_with.setdefault(_settings(curve), curve)) is not curve
    ]
    is_bound = any(curve.search or curve.needs or curve.candidates for curve in curves)
    lines = [
        "",
        *dict.fromkeys(copies[:_ROWS]),
        *plan.accounts[:_ROWS],
        *plan.study.notes()[:_ROWS],
        f"{'Up to ' * is_bound}{preview.runs:,} distinct runs, "
        f"first stages{f' and {preview.trials:,} tuning trials' * bool(preview.trials)} included; "
        f"{preview.finished:,} found finished in {folder.path}.",
        *filter(None, [preview.reuse]),
        f"At their step limits: {format_count(preview.tokens)} tokens and {preview.flops:.2g} FLOPs in all. "
        "The table's tokens and memory are per run, and its memory includes a GPU's.",
        _time(preview, plan),
        f"{plan.allocation.summary}. Nothing was trained or written.",
    ]
    console.print(Text("\n".join(lines)), soft_wrap=True)


def _time(preview: Preview, plan: Plan) -> str:
    if not preview.seconds:
        return f"The wall time is unknown: {preview.why_not_timed}."
    low, high = map(_duration, preview.seconds.values())
    templates = [curve.template for curve in plan.study.curves]
    networks = [stage for spec in templates for stage in spec.stages if stage.learning.has_network]
    text = (
        f"Wall time here: from {low}, if every run passes at once, to {high} at the cap on steps. "
        "Runs with too few samples often go to the cap."
        if any(spec.train.steps == AUTO for spec in networks)
        else f"Wall time here: {low} to {high}, or less if runs reach `train.stop_at`."
    )
    has_searches = not all(spec.learning.has_network for spec in templates)
    return text + " Searches for programs come on top." * has_searches


def _duration(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
    name, size = next(((name, size) for name, size in units if seconds >= 2 * size), units[-1])
    return f"{seconds / size:,.{int(seconds < 10 * size)}f} {name}"


def _settings(curve: Curve) -> tuple[str, ...]:
    return curve.template.id, str(curve.axes), *(candidate.template.id for candidate in curve.candidates)


def _arm(curve: Curve) -> str:
    return ", ".join([curve.arm, *(f"{name}={value}" for name, value in curve.axes.items())])


def _budgets(curve: Curve) -> str:
    if curve.search:
        return f"search {format_count(curve.search.low)}-{format_count(curve.search.high)}"
    return " ".join(map(format_count, curve.budgets))
