"""`complab run`."""

import json
import signal
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn

import typer

_HARDWARE, _SLURM, _WANDB = "Hardware (none of these changes a run's id)", "Slurm", "Weights & Biases"


def _option(panel: str, help_text: str, *names: str) -> typer.models.OptionInfo:
    return typer.Option(*names, help=help_text, rich_help_panel=panel, show_default=False)


_hardware, _slurm, _wandb = (partial(_option, panel) for panel in (_HARDWARE, _SLURM, _WANDB))


def run(
    experiment: Annotated[
        str, typer.Argument(help="An experiment's YAML file, or a bundled experiment such as `paper/pen`.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(help="The sweep's folder, whose finished runs are reused. By default `sweeps/NAME`."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Override a setting, as in `train.steps=500`. Repeatable."
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run", help="Check the experiment and estimate its runs, tokens, memory and wall time."
        ),
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the verdicts, or the dry run's estimates, as JSON.")
    ] = False,
    device: Annotated[
        str | None,
        _hardware(
            "The device to train on: `cpu`, `cuda`, `mps` or `auto` (the default), which prefers CUDA, "
            "then MPS. On Slurm, `auto` asks for a GPU."
        ),
    ] = None,
    workers: Annotated[
        int | None,
        _hardware(
            "How many worker processes, or Slurm jobs, run at a time. By default one per GPU or core, "
            "and no limit on Slurm."
        ),
    ] = None,
    threads: Annotated[
        int | None,
        _hardware(
            "CPU threads for each process. By default its share of the cores, and at most one per 64 of the "
            "model's width. On Slurm, the CPUs for each process: 4 beside a GPU, and otherwise 1."
        ),
    ] = None,
    runs_per_gpu: Annotated[
        int | None, _hardware("How many worker processes share each GPU; 1 by default. Not for Slurm.")
    ] = None,
    stack: Annotated[
        int | None,
        _hardware(
            "How many runs a worker trains as one vmapped ensemble. By default up to 64 small runs on CUDA, "
            "and otherwise 1."
        ),
    ] = None,
    devices_per_run: Annotated[
        int | None, _hardware("How many devices train each run with DDP, over all its nodes; 1 by default.")
    ] = None,
    micro_batch: Annotated[
        int | None,
        _hardware(
            "The most samples in one forward pass on one device. Gradients are accumulated over the batch. "
            "By default as many as fit in memory."
        ),
    ] = None,
    compile: Annotated[
        str | None,
        _hardware(
            "Whether to train with native CPU kernels or `torch.compile`: `on`, `off` or `auto` "
            "(the default), which uses them where they pay."
        ),
    ] = None,
    checkpoint_seconds: Annotated[
        float | None, _hardware("Seconds between the checkpoints of a run; 60 by default.")
    ] = None,
    hang_minutes: Annotated[
        float | None, _hardware("Fail a run that takes no step for this many minutes; 30 by default.")
    ] = None,
    executor: Annotated[
        str | None, _hardware("Where runs train: `local` (the default) on this machine, or as `slurm` jobs.")
    ] = None,
    partition: Annotated[
        str | None, _slurm("The partition to submit to. By default `SBATCH_PARTITION`, or the cluster's.")
    ] = None,
    account: Annotated[
        str | None, _slurm("The account to charge. By default `SBATCH_ACCOUNT`, or the cluster's.")
    ] = None,
    time_minutes: Annotated[
        int | None, _slurm("Each job's time limit; 240 by default. A longer run saves and is requeued.")
    ] = None,
    memory_gb: Annotated[
        float | None,
        _slurm("Each job's memory on each node. By default the estimate that `--dry-run` shows."),
    ] = None,
    nodes: Annotated[
        int | None, _slurm("How many nodes each run's `--devices-per-run` are spread over; 1 by default.")
    ] = None,
    sbatch: Annotated[
        list[str] | None, _slurm("Any other option of `sbatch`, as in `constraint=a100`. Repeatable.")
    ] = None,
    detach: Annotated[
        bool, _slurm("Return once the jobs are queued. Repeat the command later for the report.", "--detach")
    ] = False,
    wandb: Annotated[
        str | None,
        _wandb("Whether to log to W&B: `off` (the default), `online`, or `offline` for `complab sync`."),
    ] = None,
    wandb_project: Annotated[str | None, _wandb("The W&B project to log to; `complab` by default.")] = None,
    wandb_entity: Annotated[
        str | None, _wandb("The W&B user or team that owns the project. By default your account's.")
    ] = None,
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
