"""`complab status`."""

import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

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
    print(
        f"{manifest.name}: {counts['done'] + counts['diverged']:,} done{diverged}, "
        f"{counts['running']:,} running, {counts['failed']:,} failed, {counts['waiting']:,} waiting"
    )
    labels = {cell.run_id: cell.label for cell in reversed(manifest.cells)}
    for state in ("running", "failed", "diverged"):
        listed = [(run_id, status) for run_id, status in statuses.items() if status.state == state]
        for run_id, status in listed[:_RUNS_LISTED]:
            print(f"  {state} {run_id} ({labels.get(run_id, 'a first stage')}) {status.note}".rstrip())
        if len(listed) > _RUNS_LISTED:
            print(f"  and {len(listed) - _RUNS_LISTED:,} more {state}")
    unscored = sweep.unscored(manifest, statuses)
    for run_id, names in list(unscored.items())[:_RUNS_LISTED]:
        cause = sweep.run(run_id).read_failure() or ""
        print(f"  not scored on {', '.join(names)}: {run_id} ({labels[run_id]}) {cause}".rstrip())
    # A detached sweep had nobody to show these to.
    notices = [(run_id, notice) for run_id in statuses for notice in sweep.run(run_id).read_notices()]
    for run_id, notice in notices[:_RUNS_LISTED]:
        print(f"  note on {run_id}: {notice}")
    for curve, ending in manifest.endings.items():
        print(f"  {curve} gets no further runs: {ending}")
    if manifest.open_curves:
        print(f"{len(manifest.open_curves):,} curves have further runs to place.")
    if earlier := sweep.earlier(manifest):
        done = sum(bool(status.result) for status in earlier.statuses(earlier.read_manifest()).values())
        print(f"The experiment that this one replaced has {done:,} done: `complab analyze {earlier.path}`.")
    if jobs:
        states = Counter(
            f"pending ({job.reason})" if job.state == "PENDING" else job.state.lower()
            for job in dict.fromkeys(jobs.values())
        )
        print(f"Slurm jobs: {', '.join(f'{count:,} {state}' for state, count in states.items())}.")
    if unwanted := set(jobs.values()) - {jobs.get(run_id) for run_id in statuses}:
        print(f"{len(unwanted):,} of them are of an earlier experiment; `complab cancel` ends all jobs.")
    unattended = any(
        (not known.result or run_id in unscored) and run_id not in jobs for run_id, known in statuses.items()
    )
    if (unattended or manifest.open_curves) and not holder(folder):
        print("No sweep is running here. Repeat the `complab run` command to carry on.")
    elif not (unattended or jobs or holder(folder)) and (sweep.path / "slurm").is_dir():
        print("Every job has ended. Repeat the `complab run` command for an up-to-date report.")
