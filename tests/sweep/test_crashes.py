"""Kills and signals. `benchmarks/crashes.py` is the long form."""

import os
import signal

from benchmarks.crashes import contents, kill_once
from tests.cluster.sweeps import (
    COMPLAB,
    STAGED,
    caught_training,
    finish,
    gone,
    run_command,
    start,
    train,
    undisturbed,
    until,
)


def test_a_sweep_killed_again_and_again_ends_bit_for_bit_the_same(tmp_path, tmp_path_factory):
    out = tmp_path / "sweep"
    command = run_command(STAGED, out, "--workers=1", "--checkpoint-seconds=0")
    for delay, everything in [(0.1, True), (0.2, False), (0.4, True)]:
        assert kill_once(command, out, delay, in_training=True, everything=everything)
    assert train(STAGED, out)[0].failures == 0
    assert contents(out) == contents(undisturbed(tmp_path_factory))
    assert not [*out.rglob("checkpoint.*"), *out.rglob(".checkpoint.*")]


def test_a_signal_leaves_a_checkpoint_and_no_process_whatever_slurm_variables_say(tmp_path):
    out = tmp_path / "sweep"
    endless = STAGED | {"train": STAGED["train"] | {"steps": 10**6}}
    command = run_command(endless, out, "--workers=1")
    inherited = {"SLURM_NTASKS": "4", "SLURM_PROCID": "3", "SLURM_JOB_ID": "1", "SLURM_JOB_NAME": "outer"}
    sweep = start(command, env=os.environ | inherited)
    run, worker = caught_training(out)
    assert "a sweep is running here" in finish(command, status=2)
    assert "1 running" in finish([*COMPLAB, "status", str(out)])

    # As at a shutdown, the worker gets the signal too.
    sweep.send_signal(signal.SIGTERM)
    worker.send_signal(signal.SIGTERM)
    worker.resume()
    assert "the same command resumes" in sweep.communicate()[0]
    assert sweep.returncode == 128 + signal.SIGTERM and gone(worker)
    assert run.checkpoint.exists() and not run.result.exists() and not run.failure.exists()

    step = run.read_progress()
    sweep = start(command)
    until(lambda: run.read_progress() > step)
    saved = run.checkpoint.read_bytes()
    sweep.send_signal(signal.SIGINT)
    assert "the same command resumes" in sweep.communicate()[0]
    assert sweep.returncode == 128 + signal.SIGINT and run.checkpoint.read_bytes() != saved
    assert not list(out.rglob("claim.*"))
