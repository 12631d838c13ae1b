"""Submitting one job array.

Every option goes on sbatch's command line, where it overrules the shell's SBATCH_* variables.
As an `#SBATCH` line of a script it would lose to them.
"""

import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from complab.config.placement import Placement
from complab.errors import InputError
from complab.inputs.user_code import import_path
from complab.sweep.placing.allocation import Allocation
from complab.sweep.placing.resources import MEMORY_OPTIONS, Resources
from complab.sweep.placing.slurm.commands import SlurmError, ask
from complab.sweep.placing.slurm.ledger import Array, Entry, Ledger

WARNING_SECONDS = 120
"""How long before its time limit a job is told to save and requeue."""
_GPU_OPTIONS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
_CLASHING_VARIABLES = {
    f"SBATCH_{name}"
    for name in (
        *("CLUSTERS", "CPUS_PER_GPU", "ERROR", "EXPORT", "GPUS", "GPUS_PER_NODE", "GPUS_PER_TASK", "GRES"),
        *("MEM_PER_CPU", "MEM_PER_GPU", "MEM_PER_NODE", "NO_REQUEUE", "WAIT"),
    )
}
"""No option of ours overrules these, and they would change what a job gets or where we find it."""


class SubmitLimitError(Exception):
    """The array would pass a limit on submitted jobs, such as MaxSubmitJobs. Each of its tasks counts."""


def check_can_submit(out: Path) -> None:
    if not shutil.which("sbatch"):
        raise InputError("--executor slurm: `sbatch` is not installed here. Run this on a login node.")
    path = str(out.resolve())
    if not path.isprintable() or set(path) & set("%\\"):
        raise InputError(
            f"{path!r}: Slurm misreads `%`, `\\` and control characters in a path. Choose another `--out`."
        )


def check_keys(resources: Resources) -> None:
    """Without the variable, jobs would find no key, or that of another account."""
    if resources.wandb == "online" and os.environ.get("WANDB_API_KEY"):
        raise InputError(
            "--wandb online: Slurm would store WANDB_API_KEY with each job. "
            "Unset it and run `wandb login`, or use `--wandb offline`."
        )


def submit_array(
    ledger: Ledger, allocation: Allocation, jobs: list[list[Entry]], after: Sequence[str]
) -> str:
    """The array's job id. All jobs must ask for the same hardware, and only the last may have fewer runs."""
    resources, placement, record = allocation.resources, jobs[0][0].placement, ledger.new_record()
    entries = [entry for job in jobs for entry in job]
    array = Array(resources=resources, entries=entries, runs_per_job=len(jobs[0]))
    array.write(record)
    cpus, log = allocation.cpu_request(placement), ledger.path / "%A_%a.log"
    job = [
        *("srun", "--unbuffered", f"--cpus-per-task={cpus}", "--kill-on-bad-exit=1", "--export=ALL"),
        *(f"--output={log}", "--open-mode=append"),
        *(sys.executable, "-P", "-u", "-m", "complab.sweep.placing.slurm.job", str(record)),
    ]
    throttle = f"%{resources.workers}" if resources.workers else ""
    ours = {
        "job-name": record.stem,
        "array": f"0-{len(jobs) - 1}{throttle}",
        "dependency": ":".join(["afterany", *after]) if after else None,
        "partition": resources.partition,
        "account": resources.account,
        "time": resources.time_minutes,
        "nodes": placement.nodes,
        "ntasks-per-node": 1,  # it starts that node's ranks, and watches them
        "cpus-per-task": cpus,
        "signal": f"USR2@{WARNING_SECONDS}",
        "output": log,
        "open-mode": "append",
        "wrap": shlex.join(job),
    }
    options = [
        f"--{key}={value}" if value else f"--{key}"
        for key, value in (_gpus_memory_and_extras(allocation, placement) | ours).items()
        if value is not None
    ]
    try:
        answer = ask("sbatch", "--parsable", "--requeue", *options, environment=_job_environment())
    except SlurmError as error:
        if "SubmitJob" in str(error):  # part of the name of each such limit
            record.unlink()
            raise SubmitLimitError from None
        # The record stays: after a time-out, Slurm may have taken the job all the same.
        raise InputError(f"Slurm refused the jobs: {error}. Change the flags that it names.") from None
    array.job_id = answer.split()[-1].partition(";")[0]  # a cluster's name may follow the id
    array.write(record)
    return array.job_id


def _gpus_memory_and_extras(allocation: Allocation, placement: Placement) -> dict[str, str]:
    options = allocation.resources.sbatch_options
    for key in MEMORY_OPTIONS:
        options.pop(key, None)
    if placement.device != "cuda":  # a climber's job has no use for the GPUs of the other arms
        for key in ("gres", *_GPU_OPTIONS):
            options.pop(key, None)
    elif options.keys().isdisjoint(_GPU_OPTIONS):
        options.setdefault("gres", f"gpu:{placement.processes // placement.nodes}")
    return options | dict([allocation.memory_request(placement)])


def _job_environment() -> dict[str, str]:
    """Jobs inherit our environment, but for keys: Slurm stores it on disk, and some sites in a database."""
    # If we are in a job ourselves, its settings must not become theirs.
    outer_job = ("SLURM_", "SLURMD_", "SRUN_") if "SLURM_JOB_ID" in os.environ else ()
    return {
        name: value
        for name, value in os.environ.items()
        if name not in _CLASHING_VARIABLES
        and not name.endswith(("_API_KEY", "HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"))
        and (not name.startswith(outer_job) or name.startswith("SLURM_CONF"))
    } | import_path()
