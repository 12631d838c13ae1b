"""How many steps a sweep's unfinished runs will take, for the progress display."""

from collections import defaultdict
from statistics import fmean

from complab.config.run import RunSpec


class Lengths:
    """Expects a run to last as long as the finished runs that got as far as it has.

    Those of its own kind count first, and then any that climb the same rungs.
    """

    def __init__(self) -> None:
        self._finished: dict[object, list[int]] = defaultdict(list)

    def add(self, kind: object, spec: RunSpec, steps: int) -> None:
        for key in (kind, tuple(spec.train.rungs)):
            self._finished[key].append(steps)

    def expected(self, kind: object, spec: RunSpec, step: int = 0) -> float:
        for key in (kind, tuple(spec.train.rungs)):
            if longer := [steps for steps in self._finished[key] if steps > step]:
                return min(fmean(longer), spec.train.limit)
        # With no run to go by, it will pass one more rung. A fixed limit is its only one.
        return min(spec.train.limit, 2 * min((r for r in spec.train.rungs if r > step), default=step))
