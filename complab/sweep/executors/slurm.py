"""The Slurm executor: it gathers runs into job arrays, and adopts the jobs of an earlier command.

Every option goes on sbatch's command line, where it overrules the shell's SBATCH_* variables.
As an `#SBATCH` line of a script it would lose to them.
"""

import math
import os
import shlex
import shutil
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from complab.config.runtime import Runtime
from complab.errors import InputError
from complab.inputs.user_code import import_path
from complab.storage.runs import Failure, RunFolder
from complab.sweep.executors.allocation import Allocation
from complab.sweep.executors.base import Ended
from complab.sweep.executors.resources import MEMORY_OPTIONS, Resources
from complab.sweep.executors.slurm_queue import Array, Entry, Job, Ledger, SlurmError, ask, largest_array
from complab.sweep.folder import SweepFolder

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
    resources, runtime, record = allocation.resources, jobs[0][0].runtime, ledger.new_record()
    entries = [entry for job in jobs for entry in job]
    array = Array(resources=resources, entries=entries, runs_per_job=len(jobs[0]))
    array.write(record)
    cpus, log = allocation.cpu_request(runtime), ledger.path / "%A_%a.log"
    job = [
        *("srun", "--unbuffered", f"--cpus-per-task={cpus}", "--kill-on-bad-exit=1", "--export=ALL"),
        *(f"--output={log}", "--open-mode=append"),
        *(sys.executable, "-P", "-u", "-m", "complab.sweep.executors.slurm_job", str(record)),
    ]
    throttle = f"%{resources.workers}" if resources.workers else ""
    ours = {
        "job-name": record.stem,
        "array": f"0-{len(jobs) - 1}{throttle}",
        "dependency": ":".join(["afterany", *after]) if after else None,
        "partition": resources.partition,
        "account": resources.account,
        "time": resources.time_minutes,
        "nodes": runtime.nodes,
        "ntasks-per-node": 1,  # it starts that node's ranks, and watches them
        "cpus-per-task": cpus,
        "signal": f"USR2@{WARNING_SECONDS}",
        "output": log,
        "open-mode": "append",
        "wrap": shlex.join(job),
    }
    options = [
        f"--{key}={value}" if value else f"--{key}"
        for key, value in (_gpus_memory_and_extras(allocation, runtime) | ours).items()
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


def _gpus_memory_and_extras(allocation: Allocation, runtime: Runtime) -> dict[str, str]:
    options = allocation.resources.sbatch_options
    for key in MEMORY_OPTIONS:
        options.pop(key, None)
    if runtime.device != "cuda":  # a climber's job has no use for the GPUs of the other arms
        for key in ("gres", *_GPU_OPTIONS):
            options.pop(key, None)
    elif options.keys().isdisjoint(_GPU_OPTIONS):
        options.setdefault("gres", f"gpu:{runtime.processes // runtime.nodes}")
    return options | dict([allocation.memory_request(runtime)])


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


_POLL_SECONDS = (1.0, 30.0)
"""Polls start quick and slow down, to spare a controller that others share."""
_VISIBLE_SECONDS = 90
"""How long a network file system may take to show us what a job wrote."""
_NAMED_DEPENDENCIES = 50


@dataclass(frozen=True)
class _Unsent:
    entry: Entry
    after: str | None
    key: str | None
    """Equal for runs that can share a job."""


class SlurmExecutor:
    queues = True

    def __init__(self, allocation: Allocation, sweep: SweepFolder, note: Callable[[str], None]) -> None:
        check_keys(allocation.resources)
        self._allocation, self._sweep, self._note = allocation, sweep, note
        self._ledger = Ledger(sweep.path)
        # Asked before any result is read, so a job that ends meanwhile is seen in one place or the other.
        self._jobs = self._ledger.in_flight()
        self._largest_array = largest_array()
        self._limited = False
        """Whether runs wait here because of a limit on submitted jobs."""
        self._unsent: dict[str, _Unsent] = {}
        self._watched: dict[str, Job] = {}
        self._stacked: set[str] = set()
        """Runs that may finish long before their job does."""
        self._released: set[tuple[str, str]] = set()
        """Those that have, each with its job's id."""
        self._left_at: dict[str, float] = {}
        self._started, self._next_poll, self._unreachable = time.monotonic(), 0.0, False
        if self._jobs:
            note(f"{self._in_flight():,} jobs are already in flight.")

    def room(self) -> int:
        return sys.maxsize

    def spare_room(self) -> int:
        """No run can join a job that has been submitted."""
        return 0

    def active(self) -> list[str]:
        return [run_id for run_id, job in self._watched.items() if job.state == "RUNNING"]

    def holds(self, run_id: str) -> bool:
        return run_id in self._jobs

    def submit(self, folder: RunFolder, runtime: Runtime, after: str | None = None) -> None:
        run_id, key = folder.path.name, folder.read_spec().stack_key if runtime.stack > 1 else None
        if key:
            self._stacked.add(run_id)
        if run_id in self._jobs:
            self._watched[run_id] = self._jobs[run_id]
        else:
            self._unsent[run_id] = _Unsent(Entry(run_id=run_id, runtime=runtime), after, key)

    def hand_over(self) -> None:
        if not self._limited:
            self._feed(past_cap=True)

    def wait(self, seconds: float) -> list[Ended]:
        # Over the cap, a search's next runs wait here: in the queue, each would wait for all before it.
        if not (self._limited or self._unreachable):
            self._feed(past_cap=not self._jobs)
        time.sleep(seconds)
        if time.monotonic() < self._next_poll:
            return []
        shortest, longest = _POLL_SECONDS
        self._next_poll = time.monotonic() + min(longest, shortest + (time.monotonic() - self._started) / 60)
        try:
            known = self._ledger.jobs()
        except SlurmError as error:
            if not self._unreachable:
                self._note(f"{error}; still trying.")
            self._unreachable = True
            return []
        self._unreachable = False
        self._jobs = {
            run_id: job for run_id, job in known if not job.ended and (run_id, job.id) not in self._released
        }
        by_id = {job.id: job for _, job in known}
        ended = []
        for run_id, before in list(self._watched.items()):
            job = self._watched[run_id] = by_id.get(before.id, Job(before.id, "gone"))
            if job.state == "RUNNING" and run_id in self._stacked and self._sweep.run(run_id).is_complete():
                self._released.add((run_id, job.id))
                self._jobs.pop(run_id, None)
            if run_id in self._jobs:
                self._left_at.pop(run_id, None)
            elif self._outcome_is_in(run_id, job):
                del self._watched[run_id]
                ended.append(Ended(run_id, self._sweep.run(run_id).read_failure() or self._cause(job)))
        if self._limited:
            self._feed(past_cap=False)
        return ended

    def close(self) -> None:
        """The jobs carry on without us."""

    def _in_flight(self) -> int:
        return len({job.id for job in self._jobs.values()})

    def _under_cap(self) -> int:
        cap = self._allocation.resources.workers
        return cap - self._in_flight() if cap else sys.maxsize

    def _feed(self, past_cap: bool) -> None:
        """Submit what Slurm has room for.

        The room is found by trying, since it depends on several limits and on other people's jobs. The
        array is halved at each refusal. A queue that was full gets one run first, and then twice as many.
        """
        size, growing = (1, True) if self._limited else (self._largest_array, False)
        while self._unsent and (past_cap or self._under_cap() > 0) and size:
            group = self._next_array()[:size]
            try:
                self._send_array(group)
                size = min(2 * size, self._largest_array) if growing else size
            except SubmitLimitError:
                size, growing = len(group) // 2, False
        if not size and not self._limited:
            detached = self._allocation.resources.detach
            then = "Repeat this command to queue them" if detached else "They are queued as room appears"
            self._note(f"Slurm's limit on submitted jobs leaves {len(self._unsent):,} runs unqueued. {then}.")
        self._limited = bool(self._unsent) and (self._limited or not size)

    def _next_array(self) -> list[list[_Unsent]]:
        """The runs of each of its jobs."""

        def kind(unsent: _Unsent) -> tuple[object, ...]:
            own = unsent.entry.runtime
            return own.device, own.processes, own.threads, own.stack, unsent.key, unsent.after in self._jobs

        sendable = [unsent for unsent in self._unsent.values() if unsent.after not in self._unsent]
        alike = [unsent for unsent in sendable if kind(unsent) == kind(sendable[0])]
        size = math.ceil(len(alike) / math.ceil(len(alike) / alike[0].entry.runtime.stack))
        group = [alike[start : start + size] for start in range(0, len(alike), size)]
        # Slurm caps each array alone. Beside other jobs, an array either fits under the cap or follows them.
        room = self._under_cap()
        return group[:room] if self._jobs and room > 0 else group

    def _send_array(self, group: list[list[_Unsent]]) -> None:
        runs = [(index, unsent) for index, job in enumerate(group) for unsent in job]
        stages = {self._jobs[unsent.after] for _, unsent in runs if unsent.after in self._jobs}
        after = {job.id if len(stages) <= _NAMED_DEPENDENCIES else job.array_id for job in stages}
        if self._under_cap() <= 0:
            after = {job.array_id for job in self._jobs.values()}
        entries = [[unsent.entry for unsent in job] for job in group]
        array_id = submit_array(self._ledger, self._allocation, entries, sorted(after))
        for index, unsent in runs:
            run_id = unsent.entry.run_id
            del self._unsent[run_id]
            self._jobs[run_id] = self._watched[run_id] = Job(f"{array_id}_{index}", "PENDING")
        self._note(f"Queued {len(runs):,} runs as job {array_id}.")

    def _outcome_is_in(self, run_id: str, job: Job) -> bool:
        folder = self._sweep.run(run_id)
        if folder.is_complete() or folder.failure.exists() or job.state not in ("COMPLETED", "gone"):
            return True
        return time.monotonic() - self._left_at.setdefault(run_id, time.monotonic()) > _VISIBLE_SECONDS

    def _cause(self, job: Job) -> Failure:
        if job.state == "OUT_OF_MEMORY":
            return Failure(kind="out of memory", message=f"Slurm ended job {job.id}. Raise `--memory-gb`.")
        if job.state == "CANCELLED":
            return Failure(kind="cancelled", message=f"job {job.id} was cancelled")
        return Failure(
            kind="crashed",
            message=f"job {job.id} left no result ({job.state}). See {self._ledger.log(job)}.",
        )
