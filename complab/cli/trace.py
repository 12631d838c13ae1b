"""`complab trace`: direct and scratchpad data sets from a file of real programs."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from complab.cli.progress import occasional_lines
from complab.cli.prompt import AllowUnconfined, BaseUrl
from complab.errors import InputError

MOST_SAMPLES = 100_000


def trace(
    file: Annotated[Path, typer.Argument(help="Tasks in MBPP's form: `task_id`, `code` and `test_list`.")],
    out: Annotated[Path, typer.Option(help="The folder for the data set.")],
    run_code: Annotated[
        bool, typer.Option("--run-code", help="Allow the programs to be run. Nothing runs without it.")
    ] = False,
    allow_unconfined: AllowUnconfined = False,
    max_length: Annotated[
        str, typer.Option(metavar="N", help="Most characters in a call's prompt, trace and answer together.")
    ] = "2000",
    sampled: Annotated[
        Path | None, typer.Option(help="More programs for the training tasks: `task_id` and `code`.")
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(help="Sample programs from this Hugging Face model, folder or endpoint's model."),
    ] = None,
    base_url: BaseUrl = None,
    count: Annotated[
        str | None,
        typer.Option(
            "-n", "--count", metavar="N", help="Programs that `--model` writes per task; 4 by default."
        ),
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, max=256, help="Programs run at a time. By default one per core, up to 8."),
    ] = None,
) -> None:
    """Run real programs, and write their answers and traces as data sets with an experiment."""
    from complab.cli.options import count_of
    from complab.llm.chat import open_model
    from complab.llm.chat.store import REPLIES, alone_in
    from complab.llm.programs.data_set import EXPERIMENT, check_folder, write_data_set
    from complab.llm.programs.problems import read_problems, read_sampled
    from complab.llm.programs.sampling import draw_samples
    from complab.llm.programs.selection import Selection
    from complab.llm.programs.tracing import MOST_CHARACTERS
    from complab.llm.sandbox import choose_sandbox

    longest, per_task = count_of(max_length, "--max-length"), count_of(count or "4", "-n")
    if longest > MOST_CHARACTERS:
        raise InputError(f"--max-length: must be at most {MOST_CHARACTERS:,}.")
    if model is None and (count or base_url):
        raise InputError(
            f"{'-n' if count else '--base-url'}: applies only to `--model`. Add that, or leave it out."
        )
    problems, samples = read_problems(file), read_sampled(sampled) if sampled else []
    training = [problem for problem in problems if problem.split == "train"]
    if model is not None:
        if wordless := [problem.id for problem in training if not problem.text]:
            raise InputError(f"{file}: task {wordless[0]} has no `text`, which `--model` needs. Add it.")
        if per_task * len(training) > MOST_SAMPLES:
            raise InputError(
                f"-n: that is more than the limit of {MOST_SAMPLES:,} programs in all. Lower it."
            )
    if not run_code:
        raise InputError(
            f"{file}: tracing runs the {len(problems):,} programs in this file, and any sampled ones. "
            "Add `--run-code` to allow that."
        )
    sandboxed = choose_sandbox(allow_unconfined)
    with alone_in(out):
        writer = None if model is None else open_model(model, base_url, out / REPLIES)
        check_folder(out)

        workers = workers or min(os.cpu_count() or 1, 8)
        selection = Selection(longest, workers, sandboxed, _progress("programs run"))
        # The model goes first, so that one which cannot be used is found at once.
        if writer:
            drawn, empty = draw_samples(writer, training, per_task, _progress("replies"))
            samples += drawn
            for number, why in empty:
                selection.skip_sample(number, why)
        selection.add_originals(problems)
        selection.add_sampled(samples)
        summary = write_data_set(selection, out)

    typer.echo("\n".join(_account(summary)))
    for warning in summary["warnings"]:
        typer.echo(f"warning: {warning}", err=True)
    if (out / EXPERIMENT).exists():
        typer.echo(f"Train on it with: complab run {out / EXPERIMENT} --out {out / 'sweep'}", err=True)


def _progress(noun: str) -> Callable[[int, int], None]:
    show = occasional_lines()
    return lambda done, total: show(f"{done:,} of {total:,} {noun}")


def _account(summary: dict[str, Any]) -> list[str]:
    from complab.llm.programs.selection import REASONS

    def by_split(counts: dict[str, int]) -> str:
        return f"{sum(counts.values()):,} ({', '.join(f'{n:,} {split}' for split, n in counts.items())})"

    lines = []
    for origin, outcome in (("original", "traced to the asserted values"), ("sampled", "traced")):
        tally = summary[origin]
        if tally["given"]:
            share = f"{tally['traced']:,} of {tally['given']:,} ({tally['traced'] / tally['given']:.1%})"
            lines += [
                f"{origin.capitalize()} programs: {share} {outcome}",
                f"  kept {by_split(tally['kept'])}",
            ]
            lines += [
                f"  skipped {n:,}, {reason}: {REASONS[reason]}" for reason, n in tally["reasons"].items()
            ]
    return lines + [f"Rows in {name}: {by_split(counts)}" for name, counts in summary["rows"].items()]
