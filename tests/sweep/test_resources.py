"""Allocation on eight stand-in GPUs: only torch's answer to what there is has been replaced."""

import contextlib
import itertools
import json
from collections import Counter

import psutil
import pytest

from complab import api
from complab.cli.sweeps import status
from complab.errors import InputError
from complab.storage.runs import Result
from complab.sweep.cost import PROCESS_BYTES
from complab.sweep.executors import hardware
from complab.sweep.executors.base import worker_environment
from complab.sweep.executors.local import LocalExecutor
from complab.sweep.folder import SweepFolder
from tests.cluster.sweeps import CLIMBS, ONE_RUN, train

UUIDS = [f"GPU-{letter * 8}" for letter in "hgfedcba"]
MANY = ONE_RUN | {"seeds": 40}
LONG = MANY | {"model": "130k", "seeds": 400, "train": {"steps": 64_000}}
LARGE = MANY | {"model": "150m", "train": {"batch_size": 4096}}


@pytest.fixture
def node(monkeypatch):
    def equip(gigabytes=80, first=()):
        gpus = [*first, *[[gigabytes * 2**30] * 2] * (8 - len(first))]
        monkeypatch.setattr(hardware, "_accelerators", lambda: (gpus, False))

    equip()
    monkeypatch.setattr(hardware, "_cores", lambda: 64)
    monkeypatch.setattr(hardware, "_memory", lambda: 2**40)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(UUIDS))
    return equip


def plan_of(experiment=MANY, **flags):
    return api.prepare(experiment, None, {}, {"device": "cuda"} | flags)[0]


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


def test_workers_on_the_cores_see_no_gpu(node):
    _, cores = plan_of(LONG, device="auto").allocation.pools
    assert worker_environment(cores.threads, cores.slots[0])["CUDA_VISIBLE_DEVICES"] == ""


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
    monkeypatch.setattr(hardware, "_memory", lambda: 6 * 2**30)
    assert 1 < stack() < 64 and len(plan_of(MANY | {"model": "130k"}).allocation.slots) == 8


def test_an_ensemble_stays_within_the_batch_that_cuda_attention_takes(node):
    for batch_size, flags in itertools.product((1024, 1500, 70_000), ({}, {"stack": 100})):
        runtime = first_runtime(plan_of(MANY | {"train": {"batch_size": batch_size}}, **flags))
        assert 65_535 // 2 <= runtime.stack * runtime.micro_batch <= 65_535


def test_busy_and_broken_gpus_are_skipped_with_a_line_that_says_so(node):
    alone = first_runtime(plan_of(LARGE)).micro_batch
    node(first=[[2 * 2**30, 80 * 2**30], "CUDA error: uncorrectable ECC error encountered"])
    plan = plan_of(LARGE)
    assert plan.allocation.slots == [(gpu,) for gpu in UUIDS[2:]] and first_runtime(plan).micro_batch == alone
    assert f"{UUIDS[0]}, which is busy with 2.0 GB of 80.0 GB free" in plan.allocation.summary
    assert f"{UUIDS[1]}, which fails with `CUDA error: uncorrectable" in plan.allocation.summary
    with pytest.raises(InputError, match=r"the 6 here \(skipping GPU"):
        plan_of(devices_per_run=8)

    node(first=[[24 * 2**30] * 2])  # smaller, but idle
    assert len(plan_of().allocation.slots) == 8
    node(first=[[30 * 2**30, 80 * 2**30]] * 8)  # none is any better
    assert len(plan_of().allocation.slots) == 8
    node(first=["no driver"] * 8)
    with pytest.raises(InputError, match="no driver"):
        plan_of()


def test_the_probe_reports_each_gpu_on_its_own(monkeypatch, capsys):
    def mem_get_info(gpu):
        if gpu:
            raise RuntimeError("CUDA error: unknown error\nCompile with `TORCH_USE_CUDA_DSA`")
        return 1, 2

    monkeypatch.setattr("torch.cuda.mem_get_info", mem_get_info)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    exec(hardware._PROBE, {})
    assert json.loads(capsys.readouterr().out)["cuda"] == [[1, 2], "CUDA error: unknown error"]


