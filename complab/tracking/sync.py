"""Sending a sweep to W&B with `wandb sync`: its offline runs, and a summary run with its tables and figures.

A copy of the summary's files waits in the sweep's folder until it has been sent. It becomes a W&B run only
then, because the client keeps an offline run's tables outside the run's folder, under absolute paths. A child
process makes that run, so a W&B run that the caller has open is left alone.
"""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

from complab.config.runtime import Tracking
from complab.files import read_json, write_json
from complab.storage.claims import holder
from complab.storage.runs import RunFolder
from complab.tracking.client import (
    FORMAT_VERSION,
    SUMMARY_JOB,
    first_line,
    lost_uploads,
    online_environment,
    start_run,
)

LIMIT_SECONDS = 180.0
TABLE, VERDICTS = "results.csv", "verdicts.json"
_FILES = (TABLE, VERDICTS, "report.html")
_ABOUT = "summary.json"
_RUNS_PER_CALL = 100
_SECONDS_PER_CALL = 900
_NO_ANSWER = "no answer"


class Backlog:
    """The finished offline runs and the summaries in a sweep's folder that have yet to be sent."""

    def __init__(self, sweep: Path) -> None:
        sweep = sweep.resolve()
        trained = _unsent_files(sweep, "runs/*/wandb")
        # An unfinished run is written again from its first step when it resumes.
        # A finished one is whole only once its worker has closed the logger and released the folder.
        self.files = [
            file
            for file in trained
            if RunFolder(file.parents[2]).is_complete() and not holder(file.parents[2])
        ]
        self.unfinished = len(trained) - len(self.files)
        # Version 0.1 kept its summaries as offline runs. Any other run there is the user's own.
        self.files += [
            file for file in _unsent_files(sweep, "wandb") if (file.parent / "files" / VERDICTS).exists()
        ]
        self.summaries = _unsent_summaries(sweep)

    def __len__(self) -> int:
        return len(self.files) + len(self.summaries)

    def send(self, environment: dict[str, str]) -> Iterator[tuple[Path, str | None]]:
        """Send the backlog. Yields each run or summary, with the cause if it did not arrive whole."""
        for start in range(0, len(self.files), _RUNS_PER_CALL):
            batch = self.files[start : start + _RUNS_PER_CALL]
            causes = _upload(batch, _SECONDS_PER_CALL)
            yield from ((file.parent, causes.get(file)) for file in batch)
            if _NO_ANSWER in causes.values():
                return
        for summary in self.summaries:
            yield summary, _send_summary(summary, environment)


def _unsent_files(sweep: Path, within: str) -> list[Path]:
    files = sorted(file.resolve() for file in sweep.glob(f"{within}/offline-run-*/*.wandb"))
    return [file for file in files if not _mark(file).exists()]


def log_summary(out: Path, tracking: Tracking, environment: dict[str, str]) -> str | None:
    """Keep a changed summary of the sweep for W&B, and send it if online. Returns any problem."""
    summary = _keep(out, tracking)
    if tracking.mode == "online" and summary and (cause := _send_summary(summary, environment)):
        return f"The summary did not reach W&B ({cause}). The same command tries again."
    return None


def _unsent_summaries(out: Path) -> list[Path]:
    return sorted(about.parent for about in out.glob(f"wandb/summary-*/{_ABOUT}"))


def _keep(out: Path, tracking: Tracking) -> Path | None:
    """The copy of the present results, or None if they have been sent."""
    record = out / "wandb.json"
    content = tracking.model_dump_json().encode() + (out / TABLE).read_bytes() + (out / VERDICTS).read_bytes()
    digest = hashlib.sha256(content).hexdigest()
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        if (last := json.loads(record.read_bytes()))["summary_of"] == digest:
            return next((kept for kept in _unsent_summaries(out) if kept.name == last.get("copy")), None)
    summary = out / "wandb" / f"summary-{uuid.uuid4().hex[:16]}"
    (summary / "figures").mkdir(parents=True)
    for path in [*(out / name for name in _FILES), *out.glob("figures/*.png")]:
        shutil.copy(path, summary / path.relative_to(out))
    # Summaries reach the service in any order, so each says when it was written.
    about = {"format_version": FORMAT_VERSION, "tracking": tracking.model_dump(), "written": time.time()}
    write_json(summary / _ABOUT, about)
    write_json(record, {"format_version": FORMAT_VERSION, "summary_of": digest, "copy": summary.name})
    return summary


