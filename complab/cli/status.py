"""`complab status`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

_LISTED = 50


def status(folder: Annotated[Path, typer.Argument(help="A sweep's folder.")]) -> None:
    """Count a sweep's runs: done, running, failed (with the cause) and waiting."""
    from complab.claims import holder
    from complab.sweep.folder import SweepFolder

    sweep = SweepFolder(folder)
    manifest = sweep.read_manifest()
    statuses = sweep.statuses(manifest)
    counts = Counter(status.state for status in statuses.values())
    diverged = f" ({counts['diverged']:,} diverged)" if counts["diverged"] else ""
    print(
        f"{manifest.name}: {counts['done'] + counts['diverged']:,} done{diverged}, "
        f"{counts['running']:,} running, {counts['failed']:,} failed, {counts['waiting']:,} waiting"
    )
    labels = {cell.run_id: cell.label for cell in reversed(manifest.cells)}
    for state in ("running", "failed", "diverged"):
        listed = [(run_id, status) for run_id, status in statuses.items() if status.state == state]
        for run_id, status in listed[:_LISTED]:
            print(f"  {state} {run_id} ({labels.get(run_id, 'a first stage')}) {status.note}".rstrip())
        if len(listed) > _LISTED:
            print(f"  and {len(listed) - _LISTED:,} more {state}")
    for curve, ending in manifest.endings.items():
        print(f"  {curve}: {ending}")
    if manifest.open_curves:
        print(f"{len(manifest.open_curves):,} curves have further runs to place.")
    if (counts["waiting"] or counts["failed"] or manifest.open_curves) and not holder(folder):
        print("No sweep is running here. Repeat the `complab run` command to carry on.")
