"""A sweep's summary run: its table, verdicts and figures.

It is logged by a child process. A client that hangs can then be killed, and a W&B run that the
caller has open is left alone.
"""

import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
import uuid
from pathlib import Path

from complab.config.placement import Tracking
from complab.storage.files import write_json
from complab.tracking.client import FORMAT_VERSION, SUMMARY_JOB, first_line, start_run

LIMIT_SECONDS = 180.0
TABLE, VERDICTS = "results.csv", "verdicts.json"


def log_summary(out: Path, tracking: Tracking, environment: dict[str, str]) -> str | None:
    """What went wrong, if anything did. Results that were logged before are not logged again."""
    record, settings = out / "wandb.json", tracking.model_dump_json()
    content = settings.encode() + (out / TABLE).read_bytes() + (out / VERDICTS).read_bytes()
    logged = {"format_version": FORMAT_VERSION, "summary_of": hashlib.sha256(content).hexdigest()}
    with contextlib.suppress(OSError, ValueError):
        if json.loads(record.read_bytes()) == logged:
            return None
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", "complab.tracking.summary", str(out.resolve()), settings],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=os.environ | environment,
            timeout=LIMIT_SECONDS,
            check=False,
        )
        cause = first_line(child.stdout or f"status {child.returncode}") if child.returncode else None
    except subprocess.TimeoutExpired:
        cause = "no answer"
    if cause:
        return f"The summary did not reach W&B ({cause}). The same command tries again."
    write_json(record, logged)
    return None


def _log(out: Path, tracking: Tracking) -> None:
    verdicts = json.loads((out / VERDICTS).read_bytes())
    config = {
        "format_version": FORMAT_VERSION,
        "experiment": tracking.experiment,
        "target": verdicts["target"],
        "constant": verdicts["constant"],
        "written": time.time(),  # offline runs reach the service in any order
    }
    run = start_run(tracking, out, uuid.uuid4().hex[:16], SUMMARY_JOB, name="summary", config=config)
    import pandas as pd
    import wandb

    # Copies, since a link would show a later sweep's files by the time of a sync.
    for name in (TABLE, VERDICTS, "report.html"):
        run.save(shutil.copy(out / name, run.dir), base_path=run.dir, policy="now")
    tables = {
        "results": pd.read_csv(out / TABLE, dtype={"run_id": str}),
        "requirements": pd.json_normalize(verdicts["requirements"]),
        "verdicts": pd.json_normalize(verdicts["verdicts"]),
    }
    media: dict[str, object] = {
        name: wandb.Table(dataframe=table.map(_plain), allow_mixed_types=True)
        for name, table in tables.items()
    }
    media |= {f"figures/{path.stem}": wandb.Image(str(path)) for path in sorted(out.glob("figures/*.png"))}
    run.log(media)
    run.finish()


def _plain(cell: object) -> object:
    return json.dumps(cell) if isinstance(cell, list | dict) else cell


if __name__ == "__main__":
    try:
        _log(Path(sys.argv[1]), Tracking.model_validate_json(sys.argv[2]))
    except Exception as error:
        print(first_line(error), flush=True)
        os._exit(1)  # the client's exit handler would wait for the service again
