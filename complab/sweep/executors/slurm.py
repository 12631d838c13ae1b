"""The Slurm executor: it submits runs as job arrays, and adopts the jobs of an earlier command.

An array's record is written before it is submitted, under the unique name that the job will carry. So a sweep
that is killed at any moment has either no job, or one that can be found by name.

Every option goes on sbatch's command line, where it overrules the shell's SBATCH_* variables. As an `#SBATCH`
line of a script it would lose to them.
"""

import math
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from complab.config.runtime import Runtime
from complab.errors import DamagedError, InputError
from complab.files import read_json, write_atomically
from complab.inputs.user_code import import_path
from complab.storage.runs import Failure, RunFolder
from complab.sweep.executors.allocation import Allocation
from complab.sweep.executors.base import Ended, ensemble_key
from complab.sweep.executors.resources import MEMORY_OPTIONS, Resources
from complab.sweep.folder import SweepFolder

FORMAT_VERSION = 1
_NAMES_PER_CALL = 2000
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"),
}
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
_POLL_SECONDS = (1.0, 30.0)
"""Polls start quick and slow down, to spare a controller that others share."""
_VISIBLE_SECONDS = 90
"""How long a network file system may take to show us what a job wrote."""
_NAMED_DEPENDENCIES = 50
_ANSWER_SECONDS = 120


class SlurmError(OSError):
    """Slurm gave no answer, which must never be taken to mean that there are no jobs."""


def _slurm(*command: str, environment: Mapping[str, str] = os.environ) -> str:
    # Users set these to filter their own listings, and they would hide our jobs.
    environment = {k: v for k, v in environment.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, env=environment, timeout=_ANSWER_SECONDS, check=False
        )
    except FileNotFoundError:
        raise SlurmError(f"`{command[0]}` is not installed here, so this is not a login node") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"`{command[0]}` gave no answer") from None
    if done.returncode:
        raise SlurmError(f"`{command[0]}` failed ({' '.join(done.stderr.split())})")
    return done.stdout


def _largest_array() -> int:
    found = re.search(r"^MaxArraySize\s*=\s*(\d+)", _slurm("scontrol", "show", "config"), re.MULTILINE)
    return max(1, min(1000, int(found[1]) if found else 1000))


def first_address(nodes: str) -> str:
    """The address of the first node in a list like `n[1-4]`. Slurm's name for a node need not be in DNS."""
    name = _slurm("scontrol", "show", "hostnames", nodes).split()[0]
    found = re.search(r"NodeAddr=(\S+)", _slurm("scontrol", "show", "node", name))
    return found[1] if found else name


def requeue_if_running(job_id: str) -> None:
    """Requeue a job, unless it was cancelled or Slurm is requeuing it already."""
    if _slurm("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job_id}").strip() == "RUNNING":
        _slurm("scontrol", "requeue", job_id)


class Entry(BaseModel, validate_by_name=True, serialize_by_alias=True):
    run_id: str
    runtime: Runtime = Field(alias="placement")


class Array(BaseModel):
    """The record of a job array, from which each of its jobs reads its runs."""

    format_version: int = FORMAT_VERSION
    job_id: str | None = None
    """The id that `sbatch` gave. None until it has answered."""
    resources: Resources
    entries: list[Entry]
    runs_per_job: int = 1

    def entries_of(self, index: int) -> list[Entry]:
        return self.entries[index * self.runs_per_job :][: self.runs_per_job]

    @classmethod
    def read(cls, path: Path) -> "Array":
        try:
            return cls.model_validate(read_json(path, FORMAT_VERSION))
        except (DamagedError, ValidationError):
            raise InputError(f"{path}: damaged. Use `complab cancel`, then run the sweep again.") from None

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(exclude_none=True))


@dataclass(frozen=True)
class SlurmJob:
    id: str
    """The array's id and the task's index, as in `1234_7`."""
    state: str
    reason: str = ""

    @property
    def array_id(self) -> str:
        return self.id.partition("_")[0]

    @property
    def ended(self) -> bool:
        return self.state in _ENDED


