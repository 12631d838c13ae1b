"""Stopping a sweep from another process, which may be on another host."""

import contextlib
import time

from complab.errors import InputError
from complab.storage.claims import LAPSE_SECONDS, ClaimedError, claim, holder
from complab.storage.files import write_json
from complab.sweep.folder import FORMAT_VERSION, SweepFolder
from complab.sweep.placing.slurm.ledger import Ledger


def cancel_sweep(folder: SweepFolder) -> tuple[bool, int]:
    """Whether a command was running there, and how many Slurm jobs were cancelled."""
    was_running = holder(folder.path) is not None
    # The sweep has to leave first, or it would answer each cancelled job with a search's next one.
    if was_running:
        write_json(folder.stop_request, {"format_version": FORMAT_VERSION})
    deadline = time.monotonic() + LAPSE_SECONDS + 30
    try:
        while time.monotonic() < deadline:
            with contextlib.suppress(ClaimedError), claim(folder.path):
                return was_running, Ledger(folder.path).cancel()
            time.sleep(0.2)
    finally:
        folder.stop_request.unlink(missing_ok=True)
    raise InputError(f"{folder.path}: {holder(folder.path)} does not stop. End it, then cancel again.")
