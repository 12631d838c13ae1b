"""Starting a sweep in its folder, and cancelling it."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from complab.errors import InputError
from complab.files import make_folder, write_json
from complab.storage.claims import LAPSE_SECONDS, ClaimedError, claim, holder
from complab.sweep.driver import Driver
from complab.sweep.executors.base import Executor
from complab.sweep.executors.local import LocalExecutor
from complab.sweep.executors.slurm import Ledger, SlurmError, SlurmExecutor
from complab.sweep.folder import FORMAT_VERSION, SweepFolder
from complab.sweep.plan import Plan
from complab.sweep.progress import Display


@contextlib.contextmanager
def opened(out: Path) -> Iterator[SweepFolder]:
    """The sweep's folder, made if need be, and held against other sweeps."""
    make_folder(out)
    folder = SweepFolder(out)
    try:
        with claim(out):
            folder.check_writable()
            folder.stop_request.unlink(missing_ok=True)  # left by a `cancel` that was killed
            yield folder
    except ClaimedError as other:
        raise InputError(
            f"{out}: a sweep is running here ({other}). Wait for it, or choose another `--out`."
        ) from None


@dataclass(frozen=True)
class SweepOutcome:
    """What a `complab run` command left undone."""

    failures: int
    """Failed runs, counting an arm that could not start as one."""
    in_flight: int
    """Runs left to Slurm by `--detach`."""
    open_curves: int
    """Curves whose further runs depend on those."""


def run_sweep(plan: Plan, folder: SweepFolder, console: Console) -> SweepOutcome:
    """Train and evaluate the runs that the folder lacks."""
    with contextlib.closing(Display(console, plan)) as display:
        with contextlib.closing(_executor(plan, folder, display)) as executor:
            display.note(f"{plan.study.name}: {plan.allocation.summary}, in {folder.path}")
            for note in (*plan.accounts, *plan.study.notes()):
                display.note(note)
            driver = Driver(plan, folder, executor, display)
            in_flight, planner = driver.run(), driver.planner
        driver.show_late_notices()
        for curve, tuning in planner.tuning.items():
            if tuning.winner:
                display.note(f"{curve.label}: tuning chose {tuning.winner.label}")
        for curve, ending in planner.endings.items():
            display.note(f"{curve.label}: {ending}")
    return SweepOutcome(len(driver.failures) + len(planner.blocked), in_flight, len(planner.open))


def read_accounts(folder: SweepFolder) -> list[str]:
    return folder.read_manifest().accounts


def _executor(plan: Plan, folder: SweepFolder, display: Display) -> Executor:
    if plan.allocation.resources.executor == "slurm":
        return SlurmExecutor(plan.allocation, folder, display.note)
    # The folder may have been copied from a cluster. If jobs do run, their claims still keep us apart.
    with contextlib.suppress(SlurmError):
        if jobs := Ledger(folder.path).in_flight():
            raise InputError(
                f"{folder.path}: {len(set(jobs.values())):,} Slurm jobs are in flight here. "
                "Add `--executor slurm` to follow them, or use `complab cancel` first."
            )
    return LocalExecutor(plan.allocation, display.note)


def cancel_sweep(folder: SweepFolder) -> tuple[bool, int]:
    """Stop a sweep. Returns whether a command was running it, and how many Slurm jobs were cancelled."""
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
