"""How many steps a sweep's unfinished runs will take, for the progress display."""

from collections import defaultdict
from statistics import fmean

from complab.config.run import RunSpec


class Lengths:
    """Expects a run to last as long as the finished runs of its kind that got as far as it has."""

    def __init__(self) -> None:
        self._finished: dict[object, list[int]] = defaultdict(list)

    def add(self, kind: object, steps: int) -> None:
        self._finished[kind].append(steps)

    def expected(self, kind: object, spec: RunSpec, step: int = 0) -> float:
        if longer := [steps for steps in self._finished[kind] if steps > step]:
            return min(fmean(longer), spec.train.limit)
        # With no run to go by, it will pass one more rung. A fixed limit is its only one.
        return min(spec.train.limit, 2 * min((r for r in spec.train.rungs if r > step), default=step))
