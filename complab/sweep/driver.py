"""The sweep's loop: hand the runs that the planner wants to an executor, and collect what they leave.

It makes two passes. The first trains the runs that have no result. The second evaluates finished runs on the
named test sets that they lack, as they do after a change of `tests`.
"""

import contextlib
from collections import defaultdict, deque
from collections.abc import Callable
from itertools import islice

from complab.config.arms import Curve
from complab.errors import DamagedError
from complab.storage.runs import Failure, Result
from complab.sweep.executors.base import Ended, Executor
from complab.sweep.executors.worker import blocked, diagnose
from complab.sweep.folder import SweepFolder
from complab.sweep.plan import Plan, PlannedRun, Planner
from complab.sweep.progress import Display
from complab.sweep.reuse import Reuse

_POLL_SECONDS = 0.5

_OnEnd = Callable[[PlannedRun, Failure], None]
"""Takes a run that has left the executor, and the cause in case its folder lacks what it was sent for."""


class CancelledError(Exception):
    """`complab cancel` stopped the sweep."""


class Driver:
    def __init__(self, plan: Plan, sweep: SweepFolder, executor: Executor, display: Display) -> None:
        self._plan, self._sweep, self._executor, self._display = plan, sweep, executor, display
        self._reuse = Reuse(plan.study, sweep, record=True)
        self.planner = Planner(plan.study, self._reuse.resolve)
        self.failures: dict[str, Failure] = {}
        self._results: dict[str, Result | None] = {}
        self._unfinished: dict[str, PlannedRun] = {}
        self._ready: deque[PlannedRun] = deque()
        self._running: set[str] = set()
        self._after: dict[str, list[PlannedRun]] = defaultdict(list)
        """The runs that wait for each first stage."""
        self._speculative: dict[str, bool] = {}
        """The runs that were started in case a search asks for them, and whether each is still in flight."""
        self._guessed_for: dict[str, Curve] = {}
        """The curve of each speculative run, until its search closes and the run is withdrawn."""
        self._notices_shown: dict[str, tuple[PlannedRun, int]] = {}
        """Each run that has ended, and how many notices it had then."""
        self._earlier: str | None = None
        """The subfolder that keeps the experiment which this one replaced."""

    def run(self) -> int:
        """Carry out the sweep. Returns how many runs are still in flight, which takes `--detach`."""
        self._plan_ahead(first=True)
        self._drain(self._trained)
        for cell in self.planner.cells:
            result, folder = self._results.get(cell.id), self._sweep.run(cell.id)
            if result and cell.id not in self._unfinished and folder.unscored(cell.spec, result):
                self._unfinished[cell.id] = cell
                self._ready.append(cell)
        self._drain(self._evaluated)
        return len(self._running)

    def _drain(self, on_end: _OnEnd) -> None:
        """Keep the executor fed until no run is unfinished, or until all are queued under `--detach`."""
        executor, detach, changed = self._executor, self._plan.allocation.resources.detach, True
        while self._unfinished:
            if self._sweep.stop_request.exists():
                raise CancelledError(f"{self._sweep.path}: the sweep was stopped by `complab cancel`")
            while self._ready and executor.room():
                self._start(self._ready.popleft(), on_end)
            if changed and not self._ready:
                self._speculate()
            if detach or not self.planner.open:
                executor.hand_over()
            if detach and self._running:
                break
            endings = executor.wait(_POLL_SECONDS) if self._running else []
            for ended in endings:
                self._collect(ended, on_end)
            if (changed := bool(endings) or not self._running) and self.planner.open:
                self._plan_ahead()
            self._show()

    def _plan_ahead(self, first: bool = False) -> None:
        """Queue the runs that the planner can place now, and keep the sweep's manifest up to date."""
        changed, was_open = first, len(self.planner.open)
        # Runs found finished let a search place its next ones at once.
        while cells := self.planner.advance(self._results):
            changed = True
            for cell in cells:
                self._want(cell)
        for run_id, curve in list(self._guessed_for.items()):
            if curve not in self.planner.open and self._speculative.get(run_id):
                del self._guessed_for[run_id]
                self._executor.withdraw(run_id)
        if not changed and len(self.planner.open) == was_open:
            return
        manifest = self.planner.manifest(self._plan.accounts)
        if first:
            last = self._sweep.last_manifest()
            if summary := self._reuse.summary(self._results.keys(), last):
                self._display.note(summary)
            self._earlier = self._sweep.keep_earlier(last, manifest.run_ids)
        self._sweep.write_manifest(manifest.model_copy(update={"earlier": self._earlier}))

    def _want(self, run: PlannedRun) -> None:
        """Take a run's stored result, or else queue it behind its first stage."""
        if run.id in self._unfinished or run.id in self.failures:
            return
        if self._speculative.get(run.id):
            self._unfinished[run.id] = run
            self._running.add(run.id)
            if run.id in self._guessed_for:  # otherwise `_collect` starts it again, once it has been dropped
                del self._speculative[run.id]
                self._executor.confirm(run.id)
            return
        try:
            result = self._reuse.result_of(run.spec, run.is_stage)
        except DamagedError as error:
            self._display.note(f"{error}, so that run is trained again.")
            self._results.pop(run.id, None)
            result = None
        if result:
            if run.id not in self._results:
                self._results[run.id] = result
                self._display.found(run, result, reused=run.id not in self._speculative)
            return
        self._unfinished[run.id] = run
        if stage := run.first_stage:
            self._want(stage)
        if stage and stage.id in self._unfinished and not self._executor.queues:
            self._after[stage.id].append(run)
        else:
            self._ready.append(run)

    def _speculate(self) -> None:
        """Fill the ensembles with runs that a search may want next, since it has only a few in flight."""
        guesses = (
            run
            for run in self.planner.guesses()
            if not any(run.id in known for known in (self._speculative, self._unfinished, self.failures))
            and self._joins_ensembles(run)
            and not self._sweep.run(run.id).result.exists()
        )
        for run in islice(guesses, self._executor.speculative_room()):
            folder, self._speculative[run.id] = self._sweep.run(run.id), False
            with contextlib.suppress(OSError):  # it is reported if the run is ever wanted
                folder.prepare(run.spec)
                self._executor.speculate(folder, self._plan.runtime(run.curve, run.spec))
                self._speculative[run.id], self._guessed_for[run.id] = True, run.curve

    def _joins_ensembles(self, run: PlannedRun) -> bool:
        runtimes = self._plan.allocation.runtimes(run.spec, self._plan.cost(run.curve, run.spec))
        return any(runtime.stack > 1 for runtime in runtimes)

    def _start(self, run: PlannedRun, on_end: _OnEnd) -> None:
        folder, runtime = self._sweep.run(run.id), self._plan.runtime(run.curve, run.spec)
        stage = run.first_stage
        if run.id in self._results:  # evaluation needs one process, and no first stage
            runtime, stage = runtime.model_copy(update={"processes": 1, "nodes": 1}), None
        after = stage.id if stage and stage.id in self._unfinished else None
        if not self._executor.holds(run.id):
            if earlier := folder.read_failure():
                self._display.note(f"{run.label}: trying again; last time {earlier}")
            try:
                folder.prepare(run.spec)
                failure = blocked(run.spec, folder) if stage and not after else None
            except OSError as error:
                failure = diagnose(error)
            if failure:
                on_end(self._unfinished.pop(run.id), failure)
                return
        self._running.add(run.id)
        self._executor.submit(folder, runtime, after)

    def _collect(self, ended: Ended, on_end: _OnEnd) -> None:
        if self._speculative.get(ended.run_id):
            self._speculative[ended.run_id] = False
            if ended.run_id in self._running:  # another curve asked for it just after it was withdrawn
                self._running.remove(ended.run_id)
                self._ready.append(self._unfinished[ended.run_id])
            return
        self._running.remove(ended.run_id)
        run, folder = self._unfinished.pop(ended.run_id), self._sweep.run(ended.run_id)
        self._show_notices(run)
        cause = ended.failure or folder.read_failure()
        on_end(run, cause or Failure(kind="crashed", message="it left no result"))

    def show_late_notices(self) -> None:
        """Show what loggers reported after their runs had ended. Call it once the workers have exited."""
        for run, shown in self._notices_shown.values():
            self._show_notices(run, shown)

    def _show_notices(self, run: PlannedRun, skip: int = 0) -> None:
        notices = self._sweep.run(run.id).read_notices()
        for notice in notices[skip:]:
            self._display.note(f"{run.label}: {notice}", "yellow")
        self._notices_shown[run.id] = run, len(notices)

    def _trained(self, run: PlannedRun, cause: Failure) -> None:
        folder = self._sweep.run(run.id)
        result = self._results[run.id] = folder.sound_result()
        if not result:
            self._fail(run, cause)
        self._display.ended(run, result or cause, folder.read_progress())
        self._ready.extendleft(self._after.pop(run.id, []))

    def _evaluated(self, run: PlannedRun, cause: Failure) -> None:
        result = self._results[run.id]
        if result and self._sweep.run(run.id).unscored(run.spec, result):
            message = f"it is trained, but not scored on its named test sets: {cause.message}"
            self._fail(run, cause.model_copy(update={"message": message}))
            self._display.note(f"{run.label}: {self.failures[run.id]}", "red")
        else:
            self._display.note(f"{run.label}: scored on {', '.join(test.name for test in run.spec.tests)}")

    def _fail(self, run: PlannedRun, failure: Failure) -> None:
        self.failures[run.id] = failure
        with contextlib.suppress(OSError):  # the disk may be full; the display still says it
            self._sweep.run(run.id).write_failure(failure)

    def _show(self) -> None:
        active = set(self._executor.active())
        untrained = [run for run in self._unfinished.values() if run.id not in self._results]
        running = [(run, self._sweep.run(run.id).read_progress()) for run in untrained if run.id in active]
        waiting = [run for run in untrained if run.id not in active]
        for curve in self.planner.open:
            waiting += [PlannedRun(curve, self._plan.largest[curve].spec)] * self.planner.runs_to_come(curve)
        self._display.update(running, waiting)
