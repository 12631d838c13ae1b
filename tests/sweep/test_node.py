"""The real driver and executor on a stand-in node, in simulated time."""

import re

import pytest

import complab
from complab.config.document import bundled, load_document
from complab.storage.runs import RunFolder
from tests.sweep.node import FAULT_SECONDS, PROBE_SECONDS, Node, Process

GRID = {"family": "hss", "model": "50k", "budgets": [1000], "measure_subtasks": False}
LARGE_GRID = GRID | {"model": "150m", "seeds": 56, "train": {"steps": 1000}}


@pytest.fixture
def sweep(monkeypatch, tmp_path_factory):
    def sweep(experiment, gpus=8, cores=64, breaks=lambda gpu, spec: False, settings=None, **flags):
        out = tmp_path_factory.mktemp("node") / "sweep"
        return Node(monkeypatch, gpus, cores, breaks).sweep(experiment, out, settings, **flags)

    return sweep


def busy_shares(node):
    return [node.busy[str(gpu)] / node.seconds for gpu in range(node.gpus)]


@pytest.mark.parametrize("name", bundled())
def test_a_bundled_experiment_fills_eight_gpus_and_is_no_slower_than_on_the_cores(name, sweep, tmp_path):
    settings = {}
    if "pretrained" in load_document(name).to_yaml():  # the tests download nothing
        from tests.llm.chat.tiny import save_model

        save_model(tmp_path, context=2048)
        settings = {"model.pretrained": str(tmp_path)}
    auto, on_cores = sweep(name, settings=settings), sweep(name, settings=settings, device="cpu")
    assert auto.failures == 0 and sorted(auto.run_ids) == sorted(on_cores.run_ids)
    assert auto.seconds <= on_cores.seconds
    if on_cores.seconds > 600 and len(auto.run_ids) > 32:
        assert min(busy_shares(auto)) > 0.5


def test_a_grid_of_small_runs_keeps_every_gpu_and_core_busy(sweep):
    grid = GRID | {"seeds": 300, "train": {"steps": 64_000}}
    auto, on_cores = sweep(grid), sweep(grid, device="cpu")
    assert min(busy_shares(auto)) > 0.8 and auto.busy[None] > 0.8 * 64 * auto.seconds
    assert auto.seconds < on_cores.seconds


def test_a_gpu_gets_no_core_for_too_few_small_runs(sweep):
    grid = GRID | {"seeds": 4, "train": {"steps": 100_000, "batch_size": 16}}
    auto, on_cores = sweep(grid, gpus=1, cores=2), sweep(grid, gpus=1, cores=2, device="cpu")
    assert not auto.started["0"] and auto.seconds == pytest.approx(on_cores.seconds + PROBE_SECONDS)


def test_speculation_leaves_scarce_cores_to_the_wanted_runs(sweep):
    search = {"low": 250, "high": 4000, "max_runs": 8, "parallel": 4}
    experiment = GRID | {"budgets": None, "search": search}
    assert sweep(experiment, cores=4).started.keys() == {None, "0"}
    assert sweep(experiment, cores=7).started.keys() == {None, "0", "1", "2"}


def test_runs_on_both_kinds_of_device_form_one_curve(sweep):
    node = sweep(GRID | {"budgets": [1000, 2000], "seeds": 20}, gpus=1, cores=4)
    table = complab.analyze(node.out, out=node.out).table
    assert node.moves and set(table["precision"]) == {"bf16", "fp32"}
    for source in (node.out, node.out / "results.csv"):
        assert len(complab.analyze(source).requirements) == 1


@pytest.mark.parametrize("experiment", [LARGE_GRID, GRID | {"seeds": 200}], ids=["alone", "ensembles"])
def test_a_broken_gpu_is_dropped_and_costs_only_its_own_share(experiment, sweep):
    broken = sweep(experiment, breaks=lambda gpu, _: gpu == "3", device="cuda")
    assert broken.failures == 0 and broken.started["3"] <= 3
    assert "GPU 3 failed (Xid 79)" in broken.said and set(re.findall(r"GPU (\d) failed", broken.said)) == {
        "3"
    }
    assert ("dropped" in broken.said) == (broken.started["3"] == 3)
    assert broken.seconds <= 1.25 * sweep(experiment, gpus=7, device="cuda").seconds + 3 * FAULT_SECONDS


def test_a_run_that_breaks_every_gpu_fails_alone_and_drops_none(sweep):
    node = sweep(LARGE_GRID, breaks=lambda _, spec: spec.seed == 5)
    assert node.failures == 1 and "seed 5: crashed: Xid 79" in node.said and "dropped" not in node.said
    assert sum(node.started.values()) == 8 + 3


def test_the_cores_finish_a_sweep_whose_only_gpu_is_broken(sweep):
    node = sweep(GRID | {"seeds": 40}, gpus=1, cores=4, breaks=lambda *_: True)
    assert node.failures == 0 and "GPU 0 failed" in node.said


def test_what_a_logger_reports_after_its_run_has_ended_is_shown(sweep, monkeypatch):
    def ask_to_stop(process):
        (run,) = process.node.out.glob("runs/*")
        RunFolder(run).notify("W&B did not answer")

    monkeypatch.setattr(Process, "ask_to_stop", ask_to_stop)
    assert sweep(GRID | {"seeds": 1}).said.count("seed 0: W&B did not answer") == 1
