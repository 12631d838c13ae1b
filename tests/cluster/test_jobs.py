"""Sweeps whose jobs really train."""

import json
import shutil

from benchmarks.crashes import contents
from complab.sweep.folder import SweepFolder
from tests.cluster.sweeps import (
    CLIMBS,
    COMPLAB,
    ONE_RUN,
    STAGED,
    assert_within_rounding,
    caught_training,
    job_of,
    run_command,
    runs,
    train,
    undisturbed,
    until,
)


def release(slurm, job):
    """Skip the two minutes that a requeued job has to wait. Slurm can fail one that starts at once."""
    until(lambda: f"{job} PENDING" in slurm.queue("%i %T"), pause=0.2)
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now+3")


def test_a_staged_sweep_needs_no_driver_and_survives_a_requeue(slurm, tmp_path, tmp_path_factory):
    out = tmp_path / 'it\'s a $(touch hacked); `touch hacked` "sweep"'
    command = run_command(STAGED, out, "--executor=slurm", "--detach")
    assert "3 runs are unfinished" in slurm("env", f"--chdir={tmp_path}", *command)
    run, _ = caught_training(out)
    job = job_of(out, run)
    slurm("scontrol", "requeue", job)  # as a pre-emption does; its SIGCONT wakes the worker
    until(lambda: f"{job} PENDING" in slurm.queue("%i %T"), pause=0.2)
    assert run.checkpoint.exists() and not run.result.exists() and not run.failure.exists()
    release(slurm, job)
    until(lambda: not slurm.queue(), pause=0.5)

    assert contents(out) == contents(undisturbed(tmp_path_factory))
    assert "3 finished runs were reused, and 0 trained" in slurm(*command)
    assert (out / "report.html").exists()
    assert not list(tmp_path.rglob("hacked")) and not list(out.rglob("*.pkl"))


def test_a_job_trains_a_stack_which_survives_a_requeue(slurm, tmp_path, tmp_path_factory):
    out = tmp_path / "sweep"
    command = run_command(ONE_RUN | {"seeds": 3}, out, "--executor=slurm", "--stack=3")
    slurm(*command, "--detach")
    assert len(slurm.queue()) == 1
    job = job_of(out, caught_training(out)[0])
    slurm("scontrol", "requeue", job)
    release(slurm, job)
    assert not any(run.result.exists() or run.failure.exists() for run in runs(out))
    assert "1 jobs are already in flight" in slurm(*command)
    assert [run.read_provenance()["placement"]["stack"] for run in runs(out)] == [3] * 3
    assert_within_rounding(runs(out)[0], undisturbed(tmp_path_factory), tolerance=2e-3)


def test_two_nodes_match_one_process_across_a_time_limit(slurm, tmp_path, tmp_path_factory):
    out = tmp_path / "sweep"
    slurm(*run_command(ONE_RUN, out, "--executor=slurm", "--nodes=2", "--devices-per-run=2", "--detach"))
    run, worker = caught_training(out)
    job = job_of(out, run)
    assert slurm.queue("%N") == ["left,right"]
    slurm("scancel", "--signal=USR2", job)  # Slurm's warning of the time limit
    # The job passes it on by closing the worker's input.
    until(lambda: "save" in (out / "slurm" / f"{job}.log").read_text())
    worker.resume()
    release(slurm, job)
    assert run.checkpoint.exists() and not run.result.exists()
    until(lambda: not slurm.queue(), pause=0.5)

    assert run.read_provenance()["placement"]["nodes"] == 2
    assert_within_rounding(run, undisturbed(tmp_path_factory))


def test_a_search_carries_on_when_repeated_and_places_the_local_runs(slurm, tmp_path):
    search = CLIMBS | {"budgets": None, "search": {"low": 1, "high": 4, "min_runs": 3, "max_runs": 3}}
    command = run_command(search, tmp_path / "sweep", "--executor=slurm", "--workers=2")
    assert "to place the runs that depend on them" in slurm(*command, "--detach")
    slurm(*command)

    train(search, tmp_path / "local")
    found, expected = (
        [(run.path.name, run.read_result().accuracy) for run in runs(tmp_path / name)]
        for name in ("sweep", "local")
    )
    assert found == expected and len(found) == 3
    records = [json.loads(path.read_text()) for path in tmp_path.glob("sweep/slurm/complab-*.json")]
    assert sum(len(record["entries"]) for record in records) == 3


def test_a_composers_job_waits_for_its_first_stage(slurm, tmp_path):
    arm = {"learner": "composer", "subtasks": 64, "budgets": [5], "composer": {"max_texts": 5000}}
    experiment, out = ONE_RUN | {"arms": {"composer": arm}, "measure_subtasks": False}, tmp_path / "sweep"
    assert "2 runs are unfinished" in slurm(*run_command(experiment, out, "--executor=slurm", "--detach"))
    until(lambda: not slurm.queue(), pause=0.3)
    (run,) = (run for run in runs(out) if run.read_spec().learner == "composer")
    assert (run.path / "program.txt").read_text() == run.read_result().columns["program"] + "\n"


def test_a_tuned_sweep_carries_on_in_jobs_and_chooses_as_it_does_locally(slurm, tmp_path):
    tuned = ONE_RUN | {"arms": {"alone": {}}, "measure_subtasks": False}
    tuned |= {"tune": {"train.muon_learning_rate": [1e-6, 0.02]}}
    train(tuned, tmp_path / "local")
    local, sweep = (
        SweepFolder(tmp_path / "local").read_manifest(),
        SweepFolder(shutil.copytree(tmp_path / "local", tmp_path / "sweep")),
    )
    # A job takes seconds to start, so only the last round is left to the cluster.
    last_round = [sweep.run(trial.run_id) for trial in local.trials[-2:]]
    for run in last_round:
        shutil.rmtree(run.path)
    command = run_command(tuned, sweep.path, "--executor=slurm", "--stack=2")
    assert "to place the runs that depend on them" in slurm(*command, "--detach")
    assert len(slurm.queue()) == 1 and not sweep.read_manifest().cells
    slurm(*command)

    assert (sweep.read_manifest().trials, sweep.read_manifest().cells) == (local.trials, local.cells)
    assert [run.read_provenance()["placement"]["stack"] for run in last_round] == [2, 2]
    assert (sweep.path / "tables" / "tuning.md").exists()


def test_a_job_whose_gpu_torch_cannot_use_fails_instead_of_taking_the_cpu(slurm, tmp_path):
    slurm(*run_command(ONE_RUN, tmp_path / "sweep", "--executor=slurm", "--device=auto", "--detach"))
    until(lambda: not slurm.queue(), pause=0.3)
    said = slurm(*COMPLAB, "status", tmp_path / "sweep")
    assert "1 failed" in said or "1 done" in said  # the second only where the host has a GPU
    (run,) = runs(tmp_path / "sweep")
    assert run.read_provenance().get("hardware") != "cpu"
