"""`complab run`, `status`, `cancel` and `sync`."""

import json
import signal
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from complab.cli.common import data_stream, emit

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
            "The device to train on: `cpu`, `cuda`, `mps` or `auto` (the default), which gives each run "
            "to a GPU or a core, whichever is faster. On Slurm, `auto` asks for a GPU."
        ),
    ] = None,
    workers: Annotated[
        int | None,
        _hardware(
            "How many worker processes, or Slurm jobs, run at a time. By default one per GPU and core, "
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
            "Whether to train with native CPU kernels, CUDA graphs or `torch.compile`: `on`, `off` or `auto` "
            "(the default), which uses them where they pay."
        ),
    ] = None,
    checkpoint_seconds: Annotated[
        float | None,
        _hardware("Seconds between the checkpoints of a run, or more if saving is slow; 60 by default."),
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
    from complab.report.formats import print_analysis
    from complab.report.outputs import REPORT
    from complab.sweep.driver import CancelledError
    from complab.sweep.executors.resources import Resources
    from complab.sweep.folder import SweepFolder
    from complab.sweep.preview import preview_of, print_preview

    flags = {name: given[name] for name in Resources.model_fields if given[name] is not None}
    plan, folder = api.prepare(experiment, out, dict(map(parse_setting, settings or [])), flags)
    if dry_run:
        preview = preview_of(plan, SweepFolder(folder))
        if as_json:
            emit(json.dumps(preview.to_json(), indent=2))
        else:
            print_preview(preview, plan, SweepFolder(folder), Console(file=data_stream()))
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
            emit(json.dumps(analysis.to_json(), indent=2))
        else:
            print_analysis(analysis, Console(file=data_stream()))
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


_RUNS_LISTED = 50


def status(folder: Annotated[Path, typer.Argument(help="The `--out` folder of `complab run`.")]) -> None:
    """Count a sweep's runs, with the step, loss and accuracy of those running and the cause of failures."""
    from complab.storage.claims import holder
    from complab.sweep.executors.slurm import Ledger, SlurmError
    from complab.sweep.folder import RunStatus, SweepFolder, describe_progress

    sweep = SweepFolder(folder)
    manifest = sweep.read_manifest()
    try:
        jobs = Ledger(folder).in_flight()
    except SlurmError as error:
        jobs = {}
        print(f"warning: {error}. Queued jobs are not shown.", file=sys.stderr)
    statuses = sweep.statuses(manifest)
    for run_id, job in jobs.items():
        if (known := statuses.get(run_id)) and not known.result:
            step = f"{describe_progress(sweep.run(run_id))}, " if job.state != "PENDING" else ""
            statuses[run_id] = RunStatus("running" if step else "waiting", note=f"{step}job {job.id}")
    counts = Counter(status.state for status in statuses.values())
    diverged = f" ({counts['diverged']:,} diverged)" if counts["diverged"] else ""
    emit(
        f"{manifest.name}: {counts['done'] + counts['diverged']:,} done{diverged}, "
        f"{counts['running']:,} running, {counts['failed']:,} failed, {counts['waiting']:,} waiting"
    )
    labels = {trial.run_id: trial.label for trial in manifest.trials}
    labels |= {cell.run_id: cell.label for cell in reversed(manifest.cells)}
    for state in ("running", "failed", "diverged"):
        listed = [(run_id, status) for run_id, status in statuses.items() if status.state == state]
        for run_id, status in listed[:_RUNS_LISTED]:
            emit(f"  {state} {run_id} ({labels.get(run_id, 'a first stage')}) {status.note}".rstrip())
        if len(listed) > _RUNS_LISTED:
            emit(f"  and {len(listed) - _RUNS_LISTED:,} more {state}")
    unscored = sweep.unscored(manifest, statuses)
    for run_id, names in list(unscored.items())[:_RUNS_LISTED]:
        cause = sweep.run(run_id).read_failure() or ""
        emit(f"  not scored on {', '.join(names)}: {run_id} ({labels[run_id]}) {cause}".rstrip())
    # A detached sweep had nobody to show these to.
    notices = [(run_id, notice) for run_id in statuses for notice in sweep.run(run_id).read_notices()]
    for run_id, notice in notices[:_RUNS_LISTED]:
        emit(f"  note on {run_id}: {notice}")
    for line in manifest.describe_tuning(statuses):
        emit(f"  {line}")
    for curve, ending in manifest.endings.items():
        emit(f"  {curve} gets no further runs: {ending}")
    if manifest.open_curves:
        emit(f"{len(manifest.open_curves):,} curves have further runs to place.")
    if earlier := sweep.earlier(manifest):
        done = sum(bool(status.result) for status in earlier.statuses(earlier.read_manifest()).values())
        emit(f"The experiment that this one replaced has {done:,} done: `complab analyze {earlier.path}`.")
    if jobs:
        states = Counter(
            f"pending ({job.reason})" if job.state == "PENDING" else job.state.lower()
            for job in dict.fromkeys(jobs.values())
        )
        emit(f"Slurm jobs: {', '.join(f'{count:,} {state}' for state, count in states.items())}.")
    if unwanted := set(jobs.values()) - {jobs.get(run_id) for run_id in statuses}:
        emit(f"{len(unwanted):,} of them are of an earlier experiment; `complab cancel` ends all jobs.")
    unattended = any(
        (not known.result or run_id in unscored) and run_id not in jobs for run_id, known in statuses.items()
    )
    if (unattended or manifest.open_curves) and not holder(folder):
        emit("No sweep is running here. Repeat the `complab run` command to carry on.")
    elif not (unattended or jobs or holder(folder)) and (sweep.path / "slurm").is_dir():
        emit("Every job has ended. Repeat the `complab run` command for an up-to-date report.")


def cancel(folder: Annotated[Path, typer.Argument(help="The `--out` folder of `complab run`.")]) -> None:
    """Stop a sweep and cancel its Slurm jobs. Finished runs and checkpoints are kept."""
    from complab.sweep.folder import SweepFolder
    from complab.sweep.launch import cancel_sweep

    sweep = SweepFolder(folder)
    if not (folder / "runs").is_dir():
        sweep.read_manifest()  # refuses other folders; a damaged list of runs must not prevent a cancel
    was_running, jobs = cancel_sweep(sweep)
    done = ["Stopped the sweep."] * was_running + [f"Cancelled {jobs:,} jobs."] * bool(jobs)
    emit(" ".join([*done, "Repeat the `complab run` command to resume."]) if done else "Nothing is running.")


_FAILURES_LISTED = 10


def sync(folder: Annotated[Path, typer.Argument(help="The `--out` folder of `complab run`.")]) -> None:
    """Send the finished runs of a `--wandb offline` sweep to W&B. What was sent before is skipped."""
    from complab.sweep.executors.base import import_path
    from complab.sweep.folder import SweepFolder
    from complab.tracking.client import require_key
    from complab.tracking.sync import Backlog

    SweepFolder(folder).read_manifest()
    backlog = Backlog(folder)
    if backlog.unfinished:
        print(f"{backlog.unfinished:,} runs are unfinished. Sync again once they end.", file=sys.stderr)
    if not backlog:
        emit("There are no finished offline runs left to send.")
        return
    require_key("complab sync")
    print(f"Sending {len(backlog):,} runs.", file=sys.stderr)
    causes = dict(backlog.send(import_path()))
    failures = [f"{path}: {cause}" for path, cause in causes.items() if cause]
    sent = len(causes) - len(failures)
    emit(f"Sent {sent:,} of {len(backlog):,} runs.")
    if sent < len(backlog):
        print(
            *failures[:_FAILURES_LISTED],
            "The same command tries the others again.",
            sep="\n",
            file=sys.stderr,
        )
        raise typer.Exit(1)
