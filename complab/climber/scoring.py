"""The objective: how many answer words a table gets right, each from the true words before it."""

from collections.abc import Sequence, Set
from typing import NamedTuple

from complab.climber.machines.base import END, Machine, Written
from complab.climber.program import Interpreter


class Scored(NamedTuple):
    """A table, and for each target word whether it is right and which entries its pass reads."""

    table: Sequence[int]
    right: list[bool]
    paths: list[list[int]]

    @property
    def score(self) -> int:
        return sum(self.right)

    @property
    def length(self) -> int:
        return sum(map(len, self.paths))


class Scorer:
    """Scores tables on a growing set of samples, and counts the work."""

    def __init__(self, kind: type[Machine]) -> None:
        self.kind = kind
        self.targets: list[tuple[Machine, Written, str]] = []
        self.evaluations = self.actions = 0
        self._run = Interpreter(kind).run

    def add(self, body: str, answer: str) -> None:
        machine, written = self.kind(body), Written()
        for word in [*machine.split(answer), *([] if machine.one_word else [END])]:
            self.targets.append((machine, written, word))
            written = written.then(word)

    def score(self, table: Sequence[int]) -> Scored:
        self.evaluations += 1
        scored = Scored(table, [], [])
        for machine, written, target in self.targets:
            word, path = self._run(table, machine, written)
            scored.right.append(word == target)
            scored.paths.append(path)
        self.actions += scored.length
        return scored

    def rescore(self, table: Sequence[int], parent: Scored, changed: Set[int]) -> Scored | None:
        """`score(table)`, or None if that is below `parent`'s.

        Of the entries that `parent` reads, `table` may differ only in `changed`.
        """
        self.evaluations += 1
        right, paths = parent.right.copy(), parent.paths.copy()
        affected = [number for number, path in enumerate(paths) if not changed.isdisjoint(path)]
        # Skipping a pass takes time too, and the limit on actions is there to bound the time.
        self.actions += len(paths) - len(affected)
        misses_left = len(affected) - sum([right[number] for number in affected])
        for number in affected:
            machine, written, target = self.targets[number]
            word, paths[number] = self._run(table, machine, written)
            self.actions += len(paths[number])
            right[number] = word == target
            if word != target:
                if not misses_left:
                    return None
                misses_left -= 1
        return Scored(table, right, paths)
