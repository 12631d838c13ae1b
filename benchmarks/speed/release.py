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
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import complab
from benchmarks.speed.measuring import ROOT, SCRATCH, Row, side_by_side
from complab.columns import COLUMNS
from complab.config.runtime import Runtime

RELEASE = "42dd55a"
_PEN = {"family": "pen", "budgets": [2000], "seeds": 1, "measure_subtasks": False}
_ONE_STEP = _PEN | {"train": {"steps": 1}}

_USAGE_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""
"""A process inherits its parent's peak memory, so a small one has to stand between this one and the run."""

_MOST_RUNS = 40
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


class Usage(NamedTuple):
    """What a command took, from its start to its end."""

    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak memory of its largest process."""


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


def _complab(code: Path, *arguments: object) -> Usage:
    command = [sys.executable, "-c", _USAGE_OF_CHILD, sys.executable, "-m", "complab", *map(str, arguments)]
    began = time.perf_counter()
    cpu_seconds, peak = map(float, subprocess.check_output(command, **_within(code)).split())
    return Usage(
        time.perf_counter() - began, cpu_seconds, peak / 2 ** (20 if sys.platform == "darwin" else 10)
    )


def _folder() -> Path:
    return Path(tempfile.mkdtemp(dir=SCRATCH.name))


def _sweep(
    code: Path, experiment: str | dict[str, Any], runtime: Runtime, *flags: str, out: Path | None = None
) -> Usage:
    if isinstance(experiment, dict):
        (path := Path(SCRATCH.name, "experiment.yaml")).write_text(json.dumps(experiment))
        experiment = str(path)
    return _complab(code, "run", experiment, "--out", out or _folder(), "--device", runtime.device, *flags)


def _row(what: str, unit: str, before: float, now: float, note: str = "") -> Row:
    return Row(what, unit, before, now, before / now, note)


def _compared(what: str, command: Callable[[Path], Usage], rounds: int = 1) -> tuple[Row, Row]:
    """The median time and peak memory of a command, which is given each version's code in turn."""
    usages = [list(map(command, _versions())) for _ in range(rounds)]
    before, now = (Usage(*medians) for medians in np.median(usages, axis=0).tolist())
    note = f"CPU time {before.cpu_seconds:.1f} and {now.cpu_seconds:.1f} s"
    return (
        _row(what, "s", before.seconds, now.seconds, note),
        _row(f"{what}: peak memory", "MB", before.megabytes, now.megabytes),
    )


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
    gaps = []
    for code in _versions():  # this also fills the caches
        _sweep(code, _ONE_STEP | {"seeds": 8}, runtime, "--workers=1", out=(out := _folder()))
        ends = sorted(path.stat().st_mtime for path in out.glob("runs/*/result.json"))
        gaps.append(median(after - before for before, after in itertools.pairwise(ends)))
    what = "A sweep of one PEN run of one step, with its report"
    yield from _compared(what, lambda code: _sweep(code, _ONE_STEP, runtime, "--workers=1"), rounds=3)
    yield _row("Each further such run", "s", gaps[0], gaps[1])


def quick_start(runtime: Runtime) -> Iterator[Row]:
    yield from _compared("The quick start", lambda code: _sweep(code, "quickstart", runtime))


def hss_search(runtime: Runtime) -> Iterator[Row]:
    """The CPU time to N* within a factor of 2, at one step budget. Searches differ much between seeds."""
    experiment = {"family": "hss", "model": "50k", "measure_subtasks": False, "train": {"max_steps": 8000}}
    experiment["search"] = {"low": 250, "high": 32_000, "precision": 2, "max_runs": _MOST_RUNS, "parallel": 1}
    for seed in (0, 100, 200):
        outs = {code: _folder() for code in _versions()}
        before, now = (
            _sweep(code, experiment | {"seeds": [seed]}, runtime, "--workers=1", out=out).cpu_seconds
            for code, out in outs.items()
        )
        steps = [pd.read_csv(out / "results.csv")["steps"] for out in outs.values()]
        if max(map(len, steps)) >= _MOST_RUNS:
            raise RuntimeError("a search ended before its interval was within a factor of 2")
        note = " against ".join(f"{len(own)} runs of {own.sum():,} steps in all" for own in steps)
        yield _row(
            f"N* of laptop HSS within a factor of 2 at T = 8,000, seed {seed}", "CPU s", before, now, note
        )


def commands(runtime: Runtime) -> Iterator[Row]:
    sweeps, results = {code: _folder() for code in _versions()}, _folder() / "results.csv"
    for code, out in sweeps.items():
        _sweep(code, _ONE_STEP, runtime, "--workers=1", out=out)
    runs = {code: next(out.glob("runs/*")) for code, out in sweeps.items()}
    _results_table(arms=5, axis_values=3).to_csv(results, index=False)
    cases: dict[str, Callable[[Path], Usage]] = {
        "Dry run of the quick start": lambda code: _sweep(code, "quickstart", runtime, "--dry-run"),
        "`eval` of a PEN run": lambda code: _complab(code, "eval", runs[code]),
        "`explain` of a PEN run": lambda code: _complab(code, "explain", runs[code]),
        "`analyze` of 5 arms by 3 axis values, with its report": lambda code: _complab(
            code, "analyze", results, "--out", _folder()
        ),
    }
    yield from (_compared(what, command)[0] for what, command in cases.items())


def _results_table(arms: int, axis_values: int) -> pd.DataFrame:
    """Noisy logistic curves of a sub-task and each arm, at 10 budgets by 5 seeds."""
    curves = [("part", "subtask", "alone"), *(("whole", "composed", f"arm{n}") for n in range(arms))]
    rng, rows = np.random.default_rng(0), []
    for curve, depth in itertools.product(curves, range(1, axis_values + 1)):
        middle = rng.uniform(2, 6)
        for doublings, seed in itertools.product(range(10), range(5)):
            accuracy = 1 / (1 + np.exp(3 * (middle - doublings) + rng.normal()))
            rows.append(("family", *curve, 100 * 2**doublings, seed, round(accuracy, 3), depth))
    return pd.DataFrame(rows, columns=[*COLUMNS, "axis.depth"])


def whole_run(runtime: Runtime) -> Iterator[Row]:
    experiment, flags = _PEN | {"train": {"steps": 3000, "stop_at": None}}, ("--workers=1", "--threads=1")
    yield from _compared("A PEN run of 3,000 steps", lambda code: _sweep(code, experiment, runtime, *flags))
    forecast = complab.dry_run(experiment, _folder(), workers=1, threads=1, device=runtime.device)
    low, high = forecast["seconds"]["low"], forecast["seconds"]["high"]
    yield Row(
        "The dry run's forecast of that run", "s", None, (low + high) / 2, None, f"{low:.0f}-{high:.0f} s"
    )
