"""Live progress on standard error: a line per run, bars on a terminal, and an estimate of the time left."""

import time
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from datetime import timedelta
from statistics import fmean

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from complab.config.run import RunSpec
from complab.config.settings import AUTO
from complab.storage.runs import Failure, Result
from complab.sweep.plan import Plan, PlannedRun
from complab.sweep.tuning import validation_accuracy

_BARS = 12
_QUIET_SECONDS = 120


class Lengths:
    """Expects a run to last as long as the finished runs that got as far as it has.

    Runs of its own kind count first, and then any with the same learning-rate cycles.
    """

    def __init__(self) -> None:
        self._finished: dict[Hashable, list[int]] = defaultdict(list)

    def add(self, kind: Hashable, spec: RunSpec, steps: int) -> None:
        for key in (kind, tuple(spec.train.cycle_ends)):
            self._finished[key].append(steps)

    def expected(self, kind: Hashable, spec: RunSpec, step: int = 0) -> float:
        for key in (kind, tuple(spec.train.cycle_ends)):
            if longer := [steps for steps in self._finished[key] if steps > step]:
                return min(fmean(longer), spec.train.limit)
        # With no run to go by, expect one more cycle after the present one.
        cycle_end = min((end for end in spec.train.cycle_ends if end > step), default=step)
        return min(spec.train.limit, 2 * cycle_end)


class Display:
    def __init__(self, console: Console, plan: Plan) -> None:
        self._console, self._plan = console, plan
        self._live = Live(console=console, transient=True, auto_refresh=False)
        self._lengths = Lengths()
        self._step_flops: dict[Hashable, float] = {}
        self._reused = self._ended = self._failed = self._runs_left = 0
        self._flops_done = 0.0
        self._first_progress: tuple[float, float] | None = None
        """The time at which any FLOPs were first seen done, and how many."""
        self._seconds_left: float | None = None
        self._printed = time.monotonic()
        if console.is_terminal:
            self._live.start()

    def close(self) -> None:
        self._live.stop()
        if self._reused:
            trained = self._ended - self._failed
            self.note(f"{self._reused:,} finished runs were reused, and {trained:,} trained.")

    def note(self, message: str, style: str = "") -> None:
        self._printed = time.monotonic()
        self._console.print(Text(message, style), soft_wrap=True)

    def found(self, run: PlannedRun, result: Result, reused: bool) -> None:
        """Count a run that was finished before it was wanted: by an earlier command, or speculatively."""
        if reused:
            self._reused += 1
            self._lengths.add(run.kind, run.spec, _steps_of(result, run.spec))
        else:
            self.ended(run, result, 0)

    def ended(self, run: PlannedRun, outcome: Result | Failure, last_step: int) -> None:
        """Count a run and print its line. `last_step` is how far it got, if it failed."""
        self._ended += 1
        self._runs_left = max(0, self._runs_left - 1)
        if isinstance(outcome, Failure):
            self._failed += 1
            self._flops_done += self._flops(run, last_step)
            self.note(f"[{self._summary()}] {run.label}: {outcome}", "red")
            return
        steps = _steps_of(outcome, run.spec)
        self._lengths.add(run.kind, run.spec, steps)
        self._flops_done += self._flops(run, steps)
        said = f"accuracy {outcome.accuracy:.3f}"
        if run.is_stage:
            said = ", ".join(f"{task} {share:.3f}" for task, share in outcome.accuracies(run.spec).items())
            said = f"accuracy on {said}"
        elif run.trial_of:
            said = f"validation accuracy {validation_accuracy(outcome):.3f}"
        if outcome.stopped == "diverged":
            said = "diverged"
        elif run.spec.train.steps == AUTO:
            said += f" ({outcome.stopped} at step {steps:,})"
        self.note(f"[{self._summary()}] {run.label}: {said}")

    def update(self, running: Sequence[tuple[PlannedRun, int]], waiting: Sequence[PlannedRun]) -> None:
        """Redraw, given each running run with its step, and the runs that have yet to start."""
        self._runs_left = len(running) + len(waiting)
        done, left, shares = self._flops_done, 0.0, []
        for run, step in running:
            expected = self._lengths.expected(run.kind, run.spec, step)
            done += self._flops(run, step)
            left += self._flops(run, expected - step)
            shares.append((run.label, step / expected))
        counts = Counter(run.kind for run in waiting)
        for kind, run in {run.kind: run for run in waiting}.items():
            left += counts[kind] * self._flops(run, self._lengths.expected(kind, run.spec))
        self._estimate(done, left)
        self._draw(shares)

    def _flops(self, run: PlannedRun, steps: float) -> float:
        if run.kind not in self._step_flops:
            self._step_flops[run.kind] = self._plan.cost(run.curve, run.spec).flops / run.spec.train.limit
        return steps * self._step_flops[run.kind]

    def _estimate(self, flops_done: float, flops_left: float) -> None:
        # The rate is taken from the first sign of progress, so start-up and resumed steps do not distort it.
        if not self._first_progress:
            self._first_progress = (time.monotonic(), flops_done) if flops_done else None
            return
        seconds, flops = time.monotonic() - self._first_progress[0], flops_done - self._first_progress[1]
        if flops > 0 and seconds > 3:
            self._seconds_left = flops_left * seconds / flops

    def _draw(self, shares: Sequence[tuple[str, float]]) -> None:
        if self._console.is_terminal:
            bars = Table.grid(padding=(0, 1))
            for label, share in shares[:_BARS]:
                bars.add_row(ProgressBar(1, share, width=16), Text(label, no_wrap=True, overflow="ellipsis"))
            total = Text(f"{self._summary()}, {len(shares)} running", "bold")
            self._live.update(Group(bars, total), refresh=True)
        elif shares and time.monotonic() - self._printed > _QUIET_SECONDS:
            furthest = max(share for _, share in shares)
            self.note(f"[{self._summary()}] {len(shares)} running, the first at {furthest:.0%}")

    def _summary(self) -> str:
        done = self._reused + self._ended
        parts = [f"{done}/{done + self._runs_left} runs"]
        if self._failed:
            parts.append(f"{self._failed} failed")
        if self._seconds_left is not None and self._runs_left:
            parts.append(f"about {timedelta(seconds=round(self._seconds_left))} left")
        return ", ".join(parts)


def _steps_of(result: Result, spec: RunSpec) -> int:
    """The steps that a finished run took. A search for a program takes none, and counts as a whole run."""
    return int(result.columns.get("steps") or spec.train.limit)