def _send_summary(summary: Path, environment: dict[str, str]) -> str | None:
    """Send a summary and remove its copy, or return why it did not arrive whole."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        try:
            child = subprocess.run(
                [sys.executable, "-P", "-m", "complab.tracking.sync", str(summary.resolve()), scratch],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
                env=os.environ | environment | {"WANDB_DATA_DIR": scratch},
                timeout=LIMIT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return _NO_ANSWER
        if child.returncode:
            return first_line(child.stdout or f"status {child.returncode}")
        (file,) = Path(scratch).glob("wandb/offline-run-*/*.wandb")
        for cause in _upload([file], LIMIT_SECONDS).values():
            return cause
    (summary / _ABOUT).unlink(missing_ok=True)
    shutil.rmtree(summary, ignore_errors=True)
    return None


def _write_offline_run(summary: Path, folder: Path) -> None:
    about = read_json(summary / _ABOUT, FORMAT_VERSION)
    verdicts = json.loads((summary / VERDICTS).read_bytes())
    tracking = Tracking.model_validate(about["tracking"] | {"mode": "offline"})
    config = {
        "format_version": FORMAT_VERSION,
        "experiment": tracking.experiment,
        "target": verdicts["target"],
        "constant": verdicts["constant"],
        "written": about["written"],
    }
    # With the same id, a second try completes the run that the first one began.
    own_id = summary.name.removeprefix("summary-")
    run = start_run(tracking, folder, own_id, SUMMARY_JOB, name="summary", config=config)
    import pandas as pd
    import wandb

    for name in _FILES:
        run.save(shutil.copy(summary / name, run.dir), base_path=run.dir, policy="now")
    tables = {
        "results": pd.read_csv(summary / TABLE, dtype={"run_id": str}),
        "requirements": pd.json_normalize(verdicts["requirements"]),
        "verdicts": pd.json_normalize(verdicts["verdicts"]),
    }
    for test, on_set in verdicts.get("tests", {}).items():
        tables |= {f"{name}.{test}": pd.json_normalize(on_set[name]) for name in ("requirements", "verdicts")}
    media: dict[str, object] = {
        name: wandb.Table(dataframe=table.map(_plain), allow_mixed_types=True)
        for name, table in tables.items()
    }
    media |= {
        f"figures/{path.stem}": wandb.Image(str(path)) for path in sorted(summary.glob("figures/*.png"))
    }
    run.log(media)
    run.finish()


def _plain(cell: object) -> object:
    return json.dumps(cell) if isinstance(cell, list | dict) else cell


def _upload(files: list[Path], seconds: float) -> dict[Path, str]:
    """Upload `.wandb` files, and return the cause for each that did not arrive whole.

    `wandb sync` exits 0 and marks a run as synced even if a table was lost. Only its log says so.
    """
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
            cause = _NO_ANSWER
        finally:
            lost = lost_uploads(Path(scratch).glob("wandb/logs/debug-sync.*.log"))
            causes = {file: lost[str(file)] for file in files if str(file) in lost and _mark(file).exists()}
            for file in causes:
                _mark(file).unlink(missing_ok=True)
    return {file: causes.get(file, cause) for file in files if not _mark(file).exists()}


def _mark(file: Path) -> Path:
    """The file by which `wandb sync` marks a run as sent."""
    return file.with_name(f"{file.name}.synced")


if __name__ == "__main__":
    try:
        _write_offline_run(Path(sys.argv[1]), Path(sys.argv[2]))
    except Exception as error:
        print(first_line(error), flush=True)
        os._exit(1)  # the client's exit handler could wait for its helper process
