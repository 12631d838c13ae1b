"""`complab cancel`."""

from pathlib import Path
from typing import Annotated

import typer


def cancel(folder: Annotated[Path, typer.Argument(help="The `--out` folder of `complab run`.")]) -> None:
    """Stop a sweep and cancel its Slurm jobs. Finished runs and checkpoints are kept."""
    from complab.sweep.folder import SweepFolder
    from complab.sweep.launch import cancel_sweep

    sweep = SweepFolder(folder)
    if not (folder / "runs").is_dir():
        sweep.read_manifest()  # refuses other folders; a damaged list of runs must not prevent a cancel
    was_running, jobs = cancel_sweep(sweep)
    done = ["Stopped the sweep."] * was_running + [f"Cancelled {jobs:,} jobs."] * bool(jobs)
    print(" ".join([*done, "Repeat the `complab run` command to resume."]) if done else "Nothing is running.")
