"""What goes wrong in one run costs that run at most, and is recorded as what it was."""

import resource
import shutil
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from benchmarks.crashes import contents
from complab.cli.sweeps import status
from complab.sweep.folder import SweepFolder, run_status
from tests.cluster.sweeps import (
    CLIMBS,
    ONE_RUN,
    STAGED,
    assert_within_rounding,
    caught_training,
    runs,
    train,
    undisturbed,
    until,
)


def in_workers(code, tmp_path, monkeypatch):
    """For faults that the real thing does not produce on demand."""
    (tmp_path / "sitecustomize.py").write_text(textwrap.dedent(code))
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))


@pytest.fixture
def finished(tmp_path, tmp_path_factory):
    return shutil.copytree(undisturbed(tmp_path_factory), tmp_path / "sweep")


def test_crashed_and_hung_runs_are_recorded_and_retried_by_a_rerun(tmp_path, monkeypatch):
    fault = """
        import os, signal
        from complab.climber import learner

        def learn(spec, folder, real=learner.learn):
            if spec.seed == 0:
                raise ZeroDivisionError("on purpose")
            if spec.seed < 3:
                os.kill(os.getpid(), signal.SIGKILL if spec.seed == 1 else signal.SIGSTOP)
            return real(spec, folder)

        learner.learn = learn
    """
    out, experiment = tmp_path / "sweep", CLIMBS | {"seeds": 4}
    with monkeypatch.context() as patch:
        in_workers(fault, tmp_path, patch)
        assert train(experiment, out, workers=2, hang_minutes=0.1)[0].failures == 3
    notes = [run_status(run).note for run in runs(out)]
    assert notes[0] == "crashed: ZeroDivisionError: on purpose"
    assert notes[1].startswith("crashed: the worker was killed by SIGKILL") and notes[2].startswith("hung")
    assert runs(out)[3].read_result()

    outcome, said = train(experiment, out)
    assert outcome.failures == 0 and "1 finished runs were reused, and 3 trained" in said


def test_out_of_memory_is_retried_in_smaller_micro_batches(tmp_path, tmp_path_factory, monkeypatch):
    fault = """
        import torch
        from complab.training import datamodule

        def collate(corpus, part, *others, real=datamodule.collate):
            if len(part) > 8:
                torch.empty(2**60, dtype=torch.uint8)
            return real(corpus, part, *others)

        datamodule.collate = collate
    """
    reference = undisturbed(tmp_path_factory)
    in_workers(fault, tmp_path, monkeypatch)
    outcome, said = train(ONE_RUN, tmp_path / "sweep")
    assert outcome.failures == 0 and "trying micro-batches of 8" in said
    assert_within_rounding(runs(tmp_path / "sweep")[0], reference)


def test_a_diverged_stage_counts_against_what_starts_from_it(finished):
    stage = {"task": "sse", "budget": 64, "train": {"learning_rate": 1e30}}
    train(STAGED | {"arms": {"alone": {}, "staged": {"start_from": stage}}}, finished)
    statuses = [run_status(run) for run in runs(finished)]
    assert sorted(each.state for each in statuses) == ["diverged", "diverged", "done", "done"]


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
def test_a_full_disk_is_reported_and_keeps_the_last_checkpoint(tmp_path):
    with ThreadPoolExecutor() as pool:
        endless = ONE_RUN | {"train": ONE_RUN["train"] | {"steps": 10**6}}
        sweep = pool.submit(train, endless, tmp_path, checkpoint_seconds=0)
        until(lambda: next(tmp_path.glob("runs/*/checkpoint.safetensors"), None))
        run, worker = caught_training(tmp_path)
        worker.rlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        worker.resume()
        outcome, said = sweep.result()
    assert outcome.failures == 1 and "Free some space" in said and run.read_failure().kind == "disk"
    assert run.checkpoint.stat().st_size > 20_000 and not list(run.path.glob(".*.draft"))
    assert not psutil.pid_exists(worker.pid)


def test_damaged_files_are_reported_and_their_runs_trained_again(finished, tmp_path_factory, capsys):
    stage, alone, staged = runs(finished)
    stage.weights.write_bytes(stage.weights.read_bytes()[:-4] + b"oops")
    staged.result.write_text('{"accuracy": 0.')
    staged.checkpoint.write_bytes(b"not a checkpoint")
    assert run_status(staged).state == "failed"
    untouched = alone.result.stat().st_mtime_ns

    said = train(STAGED, finished)[1]
    assert all(
        f"{file} is damaged" in said.replace("\n", "")
        for file in (stage.weights, staged.result, staged.checkpoint)
    )
    assert contents(finished) == contents(undisturbed(tmp_path_factory))
    assert alone.result.stat().st_mtime_ns == untouched
    status(finished)
    assert "so the run started again" in capsys.readouterr().out


def test_a_changed_experiment_reuses_runs_and_lists_no_stale_row(finished):
    assert "1 finished runs were reused, and 0 trained" in train(ONE_RUN, finished)[1]
    sweep = SweepFolder(finished)
    assert set(sweep.table(sweep.read_manifest())["task"]) == {"sse"}
    assert "3 finished runs were reused, and 0 trained" in train(STAGED, finished)[1]
