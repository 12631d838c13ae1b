"""What `--dry-run` finds, and how it is shown."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from complab.config.arms import Curve
from complab.config.run import RunSpec
from complab.config.settings import AUTO
from complab.inputs.counts import format_count
from complab.storage.runs import Result
from complab.sweep.executors.resources import gigabytes
from complab.sweep.folder import SweepFolder
from complab.sweep.planning.plan import Plan
from complab.sweep.planning.planner import Planner
from complab.sweep.planning.reuse import Reuse
from complab.sweep.planning.wall_time import NotTimedError, Work, wall_time

_ROWS = 100


@dataclass
class Preview:
    runs: int = 0
    """The most runs that the sweep can have, first stages included."""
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
    preview.reuse = reuse.summary(results.keys(), folder.last_manifest())
    for curve, placed in planner.placed.items():
        for specs in ([spec.start_from for spec in placed if spec.start_from], placed):
            new = {spec.id: spec for spec in specs if spec.id not in counted}
            counted |= new.keys()
            certain, possible = _to_come(plan, planner, curve) if specs is placed else ([], [])
            if not (every := [*new.values(), *certain, *possible]):
                continue
            cost = plan.cost(curve, every[0])
            preview.runs += len(every)
            preview.tokens += len(every) * cost.tokens
            preview.flops += len(every) * cost.flops
            certain += [spec for spec in new.values() if spec.id not in results]
            if cost.flops and (certain or possible):
                parallel = curve.search.parallel if curve.search and specs is placed else len(every)
                works.append(Work(plan.runtime(curve, every[0]), certain, possible, parallel))
    try:
        low, high = wall_time(works, plan.allocation)
        preview.seconds = {"low": round(low, 1), "high": round(high, 1)}
    except NotTimedError as error:
        preview.why_not_timed = str(error)
    return preview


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
            f"{'≤' if curve.search else ''}{_most_runs(curve)}",
        ]
        sizes = [format_count(n) if n else "-" for n in (largest.cost.parameters, largest.cost.tokens)]
        table.add_row(*map(Text, [*cells, *sizes, gigabytes(memory)]))
    console.print(table)
    if len(curves) > _ROWS:
        console.print(f"... and {len(curves) - _ROWS:,} more curves.")
    first_with: dict[tuple[str, str], Curve] = {}
    copies = [
        f"Arm {curve.arm} has the same settings as arm {first.arm}, so they share their runs."
        for curve in curves
        if (first := first_with.setdefault((curve.template.id, str(curve.axes)), curve)) is not curve
    ]
    lines = [
        "",
        *dict.fromkeys(copies[:_ROWS]),
        *plan.accounts[:_ROWS],
        *plan.study.notes()[:_ROWS],
        f"{'Up to ' * any(curve.search or curve.needs for curve in curves)}{preview.runs:,} distinct runs, "
        f"first stages included; {preview.finished:,} found finished in {folder.path}.",
        *filter(None, [preview.reuse]),
        f"At their step limits: {format_count(preview.tokens)} tokens and {preview.flops:.2g} FLOPs in all. "
        "The table's tokens and memory are per run.",
        _time(preview, plan),
        f"{plan.allocation.summary}. Nothing was trained or written.",
    ]
    console.print(Text("\n".join(lines)), soft_wrap=True)


def _time(preview: Preview, plan: Plan) -> str:
    if not preview.seconds:
        return f"The wall time is unknown: {preview.why_not_timed}."
    low, high = map(_duration, preview.seconds.values())
    templates = [curve.template for curve in plan.study.curves]
    networks = [spec for spec in templates if spec.learning.has_network]
    text = (
        f"Wall time here: from {low}, if every run passes at once, to {high} at the cap on steps. "
        "Runs with too few samples often go to the cap."
        if any(spec.train.steps == AUTO for spec in networks)
        else f"Wall time here: {low} to {high}, or less if runs reach `train.stop_at`."
    )
    return text + " The climber's runs come on top." * (len(networks) < len(templates))


def _duration(seconds: float) -> str:
    units = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
    name, size = next(((name, size) for name, size in units if seconds >= 2 * size), units[-1])
    return f"{seconds / size:,.{int(seconds < 10 * size)}f} {name}"


def _arm(curve: Curve) -> str:
    return ", ".join([curve.arm, *(f"{name}={value}" for name, value in curve.axes.items())])


def _budgets(curve: Curve) -> str:
    if curve.search:
        return f"search {format_count(curve.search.low)}-{format_count(curve.search.high)}"
    return " ".join(map(format_count, curve.budgets))
