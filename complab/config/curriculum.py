"""A curriculum: part of a run's budget goes to smaller problems, which it trains on first."""

from typing import NamedTuple

from complab.config.named_tests import EvalSubset
from complab.errors import InputError, excerpt, suggest
from complab.inputs.fields import Count, Natural, Settings
from complab.tasks.base import Task


class Level(NamedTuple):
    task: Task
    samples: int


class Curriculum(Settings):
    """An easy-to-hard curriculum. The budget is spent in equal shares on each value of one size, from `start`
    up to the task's own. Validation and test problems keep the task's own size.
    """

    size: str
    """The size that grows, such as `hops`."""
    start: Count = 1
    """Its first value."""
    steps: Natural = 500
    """Steps until the next value joins the training samples. With 0, all are mixed from the start."""

    def easier(self, task: Task) -> list[Task]:
        """`task` at each value below its own, easiest first."""
        values = range(self.start, self._span(task)[0])
        try:
            return [EvalSubset(sizes={self.size: n}).resized(task) for n in values]
        except InputError as error:
            raise InputError(
                f"it cannot start at {self.start}, so raise `curriculum.start`: {error}"
            ) from None

    def covered(self, task: Task) -> tuple[int, int]:
        """The smallest and the largest value that it trains on."""
        return self.start, self._span(task)[1]

    def levels(self, task: Task, budget: int) -> list[Level]:
        """Easiest first, ending with `task` itself. Each value of the size has an equal share."""
        first, last = self.covered(task)
        share = budget // (last - first + 1)
        # Small problems are few, and only most of them are in the training split.
        levels = [Level(own, min(share, (own.space() or 2 * share) // 2)) for own in self.easier(task)]
        return [*levels, Level(task, budget - sum(level.samples for level in levels))]

    def _span(self, task: Task) -> tuple[int, int]:
        match task.model_dump().get(self.size):
            case (int(low), int(high)):
                return low, high
            case int(value) if not isinstance(value, bool):
                return value, value
        known = [size for size, value in task if type(value) in (int, tuple)]
        fix = suggest(self.size, known) if known else "Remove the key."
        raise InputError(f"task {task.name} has no size {excerpt(self.size)} that can grow. {fix}")
