"""The default recipe against earlier releases: its step, and a whole PEN run as `complab run` does it.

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
from statistics import median

import complab
from benchmarks.speed.measuring import Row
from complab.config.runtime import Runtime

RELEASES = {"0.1": "bae74bf", "0.2": "42dd55a"}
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


def _unpacked(release: str, scratch: Path) -> Path:
    subprocess.run(["git", "archive", "-o", scratch / "old.tar", RELEASES[release]], cwd=ROOT, check=True)
    shutil.unpack_archive(scratch / "old.tar", scratch / "old")
    return scratch / "old"


_TIME_STEPS = """
import sys
from benchmarks.speed.measuring import ready_run, side_by_side, spec_of
{imports}
run = ready_run(spec_of(sys.argv[1], 2000, {{"model.preset": "50k"}}), Runtime(device="cpu"))
print(side_by_side(3, lambda: {steps})[0] / 400)
"""
_STEPS_IN_0_2 = _TIME_STEPS.format(
    imports="from complab.config.placement import Placement as Runtime\n"
    "from complab.training.backends.single import take_step",
    steps="[take_step(run, step) for step in run.next_steps(400)]",
)
_STEPS_NOW = _TIME_STEPS.format(
    imports="from complab.config.runtime import Runtime\nfrom complab.training.trainer import take_steps",
    steps="take_steps(run, run.datamodule.draw(400))",
)


def default_step(runtime: Runtime) -> Iterator[Row]:
    """Each version takes its own default recipe, in a process of its own."""
    if runtime.device != "cpu":
        return

    def milliseconds(code: Path, script: str, family: str) -> float:
        command, environment = [sys.executable, "-c", script, family], os.environ | {"PYTHONPATH": str(code)}
        return 1000 * float(subprocess.check_output(command, cwd=code, env=environment))

    with tempfile.TemporaryDirectory() as folder:
        sides = (_unpacked("0.2", Path(folder)), _STEPS_IN_0_2), (ROOT, _STEPS_NOW)
        for family, name in {"hss": "HSS", "lookup": "lookups"}.items():
            rounds = [[milliseconds(*side, family) for side in sides] for _ in range(3)]
            before, now = map(median, zip(*rounds, strict=True))
            what = f"Step of the default recipe, 50K model, laptop {name}"
            yield Row(what, "ms", before, now, before / now, "against release 0.2")


def whole_run(runtime: Runtime) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (scratch / "pen.yaml").write_text(json.dumps(EXPERIMENT))
        codes, device = (_unpacked("0.1", scratch), ROOT), f"--device={runtime.device}"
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
