"""What is submitted, found again and cancelled. The partition is closed, so nothing trains."""

import os
import re
import shutil
import signal

import pytest

from complab.storage.runs import Result
from complab.sweep.executors.slurm import Array
from tests.cluster.sweeps import CLIMBS, COMPLAB, ONE_RUN, STAGED, job_of, run_command, runs, start, until
from tests.tracking.records import sealed

CLOSED = ("--executor=slurm", "--partition=closed")
LIMITED_SBATCH = """#!/bin/sh
for word; do case $word in --array=*) last=${{word#--array=0-}};; esac; done
if [ $(($(squeue --noheader --array | wc -l) + last + 1)) -le {limit} ]; then exec {real} "$@"; fi
echo "sbatch: error: AssocMaxSubmitJobLimit" >&2
echo "sbatch: error: Batch job submission failed: Job violates accounting/QOS policy" >&2
exit 1
"""


def test_jobs_ask_for_what_the_flags_say_and_wait_for_their_stage(slurm, tmp_path):
    flags = ["--device=cuda", "--devices-per-run=2", "--time-minutes=7", "--memory-gb=3", "--account=lab"]
    comment = "--sbatch=comment=a b; $(c)"
    shell = {
        **{"ACCOUNT": "other", "PARTITION": "open", "TIMELIMIT": 99, "MEM_PER_CPU": "1G", "GRES": "gpu:1"},
        **{"GPUS_PER_NODE": 1, "CPUS_PER_GPU": 1, "JOB_NAME": "mine", "ARRAY_INX": "0-3", "WAIT": 1},
        **{"NO_REQUEUE": 1, "OUTPUT": tmp_path / "theirs", "ERROR": tmp_path / "theirs", "CLUSTERS": "far"},
    }
    variables = [f"SBATCH_{name}={value}" for name, value in shell.items()]
    slurm("env", *variables, *run_command(STAGED, tmp_path / "sweep", *CLOSED, *flags, comment, "--detach"))

    asked = {line.replace("gres/", "gres:") for line in slurm.queue("%P %a %l %m %b %C %k")}
    assert asked == {"closed lab 7:00 3G gres:gpu:2 2 a b; $(c)"}
    waits = [line for line in slurm.queue("%E") if line != "(null)"]
    assert len(slurm.queue()) == 3 and len(waits) == 1
    assert re.match(r"afterany:\d+_\d", waits[0])
    jobs = slurm("scontrol", "show", "job", slurm.queue()[0])
    assert "Requeue=1" in jobs and "JobName=complab-" in jobs
    assert "theirs" not in jobs and "CpusPerTres" not in jobs


def test_each_kind_of_job_asks_for_what_was_announced_and_keeps_no_key(slurm, tmp_path):
    both = ONE_RUN | {"arms": ONE_RUN["arms"] | CLIMBS["arms"]}
    flags = ["--device=cuda", "--sbatch=mem-per-cpu=2G", "--sbatch=gpus-per-node=1", "--detach"]
    # A CPU thread is all that so narrow a model can use, but the default beside a GPU is four.
    command = [
        word for word in run_command(both, tmp_path / "sweep", *CLOSED, *flags) if word != "--threads=1"
    ]
    keys = [f"{name}=made-up-key" for name in ("WANDB_API_KEY", "OPENAI_API_KEY", "HF_TOKEN")]
    said = slurm("env", *keys, "SBATCH_ACCOUNT=shell", "MODULE=made-up-module", *command)

    assert "1 GPU, 4 CPU and 2G of memory per CPU for up to 64 runs, or of 1 CPU and 2G of memory" in said
    asked = {line.replace("gres/", "gres:") for line in slurm.queue("%b %C %m %a")}
    assert asked == {"gres:gpu:1 4 2G shell", "N/A 1 2G shell"}
    stored = [*slurm.home.glob("hash.*/job.*/*"), *tmp_path.glob("sweep/slurm/*")]
    stored = b"".join(path.read_bytes() for path in stored)
    assert b"made-up-module" in stored and b"made-up-key" not in stored

    sealed_off = [f"{name}={value}" for name, value in sealed(tmp_path).items()]
    assert "would store WANDB_API_KEY" in slurm("env", *sealed_off, *command, "--wandb=online", status=2)


def test_a_grid_past_the_limit_on_submitted_jobs_is_fed_in_as_room_appears(slurm, tmp_path):
    """The limit needs an accounting database, so a script refuses in Slurm's words."""
    out, limited = tmp_path / "sweep", tmp_path / "bin" / "sbatch"
    limited.parent.mkdir()
    limited.write_text(LIMITED_SBATCH.format(real=shutil.which("sbatch"), limit=3))
    limited.chmod(0o755)
    command = ["env", f"PATH={limited.parent}:{os.environ['PATH']}"]
    command += run_command(ONE_RUN | {"seeds": 7}, out, *CLOSED)

    def finish_a_job():
        run = next(run for run in runs(out) if job_of(out, run) and not run.result.exists())
        run.finish(Result(run_id=run.path.name, accuracy=1.0, stopped="limit"))
        slurm("scancel", job_of(out, run))

    assert "leaves 4 runs unqueued. Repeat this command" in slurm(*command, "--detach")
    assert len(slurm.queue()) == 3
    finish_a_job()
    following = start([*slurm.enter, *command])
    until(lambda: "leaves 3 runs unqueued" in following.stdout.readline())
    for _ in range(3):
        finish_a_job()
    until(lambda: all(job_of(out, run) for run in runs(out)), pause=0.1)
    following.send_signal(signal.SIGINT)
    following.communicate()
    assert len(slurm.queue()) == 3
    arrays = [Array.read(path) for path in out.glob("slurm/complab-*.json")]
    assert sum(len(array.entries) for array in arrays if array.job_id) == 7


def test_a_detached_sweep_queues_one_round_of_tuning_trials_at_a_time(slurm, tmp_path):
    out, tuned = tmp_path / "sweep", ONE_RUN | {"tune": {"train.clip": [1, 2]}, "measure_subtasks": False}
    command = run_command(tuned, out, *CLOSED, "--detach")
    assert "to place the runs that depend on them" in slurm(*command)
    first = runs(out)
    assert len(slurm.queue()) == len(first) == 2
    for run in first:
        run.finish(Result(run_id=run.path.name, accuracy=1.0, stopped="limit"))
        slurm("scancel", job_of(out, run))
    slurm(*command)
    assert (len(slurm.queue()), len(runs(out))) == (2, 4)
    assert "2 of 8 tuning trials done" in slurm(*COMPLAB, "status", str(out))
    assert "no curve has finished tuning" in slurm(*COMPLAB, "analyze", str(out), status=2)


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
