import signal

import psutil

from tests.cluster.sweeps import (
    ONE_RUN,
    assert_within_rounding,
    caught_training,
    gone,
    run_command,
    runs,
    start,
    train,
    undisturbed,
    until,
)
from tests.tracking.records import offline_runs, sealed


def test_two_ranks_match_one_process_even_after_losing_one(tmp_path, tmp_path_factory, monkeypatch):
    out = tmp_path / "sweep"
    sweep = start(run_command(ONE_RUN, out, "--workers=1", "--devices-per-run=2", "--checkpoint-seconds=0"))
    run, first = caught_training(out)
    (second,) = [child for child in psutil.Process(sweep.pid).children() if child != first]
    second.send_signal(signal.SIGKILL)
    until(run.failure.exists)
    sweep.kill()  # its report is of no interest
    sweep.communicate()
    assert "killed by SIGKILL" in run.read_failure().message and gone(first)
    assert run.checkpoint.exists()

    for name, value in sealed(tmp_path).items():
        monkeypatch.setenv(name, value)
    # Two passes for the one rank and one for the other: only the last may wait for its peer.
    flags = {"devices_per_run": 2, "micro_batch": 7, "wandb": "offline"}
    assert train(ONE_RUN, out, **flags)[0].failures == 0
    assert_within_rounding(run, undisturbed(tmp_path_factory))
    assert len(runs(out)) == len(list(out.glob("runs/*"))) == len(offline_runs(run.path)) == 1


def test_fewer_problems_than_ranks_do_not_hang(tmp_path):
    settings = {"data": {"validation_size": 1, "test_size": 1}, "train": {"steps": 2, "batch_size": 2}}
    settings["tests"] = {"longer": {"sizes": {"digits": 6}}}  # which the first rank scores alone
    assert train(ONE_RUN | settings, tmp_path, devices_per_run=2, hang_minutes=2)[0].failures == 0
    assert [counts.problems for counts in runs(tmp_path)[0].read_test_counts().values()] == [1]
    assert runs(tmp_path)[0].read_result().accuracy in (0, 1)
