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

from complab.files import write_atomically

TOUCH_SECONDS = 10
LAPSE_SECONDS = 90


class ClaimedError(Exception):
    """Another process holds the folder. The message says which."""


def holder(folder: Path, besides: Path | None = None) -> str | None:
    """Who holds `folder`, if anyone does."""
    for path in folder.glob("claim.*.json"):
        if path != besides and (owner := _live_owner(path)):
            return owner
    return None


def _live_owner(path: Path) -> str | None:
    try:
        owner = json.loads(path.read_text())
        if owner["host"] == socket.gethostname():
            process = psutil.Process(owner["pid"])
            # Process ids are reused, and a killed process lingers until its parent collects it.
            alive = (
                abs(process.create_time() - owner["started"]) < 2 and process.status() != psutil.STATUS_ZOMBIE
            )
        else:
            alive = time.time() - path.stat().st_mtime < LAPSE_SECONDS
    except (OSError, ValueError, KeyError, TypeError, psutil.NoSuchProcess):
        return None
    return f"process {owner['pid']} on {owner['host']}" if alive else None


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Hold `folder` for the length of the block, or raise ClaimedError."""
    ours = folder / f"claim.{uuid.uuid4().hex[:12]}.json"
    owner = {"host": socket.gethostname(), "pid": os.getpid(), "started": psutil.Process().create_time()}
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
        for path in [*folder.glob("claim.*.json")]:
            if not _live_owner(path):
                path.unlink(missing_ok=True)
        yield
    finally:
        released.set()
        ours.unlink(missing_ok=True)
