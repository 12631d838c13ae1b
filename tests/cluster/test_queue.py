"""What is submitted, found again and cancelled. The partition is closed, so nothing trains."""

import re
import shutil
import signal

import pytest

from tests.cluster.sweeps import COMPLAB, ONE_RUN, STAGED, run_command, start, until

CLOSED = ("--executor=slurm", "--partition=closed")


def test_jobs_ask_for_what_the_flags_say_and_wait_for_their_stage(slurm, tmp_path):
    flags = ["--device=cuda", "--devices-per-run=2", "--time-minutes=7", "--memory-gb=3", "--account=lab"]
    comment = "--sbatch=comment=a b; $(c)"
    slurm(*run_command(STAGED, tmp_path / "sweep", *CLOSED, *flags, comment, "--detach"))

    asked = {line.replace("gres/", "gres:") for line in slurm.queue("%P %a %l %m %b %C %k")}
    assert asked == {"closed lab 7:00 3G gres:gpu:2 2 a b; $(c)"}
    waits = [line for line in slurm.queue("%E") if line != "(null)"]
    assert len(slurm.queue()) == 3 and len(waits) == 1
    assert re.match(r"afterany:\d+_\d", waits[0])


def test_the_cap_holds_across_arrays_and_nothing_is_submitted_twice(slurm, tmp_path):
    out = tmp_path / "sweep"
    command = run_command(ONE_RUN | {"seeds": 6}, out, *CLOSED, "--workers=2", "--detach")
    slurm(*command)
    arrays = dict(line.split() for line in slurm("squeue", "-h", "-o", "%i %E").splitlines())
    first, second = sorted(arrays, key=lambda name: int(name.partition("_")[0]))
    assert first.endswith("_[0-3%2]") and second.endswith("_[0-1%2]")
    assert arrays[second].startswith(f"afterany:{first.partition('_')[0]}")

    queued = slurm.queue()
    assert "6 jobs are already in flight" in slurm("env", "SQUEUE_PARTITION=open", *command)
    assert "Slurm jobs are in flight" in slurm(*run_command(ONE_RUN | {"seeds": 6}, out), status=2)
    assert slurm.queue() == queued


def test_a_sweep_killed_before_it_learns_the_job_id_still_finds_and_cancels_the_job(slurm, tmp_path):
    out, fatal = tmp_path / "sweep", tmp_path / "bin" / "sbatch"
    fatal.parent.mkdir()
    fatal.write_text(f'#!/bin/sh\n{shutil.which("sbatch")} "$@" >/dev/null\nkill -9 $PPID\n')
    fatal.chmod(0o755)
    command = run_command(ONE_RUN, out, *CLOSED)
    slurm("sh", "-c", 'PATH="$0:$PATH" exec "$@"', fatal.parent, *command, status=-signal.SIGKILL)
    queued = slurm.queue()
    assert len(queued) == 1
    assert "Slurm jobs: 1 pending" in slurm(*COMPLAB, "status", out)

    following = start([*slurm.enter, *command])
    assert "already in flight" in following.stdout.readline()
    assert slurm.queue() == queued
    assert "Stopped the sweep. Cancelled 1 jobs." in slurm(*COMPLAB, "cancel", out)
    assert "the same command resumes" in following.communicate()[0]
    assert following.returncode and not slurm.queue()


def test_ctrl_c_leaves_the_jobs_queued(slurm, tmp_path):
    sweep = start([*slurm.enter, *run_command(ONE_RUN, tmp_path / "sweep", *CLOSED)])
    until(lambda: "Queued" in sweep.stdout.readline())
    sweep.send_signal(signal.SIGINT)
    assert "The queued jobs carry on" in sweep.communicate()[0]
    assert len(slurm.queue()) == 1


@pytest.mark.parametrize(
    ("folder", "flag", "message"),
    [("sweep", "--partition=nowhere", "nvalid partition"), ("100%j", "--detach", "Slurm misreads")],
)
def test_what_slurm_cannot_take_is_one_message(slurm, tmp_path, folder, flag, message):
    said = slurm(*run_command(ONE_RUN, tmp_path / folder, "--executor=slurm", flag), status=2)
    assert message in said and "Traceback" not in said
    assert not slurm.queue()
