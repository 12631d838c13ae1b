"""`complab prompt`: strategies by tasks by pretrained models."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from complab.cli.progress import occasional_lines
from complab.cli.tasks import OwnFamily, Scale, Sizes, known_tasks
from complab.errors import InputError

if TYPE_CHECKING:
    from complab.llm.prompting.study import Part

MOST_QUESTIONS = 10_000

BaseUrl = Annotated[
    str | None,
    typer.Option(
        help="An OpenAI-compatible endpoint. Its key goes in `COMPLAB_API_KEY`, and OpenAI's own in "
        "`OPENAI_API_KEY`."
    ),
]
AllowUnconfined = Annotated[
    bool,
    typer.Option(
        "--allow-unconfined",
        help="With no sandbox, run programs anyway. They can then reach your files and the network.",
    ),
]


def prompt(
    context: typer.Context,
    tasks: Annotated[
        list[str] | None,
        typer.Option("--task", help="A task, `pen-no-twins` or `pen-natural-words`. Repeat it for more."),
    ] = None,
    strategies: Annotated[
        list[str] | None,
        typer.Option(
            "--strategy",
            help="`few-shot`, `many-shot`, `description`, `cot`, `analogical`, `few-shot-cot`, "
            "`subtask-cot`, `code` or `scratchpad`. Repeat it for more. By default the task's paper's.",
        ),
    ] = None,
    models: Annotated[
        list[str] | None,
        typer.Option("--model", help="A Hugging Face model, folder or endpoint's model. Repeat it for more."),
    ] = None,
    base_url: BaseUrl = None,
    same_weights: Annotated[
        bool,
        typer.Option("--same-weights", help="Reuse an endpoint's stored replies without checking its model."),
    ] = False,
    count: Annotated[str, typer.Option("-n", "--count", metavar="N", help="Questions per task.")] = "100",
    scale: Scale = "paper",
    sizes: Sizes = None,
    seed: Annotated[int, typer.Option(min=0, help="Chooses the questions and the demonstrations.")] = 0,
    family: OwnFamily = None,
    max_tokens: Annotated[str, typer.Option(metavar="N", help="Most tokens in a reply.")] = "4096",
    workers: Annotated[int, typer.Option(min=1, max=256, help="Requests to an endpoint at a time.")] = 4,
    out: Annotated[Path, typer.Option(help="The study's folder.")] = Path("sweeps/prompting"),
    run_code: Annotated[
        bool, typer.Option("--run-code", help="Allow the `code` strategy to run the model's programs.")
    ] = False,
    allow_unconfined: AllowUnconfined = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show a prompt and the number of requests, and send nothing.")
    ] = False,
    rescore: Annotated[
        bool, typer.Option("--rescore", help="Only score the transcripts in `--out` again, with no model.")
    ] = False,
) -> None:
    """Prompt pretrained models with the papers' strategies, and score their answers."""
    from complab.cli.options import count_of, sizes_of
    from complab.llm.prompting.study import check_folder, plan, run_study
    from complab.llm.prompting.subjects import find_subjects
    from complab.llm.sandbox import Limits, choose_sandbox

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
    if questions > MOST_QUESTIONS:
        raise InputError(f"-n: must be at most {MOST_QUESTIONS:,}.")
    subjects = find_subjects(tasks, known_tasks(family), scale, sizes_of(sizes), seed)
    parts, names = plan(subjects, strategies or [], questions, run_code), list(dict.fromkeys(models or []))
    runs_code = any(part.strategy.runs_code for part in parts)
    if dry_run:
        check_folder(parts, out)
        _preview(parts, len(names) or 1, cap)
    elif runs_code and not run_code:
        raise InputError("--strategy: `code` runs the model's programs. Add `--run-code` to allow that.")
    else:
        limits = Limits(sandboxed=not runs_code or choose_sandbox(allow_unconfined))
        run_study(parts, names, base_url, cap, workers, out, _progress(), limits, same_weights)
    if not strategies and not run_code and any(subject.description for subject in subjects):
        typer.echo("The `code` strategy is left out. Add `--run-code` to include it.", err=True)
    if not dry_run:
        _show_results(out)


def _refuse_other_flags(context: typer.Context) -> None:
    for option in context.command.params:
        source = context.get_parameter_source(option.name or "")
        if option.name not in ("rescore", "out") and source and source.name != "DEFAULT":
            raise InputError(f"{option.opts[0]}: `--rescore` takes only `--out`. Leave one of the two out.")


def _preview(parts: "list[Part]", models: int, cap: int) -> None:
    from complab.llm.prompting.strategies import ROUNDS

    first = parts[0]
    lines = [f"The first prompt of {first.subject.name}, {first.strategy.name}:", ""]
    lines += [first.chats[0].messages[0].content, ""]
    for part in parts:
        longest = max(len(chat.messages[0].content) for chat in part.chats)
        lines.append(
            f"{part.subject.name}, {part.strategy.name}: {len(part.chats):,} prompts "
            f"of up to {longest:,} characters"
        )
    requests = models * sum(len(part.chats) for part in parts)
    later = models * (ROUNDS - 1) * sum(len(part.chats) for part in parts if part.strategy.runs_code)
    more = f", and up to {later:,} more in later rounds of `code`" if later else ""
    lines.append(f"Requests: {requests:,}{more}, with up to {cap:,} tokens in each reply. None was sent.")
    typer.echo("\n".join(lines))


def _progress() -> Callable[[str], None]:
    show, replies = occasional_lines(), itertools.count(1)
    return lambda place: show(f"{next(replies):,} new replies; now at {place}")


def _show_results(out: Path) -> None:
    from complab.llm.prompting.results import write_results
    from complab.llm.prompting.tables import as_text, summary, warnings_of

    scores = write_results(out)
    typer.echo(as_text(summary(scores)))
    for warning in warnings_of(scores):
        typer.echo(f"warning: {warning}", err=True)
    typer.echo(f"Tables, figure and transcripts are in {out}", err=True)
    if any(score.counts["failed"] for score in scores):
        raise typer.Exit(1)
