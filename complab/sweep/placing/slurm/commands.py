"""Slurm's own commands. `squeue` stands in for `sacct`, which fails on clusters without accounting."""

import os
import re
import subprocess
from collections.abc import Mapping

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
