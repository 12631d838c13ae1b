"""The commands about tasks: `complab tasks`, `sample`, `solve` and `check`."""

import json
import re
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from complab.cli.common import count_of, emit, sizes_of
from complab.errors import InputError, located, suggest

if TYPE_CHECKING:
    from complab.tasks.base import Family, Task


Scale = Annotated[str, typer.Option(help="The default sizes: `laptop` or `paper`.")]
Sizes = Annotated[
    list[str] | None, typer.Option("--set", metavar="SIZE=VALUE", help="Change a size, as in `hops=3`.")
]
OwnFamily = Annotated[str | None, typer.Option(help="A family's name, or the Python file of your own.")]


def _families(name: str | None) -> "list[Family]":
    from complab.tasks.custom import anchored, load_family
    from complab.tasks.registry import FAMILIES

    return [load_family(anchored(name, Path.cwd())).family] if name else list(FAMILIES.values())


def known_tasks(family: str | None) -> "dict[str, type[Task]]":
    return {name: kind for listed in _families(family) for name, kind in listed.tasks.items()}


def tasks(scale: Scale = "laptop", family: OwnFamily = None) -> None:
    """List the families and their tasks, with sizes and an example of each."""
    from complab.data.splits import stream
    from complab.tasks.registry import sized

    for listed in _families(family):
        lines = [f"{listed.name}"]
        for name, kind in listed.tasks.items():
            task = sized(kind, scale, {})
            (body,), (answer,) = task.draw(stream(0, 0, name), 1)
            sizes = ", ".join(f"{key}: {json.dumps(value)}" for key, value in task if value is not None)
            role = "composed" if kind is listed.composed else "sub-task"
            summary = (kind.__doc__ or "").strip().partition("\n")[0]
            lines += [
                f"  {name} ({role}) {summary}",
                f"      sizes: {{{sizes}}}",
                f"      {task.prompt(body)}{answer}",
            ]
        emit("\n".join(lines) + "\n")


def sample(
    task: Annotated[str, typer.Argument(help="A task's name; `complab tasks` lists them.")],
    scale: Scale = "laptop",
    count: Annotated[
        str, typer.Option("-n", "--count", metavar="N", help="The number of samples, such as 5 or 10k.")
    ] = "5",
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same samples.")] = 0,
    sizes: Sizes = None,
    split: Annotated[
        str | None, typer.Option(help="Give distinct problems of one split: `train`, `validation` or `test`.")
    ] = None,
    form: Annotated[
        str,
        typer.Option("--format", help="`scratchpad` or `pencil` adds the `trace`, which ends in the answer."),
    ] = "direct",
    show_context: Annotated[
        bool,
        typer.Option("--show-context", help="In place of JSON, print the context around each reduction."),
    ] = False,
    family: OwnFamily = None,
) -> None:
    """Write samples of a task as JSON Lines."""
    from complab.config.settings import Format
    from complab.data.splits import check_supply, draw_split
    from complab.tasks.hashing import SPLITS
    from complab.tasks.registry import find_task, sized
    from complab.tasks.steps import trace_parts

    kind = find_task(task, known_tasks(family), " Your own needs `--family FILE`.")
    chosen, total = sized(kind, scale, sizes_of(sizes)), count_of(count, "-n")
    part = next((name for name in SPLITS if name == (split or "train")), None)
    if part is None:
        raise InputError(f"--split: unknown split {split!r}. {suggest(str(split), SPLITS)}")
    if form not in get_args(Format):
        raise InputError(f"--format: unknown format {form!r}. {suggest(form, get_args(Format))}")
    if form != "direct" and not chosen.has_steps():
        raise InputError(f"--format: task {chosen.name} has no steps. Leave it out.")
    if show_context and form != "pencil":
        raise InputError("--show-context: only PENCIL reduces its context. Add `--format pencil`.")
    if split:
        check_supply(chosen, part, total)
    for bodies, answers in draw_split(chosen, part, total, seed, budget=0, disjoint=bool(split)):
        for body, answer in zip(bodies, answers, strict=True):
            line = {"task": chosen.name, "prompt": chosen.prompt(body), "answer": answer}
            parts = [] if form == "direct" else trace_parts(chosen.steps(body), answer)
            if show_context:
                _print_contexts(chosen, body, parts)
            else:
                emit(json.dumps({**line, "trace": " ".join(parts)} if parts else line))


def _print_contexts(task: "Task", body: str, parts: list[str]) -> None:
    """Print the context before and after each reduction, with its length in `key` tokens."""
    from complab.tasks.steps import CALL, MARKERS, RETURN, SEP, reduce

    def show(sign: str) -> None:
        texts = [body, *(part for part in context if part not in MARKERS)]
        frame_and_markers = 2 + len(context) - len(texts) + 1
        length = frame_and_markers + sum(len(re.findall(task.piece_pattern, text)) for text in texts)
        emit(f"{length:6} {sign} {' '.join(context)}")

    emit(task.prompt(body))
    context: list[str] = []
    for part in parts:
        context.append(part)
        if part == RETURN:
            show("+")
            reduce(context, CALL, SEP)
            show("-")
    show("+")
    emit()


def solve(
    file: Annotated[
        Path, typer.Argument(help="JSON Lines or CSV with a `prompt` in each row; `-` for stdin.")
    ],
) -> None:
    """Write the true answer to each prompt of a file, for the built-in tasks."""
    from complab.inputs.tabular import MAX_MEGABYTES
    from complab.tasks import registry
    from complab.tasks.family_files import read_samples

    name = "standard input" if str(file) == "-" else str(file)
    with tempfile.TemporaryDirectory() as scratch:
        if str(file) == "-":
            file = Path(scratch, "input")
            file.write_bytes(sys.stdin.buffer.read(MAX_MEGABYTES * 2**20 + 1))
        try:
            samples = read_samples(file, wanted=["prompt"]).samples
        except InputError as error:
            raise InputError(str(error).replace(str(file), name)) from None
    lines = []
    for item in samples:
        with located(f"{name}, {item.place}"):
            lines.append(json.dumps({"prompt": item.prompt, "answer": registry.solve(item.prompt)}))
    emit("\n".join(lines))


def check(
    family: Annotated[str, typer.Argument(help="Your family's Python file, or its entry point's name.")],
    scale: Scale = "laptop",
    sizes: Sizes = None,
    budget: Annotated[str, typer.Option(metavar="N", help="The largest budget that you mean to use.")] = "1k",
) -> None:
    """Look for non-determinism, wrong labels, faulty steps and too few problems in a family's tasks.

    It draws 8,192 samples of each task, and exits with 1 if it finds a fault.
    """
    from complab.config.experiment import Layer
    from complab.config.layers import check_layer, merged_groups, merged_task
    from complab.data.faults import DRAWN_OTHERWISE, all_faults, drawn_otherwise, has_solver
    from complab.data.splits import check_supply, largest_budget
    from complab.inputs.fields import format_count
    from complab.inputs.user_code import blamed_on
    from complab.tasks.custom import anchored, load_family

    origin, wanted = str(anchored(family, Path.cwd())), count_of(budget, "--budget")
    layer = Layer(sizes=sizes_of(sizes))
    kinds = list(load_family(origin).family.tasks.values())
    check_layer(layer, kinds, "--set", "")
    tasks = [merged_task(kind, scale, [layer], family) for kind in kinds]
    data, faulty = merged_groups(scale, [])["data"], 0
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
        emit("\n".join(f"{task.name}: {finding}" for finding in faults or [fine]))
        faulty += bool(faults)
    if faulty:
        raise typer.Exit(1)
