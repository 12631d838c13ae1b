"""Submitting one job array, through submitit.

submitit writes and submits the script, but the jobs start `complab.sweep.placing.slurm.job` in place of its
runner. That runner would load a pickle from the sweep's folder, and one that is put there only after
`sbatch` has returned, so a sweep killed in between would leave jobs with nothing to run.
"""

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from complab.errors import InputError
from complab.sweep.placing.allocation import Allocation
from complab.sweep.placing.environment import import_path
from complab.sweep.placing.slurm.ledger import Array, Entry, Ledger

WARNING_SECONDS = 120
"""How long before its time limit a job is told to save and requeue."""


def check_can_submit(out: Path) -> None:
    try:
        import submitit
    except ImportError:
        raise InputError("--executor slurm: needs submitit. Run `pip install 'complab[slurm]'`.") from None
    if submitit.SlurmExecutor.affinity() <= 0:
        raise InputError("--executor slurm: `srun` is not installed here. Run this on a login node.")
    path = str(out.resolve())
    if not path.isprintable() or set(path) & set("%\\"):
        raise InputError(
            f"{path!r}: Slurm misreads `%`, `\\` and control characters in a path. Choose another `--out`."
        )


def submit_array(ledger: Ledger, allocation: Allocation, entries: list[Entry], after: Sequence[str]) -> str:
    """The array's job id. The entries' placements must ask for the same hardware."""
    import submitit

    record, array = ledger.new_record(), Array(resources=allocation.resources, entries=entries)
    array.write(record)
    command = [sys.executable, "-P", "-u", "-m", "complab.sweep.placing.slurm.job", str(record)]
    executor = submitit.SlurmExecutor(ledger.path, python=shlex.join(command))
    executor.update_parameters(job_name=record.stem, **_parameters(ledger, allocation, entries, after))
    try:
        with _job_environment():
            job = executor.submit(int)
    except submitit.core.utils.FailedJobError as error:
        # The record stays: after a time-out, Slurm may have taken the job all the same.
        said = " ".join(line for line in str(error).splitlines() if line.startswith("sbatch:")) or error
        raise InputError(f"Slurm refused the jobs ({said}). Change the flags that it names.") from None
    finally:
        for unused in ledger.path.glob("*.pkl"):
            unused.unlink(missing_ok=True)
    array.job_id = job.job_id
    array.write(record)
    return job.job_id


def _parameters(
    ledger: Ledger, allocation: Allocation, entries: list[Entry], after: Sequence[str]
) -> dict[str, Any]:
    resources, placement = allocation.resources, entries[0].placement
    ranks = placement.processes // placement.nodes
    cpus, log = ranks * placement.threads, str(ledger.path / "%A_%a.log")
    options: dict[str, Any] = {"gres": f"gpu:{ranks}"} if placement.device == "cuda" else {}
    for option in resources.sbatch:
        key, equals, value = option.partition("=")
        if key != "gres" or placement.device == "cuda":  # a climber's job has no use for a GPU
            options[key] = value if equals else True
    throttle = f"%{resources.workers}" if resources.workers else ""
    options |= {"array": f"0-{len(entries) - 1}{throttle}", "output": log, "requeue": True}
    return {
        "partition": resources.partition,
        "account": resources.account,
        "time": resources.time_minutes,
        "nodes": placement.nodes,
        "ntasks_per_node": 1,  # it starts that node's ranks, and watches them
        "cpus_per_task": cpus,
        "mem": f"{allocation.job_memory // 2**20}M",
        "dependency": ":".join(["afterany", *after]) if after else None,
        "signal_delay_s": WARNING_SECONDS,
        "stderr_to_stdout": True,
        "wckey": None,
        "additional_parameters": options,
        "srun_args": [f"--cpus-per-task={cpus}", "--kill-on-bad-exit=1", "--export=ALL", "--output", log],
    }


@contextlib.contextmanager
def _job_environment() -> Iterator[None]:
    """Jobs inherit our environment. If we are in a job ourselves, its settings must not become theirs."""
    before = dict(os.environ)
    try:
        for name in before if "SLURM_JOB_ID" in before else ():
            if name.startswith(("SLURM_", "SLURMD_", "SRUN_")) and not name.startswith("SLURM_CONF"):
                del os.environ[name]
        # These would overrule the script, and with it the name by which we find the job.
        for name in ("SBATCH_JOB_NAME", "SBATCH_ARRAY_INX", "SBATCH_WAIT"):
            os.environ.pop(name, None)
        os.environ.update(import_path())
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
