"""`complab prompt`: strategies by tasks by pretrained models."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from complab.cli.common import count_of, emit, occasional_lines, sizes_of
from complab.cli.tasks import OwnFamily, Scale, Sizes, known_tasks
from complab.errors import InputError

MAX_QUESTIONS = 10_000

BaseUrl = Annotated[
    str | None,
    typer.Option(
        help="The address of an OpenAI-compatible endpoint that serves `--model`. Its key is read from "
        "`COMPLAB_API_KEY`, or for OpenAI's own host from `OPENAI_API_KEY`."
    ),
]
AllowUnconfined = Annotated[
    bool,
    typer.Option(
        "--allow-unconfined",
        help="Run programs even if the bubblewrap sandbox is unavailable. They can then reach your files "
        "and the network.",
    ),
]


def prompt(
    context: typer.Context,
    tasks: Annotated[
        list[str] | None,
        typer.Option(
            "--task",
            help="A task, or one of PEN's ablations: `pen-no-twins` and `pen-natural-words`. "
            "Repeat the flag for more.",
        ),
    ] = None,
    strategies: Annotated[
        list[str] | None,
        typer.Option(
            "--strategy",
            help="`few-shot`, `many-shot`, `description`, `cot`, `analogical`, `few-shot-cot`, "
            "`subtask-cot`, `code` or `scratchpad`. Repeat the flag for more. By default PEN and PERM get "
            "all but `scratchpad`, and other tasks `few-shot` and, if they have steps, `scratchpad`.",
        ),
    ] = None,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            help="A Hugging Face name or folder, run in this process, or a model at `--base-url`. "
            "Repeat the flag for more.",
        ),
    ] = None,
    base_url: BaseUrl = None,
    same_weights: Annotated[
        bool,
        typer.Option(
            "--same-weights",
            help="Reuse an endpoint's stored replies without sending a few of their requests again to check "
            "that its weights are unchanged.",
        ),
    ] = False,
    count: Annotated[
        str, typer.Option("-n", "--count", metavar="N", help="Questions per task, up to 10,000.")
    ] = "100",
    scale: Scale = "paper",
    sizes: Sizes = None,
    seed: Annotated[
        int, typer.Option(min=0, help="The seed of the questions and the demonstrations. Decoding is greedy.")
    ] = 0,
    family: OwnFamily = None,
    max_tokens: Annotated[
        str, typer.Option(metavar="N", help="The most tokens in a reply, hidden reasoning included.")
    ] = "4096",
    workers: Annotated[int, typer.Option(min=1, max=256, help="Concurrent requests to an endpoint.")] = 4,
    out: Annotated[
        Path, typer.Option(help="The folder for scores, transcripts and replies. A study in it is resumed.")
    ] = Path("sweeps/prompting"),
    run_code: Annotated[
        bool,
        typer.Option(
            "--run-code", help="Allow the `code` strategy, which runs the model's programs in a sandbox."
        ),
    ] = False,
    allow_unconfined: AllowUnconfined = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show a prompt and the number of requests, and send nothing.")
    ] = False,
    rescore: Annotated[
        bool,
        typer.Option(
            "--rescore", help="Score the stored transcripts again, with no model. Takes only `--out`."
        ),
    ] = False,
) -> None:
    """Prompt pretrained models with the papers' strategies, and score their answers."""
    from complab.llm.prompts import find_prompted_tasks
    from complab.llm.sandbox import Limits, choose_sandbox
    from complab.llm.study import check_folder, plan, preview, run_study

    if rescore:
        _refuse_other_flags(context)
        _show_results(out)
        return
    if not tasks:
        raise InputError("--task: is missing. Add one, such as `--task pen`.")
    for flag, values in (("--task", tasks), ("--strategy", strategies or [])):
        if any("," in value for value in values):
            raise InputError(f"{flag}: takes one name. Repeat the flag for each.")
    if not models and not dry_run:
        raise InputError("--model: is missing. Add a name or folder, or `--dry-run` to see a prompt.")
    questions, cap = count_of(count, "-n"), count_of(max_tokens, "--max-tokens")
    if questions > MAX_QUESTIONS:
        raise InputError(f"-n: must be at most {MAX_QUESTIONS:,}.")
    prompted_tasks = find_prompted_tasks(tasks, known_tasks(family), scale, sizes_of(sizes), seed)
    planned = plan(prompted_tasks, strategies or [], questions, cap, run_code)
    names = list(dict.fromkeys(models or []))
    runs_code = any(transcript.runs_code for transcript in planned)
    if dry_run:
        check_folder(planned, out)
        emit(preview(planned, len(names) or 1))
    elif runs_code and not run_code:
        raise InputError("--strategy: `code` runs the model's programs. Add `--run-code` to allow that.")
    else:
        limits = Limits(sandboxed=not runs_code or choose_sandbox(allow_unconfined))
        run_study(planned, names, base_url, workers, out, _progress(), limits, same_weights)
    if not strategies and not run_code and any(prompted.description for prompted in prompted_tasks):
        typer.echo("The `code` strategy is left out. Add `--run-code` to include it.", err=True)
    if not dry_run:
        _show_results(out)


def _refuse_other_flags(context: typer.Context) -> None:
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name not in ("rescore", "out") and source and source.name != "DEFAULT":
            raise InputError(f"{option.opts[0]}: `--rescore` takes only `--out`. Leave one of the two out.")


def _progress() -> Callable[[str], None]:
    show, replies = occasional_lines(), itertools.count(1)
    return lambda place: show(f"{next(replies):,} new replies; now at {place}")


def _show_results(out: Path) -> None:
    from complab.llm.results import as_text, summary, warnings_of, write_results

    scores = write_results(out)
    emit(as_text(summary(scores)))
    for warning in warnings_of(scores):
        typer.echo(f"warning: {warning}", err=True)
    typer.echo(f"Tables, figure and transcripts are in {out}", err=True)
    if any(score.counts["failed"] for score in scores):
        raise typer.Exit(1)
