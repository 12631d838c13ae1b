"""Running a plan in a folder."""

import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from complab.errors import InputError
from complab.storage.claims import ClaimedError, claim
from complab.storage.files import make_folder, write_json
from complab.storage.outputs import check_free, is_ours
from complab.sweep.driver import Driver
from complab.sweep.folder import SweepFolder
from complab.sweep.placing.executor import Executor
from complab.sweep.placing.local import LocalExecutor
from complab.sweep.placing.slurm.commands import SlurmError
from complab.sweep.placing.slurm.executor import SlurmExecutor
from complab.sweep.placing.slurm.ledger import Ledger
from complab.sweep.planning.plan import Plan
from complab.sweep.progress import Display

_ACCOUNTS = "accounts.json"


@contextlib.contextmanager
def opened(out: Path) -> Iterator[SweepFolder]:
    """The folder, made if need be, and held against other sweeps."""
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
class Outcome:
    failures: int
    """Failed runs, counting an arm that could not start as one."""
    in_flight: int
    """Runs left to Slurm by `--detach`."""
    open_curves: int
    """Curves whose further runs depend on those."""


def run_sweep(plan: Plan, folder: SweepFolder, console: Console) -> Outcome:
    """Train what is missing."""
    with Display(console) as display, contextlib.closing(_executor(plan, folder, display)) as executor:
        display.note(f"{plan.study.name}: {plan.allocation.summary}, in {folder.path}")
        _write_accounts(plan, folder)
        for note in (*plan.accounts, *plan.study.notes()):
            display.note(note)
        driver = Driver(plan, folder, executor, display)
        in_flight, planner = driver.run(), driver.planner
        for curve, ending in planner.endings.items():
            display.note(f"{curve.label}: {ending}")
    return Outcome(len(driver.failures) + len(planner.blocked), in_flight, len(planner.open))


def _write_accounts(plan: Plan, folder: SweepFolder) -> None:
    path = folder.path / _ACCOUNTS
    if plan.accounts:
        check_free([path])
        write_json(path, {"format_version": 1, "accounts": plan.accounts})
    elif is_ours(path):
        path.unlink()


def read_accounts(folder: SweepFolder) -> list[str]:
    """What became of the rows of a sweep's data files. Empty for a sweep that stored no account."""
    try:
        return list(json.loads((folder.path / _ACCOUNTS).read_bytes())["accounts"])
    except (OSError, ValueError, LookupError, TypeError):
        return []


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
