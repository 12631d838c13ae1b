"""`complab run`."""

import signal
import sys
from pathlib import Path
from typing import Annotated, NoReturn

import typer

WHERE = "Where it runs (none of these changes a run's id)"


def _where(help_text: str) -> typer.models.OptionInfo:
    return typer.Option(help=help_text, rich_help_panel=WHERE, show_default=False)


def run(
    experiment: Annotated[str, typer.Argument(help="A YAML file, or a bundled name such as `paper/pen`.")],
    out: Annotated[Path | None, typer.Option(help="The sweep's folder. By default `sweeps/NAME`.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in `train.steps=500`."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check it, and show runs, tokens and memory.")
    ] = False,
    device: Annotated[str | None, _where("`auto` (the default), `cpu`, `cuda` or `mps`.")] = None,
    workers: Annotated[int | None, _where("Runs at a time. By default one per core or GPU.")] = None,
    threads: Annotated[int | None, _where("CPU threads for each process.")] = None,
    runs_per_gpu: Annotated[int | None, _where("Runs that share a GPU.")] = None,
    devices_per_run: Annotated[int | None, _where("Devices that train one run together, with DDP.")] = None,
    micro_batch: Annotated[int | None, _where("Most samples per forward pass. By default what fits.")] = None,
    compile: Annotated[str | None, _where("`auto` (the default), `on` or `off`.")] = None,
    checkpoint_seconds: Annotated[float | None, _where("Time between checkpoints; 60 by default.")] = None,
    hang_minutes: Annotated[
        float | None, _where("End a run that takes no step for this long; 30 by default.")
    ] = None,
) -> None:
    """Train a sweep, then write its table, verdicts and report. Run it again to resume."""
    given = dict(locals())
    from rich.console import Console

    from complab import api
    from complab.config.document import parse_setting
    from complab.outputs import REPORT
    from complab.report.terminal import print_analysis
    from complab.sweep.folder import SweepFolder
    from complab.sweep.preview import print_plan
    from complab.sweep.resources import Resources

    flags = {name: given[name] for name in Resources.model_fields if given[name] is not None}
    plan, folder = api.prepare(experiment, out, dict(map(parse_setting, settings or [])), flags)
    if dry_run:
        print_plan(plan, SweepFolder(folder), Console())
        return
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    try:
        analysis, failures = api.carry_out(plan, folder, Console(stderr=True))
    except _Interrupted as stop:
        print(
            f"Stopped. Finished runs and checkpoints are in {folder}; the same command resumes.",
            file=sys.stderr,
        )
        raise typer.Exit(128 + stop.args[0]) from None
    print_analysis(analysis, Console())
    print(f"Report: {folder / REPORT}", file=sys.stderr)
    if failures:
        print(
            f"{failures} failed. `complab status {folder}` says why; the same command retries.",
            file=sys.stderr,
        )
        raise typer.Exit(1)


class _Interrupted(BaseException):
    """Carries the signal's number."""


def _interrupt(number: int, frame: object) -> NoReturn:
    raise _Interrupted(number)