def devices_of(experiment, **flags):
    return [
        pool.hardware.device for pool in plan_of(experiment, **{"device": "auto"} | flags).allocation.pools
    ]


def test_the_cores_take_climbers_always_and_small_networks_under_auto(node):
    mixed = MANY | {"arms": MANY["arms"] | CLIMBS["arms"]}
    assert devices_of(LONG) == devices_of(mixed, device="cuda") == ["cuda", "cpu"]
    assert devices_of(LARGE) == devices_of(MANY, workers=8) == devices_of(MANY, stack=8) == ["cuda"]
    assert devices_of(CLIMBS, device="cuda") == ["cpu"]
    gpus, cores = plan_of(mixed, devices_per_run=8).allocation.pools
    assert (len(gpus.slots), len(cores.slots)) == (1, 64)


def test_a_short_grid_does_not_wait_for_torch_to_find_the_gpus(node, monkeypatch):
    monkeypatch.delattr(hardware, "_accelerators")
    assert devices_of(MANY) == devices_of(CLIMBS) == ["cpu"]


def test_workers_of_both_kinds_fit_in_memory_together(node, monkeypatch):
    monkeypatch.setattr(hardware, "_memory", lambda: 16 * 2**30)
    plan = plan_of(LONG, device="auto")
    (gpus, cores), cost = plan.allocation.pools, next(iter(plan.largest.values())).cost
    assert len(gpus.slots) == 8 and len(cores.slots) > 8
    micro_batch = first_runtime(plan).micro_batch
    ensemble = cost.host_bytes + (gpus.ensemble_size - 1) * (cost.host_bytes - PROCESS_BYTES)
    assert 8 * ensemble + len(cores.slots) * cost.memory(micro_batch) < 16 * 2**30


def test_a_mac_uses_mps_only_for_a_large_model(node, monkeypatch):
    monkeypatch.setattr(hardware, "_accelerators", lambda: ([], True))
    monkeypatch.setattr(hardware, "_cores", lambda: 10)
    assert plan_of(LONG, device="auto").allocation.summary == "10 at a time on cpu"
    assert devices_of(LARGE) == devices_of(MANY, device="mps") == ["mps"]


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/slurm/job_7/step_0\n",
            {
                "slurm/memory.max": 2**40,
                "slurm/job_7/memory.max": 2**27,
                "slurm/job_7/cpu.max": "300000 100000",
                "slurm/job_7/step_0/memory.max": "max",
                "slurm/job_7/step_0/cpu.max": "max 100000",
                "slurm/job_8/memory.max": 1,
            },
        ),
        (
            "4:memory:/slurm/job_7/step_0\n2:cpu,cpuacct:/docker/abc\n0::/\n",
            {
                "memory/slurm/job_7/memory.limit_in_bytes": 2**27,
                "memory/slurm/job_7/step_0/memory.limit_in_bytes": 2**63 - 4096,
                "cpu/cpu.cfs_quota_us": 300_000,
                "cpu/cpu.cfs_period_us": 100_000,
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_the_limits_are_those_of_the_own_cgroup_and_its_parents(own, files, tmp_path, monkeypatch):
    for name, content in (files | {"own": own.strip()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(hardware, "_CGROUPS", tmp_path)
    monkeypatch.setattr(hardware, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    found = hardware.find_hardware("cpu")
    assert (found.cores, found.memory) == (3, 2**27)


def test_planning_for_a_cluster_never_looks_at_the_login_node(monkeypatch):
    for probe in ("_accelerators", "_memory", "_cores"):
        monkeypatch.delattr(hardware, probe)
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


@pytest.mark.parametrize(
    ("probe", "reason"),
    [("raise OSError('no driver')", "no driver"), ("import time; time.sleep(60)", "it hangs")],
)
def test_a_probe_for_gpus_that_fails_or_hangs_is_refused(monkeypatch, probe, reason):
    monkeypatch.setattr(hardware.shutil, "which", lambda name: name)
    monkeypatch.setattr(hardware, "_PROBE", probe)
    monkeypatch.setattr(hardware, "_PROBE_SECONDS", 1 if "hangs" in reason else 60)
    with pytest.raises(InputError, match=f"{reason}.*`--device cpu`"):
        hardware._accelerators.__wrapped__()
