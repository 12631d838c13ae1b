"""Exclusive use of a folder, without `flock`, which NFS and Lustre do not honour reliably.

A claimant writes a file of its own and then looks for others, so of two that race at least one sees
the other. A claim lapses when its process is gone or, seen from another host, when it goes untouched.
"""

import contextlib
import json
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil

from complab.storage.files import write_atomically

FORMAT_VERSION = 1
TOUCH_SECONDS = 10
LAPSE_SECONDS = 90


class ClaimedError(Exception):
    """Another process holds the folder. The message says which."""


def holder(folder: Path, besides: Path | None = None) -> str | None:
    """Who holds `folder`, if anyone does."""
    # A file that we have just written tells the time by the file server's clock, which stamped the others.
    now = besides.stat().st_mtime if besides else time.time()
    for path in folder.glob("claim.*.json"):
        if path != besides and (owner := _live_owner(path, now)):
            return owner
    return None


def _process_table() -> str:
    """Containers can share a host's name, and still not see each other's processes."""
    try:
        return str(Path("/proc/self/ns/pid").readlink())
    except OSError:
        return ""


def _live_owner(path: Path, now: float) -> str | None:
    try:
        owner = json.loads(path.read_text())
        name = f"process {owner['pid']} on {owner['host']}"
        alive = now - path.stat().st_mtime < LAPSE_SECONDS
        # Another user's processes may be hidden from us.
        if (owner["host"], owner["table"], owner["user"]) == (
            socket.gethostname(),
            _process_table(),
            os.getuid(),
        ):
            process = psutil.Process(owner["pid"])
            # Process ids are reused, and a killed process lingers until its parent collects it.
            alive = (
                abs(process.create_time() - owner["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE
            )
    except (OSError, ValueError, KeyError, TypeError, psutil.Error):
        return None
    return name if alive else None


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold `folder` for the length of the block, or raise ClaimedError."""
    ours = folder / f"claim.{uuid.uuid4().hex[:12]}.json"
    owner = {
        "format_version": FORMAT_VERSION,
        "host": socket.gethostname(),
        "table": _process_table(),
        "user": os.getuid(),
        "pid": os.getpid(),
        "started": psutil.Process().create_time(),
    }
    for tries_left in reversed(range(4)):
        write_atomically(ours, json.dumps(owner))
        if not (other := holder(folder, besides=ours)):
            break
        ours.unlink()
        if not tries_left:
            raise ClaimedError(other)
        time.sleep(random.SystemRandom().uniform(0.01, 0.2))  # both may have stepped back
    released = threading.Event()

    def keep_fresh() -> None:
        while not released.wait(TOUCH_SECONDS):
            with contextlib.suppress(OSError):
                os.utime(ours)

    threading.Thread(target=keep_fresh, daemon=True).start()
    try:
        now = ours.stat().st_mtime
        for path in [*folder.glob("claim.*.json")]:
            if path != ours and not _live_owner(path, now):
                path.unlink(missing_ok=True)
        yield
    finally:
        released.set()
        ours.unlink(missing_ok=True)
