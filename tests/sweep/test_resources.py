"""Allocation on eight stand-in GPUs: only torch's answer to what there is has been replaced."""

import contextlib
import json
from collections import Counter

import psutil
import pytest

from complab import api
from complab.cli.sweeps import status
from complab.errors import InputError
from complab.storage.runs import Result
from complab.sweep.executors import resources
from complab.sweep.executors.local import LocalExecutor
from complab.sweep.folder import SweepFolder
from tests.cluster.sweeps import ONE_RUN, train

UUIDS = [f"GPU-{letter * 8}" for letter in "hgfedcba"]
MANY = ONE_RUN | {"seeds": 40}
LARGE = MANY | {"model": "150m", "train": {"batch_size": 4096}}


@pytest.fixture
def node(monkeypatch):
    def equip(gigabytes=80):
        monkeypatch.setattr(resources, "_accelerators", lambda: ([gigabytes * 2**30] * 8, False))

    equip()
    monkeypatch.setattr(resources, "_cores", lambda: 64)
    monkeypatch.setattr(resources, "_memory", lambda: 2**40)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(UUIDS))
    return equip


def plan_of(experiment=MANY, **flags):
    return api.prepare(experiment, None, {}, flags)[0]


def first_runtime(plan):
    curve, largest = next(iter(plan.largest.items()))
    return plan.runtime(curve, largest.spec)


def test_every_inherited_gpu_gets_a_run_before_any_gets_a_second(node):
    assert plan_of().allocation.slots == [(gpu,) for gpu in UUIDS]
    assert plan_of(runs_per_gpu=3, workers=10).allocation.slots == [(gpu,) for gpu in UUIDS + UUIDS[:2]]
    allocation = plan_of(runs_per_gpu=2).allocation
    assert set(Counter(allocation.slots).values()) == {2} and allocation.threads == 4


def test_gpus_are_numbered_when_nothing_is_inherited(node, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert plan_of(devices_per_run=3).allocation.slots == [("0", "1", "2"), ("3", "4", "5")]


def test_workers_see_only_their_own_gpus_and_ranks(node, tmp_path):
    plan = plan_of(devices_per_run=4)
    with contextlib.closing(LocalExecutor(plan.allocation, print)) as executor:
        before = psutil.Process().children()
        for name in "ab":
            executor.submit(SweepFolder(tmp_path).run(name), first_runtime(plan))
        executor.wait(0)
        workers = [child for child in psutil.Process().children() if child not in before]
        seen = [worker.environ() for worker in workers]
        for worker in workers:
            worker.kill()
    halves = [",".join(UUIDS[:4]), ",".join(UUIDS[4:])]
    assert {(found["CUDA_VISIBLE_DEVICES"], found["RANK"]) for found in seen} == {
        (half, rank) for half in halves for rank in "0123"
    }


def test_micro_batches_shrink_with_the_memory_of_a_run(node):
    sizes = [first_runtime(plan_of(LARGE, runs_per_gpu=n)).micro_batch for n in (1, 4)]
    node(gigabytes=16)
    assert sizes[0] > sizes[1] > first_runtime(plan_of(LARGE)).micro_batch


def test_small_runs_form_ensembles_as_far_as_free_memory_allows(node, monkeypatch):
    def stack(experiment=MANY | {"model": "130k"}, **flags):
        return first_runtime(plan_of(experiment, **flags)).stack

    assert stack() == stack(executor="slurm") == 64 and stack(stack=100) == 100
    assert stack(LARGE) == stack(stack=1) == stack(device="cpu") == 1
    assert stack(micro_batch=4) == stack(devices_per_run=2) == 1
    node(gigabytes=0.25)
    assert 1 < stack(runs_per_gpu=2) == stack() // 2 < 32
    node()
    monkeypatch.setattr(resources, "_memory", lambda: 6 * 2**30)
    assert 1 < stack() < 64 and len(plan_of(MANY | {"model": "130k"}).allocation.slots) == 8


def test_planning_for_a_cluster_never_looks_at_the_login_node(monkeypatch):
    for probe in ("_accelerators", "_memory", "_cores"):
        monkeypatch.delattr(resources, probe)
    plan = plan_of(LARGE, executor="slurm", devices_per_run=16, nodes=2)
    runtime = first_runtime(plan)
    assert (runtime.device, runtime.processes, runtime.nodes) == ("cuda", 16, 2)
    assert plan.allocation.job_memory > 8 * next(iter(plan.largest.values())).cost.host_bytes


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"devices_per_run": 9}, "more than the 8 here"),
        ({"workers": 9}, "Raise `--runs-per-gpu`"),
        ({"partition": "gpu"}, "Add `--executor slurm`"),
        ({"wandb_project": "mine"}, "needs `--wandb online`"),
        ({"wandb": "offline", "wandb_project": "a/b"}, "not a W&B name"),
        ({"executor": "slurm", "nodes": 2, "devices_per_run": 3}, "multiple of `--nodes`"),
        ({"executor": "slurm", "runs_per_gpu": 2}, "has one worker"),
        ({"executor": "slurm", "account": "lab\necho"}, "not one line"),
        ({"executor": "slurm", "sbatch": ["job-name=mine"]}, "complab decides"),
        ({"executor": "slurm", "sbatch": ["mem-per-cpu=2G"], "memory_gb": 4}, "Slurm takes one of"),
        ({"executor": "slurm", "sbatch": ["a b=c"]}, "not an sbatch option"),
    ],
)
def test_impossible_flags_are_refused(node, flags, message):
    with pytest.raises(InputError, match=message):
        plan_of(**flags)


def test_ten_thousand_finished_runs_are_planned_and_counted_without_a_worker(tmp_path, capsys):
    experiment, sweep = ONE_RUN | {"seeds": 10_000}, SweepFolder(tmp_path)
    curve = plan_of(experiment, device="cpu").study.curves[0]
    for seed in curve.seeds:
        run = sweep.run(curve.spec(64, seed, seed, {}).id)
        run.path.mkdir(parents=True)
        run.result.write_text(
            json.dumps(Result(run_id=run.path.name, accuracy=1, stopped="limit").model_dump())
        )
    assert "10,000 finished runs were reused, and 0 trained" in train(experiment, tmp_path)[1]
    status(tmp_path)
    assert "10,000 done, 0 running" in capsys.readouterr().out
