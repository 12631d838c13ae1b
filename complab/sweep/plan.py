"""A checked study, how it fits the hardware, and which runs it wants given the results so far.

Every choice reads a fixed prefix of a curve's runs and waits until that prefix is complete. So the
runs depend neither on the number of workers nor on which finish first, and a rerun replays them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from complab.columns import AXIS_PREFIX, COMPOSED, FIRST_STAGE, STOPPED, SWEEP_TARGET, TUNED
from complab.config.arms import Curve
from complab.config.document import Document
from complab.config.run import RunSpec
from complab.config.runtime import Runtime, Tracking
from complab.config.study import Study, expand
from complab.data.run_data import curriculum_digest, scoring_digest
from complab.stats.curves import CurveRuns, FinishedRun, finished_run
from complab.stats.search import Stop, likely_runs, needed_budget, next_budget
from complab.stats.verdicts import is_settled
from complab.storage.runs import Result
from complab.sweep.checks import LargestRun, ceiling, check_study
from complab.sweep.cost import Cost, estimate
from complab.sweep.description import describe_curve
from complab.sweep.executors.allocation import Allocation, allocate, allocate_cluster, hardware_for
from complab.sweep.executors.resources import Resources
from complab.sweep.fingerprints import own_classes_digest
from complab.sweep.folder import NOT_RUN, ListedCell, ListedTrial, Manifest
from complab.sweep.tuning import TRIAL_SEED, Tuning


@dataclass(frozen=True)
class Plan:
    study: Study
    largest: dict[Curve, LargestRun]
    allocation: Allocation

    @property
    def accounts(self) -> list[str]:
        """What became of the rows of the study's data files and named test sets."""
        return list(dict.fromkeys(line for checked in self.largest.values() for line in checked.accounts))

    @property
    def tracking(self) -> Tracking | None:
        flags = self.allocation.resources
        if flags.wandb == "off":
            return None
        return Tracking(
            mode=flags.wandb,
            project=flags.wandb_project,
            entity=flags.wandb_entity,
            experiment=self.study.name,
        )

    def cost(self, curve: Curve, spec: RunSpec) -> Cost:
        """The cost of a curve's run or of its first stage. A budget changes only the memory for data."""
        if _is_stage(curve, spec):
            return estimate(spec)
        largest = self.largest[curve]
        if not curve.candidates:
            return largest.cost
        return estimate(largest.spec.changed(model=spec.model, train=spec.train))

    def runtime(self, curve: Curve, spec: RunSpec) -> Runtime:
        runtime = self.allocation.runtime(spec, self.cost(curve, spec))
        if not (tracking := self.tracking):
            return runtime
        role = "tuning trial" if spec.seed >= TRIAL_SEED else curve.role
        role = "first stage" if _is_stage(curve, spec) else role
        cell = {"family": curve.family, "task": spec.sources[0].task, "role": role, "arm": curve.arm}
        cell |= {AXIS_PREFIX + name: value for name, value in curve.axes.items()}
        return runtime.model_copy(update={"tracking": tracking.model_copy(update={"cell": cell})})


def _is_stage(curve: Curve, spec: RunSpec) -> bool:
    return spec.sources[0].task != curve.task or bool(curve.template.start_from and not spec.start_from)


def make_plan(document: Document, resources: Resources) -> Plan:
    study = expand(document)
    largest = check_study(study)
    stages = [
        LargestRun(c.spec.start_from, estimate(c.spec.start_from))
        for c in largest.values()
        if c.spec.start_from
    ]
    if resources.executor == "slurm":
        return Plan(study, largest, allocate_cluster([*largest.values(), *stages], resources, study.source))
    at_once = sum(
        max(len(c.candidates), c.search.parallel if c.search else len(c.budgets) * len(c.seeds))
        for c in study.curves
    )
    hardware = hardware_for(largest, resources)
    return Plan(
        study, largest, allocate([*largest.values(), *stages], at_once, resources, hardware, study.source)
    )


Results = Mapping[str, Result | None]
"""The results of the runs that have ended, by id. None for a run that failed."""


@dataclass(frozen=True)
class PlannedRun:
    """A run that a curve wants: a row of the table to be, a tuning trial, or the first stage of either.

    Equal runs in several arms are planned once for each, and trained once.
    """

    curve: Curve
    spec: RunSpec
    is_stage: bool = False
    trial_of: str | None = None
    """The settings that a tuning trial tries, as JSON."""

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def first_stage(self) -> "PlannedRun | None":
        return PlannedRun(self.curve, self.spec.start_from, is_stage=True) if self.spec.start_from else None

    @property
    def kind(self) -> tuple[Curve, bool]:
        """A key for the runs that differ only in budget and seed, and are expected to be equally long."""
        return self.curve, self.is_stage

    @property
    def label(self) -> str:
        what = "first stage" if self.is_stage else f"budget {self.spec.budget:,}"
        if self.trial_of:
            return f"{self.curve.label}, {what}, trial of {self.trial_of}"
        return f"{self.curve.label}, {what}, seed {self.spec.seed}"


