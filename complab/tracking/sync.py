"""Sending a sweep's offline runs to W&B."""

import os
import subprocess
import sys
from pathlib import Path

from complab.storage.claims import holder
from complab.tracking.client import require_key

_RUNS_PER_CALL = 100
_SECONDS_PER_CALL = 900


def unsent(sweep: Path) -> list[Path]:
    """The client's files that it has not marked as synced, but for those still being written."""
    patterns = ("runs/*/wandb/offline-run-*/*.wandb", "wandb/offline-run-*/*.wandb")
    return [
        file
        for pattern in patterns
        for file in sorted(sweep.resolve().glob(pattern))
        if not _is_sent(file) and _is_settled(file.parents[2], sweep.resolve())
    ]


def send(files: list[Path]) -> list[Path]:
    """Returns those that did not get through."""
    require_key("complab sync")
    environment = {"WANDB_ERROR_REPORTING": "false", **os.environ, "WANDB_MODE": "online"}
    environment.pop("WANDB_SERVICE", None)
    for start in range(0, len(files), _RUNS_PER_CALL):
        paths = [str(file) for file in files[start : start + _RUNS_PER_CALL]]
        try:
            subprocess.run(
                [sys.executable, "-P", "-m", "wandb", "sync", "--yes", *paths],
                stdin=subprocess.DEVNULL,
                stdout=sys.stderr,
                env=environment,
                timeout=_SECONDS_PER_CALL,
                check=False,
            )
        except subprocess.TimeoutExpired:
            break
    return [file for file in files if not _is_sent(file)]


def _is_sent(file: Path) -> bool:
    return file.with_name(f"{file.name}.synced").exists()


def _is_settled(owner: Path, sweep: Path) -> bool:
    # An unfinished run is written again from its first step when it resumes.
    return not holder(sweep) if owner == sweep else (owner / "result.json").exists()