class Ledger:
    """The records of a sweep's job arrays, and what Slurm says of those jobs now."""

    def __init__(self, sweep: Path) -> None:
        self.path = sweep.resolve() / "slurm"
        self._arrays: dict[str, Array] = {}

    def new_record(self) -> Path:
        """A free path for an array's record. Its stem is the job's name."""
        self.path.mkdir(exist_ok=True)
        return self.path / f"complab-{uuid.uuid4().hex[:12]}.json"

    def log(self, job: SlurmJob) -> Path:
        return self.path / f"{job.id}.log"

    def jobs(self) -> list[tuple[str, SlurmJob]]:
        """Each run of every job that Slurm remembers. It forgets ended jobs within minutes."""
        found = []
        for name, job in self._listed():
            if name not in self._arrays:
                self._arrays[name] = Array.read(self.path / f"{name}.json")
            if (index := job.id.partition("_")[2]).isdigit():  # an array cancelled whole has none
                found += [(entry.run_id, job) for entry in self._arrays[name].entries_of(int(index))]
        return found

    def in_flight(self) -> dict[str, SlurmJob]:
        return {run_id: job for run_id, job in self.jobs() if not job.ended}

    def cancel(self, wait_seconds: float = 90) -> int:
        """Cancel every job in flight, wait while they save and leave, and say how many there were."""
        jobs = [job for _, job in self._listed() if not job.ended]
        if jobs:
            # Newest first: cancelling an array releases those that depend on it.
            _slurm("scancel", "--quiet", *sorted({job.array_id for job in jobs}, key=int, reverse=True))
            deadline = time.monotonic() + wait_seconds
            while time.monotonic() < deadline and not all(job.ended for _, job in self._listed()):
                time.sleep(1)
        return len(jobs)

    def _listed(self) -> list[tuple[str, SlurmJob]]:
        names, listed = sorted(path.stem for path in self.path.glob("complab-*.json")), []
        for start in range(0, len(names), _NAMES_PER_CALL):
            wanted = ",".join(names[start : start + _NAMES_PER_CALL])
            options = ("--noheader", "--all", "--array", "--states=all", "--format=%j|%i|%T|%r")
            for line in _slurm("squeue", *options, f"--name={wanted}").splitlines():
                name, *fields = line.strip().split("|", 3)
                listed.append((name, SlurmJob(*fields)))
        return listed


class _SubmitLimitError(Exception):
    """The array would pass a limit on submitted jobs, such as MaxSubmitJobs. Each of its tasks counts."""


def check_can_submit(out: Path) -> None:
    if not shutil.which("sbatch"):
        raise InputError("--executor slurm: `sbatch` is not installed here. Run this on a login node.")
    path = str(out.resolve())
    if not path.isprintable() or set(path) & set("%\\"):
        raise InputError(
            f"{path!r}: Slurm misreads `%`, `\\` and control characters in a path. Choose another `--out`."
        )


def _submit_array(
    ledger: Ledger, allocation: Allocation, jobs: list[list[Entry]], after: Sequence[str]
) -> str:
    """Submit jobs that ask for the same hardware, and return the id. Only the last may have fewer runs."""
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
        answer = _slurm("sbatch", "--parsable", "--requeue", *options, environment=_job_environment())
    except SlurmError as error:
        if "SubmitJob" in str(error):  # part of the name of each such limit
            record.unlink()
            raise _SubmitLimitError from None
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


@dataclass(frozen=True)
class _Unsent:
    entry: Entry
    after: str | None
    key: str | None
    """The ensemble key, which is equal for runs that can share a job."""