class _Shared(NamedTuple):
    """What all rows of a curve have in common."""

    recipe: str
    scoring_digest: str
    columns: dict[str, int | str]


class _NotYetError(Exception):
    """A choice needs a run that has not ended."""


class Planner:
    def __init__(self, study: Study, resolve: Callable[[RunSpec], RunSpec] = lambda spec: spec) -> None:
        """`resolve` gives each run the id that it has in the sweep's folder."""
        self.study, self._resolve = study, resolve
        self.placed: dict[Curve, list[RunSpec]] = {curve: [] for curve in study.curves}
        self.tuning = {curve: Tuning(curve, study.target) for curve in study.curves}
        self.open = list(study.curves)
        """The curves that may want more runs."""
        self.endings: dict[Curve, str] = {}
        """Why a search ended, or why a curve has no runs."""
        self.blocked: list[Curve] = []
        self._shared: dict[Curve, _Shared] = {}

    @property
    def cells(self) -> list[PlannedRun]:
        return [PlannedRun(curve, spec) for curve, specs in self.placed.items() for spec in specs]

    def advance(self, results: Results) -> list[PlannedRun]:
        """The runs that can be placed now: trials, and then a seed of every curve before the next seed."""
        new: list[PlannedRun] = []
        while True:
            before = len(new), len(self.open)
            for curve in list(self.open):
                known, trials = len(self.placed[curve]), self.tuning[curve].trials
                tried = len(trials)
                try:
                    self._extend(curve, results)
                    self.open.remove(curve)
                except _NotYetError:
                    pass
                new += [PlannedRun(curve, spec, trial_of=own.label) for own, spec in trials[tried:]]
                new += [PlannedRun(curve, spec) for spec in self.placed[curve][known:]]
            if before == (len(new), len(self.open)):
                return sorted(new, key=lambda cell: (not cell.trial_of, cell.spec.seed))

    def runs_to_come(self, curve: Curve) -> int:
        """A guess, for the progress display, at the runs that an open curve has yet to place."""
        trials = self.tuning[curve].trials_to_come
        if not curve.search:
            return trials + len(curve.budgets) * len(curve.seeds)
        placed, search = len(self.placed[curve]), curve.search
        return trials + (search.max_runs + max(placed, min(search.min_runs, search.max_runs))) // 2 - placed

    def guesses(self) -> Iterator[PlannedRun]:
        """Runs that the open searches may place later: the likeliest of each search, then the next."""
        for runs in zip_longest(*map(self._guesses, self.open)):
            yield from filter(None, runs)

    def manifest(self, accounts: list[str]) -> Manifest:
        """The sweep's manifest, which lists the runs that have been placed so far."""
        study, runs = self.study, self.cells
        shared = {curve: self._shared_by(curve) for curve, placed in self.placed.items() if placed}
        trials = []
        for curve, tuning in self.tuning.items():
            trials += [
                ListedTrial(
                    **{name: getattr(curve, name) for name in ("task", "arm", "axes")},
                    budget=spec.budget,
                    seed=spec.seed,
                    run_id=spec.id,
                    settings=candidate.label,
                    chosen=candidate is tuning.winner,
                )
                for candidate, spec in tuning.trials
            ]
        cells = [
            ListedCell(
                **{name: getattr(run.curve, name) for name in ("family", "task", "role", "arm", "axes")},
                budget=run.spec.budget,
                seed=run.spec.seed,
                run_id=run.id,
                recipe=shared[run.curve].recipe,
                samples_digest=f"d{run.spec.samples_digest}{shared[run.curve].scoring_digest}",
                columns=shared[run.curve].columns,
            )
            for run in runs
        ]
        specs = [*(run.spec for run in runs), *(spec for t in self.tuning.values() for _, spec in t.trials)]
        stages = {spec.start_from.id for spec in specs if spec.start_from}
        return Manifest(
            name=study.name,
            config=study.config,
            target=study.target,
            constant=study.constant,
            cells=cells,
            trials=trials,
            stages=sorted(stages - {spec.id for spec in specs}),
            open_curves=[curve.label for curve in self.open],
            endings={curve.label: ending for curve, ending in self.endings.items()},
            tests={own.recipe: curve.template.tests for curve, own in shared.items() if curve.template.tests},
            accounts=accounts,
        )

    def _shared_by(self, curve: Curve) -> _Shared:
        """What a curve's rows share. It is fixed once the curve has a row, since tuning is over by then."""
        if curve not in self._shared:
            tuned, tuning = self._tuned(curve), self.tuning[curve]
            spec, columns = tuned.template, describe_curve(tuned, self.study.compare_to)
            self._shared[curve] = _Shared(
                recipe=f"r{spec.id}{own_classes_digest(spec)}",
                scoring_digest=scoring_digest(spec.tasks()[0]) + curriculum_digest(spec),
                columns=columns | ({TUNED: tuning.winner.label} if tuning.winner else {}),
            )
        return self._shared[curve]

    def _guesses(self, curve: Curve) -> Iterator[PlannedRun]:
        placed, search = [spec.budget for spec in self.placed[curve]], curve.search
        # The other kinds of run depend on more than their budget and seed.
        if not (search and placed) or curve.needs or curve.template.start_from:
            return
        if len(placed) < search.max_runs:
            high = min(search.high, ceiling(curve))
            for budget, earlier in likely_runs(placed, search.low, high, search.precision):
                seed = min(curve.seeds) + earlier
                yield PlannedRun(curve, self._resolve(self._tuned(curve).spec(budget, seed, seed, {})))

    def _tuned(self, curve: Curve) -> Curve:
        return curve.tuned(self.tuning[curve].winner)

    def _tune(self, curve: Curve, results: Results) -> None:
        """Place trials until the curve has a winner, or one has failed."""
        tuning, needs = self.tuning[curve], [self.tuning[need] for need in curve.needs]
        if any(need.curve.candidates and not (need.winner or need.failed) for need in needs):
            raise _NotYetError
        # A sub-task's N* is measured on test data, so trials take `needed` from its own trials.
        tuning.advance(results, {need.curve.task: need.enough for need in needs}, self._resolve)
        if not (tuning.winner or tuning.failed):
            raise _NotYetError

    def _extend(self, curve: Curve, results: Results) -> None:
        """Place runs until the curve wants no more."""
        if curve.candidates:
            self._tune(curve, results)
        if self.tuning[curve].failed:
            self.endings[curve] = f"{NOT_RUN}: a tuning trial failed"
            return
        needed, tuned = {}, self._tuned(curve)
        for need in curve.needs:
            if (budget := needed_budget(self._finished(need, None, results), self.study.target)) is None:
                self.endings[curve] = f"{NOT_RUN}: `needed` has no value, since {need.task} was never learned"
                self.blocked.append(curve)
                return
            needed[need.task] = budget
        placed, search = self.placed[curve], curve.search
        if not search:
            placed += [
                self._resolve(tuned.spec(budget, seed, seed, needed))
                for seed in curve.seeds
                for budget in curve.budgets
            ]
            return
        while True:
            known = max(0, len(placed) - search.parallel + 1)
            if search.stop == "verdict" and self._settled(curve, known, results):
                self.endings[curve] = "the verdict is conclusive"
                return
            choice = next_budget(
                self._finished(curve, known, results),
                [spec.budget for spec in placed[known:]],
                search.low,
                search.high,
                ceiling=ceiling(curve),
                target=self.study.target,
                precision=search.precision,
                min_runs=search.min_runs,
                max_runs=search.max_runs,
                crashed=[spec.budget for spec in placed[:known] if results[spec.id] is None],
            )
            if isinstance(choice, Stop):
                self.endings[curve] = str(choice)
                return
            seed = min(curve.seeds) + sum(spec.budget == choice for spec in placed)
            stage_seed = curve.seeds[len(placed) % len(curve.seeds)]
            placed.append(self._resolve(tuned.spec(choice, seed, stage_seed, needed)))

    def _finished(self, curve: Curve, count: int | None, results: Results) -> list[FinishedRun]:
        """The first `count` runs, or all if the curve ends sooner. A fixed grid counts only as a whole."""
        specs = self.placed[curve][: count if curve.search else None]
        short = count is None or len(specs) < count or not curve.search
        if (short and curve in self.open) or any(spec.id not in results for spec in specs):
            raise _NotYetError
        return [self._as_analysed(curve, spec, result) for spec in specs if (result := results[spec.id])]

    def _as_analysed(self, curve: Curve, spec: RunSpec, result: Result) -> FinishedRun:
        row = {
            "budget": spec.budget,
            "seed": spec.seed,
            "accuracy": result.accuracy,
            STOPPED: result.stopped,
            SWEEP_TARGET: self.study.target,
            FIRST_STAGE: spec.start_from and spec.start_from.id,
            **result.columns,
            **self._shared_by(curve).columns,
        }
        return finished_run({name: cell for name, cell in row.items() if cell is not None})

    def _settled(self, curve: Curve, count: int, results: Results) -> bool:
        assert curve.search is not None
        # An arm with `needed` budgets waits for its sub-tasks, so they cannot wait for it.
        judged = (
            [curve] if curve.subtasks else [c for c in self.placed if curve in c.subtasks and not c.needs]
        )
        if not judged or count < curve.search.min_runs:
            return False

        def so_far(curve: Curve) -> CurveRuns:
            runs = tuple(self._finished(curve, count, results))
            return CurveRuns(curve.family, curve.task, curve.role, curve.arm, {}, runs)

        return all(
            is_settled(
                so_far(composed),
                [so_far(subtask) for subtask in composed.subtasks],
                [other.task for other in self.placed if other.role != COMPOSED],
                self.study.target,
                self.study.constant,
            )
            for composed in judged
        )
