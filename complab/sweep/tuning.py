"""Choosing a curve's settings from trials. Of their results, only the validation accuracy is read."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from complab.columns import VALIDATION_ACCURACY
from complab.config.arms import Curve
from complab.config.run import RunSpec
from complab.config.tuning import ROUNDS, Candidate
from complab.storage.runs import Result
from complab.sweep.checks import ceiling

TRIAL_SEED = 3_000_000_000
"""The seed of the first round. An experiment's own seeds are below 2**31, so none is ever a trial's."""
_LEAP = 4
"""If all other rounds point beyond one end of a search's range, the last goes this factor beyond it."""


def validation_accuracy(result: Result) -> float:
    """A diverged run has none, and scores 0."""
    return float(result.columns.get(VALIDATION_ACCURACY) or 0)


def budget_range(curve: Curve) -> tuple[int, int]:
    return (curve.search.low, curve.search.high) if curve.search else (min(curve.budgets), max(curve.budgets))


@dataclass
class Tuning:
    """One curve's trials. In each round, every candidate trains on the same budget and seed."""

    curve: Curve
    target: float
    trials: list[tuple[Candidate, RunSpec]] = field(default_factory=list)
    rounds: list[tuple[int, list[float]]] = field(default_factory=list)
    """The budget of each finished round, and each candidate's validation accuracy."""
    winner: Candidate | None = None
    failed: bool = False
    """Whether a trial left no result. A choice without it would be unfair, and would change on a retry."""

    @property
    def trials_to_come(self) -> int:
        return 0 if self.failed else ROUNDS * len(self.curve.candidates) - len(self.trials)

    @property
    def enough(self) -> int:
        """The smallest budget at which a trial passed, or else the top of the curve's range."""
        passed = (budget for budget, scores in self.rounds if max(scores) >= self.target)
        return min(passed, default=budget_range(self.curve)[1])

    def advance(
        self,
        results: Mapping[str, Result | None],
        needed: dict[str, int],
        resolve: Callable[[RunSpec], RunSpec],
    ) -> None:
        """Take in the rounds that have ended, and then place the next or choose the winner."""
        candidates = self.curve.candidates
        while len(self.rounds) < ROUNDS:
            if not (specs := [spec for _, spec in self.trials[len(self.rounds) * len(candidates) :]]):
                budget, seed = self._next_budget(), TRIAL_SEED + len(self.rounds)
                untuned = self.curve.spec(budget, seed, seed, needed).changed(tests=())
                specs = [resolve(candidate.applied_to(untuned)) for candidate in candidates]
                self.trials += zip(candidates, specs, strict=True)
                return
            if any(spec.id not in results for spec in specs):
                return
            scores = [validation_accuracy(result) for spec in specs if (result := results[spec.id])]
            if len(scores) < len(specs):
                self.failed = True
                return
            self.rounds.append((specs[0].budget, scores))
        self.winner = candidates[max(range(len(candidates)), key=self._merit)]

    def _merit(self, candidate: int) -> tuple[int, float]:
        """Passes, and then accuracy up to the target, above which it shows only where a run stopped."""
        scores = [scores[candidate] for _, scores in self.rounds]
        return sum(score >= self.target for score in scores), math.fsum(min(s, self.target) for s in scores)

    def _next_budget(self) -> int:
        """Bisect, in log budget, for the smallest budget at which any candidate passes."""
        low, high = budget_range(self.curve)
        passed = [budget for budget, scores in self.rounds if max(scores) >= self.target]
        missed = [budget for budget, scores in self.rounds if max(scores) < self.target]
        if (passed and missed) or len(self.rounds) < ROUNDS - 1:
            budget = float(f"{math.sqrt(max(missed, default=low) * min(passed, default=high)):.2g}")
        else:
            budget = low / _LEAP if passed else high * _LEAP
        return min(max(round(budget), 1 if self.curve.search else low), ceiling(self.curve))
