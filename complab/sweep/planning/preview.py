"""What `--dry-run` shows."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from complab.config.curves import Curve
from complab.config.settings import AUTO
from complab.inputs.counts import format_count
from complab.sweep.folder import SweepFolder, run_status
from complab.sweep.placing.allocation import gigabytes
from complab.sweep.planning.cost import Cost
from complab.sweep.planning.plan import Plan
from complab.sweep.planning.planner import Planner
from complab.sweep.planning.reuse import pin_samples

_ROWS = 100


def print_plan(plan: Plan, folder: SweepFolder, console: Console) -> None:
    pin_samples(plan.study, folder)
    planner = Planner(plan.study)
    planner.advance({})
    table = Table(
        "task", "arm", "budgets", "runs", "parameters", "tokens", "memory", box=None, pad_edge=False
    )
    costs, unplaced = dict[str, Cost](), 0
    flops = tokens = 0.0
    for curve, specs in planner.placed.items():
        largest = plan.largest[curve]
        runs = curve.search.max_runs if curve.search else len(curve.budgets) * len(curve.seeds)
        costs |= {run.id: plan.cost(curve, run) for spec in specs for run in (spec, spec.start_from) if run}
        unplaced += runs - len(specs)
        flops += (runs - len(specs)) * largest.cost.flops
        tokens += (runs - len(specs)) * largest.cost.tokens
        memory = largest.cost.memory(plan.placement(curve, largest.spec).micro_batch)
        cells = [curve.task, _arm(curve), _budgets(curve), f"{'≤' if curve.search else ''}{runs}"]
        sizes = [format_count(n) if n else "-" for n in (largest.cost.parameters, largest.cost.tokens)]
        if table.row_count < _ROWS:
            table.add_row(*map(Text, [*cells, *sizes, gigabytes(memory)]))
    console.print(table)
    if len(planner.placed) > _ROWS:
        console.print(f"... and {len(planner.placed) - _ROWS:,} more curves.")
    finished = sum(run_status(folder.run(run_id)).result is not None for run_id in costs)
    flops += sum(cost.flops for cost in costs.values())
    tokens += sum(cost.tokens for cost in costs.values())
    first_with: dict[tuple[str, str], Curve] = {}
    copies = [
        f"Arm {curve.arm} has the same settings as arm {first.arm}, so they share their runs."
        for curve in planner.placed
        if (first := first_with.setdefault((curve.template.id, str(curve.axes)), curve)) is not curve
    ]
    automatic = any(curve.template.train.steps == AUTO for curve in planner.placed)
    lines = [
        "",
        *dict.fromkeys(copies[:_ROWS]),
        *plan.study.notes()[:_ROWS],
        f"{'Up to ' if unplaced else ''}{len(costs) + unplaced:,} distinct runs, first stages included; "
        f"{finished:,} found finished in {folder.path}.",
        f"At their step limits: {format_count(tokens)} tokens and {flops:.2g} FLOPs in all. "
        + "Runs that choose their own length mostly end far sooner. " * automatic
        + "The table's tokens and memory are per run.",
        f"{plan.allocation.summary}. Nothing was trained or written.",
    ]
    console.print(Text("\n".join(lines)), soft_wrap=True)


def _arm(curve: Curve) -> str:
    return ", ".join([curve.arm, *(f"{name}={value}" for name, value in curve.axes.items())])


def _budgets(curve: Curve) -> str:
    if curve.search:
        return f"search {format_count(curve.search.low)}-{format_count(curve.search.high)}"
    return " ".join(map(format_count, curve.budgets))
