"""Whole commands and the default recipe's step, against release 0.2. Each version takes its own defaults.

It needs the repository's history.
"""

import compileall
import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import complab
from benchmarks.speed.measuring import ROOT, SCRATCH, Row, side_by_side
from complab.config.runtime import Runtime

RELEASE = "42dd55a"
_PEN = {"family": "pen", "budgets": [2000], "seeds": 1, "measure_subtasks": False}

_PEAK_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
"""A process inherits its parent's peak memory, so a small one has to stand between this one and the run."""

_STEPS = 200
_TAKE_STEPS = """
import sys
from benchmarks.speed.measuring import ready_run, spec_of
{imports}
runs = {{}}
for family in map(str.strip, sys.stdin):
    if family not in runs:
        runs[family] = ready_run(spec_of(family, 2000, {{"model.preset": "50k"}}), Runtime(device="cpu"))
    run = runs[family]
    {steps}
    print(flush=True)
"""
"""Takes steps on the task family that each line of its input names, and answers with an empty line."""
_STEP_SCRIPTS = (
    _TAKE_STEPS.format(
        imports="from complab.config.placement import Placement as Runtime\n"
        "from complab.training.backends.single import take_step",
        steps=f"[take_step(run, step) for step in run.next_steps({_STEPS})]",
    ),
    _TAKE_STEPS.format(
        imports="from complab.config.runtime import Runtime\nfrom complab.training.trainer import take_steps",
        steps=f"take_steps(run, run.datamodule.draw({_STEPS}))",
    ),
)


class Sweep(NamedTuple):
    seconds: float
    megabytes: float
    """The peak memory of its largest process."""
    folder: Path


@cache
def _versions() -> tuple[Path, Path]:
    """The release's code and the present code, with their bytecode written as an installation would."""
    archive = Path(SCRATCH.name, "release.tar")
    subprocess.run(["git", "archive", "-o", archive, RELEASE], cwd=ROOT, check=True)
    shutil.unpack_archive(archive, released := archive.with_suffix(""))
    for code in (released, ROOT):
        compileall.compile_dir(code / "complab", quiet=1)
    return released, ROOT


def _within(code: Path) -> dict[str, Any]:
    return {"cwd": code, "env": os.environ | {"PYTHONPATH": str(code)}, "text": True}


def _sweeps(experiment: str | dict[str, Any], runtime: Runtime, *flags: str) -> Iterator[Sweep]:
    """`complab run` in each version, from the command's start to its end."""
    if isinstance(experiment, dict):
        (path := Path(SCRATCH.name, "experiment.yaml")).write_text(json.dumps(experiment))
        experiment = str(path)
    for code in _versions():
        out = tempfile.mkdtemp(dir=SCRATCH.name)
        command = [sys.executable, "-c", _PEAK_OF_CHILD, sys.executable, "-m", "complab", "run", experiment]
        command += ["--out", out, "--device", runtime.device, *flags]
        began, peak = time.perf_counter(), int(subprocess.check_output(command, **_within(code)))
        yield Sweep(
            time.perf_counter() - began, peak / 2 ** (20 if sys.platform == "darwin" else 10), Path(out)
        )


def _row(what: str, unit: str, before: float, now: float, note: str = "") -> Row:
    return Row(what, unit, before, now, before / now, note)


def _time_and_memory(what: str, before: Sweep, now: Sweep) -> Iterator[Row]:
    yield _row(what, "s", before.seconds, now.seconds)
    yield _row(f"{what}: peak memory", "MB", before.megabytes, now.megabytes)


def default_step(runtime: Runtime) -> Iterator[Row]:
    if runtime.device != "cpu":
        return

    def take_steps(process: Any, family: str) -> None:
        print(family, file=process.stdin, flush=True)
        if not process.stdout.readline():
            raise RuntimeError("the process that takes the steps has ended")

    with contextlib.ExitStack() as stack:
        start = partial(subprocess.Popen, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        processes = [
            stack.enter_context(start([sys.executable, "-c", script], **_within(code)))
            for code, script in zip(_versions(), _STEP_SCRIPTS, strict=True)
        ]
        for family, name in {"hss": "HSS", "lookup": "lookups"}.items():
            times = side_by_side(5, *(partial(take_steps, process, family) for process in processes))
            before, now = (1000 * seconds / _STEPS for seconds in times)
            yield _row(f"Step of the default recipe, 50K model, laptop {name}", "ms", before, now)


def fixed_cost(runtime: Runtime) -> Iterator[Row]:
    one_step, gaps = _PEN | {"train": {"steps": 1}}, []
    for sweep in _sweeps(one_step | {"seeds": 6}, runtime, "--workers=1"):  # it also fills the caches
        ends = sorted(path.stat().st_mtime for path in sweep.folder.glob("runs/*/result.json"))
        gaps.append(median(after - before for before, after in itertools.pairwise(ends)))
    rounds = [[sweep.seconds for sweep in _sweeps(one_step, runtime, "--workers=1")] for _ in range(2)]
    before, now = map(median, zip(*rounds, strict=True))
    yield _row("A sweep of one run of one step, with its report", "s", before, now)
    yield _row("Each further such run", "s", gaps[0], gaps[1])


def quick_start(runtime: Runtime) -> Iterator[Row]:
    yield from _time_and_memory("The quick start", *_sweeps("quickstart", runtime))


def whole_run(runtime: Runtime) -> Iterator[Row]:
    experiment = _PEN | {"train": {"steps": 3000, "stop_at": None}}
    before, now = _sweeps(experiment, runtime, "--workers=1", "--threads=1")
    yield from _time_and_memory("A PEN run of 3,000 steps", before, now)
    forecast = complab.dry_run(experiment, now.folder / "dry", workers=1, threads=1, device=runtime.device)
    low, high = forecast["seconds"]["low"], forecast["seconds"]["high"]
    yield Row(
        "The dry run's forecast of that run", "s", None, (low + high) / 2, None, f"{low:.0f}-{high:.0f} s"
    )
