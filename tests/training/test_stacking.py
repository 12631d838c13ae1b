"""Stacked runs against their plain twins: the same runs trained one at a time."""

import shutil
import threading

import pytest
import torch
from torch.testing import assert_close

from complab.config.placement import Placement
from complab.models.stack import block
from complab.models.weights import load_tensors
from complab.storage.runs import RunFolder
from complab.training.compiling import should_compile
from complab.training.stacked_runs import StackedRun, advance
from tests.specs import spec_of, train_here

PEN = {"family": "pen", "measure_subtasks": False}


def company(settings):
    """Runs that share a stack, yet differ in all that they may."""
    plain = not settings.get("model.aux_heads")
    traced = {"format": "scratchpad", "data": {"relabel": True}} if plain else {}
    other = {"train.loss": "all", "train.steps": 8, "train.eval_every": 4, "train.clip": 0.1}
    rates = {"train.learning_rate": 1e-3, "train.muon_learning_rate": 0.01, "train.weight_decay": 1}
    return [
        spec_of(settings, budget=5, **PEN),
        spec_of(settings | rates, seed=1, **PEN, arms={"mixed": {"subtasks": 10, **traced}}),
        spec_of(settings | other, family="hss" if plain else "pen", measure_subtasks=False),
    ]


def join(spec, root, stop=None, **placement):
    folder = RunFolder(root / "runs" / spec.id)
    folder.prepare(spec)
    placement = Placement(**{"compile": "off", "stack": 8, **placement})
    return StackedRun(spec, folder, placement, stop or threading.Event(), None)


def finish(runs):
    while going := [run for run in runs if not run.ended]:
        advance(going)
    for run in runs:
        run.folder.finish(run.conclude())


def assert_as_alone(folder, spec, root, tolerance=2e-4):
    result, alone = train_here(spec, root)
    unlike = {"seconds": None, "compiled": None}
    assert folder.read_result().columns | unlike == result.columns | unlike
    assert folder.read_history() == [pytest.approx(row, rel=tolerance) for row in alone.read_history()]
    assert_close(load_tensors(folder.weights)[0], load_tensors(alone.weights)[0], atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model.aux_heads": {"all": {"weight": 0.3}}},
        {
            "model.qk_norm": False,
            "model.convolution": False,
            "model.share_layers": True,
            "train.optimizer": "adamw",
        },
    ],
)
def test_runs_that_join_and_leave_at_other_times_end_as_they_would_alone(settings, tmp_path):
    specs = company(settings)
    assert len({spec.stack_key for spec in specs}) == 1
    runs = [join(specs[0], tmp_path / "stack")]
    advance(runs)
    runs += [join(spec, tmp_path / "stack") for spec in specs[1:]]
    finish(runs)
    for spec, run in zip(specs, runs, strict=True):
        assert_as_alone(run.folder, spec, tmp_path / "alone")


def test_runs_of_other_shapes_form_other_stacks(tmp_path):
    specs = [spec_of(), spec_of({"model.width": 8}), spec_of({"train.batch_size": 3})]
    finish(runs := [join(spec, tmp_path / "stack") for spec in specs])
    for spec, run in zip(specs, runs, strict=True):
        assert_as_alone(run.folder, spec, tmp_path / "alone")


@pytest.mark.parametrize("resumes_stacked", [True, False])
def test_a_stacked_run_s_checkpoint_is_an_ordinary_one(resumes_stacked, tmp_path):
    specs, stop = company({}), threading.Event()
    runs = [join(spec, tmp_path / "stack", stop) for spec in specs]
    stop.set()
    advance(runs)
    assert all(run.ended and run.conclude() is None and run.folder.checkpoint.exists() for run in runs)
    if resumes_stacked:
        finish(resumed := [join(spec, tmp_path / "stack") for spec in specs])
        assert resumed[0].progress.step == 6
    else:
        train_here(specs[0], tmp_path / "stack")
    assert_as_alone(runs[0].folder, specs[0], tmp_path / "alone")


def test_a_run_that_diverges_leaves_the_others_whole(tmp_path):
    specs = [spec_of(), spec_of(seed=1)]
    runs = [join(spec, tmp_path / "stack") for spec in specs]
    with torch.no_grad():
        runs[1].learner.model.norm.weight.fill_(torch.nan)
    finish(runs)
    assert runs[1].folder.read_result().stopped == "diverged"
    assert_as_alone(runs[0].folder, specs[0], tmp_path / "alone")


@pytest.mark.parametrize(
    ("device", "stack", "flag", "compiled"),
    [
        ("cpu", 32, "auto", True),
        ("cuda", 1, "auto", True),
        ("cuda", 32, "auto", False),
        ("cuda", 32, "on", True),
    ],
)
def test_a_stack_on_a_gpu_is_compiled_only_on_request(device, stack, flag, compiled):
    placement = Placement(device=device, stack=stack, compile=flag)
    assert should_compile(company({})[0], 1e12, placement) == compiled


def test_a_backward_pass_that_cannot_be_compiled_runs_eagerly(tmp_path, monkeypatch):
    def refuse(gradient):
        raise RuntimeError("no compiler")

    def half_compiled(*arguments):
        hidden = block(*arguments)
        hidden.register_hook(refuse)
        return hidden

    monkeypatch.setattr("complab.training.stacking.compiled_block", lambda: half_compiled)
    spec = company({})[0]
    finish([run := join(spec, tmp_path / "stack", compile="on")])
    assert not run.folder.read_result().columns["compiled"]
    assert_as_alone(run.folder, spec, tmp_path / "alone")


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_one_compilation_serves_any_number_of_runs_of_any_length(tmp_path):
    specs = company({"model.layers": 1})
    runs = [join(spec, tmp_path / "stack", compile="on") for spec in specs]
    advance(runs)
    with torch.compiler.set_stance("fail_on_recompile"):
        finish(runs)
    for spec, run in zip(specs, runs, strict=True):
        assert run.folder.read_result().columns["compiled"]
        assert_as_alone(run.folder, spec, tmp_path / "alone")
