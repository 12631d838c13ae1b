"""`complab trace`: direct and scratchpad datasets from a file of real programs."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from complab.cli.common import count_of, emit, occasional_lines
from complab.cli.prompt import AllowUnconfined, BaseUrl
from complab.errors import InputError

MAX_SAMPLES = 100_000


def trace(
    file: Annotated[
        Path,
        typer.Argument(
            help="JSON Lines, JSON or CSV with MBPP's columns: `task_id`, `code` and `test_list`."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The folder for the dataset. No file in it is replaced.")],
    run_code: Annotated[
        bool,
        typer.Option(
            "--run-code", help="Allow the programs to run, in a sandbox. Nothing runs without this flag."
        ),
    ] = False,
    allow_unconfined: AllowUnconfined = False,
    max_length: Annotated[
        str,
        typer.Option(
            metavar="N",
            help="The most characters in a call's prompt, trace and answer together. A program with a longer "
            "call is skipped.",
        ),
    ] = "2000",
    sampled: Annotated[
        Path | None,
        typer.Option(
            help="A file of more programs for the training tasks, with columns `task_id` and `code`."
        ),
    ] = None,
    model: Annotated[
        str | None,
        typer.Option(
            help="Sample more programs for the training tasks from this Hugging Face name or folder, or from "
            "this model at `--base-url`."
        ),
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
        typer.Option(
            min=1, max=256, help="Programs that run concurrently. By default one per core, up to 8."
        ),
    ] = None,
) -> None:
    """Run real programs, and write their answers and traces as a dataset with an experiment file."""
    from complab.llm.client import open_model
    from complab.llm.dataset import EXPERIMENT, Selection, check_folder, describe, write_dataset
    from complab.llm.programs import MAX_TRACE_CHARACTERS, read_problems, read_sampled, sample_programs
    from complab.llm.replies import REPLIES, lock_folder
    from complab.llm.sandbox import choose_sandbox

    longest, per_task = count_of(max_length, "--max-length"), count_of(count or "4", "-n")
    if longest > MAX_TRACE_CHARACTERS:
        raise InputError(f"--max-length: must be at most {MAX_TRACE_CHARACTERS:,}.")
    if model is None and (count or base_url):
        raise InputError(
            f"{'-n' if count else '--base-url'}: applies only to `--model`. Add that, or leave it out."
        )
    problems, samples = read_problems(file), read_sampled(sampled) if sampled else []
    training = [problem for problem in problems if problem.split == "train"]
    if model is not None:
        if without_text := [problem.id for problem in training if not problem.text]:
            raise InputError(f"{file}: task {without_text[0]} has no `text`, which `--model` needs. Add it.")
        if per_task * len(training) > MAX_SAMPLES:
            raise InputError(f"-n: that is more than the limit of {MAX_SAMPLES:,} programs in all. Lower it.")
    if not run_code:
        raise InputError(
            f"{file}: tracing runs the {len(problems):,} programs in this file, and any sampled ones. "
            "Add `--run-code` to allow that."
        )
    sandboxed = choose_sandbox(allow_unconfined)
    with lock_folder(out):
        chat_model = None if model is None else open_model(model, base_url, out / REPLIES)
        check_folder(out)

        workers = workers or min(os.cpu_count() or 1, 8)
        selection = Selection(longest, workers, sandboxed, _progress("programs run"))
        # The model goes first, so that one which cannot be used is found at once.
        if chat_model:
            drawn, empty = sample_programs(chat_model, training, per_task, _progress("replies"))
            samples += drawn
            for number, why in empty:
                selection.skip_sample(number, why)
        selection.add_originals(problems)
        selection.add_sampled(samples)
        summary = write_dataset(selection, out)

    emit("\n".join(describe(summary)))
    for warning in summary["warnings"]:
        typer.echo(f"warning: {warning}", err=True)
    if (out / EXPERIMENT).exists():
        typer.echo(f"Train on it with: complab run {out / EXPERIMENT} --out {out / 'sweep'}", err=True)


def _progress(noun: str) -> Callable[[int, int], None]:
    show = occasional_lines()
    return lambda done, total: show(f"{done:,} of {total:,} {noun}")
