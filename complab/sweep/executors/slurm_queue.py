"""Slurm's commands, and the ledger of the runs that were submitted to it.

An array's record is written before it is submitted, under the unique name that the job will carry.
So a sweep that is killed at any moment has either no job, or one that can be found by name.
"""

import json
import os
import re
import subprocess
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel, Field

from complab.config.runtime import Runtime
from complab.errors import InputError
from complab.storage.files import check_version, write_atomically
from complab.sweep.executors.resources import Resources

_ANSWER_SECONDS = 120


class SlurmError(OSError):
    """Slurm gave no answer, which must never be taken to mean that there are no jobs."""


def ask(*command: str, environment: Mapping[str, str] = os.environ) -> str:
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


def largest_array() -> int:
    found = re.search(r"^MaxArraySize\s*=\s*(\d+)", ask("scontrol", "show", "config"), re.MULTILINE)
    return max(1, min(1000, int(found[1]) if found else 1000))


def first_address(nodes: str) -> str:
    """Of the first node in a list like `n[1-4]`. Slurm's name for a node need not be in DNS."""
    name = ask("scontrol", "show", "hostnames", nodes).split()[0]
    found = re.search(r"NodeAddr=(\S+)", ask("scontrol", "show", "node", name))
    return found[1] if found else name


def requeue_if_running(job_id: str) -> None:
    """A job that was cancelled, or that Slurm requeues itself, is no longer RUNNING."""
    if ask("squeue", "--noheader", "--states=all", "--format=%T", f"--jobs={job_id}").strip() == "RUNNING":
        ask("scontrol", "requeue", job_id)


FORMAT_VERSION = 1
_NAMES_PER_CALL = 2000
_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED"),
    *("NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "REVOKED", "TIMEOUT"),
}


class Entry(BaseModel, validate_by_name=True, serialize_by_alias=True):
    run_id: str
    runtime: Runtime = Field(alias="placement")


class Array(BaseModel):
    format_version: int = FORMAT_VERSION
    job_id: str | None = None
    """None until Slurm has answered."""
    resources: Resources
    entries: list[Entry]
    runs_per_job: int = 1

    def entries_of(self, index: int) -> list[Entry]:
        return self.entries[index * self.runs_per_job :][: self.runs_per_job]

    @classmethod
    def read(cls, path: Path) -> "Array":
        try:
            values = json.loads(path.read_bytes())
            check_version(values, path, FORMAT_VERSION)
            return cls.model_validate(values)
        except InputError:
            raise
        except ValueError:
            raise InputError(f"{path}: damaged. Use `complab cancel`, then run the sweep again.") from None

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(exclude_none=True))


@dataclass(frozen=True)
class Job:
    id: str
    """Such as `1234_7`."""
    state: str
    reason: str = ""

    @property
    def array_id(self) -> str:
        return self.id.partition("_")[0]

    @property
    def ended(self) -> bool:
        return self.state in _ENDED


class Ledger:
    def __init__(self, sweep: Path) -> None:
        self.path = sweep.resolve() / "slurm"
        self._arrays: dict[str, Array] = {}

    def new_record(self) -> Path:
        """Its stem is the job's name."""
        self.path.mkdir(exist_ok=True)
        return self.path / f"complab-{uuid.uuid4().hex[:12]}.json"

    def log(self, job: Job) -> Path:
        return self.path / f"{job.id}.log"

    def jobs(self) -> list[tuple[str, Job]]:
        """Each run of every job that Slurm remembers. It forgets ended jobs within minutes."""
        found = []
        for name, job in self._listed():
            if name not in self._arrays:
                self._arrays[name] = Array.read(self.path / f"{name}.json")
            if (index := job.id.partition("_")[2]).isdigit():  # an array cancelled whole has none
                found += [(entry.run_id, job) for entry in self._arrays[name].entries_of(int(index))]
        return found

    def in_flight(self) -> dict[str, Job]:
        return {run_id: job for run_id, job in self.jobs() if not job.ended}

    def cancel(self, wait_seconds: float = 90) -> int:
        """Cancel every job in flight, wait while they save and leave, and say how many there were."""
        jobs = [job for _, job in self._listed() if not job.ended]
        if jobs:
            # Newest first: cancelling an array releases those that depend on it.
            ask("scancel", "--quiet", *sorted({job.array_id for job in jobs}, key=int, reverse=True))
            deadline = time.monotonic() + wait_seconds
            while time.monotonic() < deadline and not all(job.ended for _, job in self._listed()):
                time.sleep(1)
        return len(jobs)

    def _listed(self) -> list[tuple[str, Job]]:
        names, listed = sorted(path.stem for path in self.path.glob("complab-*.json")), []
        for start in range(0, len(names), _NAMES_PER_CALL):
            wanted = ",".join(names[start : start + _NAMES_PER_CALL])
            options = ("--noheader", "--all", "--array", "--states=all", "--format=%j|%i|%T|%r")
            for line in ask("squeue", *options, f"--name={wanted}").splitlines():
                name, *fields = line.strip().split("|", 3)
                listed.append((name, Job(*fields)))
        return listed
