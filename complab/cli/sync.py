"""`complab sync`."""

import sys
from pathlib import Path
from typing import Annotated

import typer


def sync(folder: Annotated[Path, typer.Argument(help="A sweep's folder.")]) -> None:
    """Send the finished runs of a `--wandb offline` sweep to W&B. What was sent before is skipped."""
    from complab.sweep.folder import SweepFolder
    from complab.tracking.sync import send, unsent

    SweepFolder(folder).read_manifest()
    if not (files := unsent(folder)):
        print("There are no offline runs left to send.")
        return
    failed = send(files)
    print(f"Sent {len(files) - len(failed):,} of {len(files):,} runs.")
    if failed:
        print("The same command tries the others again.", file=sys.stderr)
        raise typer.Exit(1)
