"""`complab sync`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

_FAILURES_LISTED = 10


def sync(folder: Annotated[Path, typer.Argument(help="The `--out` folder of `complab run`.")]) -> None:
    """Send the finished runs of a `--wandb offline` sweep to W&B. What was sent before is skipped."""
    from complab.sweep.executors.base import import_path
    from complab.sweep.folder import SweepFolder
    from complab.tracking.client import require_key
    from complab.tracking.summary import Backlog

    SweepFolder(folder).read_manifest()
    backlog = Backlog(folder)
    if backlog.unfinished:
        print(f"{backlog.unfinished:,} runs are unfinished. Sync again once they end.", file=sys.stderr)
    if not backlog:
        print("There are no finished offline runs left to send.")
        return
    require_key("complab sync")
    print(f"Sending {len(backlog):,} runs.", file=sys.stderr)
    causes = dict(backlog.send(import_path()))
    failures = [f"{path}: {cause}" for path, cause in causes.items() if cause]
    sent = len(causes) - len(failures)
    print(f"Sent {sent:,} of {len(backlog):,} runs.")
    if sent < len(backlog):
        print(
            *failures[:_FAILURES_LISTED],
            "The same command tries the others again.",
            sep="\n",
            file=sys.stderr,
        )
        raise typer.Exit(1)
