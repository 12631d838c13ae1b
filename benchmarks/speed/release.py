"""A whole default PEN run, as `complab run` does it: against release 0.1, and against the dry run's forecast.

It needs the repository's history.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import complab
from benchmarks.speed.measuring import Row
from complab.config.runtime import Runtime

RELEASE = "bae74bf"
ROOT = Path(__file__).parents[2]
EXPERIMENT = {
    "family": "pen",
    "budgets": [2000],
    "seeds": 1,
    "measure_subtasks": False,
    "train": {"steps": 3000, "stop_at": None},  # the length that was the release's default
}


_PEAK_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
"""A process inherits its parent's peak memory, so a small one has to stand between this one and the run."""


def _run(code: Path, scratch: Path, *flags: str) -> tuple[float, float]:
    """Seconds for the whole command, and the peak memory of its largest process in MB."""
    command = [sys.executable, "-c", _PEAK_OF_CHILD, sys.executable, "-m", "complab", "run"]
    command += [f"{scratch}/pen.yaml", "--workers=1", "--threads=1", "--out", tempfile.mkdtemp(dir=scratch)]
    environment, began = os.environ | {"PYTHONPATH": str(code)}, time.perf_counter()
    peak = subprocess.check_output([*command, *flags], cwd=code, env=environment)
    return time.perf_counter() - began, int(peak) / (2**20 if sys.platform == "darwin" else 2**10)


def whole_run(runtime: Runtime) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (scratch / "pen.yaml").write_text(json.dumps(EXPERIMENT))
        subprocess.run(["git", "archive", "-o", scratch / "old.tar", RELEASE], cwd=ROOT, check=True)
        shutil.unpack_archive(scratch / "old.tar", scratch / "old")
        codes, device = (scratch / "old", ROOT), f"--device={runtime.device}"
        for code in codes:  # so that both find what they compile in their caches
            _run(code, scratch, device, "--compile=on", "--set=train.steps=20")
        forecast = complab.dry_run(EXPERIMENT, scratch / "dry", workers=1, threads=1, device=runtime.device)
        theirs, ours = (_run(code, scratch, device) for code in codes)
    for what, unit, before, now in zip(("Time", "Peak memory"), ("s", "MB"), theirs, ours, strict=True):
        yield Row(
            f"{what} of a whole default PEN run", unit, before, now, before / now, "against release 0.1"
        )
    low, high = forecast["seconds"]["low"], forecast["seconds"]["high"]
    note = f"the range is {low:.0f}-{high:.0f} s; the baseline is the real time"
    yield Row(
        "The dry run's forecast of that run", "s", ours[0], (low + high) / 2, (low + high) / 2 / ours[0], note
    )
