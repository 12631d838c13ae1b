"""How N* moves as runs that choose their own length are allowed twice the steps."""

from dataclasses import replace

from complab.stats.curves import CurveRuns
from complab.stats.estimates import Estimate
from complab.stats.runs import FinishedRun, posterior_after


def needs_by_steps(curve: CurveRuns, target: float) -> dict[int, Estimate]:
    """N* under each cap on steps for which a run has an accuracy."""
    found = {}
    for cap in sorted({cap for run in curve.runs for cap in run.earlier}):
        runs = [capped for run in curve.runs if (capped := _capped(run, cap))]
        found[cap] = posterior_after(runs, target).estimate()
    return found


def _capped(run: FinishedRun, cap: int) -> FinishedRun | None:
    """None if the run went on past the cap, but has no accuracy for it."""
    if cap > max(run.earlier, default=0):
        return run
    if cap not in run.earlier:
        return None
    stopped = run.stopped if run.earlier[cap] == run.accuracy else "limit"
    return replace(run, accuracy=run.earlier[cap], diverged=False, stopped=stopped)
