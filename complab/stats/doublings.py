"""How N* moves as runs that choose their own length are allowed twice the steps."""

from dataclasses import replace

from complab.stats.curves import CurveRuns, FinishedRun, posterior_after
from complab.stats.estimates import Estimate
from complab.tables.columns import MAX_STEPS


def needs_by_steps(curve: CurveRuns, target: float) -> dict[int, Estimate]:
    """N* under each cap on steps up to that of the longest run."""
    found, caps = {}, {cap for run in curve.runs for cap in run.earlier}
    # A run has no column for the rung at which it ended, which would leave out the last doubling.
    last = {
        int(min(2 * max(run.earlier), run.measures[MAX_STEPS]))
        for run in curve.runs
        if run.earlier and MAX_STEPS in run.measures
    }
    for cap in sorted(caps | last):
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
