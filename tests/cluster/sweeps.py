"""A tiny sweep, and ways to start, watch and compare it. For every test that needs real workers."""

import atexit
import contextlib
import json
import os
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from rich.console import Console

from complab import api
from complab.files import load_arrays
from complab.storage.claims import holder
from complab.sweep.executors.slurm import Array
from complab.sweep.folder import SweepFolder
from complab.sweep.launch import opened, run_sweep
from tests.specs import untimed

ONE_RUN = {
    "family": "hss",
    "model": {"width": 16, "layers": 1, "heads": 2, "feed_forward": 32},
    # Neither divides by two ranks.
    "data": {"validation_size": 101, "test_size": 101},
    "train": {
        "min_steps": 15,
        "max_steps": 60,
        "batch_size": 15,
        "eval_every": 10,
        "warmup_steps": 5,
        "stop_at": None,
    },
    "budgets": [64],
    "seeds": 1,
    "arms": {"part": {"task": "sse"}},
}
STAGED = ONE_RUN | {"arms": {"alone": {}, "staged": {"start_from": {"task": "sse", "budget": 64}}}}
CLIMBS = {
    "family": "hss",
    "data": {"test_size": 20},
    "budgets": [2],
    "seeds": 2,
    "measure_subtasks": False,
    "arms": {"climber": {"learner": "climber", "task": "sse", "climber": {"max_evaluations": 200}}},
}
FLAGS = {"device": "cpu", "threads": 1, "compile": "off"}
COMPLAB = [sys.executable, "-m", "complab"]


def train(experiment, out, **flags):
    """The sweep without its report. Returns its outcome and what it said."""
    plan, _ = api.prepare(experiment, out, {}, FLAGS | {"workers": 1} | flags)
    console = Console(record=True, file=open(os.devnull, "w"))  # noqa: PTH123, SIM115
    with console.file, opened(out) as folder:
        return run_sweep(plan, folder, console), console.export_text()


def undisturbed(tmp_path_factory):
    """STAGED, trained once for the whole session. It includes ONE_RUN's run."""
    out = tmp_path_factory.getbasetemp() / "undisturbed"
    if not out.exists():
        assert train(STAGED, out)[0].failures == 0
    return out


def run_command(experiment, out, *flags):
    file = out.parent / "tiny.yaml"
    file.write_text(json.dumps(experiment))
    return [*COMPLAB, "run", str(file), "--out", str(out), *(f"--{k}={v}" for k, v in FLAGS.items()), *flags]


def start(command, **options):
    process = subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )
    atexit.register(process.kill)  # a failed test must not leave a sweep training
    return process


def finish(command, status=0, **options):
    process = start(command, **options)
    said = process.communicate(timeout=300)[0]
    assert process.returncode == status, said
    return said


def until(condition, pause=0.005):
    """Its first true value. The limit only keeps a broken test from waiting for ever."""
    deadline = time.monotonic() + 90
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(pause)
    return value


def runs(out):
    sweep = SweepFolder(out)
    return [sweep.run(run_id) for run_id in sweep.statuses(sweep.read_manifest())]


def job_of(out, run):
    for path in out.glob("slurm/complab-*.json"):
        with contextlib.suppress(FileNotFoundError):  # the record of a refused array is removed
            array = Array.read(path)
            for index, entry in enumerate(array.entries):
                if array.job_id and entry.run_id == run.path.name:
                    return f"{array.job_id}_{index // array.runs_per_job}"
    return None


def caught_training(out):
    """A run and its (first) worker, which is suspended so that the run cannot end before the test acts."""
    path = until(lambda: next(out.glob("runs/*/metrics.jsonl"), None)).parent
    worker = psutil.Process(int(holder(path).split()[1]))
    worker.suspend()
    return SweepFolder(out).run(path.name), worker


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def assert_within_rounding(run, reference, tolerance=1e-4):
    expected = SweepFolder(reference).run(run.path.name)
    assert run.read_result().accuracy == expected.read_result().accuracy
    history = [pytest.approx(row, rel=tolerance) for row in untimed(expected.read_history())]
    assert untimed(run.read_history()) == history
    ours, theirs = load_arrays(run.weights)[0], load_arrays(expected.weights)[0]
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=tolerance)
