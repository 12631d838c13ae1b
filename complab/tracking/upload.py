"""Uploading offline runs with `wandb sync`, and finding out which of them arrived whole.

The command exits 0 and marks a run as synced even if a file or a table was lost. Only its log says so.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from complab.tracking.client import first_line, logged_losses, online_environment

NO_ANSWER = "no answer"


def is_sent(file: Path) -> bool:
    return _mark(file).exists()


def upload(files: list[Path], seconds: float) -> dict[Path, str]:
    """The cause for each of these `.wandb` files that did not arrive whole. Those can be uploaded again."""
    files = [file.resolve() for file in files]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            said = subprocess.run(
                [sys.executable, "-P", "-m", "wandb", "sync", "--yes", *map(os.fspath, files)],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                env=online_environment() | {"WANDB_DIR": scratch},
                timeout=seconds,
                check=False,
            ).stderr
            cause = first_line(said.partition("ERROR")[2] or said.strip().rpartition("\n")[2])
        except subprocess.TimeoutExpired:
            cause = NO_ANSWER
        finally:
            logged = logged_losses(Path(scratch).glob("wandb/logs/debug-sync.*.log"))
            losses = {file: logged[str(file)] for file in files if str(file) in logged and is_sent(file)}
            for file in losses:
                _mark(file).unlink(missing_ok=True)
    return {file: losses.get(file, cause) for file in files if not is_sent(file)}


def _mark(file: Path) -> Path:
    return file.with_name(f"{file.name}.synced")
