"""`complab check`."""

from pathlib import Path
from typing import Annotated

import typer

from complab.cli.tasks import Scale, Sizes
from complab.errors import InputError


def check(
    family: Annotated[str, typer.Argument(help="Your family's Python file, or its entry point's name.")],
    scale: Scale = "laptop",
    sizes: Sizes = None,
    budget: Annotated[str, typer.Option(metavar="N", help="The largest budget that you mean to use.")] = "1k",
) -> None:
    """Look for non-determinism, wrong labels, faulty steps and too few problems in a family's tasks."""
    from complab.cli.options import count_of, sizes_of
    from complab.config.experiment import Layer
    from complab.config.layers import check_layer, merged_groups, merged_task
    from complab.data.faults import DRAWN_OTHERWISE, all_faults, drawn_otherwise, has_solver
    from complab.data.splits import check_supply, largest_budget
    from complab.inputs.counts import format_count
    from complab.inputs.user_code import blamed_on
    from complab.tasks.custom import anchored, load_family

    origin, layer, wanted = (
        str(anchored(family, Path.cwd())),
        Layer(sizes=sizes_of(sizes)),
        count_of(budget, "--budget"),
    )
    kinds = list(load_family(origin).family.tasks.values())
    check_layer(layer, kinds, "--set", "")
    tasks = [merged_task(kind, scale, [layer], family) for kind in kinds]
    data, faulty = merged_groups(scale, [], family)["data"], 0
    with blamed_on(origin):
        found = {task: all_faults(task) for task in tasks}
        sound = [task for task in tasks if not found[task]]
        found |= {task: [DRAWN_OTHERWISE] for task in drawn_otherwise(origin, sound, hash_seeds=(1, 2))}
    for task in tasks:
        with blamed_on(origin):
            faults = found[task]
            try:
                check_supply(task, "test", data.test_size)
                check_supply(task, "validation", data.validation_size)
                check_supply(task, "train", wanted)
            except InputError as error:
                faults.append(str(error))
        labels = "labels agree with `solve`" if has_solver(task) else "no `solve` to check its labels against"
        steps = "; PENCIL can finish its traces" if task.has_steps() else ""
        fine = f"ok: deterministic; {labels}{steps}; budgets to {format_count(largest_budget(task))} are safe"
        print("\n".join(f"{task.name}: {finding}" for finding in faults or [fine]))
        faulty += bool(faults)
    if faulty:
        raise typer.Exit(1)
