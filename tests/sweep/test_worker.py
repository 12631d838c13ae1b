"""A worker's faults, moves, loggers and last checkpoint."""

import subprocess
import sys
import threading

from complab.config.runtime import Runtime, Tracking
from complab.storage.claims import holder
from complab.sweep.executors import allocation, hardware, local, worker
from tests.cluster.sweeps import ONE_RUN, assert_within_rounding, runs, train, undisturbed
from tests.specs import job_of, spec_of

# Every run trains on the CPU. The GPU's first worker loses its context after one chunk of steps, and the core
# holds a fresh run until it is interrupted.
ONE_FAULT = """
import dataclasses, os, pathlib, time
import torch
from complab import network

marker, is_broken = pathlib.Path(__file__).with_name("has broken"), False

def synchronize():
    if is_broken:
        raise RuntimeError("CUDA error: an illegal memory access was encountered")

def start(job, real=network.start):
    with job.folder.path.joinpath("starts").open("a") as starts:
        print(job.runtime.device, "resumes" if job.folder.checkpoint.exists() else "begins", file=starts)
    while job.runtime.device == "cpu" and not job.folder.checkpoint.exists() and not job.stop.is_set():
        time.sleep(0.01)
    return real(dataclasses.replace(job, runtime=job.runtime.model_copy(update={"device": "cpu"})))

def advance(runs, real=network.advance):
    global is_broken
    real(runs)
    if os.environ.get("CUDA_VISIBLE_DEVICES") and not marker.exists():
        marker.touch()
        is_broken = True
        synchronize()

torch.cuda.synchronize, network.start, network.advance = synchronize, start, advance
"""

SLOW_SAVE = """
import pathlib, sys, time
from complab.jobs import SAVING
from complab.sweep.executors import worker

def advance(_):
    with SAVING:
        time.sleep(0.5)
        pathlib.Path(sys.argv[1]).touch()
    time.sleep(600)

worker._GRACE_SECONDS, worker.Worker.busy, worker.Worker.advance = 0.1, True, advance
worker.main()
"""


def test_runs_resume_after_a_broken_cuda_context_and_after_a_move(tmp_path, tmp_path_factory, monkeypatch):
    reference, out = undisturbed(tmp_path_factory), tmp_path / "sweep"
    (tmp_path / "sitecustomize.py").write_text(ONE_FAULT)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(hardware, "_accelerators", lambda: ([[2**36] * 2], False))
    monkeypatch.setattr(hardware, "_cores", lambda: 1)
    monkeypatch.setattr(allocation, "_WORTH_A_GPU_SECONDS", 0)
    monkeypatch.setattr(local, "gpu_speedup", lambda *_: 1.5)
    outcome, said = train(ONE_RUN | {"seeds": 2}, out, device="auto", workers=None, checkpoint_seconds=0)
    assert outcome.failures == 0 and "GPU 0 failed (RuntimeError: CUDA error: an illegal" in said
    assert [(run.path / "starts").read_text().splitlines() for run in runs(out)] == [
        ["cuda begins", "cpu resumes"],
        ["cpu begins", "cuda resumes"],
    ]
    assert_within_rounding(runs(out)[0], reference, tolerance=2e-3)


def test_an_interrupted_run_leaves_its_ensemble_before_others_join(tmp_path):
    folders, ended = [job_of(spec_of(seed=seed), tmp_path).folder for seed in range(3)], []
    own, (first, second, third) = worker.Worker(threading.Event(), ended.append), folders
    own.add(first, runtime := Runtime(stack=4, compile="off"))
    own._start(own._queued.pop())
    for folder in (second, third):
        own.add(folder, runtime)
    own.interrupted |= {first.path.name, third.path.name}
    own.advance()
    assert [end.run_id for end in ended] == [third.path.name, first.path.name]
    assert first.checkpoint.exists() and not second.provenance.exists()
    while own.busy:
        own.advance()
    assert [folder.result.exists() for folder in folders] == [False, True, False]


def test_a_result_is_reported_while_its_logger_is_still_closing(tmp_path, monkeypatch):
    answered, ended = threading.Event(), []

    class SlowLogger:
        __init__ = log_row = log_summary = lambda *_: None

        def close(self, crashed):
            answered.wait(10)

    monkeypatch.setattr(worker, "RunLogger", SlowLogger)
    own, folder = worker.Worker(threading.Event(), ended.append), job_of(spec_of(), tmp_path).folder
    own.add(folder, Runtime(compile="off", tracking=Tracking(mode="offline", project="a", experiment="b")))
    own.advance()
    assert ended and folder.read_result() and not own.busy and holder(folder.path)
    answered.set()
    own.wait_for_loggers()
    assert not holder(folder.path)


def test_a_stopped_worker_finishes_a_save_that_outlasts_its_grace_period(tmp_path):
    command = [sys.executable, "-c", SLOW_SAVE, str(tmp_path / "saved")]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, timeout=60, check=False)
    assert done.returncode == worker.INTERRUPTED and (tmp_path / "saved").exists()
