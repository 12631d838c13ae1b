"""Runs only where torch finds a CUDA device. `COMPLAB_TEST_DEVICE=cpu` tries the tests themselves out."""

import os

import pytest
import torch

from complab.storage.runs import RunFolder
from complab.sweep.executors.hardware import find_hardware
from complab.training import ensemble, graphs
from tests.cluster.sweeps import (
    ONE_RUN,
    assert_within_rounding,
    caught_training,
    run_command,
    runs,
    start,
    train,
    until,
)
from tests.specs import finish_ensemble, spec_of, start_run, train_here

DEVICE = os.environ.get("COMPLAB_TEST_DEVICE") or ("cuda" if torch.cuda.is_available() else None)
pytestmark = pytest.mark.skipif(not DEVICE, reason="there is no CUDA device")
needs_cuda = pytest.mark.skipif(DEVICE != "cuda", reason="there is no CUDA device")

ON_GPU = DEVICE == "cuda"
IN_FP32 = ONE_RUN | {"train": ONE_RUN["train"] | {"precision": "fp32", "optimizer": "adamw"}}
# CUDA picks other kernels for tiny sizes, so a GPU gets the laptop scale's own model and batch.
LAPTOP = {"model": {}, "train": {"steps": 30, "eval_every": 10, "warmup_steps": 5}} if ON_GPU else {}
BF16_ROUNDING = 0.05


def pen(settings=None, seed=0, **arm):
    settings = {"model.dropout": 0} | (settings or {})  # a CPU would draw other masks
    return spec_of(settings, 2000, seed, family="pen", arms={"own": arm}, **LAPTOP)


def losses(folder):
    return [row[name] for row in folder.read_history() for name in row if "loss" in name]


def train_together(specs, root, compile):
    started = [start_run(spec, root, device=DEVICE, stack=len(specs), compile=compile) for spec in specs]
    folders = finish_ensemble(started)
    assert [notice for folder in folders for notice in folder.read_notices()] == []
    return folders


def assert_as_on_a_cpu(folder, root):
    assert folder.read_result().columns["precision"] == ("bf16" if ON_GPU else "fp32")
    assert losses(folder) == pytest.approx(losses(train_here(folder.read_spec(), root)[1]), rel=BF16_ROUNDING)


@pytest.fixture(autouse=True)
def captured(monkeypatch):
    monkeypatch.setattr(ensemble, "_ensembles", {})
    monkeypatch.setattr(ensemble, "_graphs", graphs.Graphs())
    yield ensemble._graphs._graphs
    ensemble._graphs.clear()


@needs_cuda
def test_every_visible_gpu_is_found():
    hardware = find_hardware("cuda")
    assert (hardware.device, len(hardware.gpus)) == ("cuda", torch.cuda.device_count())


@pytest.mark.parametrize(("devices", "stack"), [(1, 1), (1, 4), (2, 1)])
def test_fp32_matches_the_cpu_within_rounding(devices, stack, tmp_path):
    if devices > max(1, torch.cuda.device_count()):
        pytest.skip(f"needs {devices} GPUs")
    flags = {"device": DEVICE, "devices_per_run": devices, "stack": stack, "compile": "auto"}
    assert train(IN_FP32 | {"seeds": 1 + (stack > 1)}, tmp_path / "gpu", **flags)[0].failures == 0
    run = runs(tmp_path / "gpu")[0]
    train_here(run.read_spec(), tmp_path / "cpu")
    assert_within_rounding(run, tmp_path / "cpu", tolerance=1e-3)


@pytest.mark.parametrize("form", ["scratchpad", "pencil"])
def test_a_default_single_run_trains_and_decodes(form, tmp_path):
    assert_as_on_a_cpu(train_here(pen(format=form), tmp_path / "gpu", device=DEVICE)[1], tmp_path / "cpu")


def test_a_default_ensemble_is_captured_as_its_runs_leave(captured, tmp_path):
    specs = [pen(subtasks=100), pen({"train.steps": 12}, 1), pen({"train.steps": 20}, 2, format="scratchpad")]
    for folder in train_together(specs, tmp_path / "gpu", "auto"):
        assert_as_on_a_cpu(folder, tmp_path / "cpu")
    assert len(captured) >= 3 * ON_GPU


def test_replays_draw_the_dropout_of_eager_steps(captured, tmp_path):
    specs = [pen({"model.dropout": 0.3, "model.aux_heads": True}, seed) for seed in range(2)]
    eager, replayed = (train_together(specs, tmp_path / way, way) for way in ("off", "auto"))
    assert len(captured) == ON_GPU
    assert losses(replayed[1]) == pytest.approx(losses(eager[1]), rel=1e-3)


@needs_cuda
def test_a_compiled_ensemble_is_captured(captured, tmp_path):
    specs = [pen({"model.layers": 1}, seed) for seed in range(2)]
    assert_as_on_a_cpu(train_together(specs, tmp_path / "gpu", "on")[1], tmp_path / "cpu")
    assert [shape.compiled for _, shape in captured] == [True]


def test_runs_that_are_killed_resume(tmp_path):
    steps, out = 1000 if ON_GPU else 100, tmp_path / "sweep"
    experiment = ONE_RUN | {"seeds": 2, "train": {"steps": steps, "batch_size": 15, "eval_every": 20}}
    flags = {"device": DEVICE, "compile": "auto", "workers": 1, "stack": 2}
    options = [f"--{flag}={value}" for flag, value in flags.items()]
    sweep = start(run_command(experiment, out, *options, "--checkpoint-seconds=0"))
    # With a second row, the first is sure to be in a checkpoint.
    until(lambda: sum(len(RunFolder(path).read_history()) > 1 for path in out.glob("runs/*")) == 2)
    run, worker = caught_training(out)
    sweep.kill()
    worker.kill()
    sweep.communicate()
    before = run.read_history()
    assert run.checkpoint.exists() and not run.result.exists()
    assert train(experiment, out, **flags)[0].failures == 0
    # A row holds its speed, so one that was trained again would differ.
    assert run.read_history()[0] == before[0] and run.read_history()[-1]["step"] == steps
    undisturbed = train_together([each.read_spec() for each in runs(out)], tmp_path / "whole", "auto")
    # Rounding grows in a long run, so the comparison ends soon after the kill.
    soon = 2 * (len(before) + 1)
    (twin,) = (folder for folder in undisturbed if folder.path.name == run.path.name)
    assert losses(run)[:soon] == pytest.approx(losses(twin)[:soon], rel=BF16_ROUNDING)


@needs_cuda
def test_a_broken_capture_leaves_the_gpu_usable():
    """After a failed CUDA graph capture, torch may be unable to capture again, so this test comes last."""
    weight, said = torch.zeros(8, device="cuda"), []

    def waits_for_the_device():
        weight.add_(torch.rand_like(weight).sum().item())

    step = graphs.Graphs().replay_of("key", waits_for_the_device, {"weight": weight}, said.append)
    assert len(said) == 1 and not weight.any()
    assert torch.cuda.current_stream() == torch.cuda.default_stream()
    step()
    assert weight.all()
