"""Which runs a study wants, given the results so far.

Every choice reads a fixed prefix of a curve's runs and waits until that prefix is complete. So the
runs depend neither on the number of workers nor on which finish first, and a rerun replays them.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from complab.config.curves import Curve
from complab.config.run import RunSpec
from complab.config.study import Study
from complab.stats.needed import needed_budget
from complab.stats.search import Outcome, Stop, next_budget, verdict_is_settled
from complab.sweep.folder import NOT_RUN
from complab.sweep.planning.checks import ceiling

Accuracies = Mapping[str, float | None]
"""By run id, for the runs that have ended. None for one that failed."""


@dataclass(frozen=True)
class Cell:
    """A row of the table to be. Equal runs in several arms are several cells."""

    curve: Curve
    spec: RunSpec


class _NotYetError(Exception):
    """A choice needs a run that has not ended."""


class Planner:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.placed: dict[Curve, list[RunSpec]] = {curve: [] for curve in study.curves}
        self.open = list(study.curves)
        """The curves that may want more runs."""
        self.endings: dict[Curve, str] = {}
        """Why a search ended, or why a curve has no runs."""
        self.blocked: list[Curve] = []

    @property
    def cells(self) -> list[Cell]:
        return [Cell(curve, spec) for curve, specs in self.placed.items() for spec in specs]

    def advance(self, accuracies: Accuracies) -> list[Cell]:
        """The cells that can be placed now, a seed of every curve before the next seed."""
        new: list[Cell] = []
        while True:
            before = len(new), len(self.open)
            for curve in list(self.open):
                known = len(self.placed[curve])
                try:
                    self._extend(curve, accuracies)
                    self.open.remove(curve)
                except _NotYetError:
                    pass
                new += [Cell(curve, spec) for spec in self.placed[curve][known:]]
            if before == (len(new), len(self.open)):
                return sorted(new, key=lambda cell: cell.spec.seed)

    def runs_to_come(self, curve: Curve) -> int:
        """A guess, for the progress display, at the runs that an open curve has yet to place."""
        if not curve.search:
            return len(curve.budgets) * len(curve.seeds)
        placed, search = len(self.placed[curve]), curve.search
        return (search.max_runs + max(placed, min(search.min_runs, search.max_runs))) // 2 - placed

    def _extend(self, curve: Curve, accuracies: Accuracies) -> None:
        """Place runs until the curve wants no more."""
        needed = {}
        for need in curve.needs:
            if (budget := needed_budget(self._outcomes(need, None, accuracies), self.study.target)) is None:
                self.endings[curve] = f"{NOT_RUN}: `needed` has no value, since {need.task} was never learned"
                self.blocked.append(curve)
                return
            needed[need.task] = budget
        placed, search = self.placed[curve], curve.search
        if not search:
            placed += [
                curve.spec(budget, seed, seed, needed) for seed in curve.seeds for budget in curve.budgets
            ]
            return
        while True:
            known = max(0, len(placed) - search.parallel + 1)
            if search.stop == "verdict" and self._settled(curve, known, accuracies):
                self.endings[curve] = "the verdict is conclusive"
                return
            choice = next_budget(
                self._outcomes(curve, known, accuracies),
                [spec.budget for spec in placed[known:]],
                search.low,
                search.high,
                ceiling=ceiling(curve),
                target=self.study.target,
                precision=search.precision,
                min_runs=search.min_runs,
                max_runs=search.max_runs,
            )
            if isinstance(choice, Stop):
                self.endings[curve] = str(choice)
                return
            seed = min(curve.seeds) + sum(spec.budget == choice for spec in placed)
            placed.append(curve.spec(choice, seed, curve.seeds[len(placed) % len(curve.seeds)], needed))

    def _outcomes(self, curve: Curve, count: int | None, accuracies: Accuracies) -> list[Outcome]:
        """The first `count` runs, or all if the curve ends sooner. A fixed grid counts only as a whole."""
        specs = self.placed[curve][: count if curve.search else None]
        short = count is None or len(specs) < count or not curve.search
        if (short and curve in self.open) or any(spec.id not in accuracies for spec in specs):
            raise _NotYetError
        return [(spec.budget, accuracies[spec.id]) for spec in specs]

    def _settled(self, curve: Curve, count: int, accuracies: Accuracies) -> bool:
        assert curve.search is not None
        # An arm with `needed` budgets waits for its sub-tasks, so they cannot wait for it.
        judged = (
            [curve] if curve.subtasks else [c for c in self.placed if curve in c.subtasks and not c.needs]
        )
        if not judged or count < curve.search.min_runs:
            return False
        return all(
            verdict_is_settled(
                self._outcomes(composed, count, accuracies),
                [self._outcomes(subtask, count, accuracies) for subtask in composed.subtasks],
                self.study.target,
                self.study.constant,
            )
            for composed in judged
        )
