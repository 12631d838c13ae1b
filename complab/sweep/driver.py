"""The sweep's loop: ask the planner, skip what is finished, hand the rest to an executor."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, zip_longest
from statistics import fmean

from complab.config.arms import Curve
from complab.config.run import RunSpec
from complab.config.runtime import Runtime
from complab.data.digests import scoring_digest
from complab.errors import DamagedError
from complab.storage.runs import Failure, Result, RunFolder
from complab.storage.tensors import load_arrays
from complab.sweep.executors.base import Ended, Executor
from complab.sweep.folder import ListedCell, Manifest, SweepFolder
from complab.sweep.life_cycle import blocked, diagnose
from complab.sweep.planning.plan import Plan
from complab.sweep.planning.planner import Planner
from complab.sweep.planning.reuse import Reuse
from complab.sweep.progress import Display
from complab.training.schedule import StoppingRule


class Lengths:
    """Expects a run to last as long as the finished runs that got as far as it has.

    Those of its own kind count first, and then any that climb the same rungs.
    """

    def __init__(self) -> None:
        self._finished: dict[object, list[int]] = defaultdict(list)

    def add(self, kind: object, spec: RunSpec, steps: int) -> None:
        for key in (kind, tuple(spec.train.cycle_ends)):
            self._finished[key].append(steps)

    def expected(self, kind: object, spec: RunSpec, step: int = 0) -> float:
        for key in (kind, tuple(spec.train.cycle_ends)):
            if longer := [steps for steps in self._finished[key] if steps > step]:
                return min(fmean(longer), spec.train.limit)
        # With no run to go by, it will pass one more rung. A fixed limit is its only one.
        return min(spec.train.limit, 2 * min((r for r in spec.train.cycle_ends if r > step), default=step))


_POLL_SECONDS = 0.5


class CancelledError(Exception):
    """`complab cancel` stopped the sweep."""


@dataclass
class _Job:
    spec: RunSpec
    folder: RunFolder
    runtime: Runtime
    label: str
    kind: tuple[Curve, bool]
    """Its curve, and whether it is a first stage. Runs of a kind are expected to be equally long."""
    step_flops: float
    only_scores: bool = False
    """Whether the run has finished, and lacks only named test sets."""


class Driver:
    def __init__(self, plan: Plan, folder: SweepFolder, executor: Executor, display: Display) -> None:
        self.plan, self.folder, self.executor, self.display = plan, folder, executor, display
        self._reuse = Reuse(plan.study, folder, record=True)
        self.planner = Planner(plan.study, self._reuse.resolve)
        self._earlier: str | None = None
        self.failures: dict[str, Failure] = {}
        self._results: dict[str, Result | None] = {}
        self._unfinished: dict[str, _Job] = {}
        self._ready: deque[_Job] = deque()
        self._running: dict[str, _Job] = {}
        self._after: dict[str, list[_Job]] = defaultdict(list)
        """The jobs that wait for each first stage."""
        self._lengths = Lengths()
        self._sound: set[str] = set()
        """First stages whose weights have been checked."""
        self._spare: dict[str, _Job] = {}
        """Runs in flight that fill a stack, in case a search asks for them."""
        self._guessed: set[str] = set()

    def run(self) -> int:
        """Returns how many runs are still in flight, which is none unless it was told to detach."""
        self._plan_ahead(first=True)
        detach, changed = self.plan.allocation.resources.detach, True
        while self._unfinished:
            if self.folder.stop_request.exists():
                raise CancelledError(f"{self.folder.path}: the sweep was stopped by `complab cancel`")
            while self._ready and self.executor.room():
                self._start(self._ready.popleft())
            if changed:
                self._fill_stacks()
            if detach or not self.planner.open:
                self.executor.hand_over()
            if detach and self._running:
                break
            endings = self.executor.wait(_POLL_SECONDS) if self._running else []
            for ended in endings:
                self._collect(ended)
            if (changed := bool(endings) or not self._running) and self.planner.open:
                self._plan_ahead()
            self._show()
        return len(self._running)

    def _plan_ahead(self, first: bool = False) -> None:
        changed, was_open = first, len(self.planner.open)
        # Runs found finished let a search place its next ones at once.
        while cells := self.planner.advance(self._results):
            changed = True
            for cell in cells:
                self._want(cell.curve, cell.spec)
        if first:
            last = self.folder.last_manifest()
            if summary := self._reuse.summary(self._results.keys(), last):
                self.display.note(summary)
            self._earlier = self.folder.keep_earlier(last, self._manifest().run_ids)
        if changed or len(self.planner.open) < was_open:
            self.folder.write_manifest(self._manifest())

    def _want(self, curve: Curve, spec: RunSpec, as_stage: bool = False) -> None:
        folder = self.folder.run(spec.id)
        if job := self._spare.pop(spec.id, None):
            self._unfinished[spec.id] = self._running[spec.id] = job
        if spec.id in self._unfinished and not as_stage:
            self._unfinished[spec.id].spec = spec  # as a first stage it had no test sets
        if spec.id in self._unfinished or spec.id in self.failures:
            return
        result = self._stored(spec, folder, as_stage)
        if result and spec.id not in self._results:
            self._results[spec.id] = result
            self._lengths.add((curve, as_stage), spec, _steps_of(result, spec))
            if spec.id in self._guessed:
                self.display.ended(self._job(curve, spec, as_stage).label, result, 0)
            else:
                self.display.reused()
        if result and not folder.unscored(spec, result):
            return
        job = self._job(curve, spec, as_stage)
        self._unfinished[spec.id] = job
        if result:
            one_process = job.runtime.model_copy(update={"processes": 1, "nodes": 1})
            job.runtime, job.step_flops, job.only_scores = one_process, 0, True
            self._ready.append(job)
            return
        if spec.start_from:
            self._want(curve, spec.start_from, as_stage=True)
        if spec.start_from and spec.start_from.id in self._unfinished and not self.executor.queues:
            self._after[spec.start_from.id].append(job)
        else:
            self._ready.append(job)

    def _job(self, curve: Curve, spec: RunSpec, as_stage: bool = False) -> _Job:
        what = "first stage" if as_stage else f"budget {spec.budget:,}"
        label, folder = f"{curve.label}, {what}, seed {spec.seed}", self.folder.run(spec.id)
        step_flops = self.plan.cost(curve, spec).flops / spec.train.limit
        return _Job(spec, folder, self.plan.runtime(curve, spec), label, (curve, as_stage), step_flops)

    def _fill_stacks(self) -> None:
        """A search has only a few runs in flight, so a stack takes along those that it may want next."""
        room = 0 if self._ready else self.executor.spare_room()
        for job in islice(self._spare_jobs(), room):
            self._guessed.add(job.spec.id)
            with contextlib.suppress(OSError):  # it is reported if the run is ever wanted
                job.folder.prepare(job.spec)
                self._spare[job.spec.id] = job
                self.executor.submit(job.folder, job.runtime)

    def _spare_jobs(self) -> Iterator[_Job]:
        """One from each open search in turn."""
        guesses = {curve: self.planner.guesses(curve) for curve in self.planner.open}
        for specs in zip_longest(*guesses.values()):
            for curve, spec in zip(guesses, specs, strict=True):
                if spec and spec.id not in self._guessed and spec.id not in self._unfinished:
                    job = self._job(curve, spec)
                    if (
                        job.runtime.stack > 1
                        and not job.folder.result.exists()
                        and spec.id not in self.failures
                    ):
                        yield job

    def _stored(self, spec: RunSpec, folder: RunFolder, as_stage: bool) -> Result | None:
        try:
            result = folder.read_result()
            with_weights = as_stage or (
                result and spec.learning.has_network and folder.unscored(spec, result)
            )
            if result and with_weights and result.stopped != "diverged" and result.run_id not in self._sound:
                load_arrays(folder.weights)
                self._sound.add(result.run_id)
        except DamagedError as error:
            self.display.note(f"{error}, so that run is trained again.")
            folder.result.replace(folder.result.with_suffix(".damaged"))
            return None
        if result and folder.progress.exists():  # it was killed just after its result was written
            folder.finish(result)
        return result

    def _start(self, job: _Job) -> None:
        stage = None if job.only_scores else job.spec.start_from
        after = stage.id if stage and stage.id in self._unfinished else None
        if not self.executor.holds(job.spec.id):
            if earlier := job.folder.read_failure():
                self.display.note(f"{job.label}: trying again; last time {earlier}")
            try:
                job.folder.prepare(job.spec)
            except OSError as error:
                self._settle(job, None, diagnose(error))
                return
            if stage and not after and (failure := blocked(job.spec, job.folder)):
                self._settle(job, None, failure)
                return
        self._running[job.spec.id] = job
        self.executor.submit(job.folder, job.runtime, after)

    def _collect(self, ended: Ended) -> None:
        if self._spare.pop(ended.run_id, None):
            return
        job = self._running.pop(ended.run_id)
        result = None
        with contextlib.suppress(DamagedError):
            result = job.folder.read_result()
        for notice in job.folder.read_notices():
            self.display.note(f"{job.label}: {notice}", "yellow")
        failure = ended.failure or job.folder.read_failure()
        if result and job.folder.unscored(job.spec, result) and job.folder.is_complete():
            self._ready.append(job)  # it was started before it had these test sets
            return
        self._settle(job, result, failure or Failure(kind="crashed", message="it left no result"))

    def _settle(self, job: _Job, result: Result | None, failure: Failure) -> None:
        run_id = job.spec.id
        del self._unfinished[run_id]
        if not job.only_scores:
            self._results[run_id] = result
        if result and job.folder.unscored(job.spec, result):
            message = f"it is trained, but not scored on its named test sets: {failure.message}"
            failure, result = failure.model_copy(update={"message": message}), None
        if not result:
            self.failures[run_id] = failure
            with contextlib.suppress(OSError):  # the disk may be full; the display still says it
                job.folder.write_failure(failure)
        self._ready.extendleft(self._after.pop(run_id, []))
        if result and job.only_scores:
            self.display.note(f"{job.label}: scored on {', '.join(test.name for test in job.spec.tests)}")
        else:
            steps = _steps_of(result, job.spec) if result else job.folder.read_progress()
            if result:
                self._lengths.add(job.kind, job.spec, steps)
            self.display.ended(job.label, result or failure, steps * job.step_flops)

    def _show(self) -> None:
        active = self._running.keys() & self.executor.active()
        steps = {run_id: self._running[run_id].folder.read_progress() for run_id in active}
        running, work_left, unstarted = [], 0.0, dict[tuple[Curve, bool], float]()
        for run_id, job in self._unfinished.items():
            if run_id in steps:
                expected = self._lengths.expected(job.kind, job.spec, steps[run_id])
                running.append((job.label, steps[run_id] / expected, expected * job.step_flops))
            elif (expected := unstarted.get(job.kind, 0)) == 0:
                expected = unstarted[job.kind] = self._lengths.expected(job.kind, job.spec)
            work_left += expected * job.step_flops
        runs_left = sum(not job.only_scores for job in self._unfinished.values())
        for curve in self.planner.open:
            runs, largest = self.planner.runs_to_come(curve), self.plan.largest[curve]
            runs_left += runs
            share = self._lengths.expected((curve, False), largest.spec) / largest.spec.train.limit
            work_left += runs * share * largest.cost.flops
        self.display.update(running, runs_left, work_left)

    def _manifest(self) -> Manifest:
        study, cells = self.plan.study, self.planner.cells
        scoring = {curve: scoring_digest(curve.template.tasks()[0]) for curve in study.curves}
        listed = [
            ListedCell(
                **{name: getattr(cell.curve, name) for name in ("family", "task", "role", "arm", "axes")},
                budget=cell.spec.budget,
                seed=cell.spec.seed,
                run_id=cell.spec.id,
                recipe=f"r{cell.curve.template.id}",
                samples_digest=f"d{cell.spec.samples_digest}{scoring[cell.curve]}",
            )
            for cell in cells
        ]
        stages = {cell.spec.start_from.id for cell in cells if cell.spec.start_from}
        return Manifest(
            name=study.name,
            config=study.config,
            target=study.target,
            constant=study.constant,
            cells=listed,
            stages=sorted(stages - {cell.run_id for cell in listed}),
            open_curves=[curve.label for curve in self.planner.open],
            endings={curve.label: ending for curve, ending in self.planner.endings.items()},
            stopping_rule=StoppingRule.VERSION,
            earlier=self._earlier,
            tests={f"r{c.template.id}": c.template.tests for c in study.curves if c.template.tests},
        )


def _steps_of(result: Result, spec: RunSpec) -> int:
    """The climber takes none, and counts as a whole run."""
    return int(result.columns.get("steps") or spec.train.limit)
