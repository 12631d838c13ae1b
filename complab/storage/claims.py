"""Exclusive use of a folder, without `flock`, which NFS and Lustre do not honour reliably.

filelock's lease makes the marker file, names its owner, keeps it fresh and notices its loss. Whether an
owner is gone is decided here, because filelock cannot say so without taking the lease, and takes over
by swapping two files, which NFS and Lustre refuse.
"""

import contextlib
import os
import signal
import tempfile
import time
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import psutil
from filelock import SoftFileLease, Timeout

MARKER = "claim.complab.lock"
TOUCH_SECONDS = 10.0
LAPSE_SECONDS = 90.0


class ClaimedError(Exception):
    """Another process holds the folder. The message says which."""


def holder(folder: Path) -> str | None:
    """The process that holds `folder`, if any does. Asking changes nothing in the folder."""
    with contextlib.suppress(OSError):
        return _live_owner(folder / MARKER, time.time())
    return None


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold `folder` for the length of the block, or raise ClaimedError."""
    with _held(folder / MARKER):
        yield


@contextlib.contextmanager
def _held(marker: Path) -> Iterator[None]:
    if marker.exists():
        # One claimant at a time may remove a dead owner's marker, or the second would remove the first's.
        guard = marker.with_name(f"{marker.name}.guard")
        with _held(guard), contextlib.suppress(FileNotFoundError):
            # The guard tells the time by the file server's clock, which also stamped the marker.
            if owner := _live_owner(marker, guard.stat().st_mtime):
                raise ClaimedError(owner)
            marker.unlink()
    lease = _lease(marker)
    try:
        held = lease.acquire(blocking=False)
    except Timeout:
        raise ClaimedError(_owner_name(lease)) from None
    with held:
        yield


def _lease(marker: Path) -> SoftFileLease:
    return SoftFileLease(
        marker,
        lease_duration=LAPSE_SECONDS,
        heartbeat_interval=TOUCH_SECONDS,
        # A process that was cut off for so long that another took its folder stops, as at Ctrl-C.
        on_compromise=lambda _: os.kill(os.getpid(), signal.SIGINT),
        thread_local=False,
    )


def _live_owner(marker: Path, now: float) -> str | None:
    lease, status = _lease(marker), marker.stat()
    alive, owner = now - status.st_mtime < LAPSE_SECONDS, lease.owner
    # Another user's processes may be hidden from us.
    if owner and owner.hostname == _this_host() and status.st_uid == os.getuid():
        try:
            process = psutil.Process(owner.pid)
            # A killed process lingers as a zombie until its parent collects it. A suspended one does not
            # touch its marker but has it open, unlike a process that was given the same id later.
            alive = process.status() != psutil.STATUS_ZOMBIE and (
                alive or str(marker.resolve()) in {file.path for file in process.open_files()}
            )
        except psutil.NoSuchProcess:
            alive = False
        except psutil.AccessDenied:
            pass
    return _owner_name(lease) if alive else None


def _owner_name(lease: SoftFileLease) -> str:
    owner = lease.owner
    return f"process {owner.pid} on {owner.hostname.partition('?')[0]}" if owner else "another process"


@cache
def _this_host() -> str | None:
    """This host's name as filelock writes it, with a suffix after `?` that tells containers apart."""
    with tempfile.TemporaryDirectory() as scratch, _lease(Path(scratch, MARKER)) as lease:
        return lease.owner.hostname if lease.owner else None
