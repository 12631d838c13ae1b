"""Running a plan in a folder."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from rich.console import Console

from complab.claims import ClaimedError, claim
from complab.errors import InputError
from complab.files import make_folder
from complab.sweep.driver import Driver
from complab.sweep.folder import SweepFolder
from complab.sweep.local import LocalExecutor
from complab.sweep.plan import Plan
from complab.sweep.progress import Display


@contextlib.contextmanager
def opened(out: Path) -> Iterator[SweepFolder]:
    """The folder, made if need be, and held against other sweeps."""
    make_folder(out)
    folder = SweepFolder(out)
    try:
        with claim(out):
            folder.check_format()
            yield folder
    except ClaimedError as other:
        raise InputError(
            f"{out}: a sweep is running here ({other}). Wait for it, or choose another `--out`."
        ) from None


def run_sweep(plan: Plan, folder: SweepFolder, console: Console) -> int:
    """Train what is missing. Returns how many runs failed, counting an arm that could not start as one."""
    fit = plan.fit
    with Display(console) as display, contextlib.closing(LocalExecutor(fit)) as executor:
        display.note(
            f"{plan.study.name}: {len(fit.slots)} at a time on {fit.hardware.device}, in {folder.path}"
        )
        driver = Driver(plan, folder, executor, display)
        driver.run()
        for curve, ending in driver.planner.endings.items():
            display.note(f"{curve.label}: {ending}")
    return len(driver.failures) + len(driver.planner.blocked)
