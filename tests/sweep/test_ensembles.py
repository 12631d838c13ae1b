"""`--stack` with real workers."""

import signal

import pytest
import torch

from complab import InputError, api
from complab.storage.runs import RunFolder
from complab.sweep.plan import PlannedRun, Planner
from tests.cluster.sweeps import (
    CLIMBS,
    ONE_RUN,
    STAGED,
    assert_within_rounding,
    caught_training,
    run_command,
    runs,
    start,
    train,
    undisturbed,
)

SHORT_OF_MEMORY = """
from complab.training import ensemble

def train_chunk(runs, real=ensemble.train_chunk):
    if len(runs) > 2:
        raise RuntimeError("CUDA out of memory.")
    real(runs)

ensemble.train_chunk = train_chunk
"""


def test_a_sweep_in_ensembles_equals_an_ordinary_one_and_lets_other_runs_go_alone(tmp_path_factory, tmp_path):
    reference = undisturbed(tmp_path_factory)
    others = {"pencil": {"format": "pencil"}, "climber": CLIMBS["arms"]["climber"]}
    assert train(STAGED | {"arms": STAGED["arms"] | others}, tmp_path, stack=2)[0].failures == 0
    shared = {run.path.name for run in runs(reference)}
    for run in runs(tmp_path):
        assert run.read_result()
        assert (run.read_provenance().get("placement", {}).get("stack") == 2) == (run.path.name in shared)
        if run.path.name in shared:
            assert run.read_provenance()["processor"] == torch.cpu.get_capabilities()["cpu_name"]
            assert_within_rounding(run, reference, tolerance=2e-3)


@pytest.mark.parametrize("blow", ["stop the sweep", "kill the worker"])
def test_every_run_of_an_ensemble_resumes(blow, tmp_path_factory, tmp_path):
    out, two = tmp_path / "sweep", ONE_RUN | {"seeds": 2}
    seconds = 0 if blow == "kill the worker" else 60
    sweep = start(run_command(two, out, "--stack=2", "--workers=1", f"--checkpoint-seconds={seconds}"))
    _, worker = caught_training(out)
    if blow == "kill the worker":
        worker.kill()
    else:
        worker.terminate()
        sweep.send_signal(signal.SIGTERM)
        worker.resume()
    sweep.communicate()
    if blow == "kill the worker":
        assert sweep.returncode == 1 and all("SIGKILL" in run.read_failure().message for run in runs(out))
    else:
        assert all(run.checkpoint.exists() for run in runs(out))
    assert train(two, out, stack=2)[0].failures == 0
    assert_within_rounding(runs(out)[0], undisturbed(tmp_path_factory), tolerance=2e-3)


def test_a_run_that_cannot_start_leaves_the_rest_of_its_ensemble_alone(tmp_path):
    two = ONE_RUN | {"seeds": 2}
    plan, _ = api.prepare(two, tmp_path, {}, {})
    spoilt = plan.study.curves[-1].spec(64, 1, 1, {}).id
    (tmp_path / "runs" / spoilt / "provenance.json").mkdir(parents=True)
    assert train(two, tmp_path, stack=2)[0].failures == 1
    assert {run.path.name == spoilt: run.result.exists() for run in runs(tmp_path)} == {
        True: False,
        False: True,
    }


def test_speculative_runs_fill_an_ensemble_and_change_no_choice_of_the_search(tmp_path):
    search = {"low": 16, "high": 64, "limit": 64, "max_runs": 4, "parallel": 1}
    experiment = ONE_RUN | {"budgets": None, "search": search, "train": {"steps": 3, "batch_size": 4}}
    experiment["measure_subtasks"] = False
    said = {stack: train(experiment, tmp_path / str(stack), stack=stack)[1] for stack in (1, 12)}
    alone, stacked = ([run.path.name for run in runs(tmp_path / str(stack))] for stack in said)
    assert alone == stacked and all(run.read_result() for run in runs(tmp_path / "12"))
    assert len(list(tmp_path.glob("1/runs/*"))) == len(alone) < len(list(tmp_path.glob("12/runs/*")))
    assert "reused" not in said[12] and said[12].count("accuracy") == len(alone)


def test_speculative_runs_stop_when_their_search_closes(tmp_path, monkeypatch):
    search = {"low": 16, "high": 16, "limit": 16, "max_runs": 1, "parallel": 1}
    longer = {"train": {"steps": 120}, "budgets": [2]}
    arms = {"alone": {"search": search}, "longer": longer}
    experiment = ONE_RUN | {"arms": arms, "measure_subtasks": False, "train": {"steps": 10, "batch_size": 4}}
    guessed = []

    def guesses(planner):
        curve, spec = planner.study.curves[0], planner.study.curves[0].spec(16, 1, 1, {})
        spec = spec.changed(train=spec.train.model_copy(update={"steps": 10**6}))
        guessed.append(tmp_path / "runs" / spec.id)
        return [PlannedRun(curve, spec)] if curve in planner.open else []

    monkeypatch.setattr(Planner, "guesses", guesses)
    assert train(experiment, tmp_path, stack=12, checkpoint_seconds=3600)[0].failures == 0
    assert all(run.read_result() for run in runs(tmp_path))
    spare = RunFolder(guessed[0])
    # A run that is still training when the sweep ends saves a checkpoint.
    assert spare.provenance.exists() and not spare.checkpoint.exists() and not spare.failure.exists()


def test_an_ensemble_that_runs_out_of_memory_is_halved(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SHORT_OF_MEMORY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    outcome, said = train(ONE_RUN | {"seeds": 4}, tmp_path / "sweep", stack=4)
    assert outcome.failures == 0 and said.count("trying ensembles of") == 1
    assert {run.read_provenance()["placement"]["stack"] for run in runs(tmp_path / "sweep")} == {2}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"micro_batch": 4}, "`--micro-batch` splits a batch"),
        ({"devices_per_run": 2}, "`--devices-per-run` splits a batch"),
        ({"device": "cpu", "stack": 1024}, "lower `--stack`"),
    ],
)
def test_what_cannot_join_an_ensemble_is_refused_before_training(flags, message, tmp_path):
    with pytest.raises(InputError, match=message):
        api.prepare(ONE_RUN, tmp_path, {"model": "150m"}, {"stack": 4} | flags)
