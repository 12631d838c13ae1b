"""`complab run`."""

import json
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn

import typer

WHERE = "Where it runs (none of these changes a run's id)"


def _option(panel: str, help_text: str, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, help=help_text, rich_help_panel=panel, show_default=False)


_where, _slurm, _wandb = (partial(_option, panel) for panel in (WHERE, "Slurm", "Weights & Biases"))


def run(
    experiment: Annotated[str, typer.Argument(help="A YAML file, or a bundled name such as `paper/pen`.")],
    out: Annotated[Path | None, typer.Option(help="The sweep's folder. By default `sweeps/NAME`.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting, as in `train.steps=500`."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check it, and show runs, tokens, memory and wall time.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the dry run, or the verdicts, as JSON.")
    ] = False,
    device: Annotated[str | None, _where("`auto` (the default), `cpu`, `cuda` or `mps`.")] = None,
    workers: Annotated[
        int | None,
        _where(
            "Worker processes, or Slurm jobs, at a time. By default one per core or GPU, and no cap on Slurm."
        ),
    ] = None,
    threads: Annotated[int | None, _where("CPU threads for each process.")] = None,
    runs_per_gpu: Annotated[int | None, _where("Workers that share a GPU.")] = None,
    stack: Annotated[
        int | None, _where("Runs that a worker trains as one computation. On a GPU, up to 64 small ones.")
    ] = None,
    devices_per_run: Annotated[int | None, _where("Devices that train one run together, with DDP.")] = None,
    micro_batch: Annotated[int | None, _where("Most samples per forward pass. By default what fits.")] = None,
    compile: Annotated[str | None, _where("`auto` (the default), `on` or `off`.")] = None,
    checkpoint_seconds: Annotated[float | None, _where("Time between checkpoints; 60 by default.")] = None,
    hang_minutes: Annotated[
        float | None, _where("End a run that takes no step for this long; 30 by default.")
    ] = None,
    executor: Annotated[str | None, _where("`local` (the default) or `slurm`.")] = None,
    partition: Annotated[str | None, _slurm("By default the cluster's.")] = None,
    account: Annotated[str | None, _slurm("The account to charge.")] = None,
    time_minutes: Annotated[int | None, _slurm("Per job; 240 by default. A longer run is requeued.")] = None,
    memory_gb: Annotated[float | None, _slurm("Per job and node. By default an estimate.")] = None,
    nodes: Annotated[int | None, _slurm("Nodes that `--devices-per-run` is spread over.")] = None,
    sbatch: Annotated[list[str] | None, _slurm("Another sbatch option, as in `constraint=a100`.")] = None,
    detach: Annotated[bool, _slurm("Return once the jobs are queued.", "--detach")] = False,
    wandb: Annotated[str | None, _wandb("`off` (the default), `offline` or `online`.")] = None,
    wandb_project: Annotated[str | None, _wandb("`complab` by default.")] = None,
    wandb_entity: Annotated[str | None, _wandb("A user or team. By default your own.")] = None,
) -> None:
    """Train a sweep, then write its table, verdicts and report. Run it again to resume."""
    given = dict(locals())
    from rich.console import Console

    from complab import api
    from complab.config.document import parse_setting
    from complab.report.outputs import REPORT
    from complab.report.terminal import print_analysis
    from complab.sweep.driver import CancelledError
    from complab.sweep.executors.resources import Resources
    from complab.sweep.folder import SweepFolder
    from complab.sweep.planning.preview import preview_of, print_preview

    flags = {name: given[name] for name in Resources.model_fields if given[name] is not None}
    plan, folder = api.prepare(experiment, out, dict(map(parse_setting, settings or [])), flags)
    if dry_run:
        preview = preview_of(plan, SweepFolder(folder))
        if as_json:
            print(json.dumps(preview.to_json(), indent=2))
        else:
            print_preview(preview, plan, SweepFolder(folder), Console())
        return
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _interrupt)
    try:
        analysis, outcome = api.carry_out(plan, folder, Console(stderr=True))
    except (_Interrupted, CancelledError) as stop:
        signalled = isinstance(stop, _Interrupted)
        _say(f"Stopped. Finished runs and checkpoints are in {folder}; the same command resumes.")
        if signalled and executor == "slurm":
            _say(f"The queued jobs carry on; `complab cancel {folder}` ends them.")
        raise typer.Exit(128 + (stop.args[0] if signalled else signal.SIGTERM)) from None
    if analysis:
        if as_json:
            print(json.dumps(analysis.to_json(), indent=2))
        else:
            print_analysis(analysis, Console())
        _say(f"Report: {folder / REPORT}")
    else:
        then = "to place the runs that depend on them" if outcome.open_curves else "for the report"
        _say(f"{outcome.in_flight:,} runs are unfinished; `complab status {folder}` follows them.")
        _say(f"Repeat this command later {then}.")
    if outcome.failures:
        _say(f"{outcome.failures} failed. `complab status {folder}` says why; the same command retries.")
        raise typer.Exit(1)


def _say(message: str) -> None:
    print(message, file=sys.stderr)


class _Interrupted(BaseException):
    """Carries the signal's number."""


def _interrupt(number: int, frame: object) -> NoReturn:
    raise _Interrupted(number)