class SlurmExecutor:
    queues = True

    def __init__(self, allocation: Allocation, sweep: SweepFolder, note: Callable[[str], None]) -> None:
        # Jobs get no key from the environment, so they would find none, or that of another account.
        if allocation.resources.wandb == "online" and os.environ.get("WANDB_API_KEY"):
            raise InputError(
                "--wandb online: Slurm would store WANDB_API_KEY with each job. "
                "Unset it and run `wandb login`, or use `--wandb offline`."
            )
        self._allocation, self._sweep, self._note = allocation, sweep, note
        self._ledger = Ledger(sweep.path)
        # Asked before any result is read, so a job that ends meanwhile is seen in one place or the other.
        self._jobs = self._ledger.in_flight()
        self._largest_array = _largest_array()
        self._limited = False
        """Whether runs wait here because of a limit on submitted jobs."""
        self._unsent: dict[str, _Unsent] = {}
        self._watched: dict[str, SlurmJob] = {}
        self._in_ensembles: set[str] = set()
        """Runs that may finish long before their job does."""
        self._released: set[tuple[str, str]] = set()
        """The runs that finished before their job did, each with that job's id."""
        self._left_at: dict[str, float] = {}
        self._started, self._next_poll, self._unreachable = time.monotonic(), 0.0, False
        if self._jobs:
            note(f"{self._in_flight():,} jobs are already in flight.")

    def room(self) -> int:
        return sys.maxsize

    def speculative_room(self) -> int:
        """No run can join a job that has been submitted."""
        return 0

    def speculate(self, folder: RunFolder, runtime: Runtime) -> None:
        """There is no room for speculative runs."""

    def confirm(self, run_id: str) -> None:
        """There are no speculative runs."""

    def withdraw(self, run_id: str) -> None:
        """There are no speculative runs."""

    def active(self) -> list[str]:
        return [run_id for run_id, job in self._watched.items() if job.state == "RUNNING"]

    def holds(self, run_id: str) -> bool:
        return run_id in self._jobs

    def submit(self, folder: RunFolder, runtime: Runtime, after: str | None = None) -> None:
        run_id, key = folder.path.name, ensemble_key(folder, runtime)
        if key:
            self._in_ensembles.add(run_id)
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
            job = self._watched[run_id] = by_id.get(before.id, SlurmJob(before.id, "gone"))
            if (
                job.state == "RUNNING"
                and run_id in self._in_ensembles
                and self._sweep.run(run_id).is_complete()
            ):
                self._released.add((run_id, job.id))
                self._jobs.pop(run_id, None)
            if run_id in self._jobs:
                self._left_at.pop(run_id, None)
            elif self._outcome_is_in(run_id, job):
                del self._watched[run_id]
                cause = self._sweep.run(run_id).read_failure() or self._cause(job)
                ended.append(Ended(run_id=run_id, failure=cause))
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
            except _SubmitLimitError:
                size, growing = len(group) // 2, False
        if not size and not self._limited:
            detached = self._allocation.resources.detach
            then = "Repeat this command to queue them" if detached else "They are queued as room appears"
            self._note(f"Slurm's limit on submitted jobs leaves {len(self._unsent):,} runs unqueued. {then}.")
        self._limited = bool(self._unsent) and (self._limited or not size)

    def _next_array(self) -> list[list[_Unsent]]:
        """The runs of each job of the next array to submit."""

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
        array_id = _submit_array(self._ledger, self._allocation, entries, sorted(after))
        for index, unsent in runs:
            run_id = unsent.entry.run_id
            del self._unsent[run_id]
            self._jobs[run_id] = self._watched[run_id] = SlurmJob(f"{array_id}_{index}", "PENDING")
        self._note(f"Queued {len(runs):,} runs as job {array_id}.")

    def _outcome_is_in(self, run_id: str, job: SlurmJob) -> bool:
        folder = self._sweep.run(run_id)
        if folder.is_complete() or folder.failure.exists() or job.state not in ("COMPLETED", "gone"):
            return True
        return time.monotonic() - self._left_at.setdefault(run_id, time.monotonic()) > _VISIBLE_SECONDS

    def _cause(self, job: SlurmJob) -> Failure:
        if job.state == "OUT_OF_MEMORY":
            return Failure(kind="out of memory", message=f"Slurm ended job {job.id}. Raise `--memory-gb`.")
        if job.state == "CANCELLED":
            return Failure(kind="cancelled", message=f"job {job.id} was cancelled")
        return Failure(
            kind="crashed",
            message=f"job {job.id} left no result ({job.state}). See {self._ledger.log(job)}.",
        )
