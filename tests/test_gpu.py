"""Runs only where torch finds a CUDA device."""

import pytest
import torch

from complab.sweep.executors.resources import find_hardware
from tests.cluster.sweeps import (
    ONE_RUN,
    STAGED,
    assert_within_rounding,
    caught_training,
    run_command,
    runs,
    start,
    train,
)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

IN_FP32 = ONE_RUN | {"train": ONE_RUN["train"] | {"precision": "fp32", "optimizer": "adamw"}}


@pytest.fixture(scope="module")
def on_cpu(tmp_path_factory):
    out = tmp_path_factory.mktemp("cpu")
    train(IN_FP32, out)
    return out


def test_every_visible_gpu_is_found():
    hardware = find_hardware("auto")
    assert (hardware.device, len(hardware.gpus)) == ("cuda", torch.cuda.device_count())


@pytest.mark.parametrize("devices", [1, 2])
def test_gpus_match_the_cpu_within_rounding(devices, on_cpu, tmp_path):
    if devices > torch.cuda.device_count():
        pytest.skip(f"needs {devices} GPUs")
    assert train(IN_FP32, tmp_path, device="cuda", devices_per_run=devices, stack=1)[0].failures == 0
    assert_within_rounding(runs(tmp_path)[0], on_cpu, tolerance=1e-3)


def test_runs_share_a_gpu_compiled_and_in_the_default_precision(tmp_path):
    flags = {"device": "cuda", "runs_per_gpu": 2, "workers": 2, "compile": "on", "stack": 1}
    assert train(STAGED, tmp_path, **flags)[0].failures == 0
    for run in runs(tmp_path):
        losses = [row["train_loss"] for row in run.read_history()]
        assert losses[-1] < losses[0] and run.read_provenance()["hardware"] != "cpu"


@pytest.mark.parametrize("compile", ["off", "on"])
def test_stacked_runs_match_the_cpu_within_rounding(compile, on_cpu, tmp_path):
    """With `on`, the step is replayed as a CUDA graph."""
    three = IN_FP32 | {"seeds": 3}
    assert train(three, tmp_path, device="cuda", compile=compile)[0].failures == 0
    assert_within_rounding(runs(tmp_path)[0], on_cpu, tolerance=1e-3)


def test_a_run_killed_on_a_gpu_resumes(on_cpu, tmp_path):
    out = tmp_path / "sweep"
    sweep = start(run_command(IN_FP32, out, "--device=cuda", "--checkpoint-seconds=0"))
    run, worker = caught_training(out)
    sweep.kill()
    worker.kill()
    sweep.communicate()
    assert run.checkpoint.exists()
    assert train(IN_FP32, out, device="cuda")[0].failures == 0
    assert_within_rounding(run, on_cpu, tolerance=1e-3)
