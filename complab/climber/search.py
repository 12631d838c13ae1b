"""Hill climbing with restarts, the same for every machine."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from complab.climber.machines import machine_for
from complab.climber.machines.base import Machine
from complab.climber.moves import Moves
from complab.climber.program import Program
from complab.climber.scoring import Scored, Scorer
from complab.config.settings import ClimberSettings

FIRST_SAMPLES = 10
FIRST_WORDS = 30
"""The working set starts with the first samples, until it has either this many words or `FIRST_SAMPLES`."""


@dataclass(frozen=True)
class Climb:
    program: Program
    evaluations: int
    restarts: int
    fitted: bool
    """The program, running freely, gives every training answer."""


def climb(
    task_name: str, bodies: Sequence[str], answers: Sequence[str], seed: int, settings: ClimberSettings
) -> Climb:
    """Search from a random table for a program that gives `answers`. If none is found, the best so far.

    Tables are scored on a working set, so that a large budget costs little more than a small one.
    A table that fits the working set is run on all samples, and the first that it gets wrong joins the set.
    """
    if not bodies or len(bodies) != len(answers):
        raise ValueError(f"need one answer per body, and at least one: got {len(answers)} for {len(bodies)}")
    kind = machine_for(task_name)
    search = _Search(kind, seed, settings)
    working: set[int] = set()
    while len(working) < min(len(bodies), FIRST_SAMPLES) and len(search.scorer.targets) < FIRST_WORDS:
        search.scorer.add(bodies[len(working)], answers[len(working)])
        working.add(len(working))

    table: Sequence[int] = search.moves.table()
    while True:
        table = search.improve(table).table
        program, wrong = _examine(Program(kind, tuple(table)), bodies, answers)
        fresh = [number for number in wrong if number not in working]
        if not fresh or search.spent:
            return Climb(program, search.scorer.evaluations, search.restarts, fitted=not wrong)
        search.scorer.add(bodies[fresh[0]], answers[fresh[0]])
        working.add(fresh[0])


def _examine(program: Program, bodies: Sequence[str], answers: Sequence[str]) -> tuple[Program, list[int]]:
    """`program` with its used entries filled in, and the samples that it gets wrong."""
    used: dict[int, None] = {}
    wrong = []
    for number, (body, answer) in enumerate(zip(bodies, answers, strict=True)):
        given, entries = program.trace(body)
        used.update(dict.fromkeys(entries))
        if given != answer:
            wrong.append(number)
    return Program(program.kind, program.table, tuple(used)), wrong


def _entries_read(scored: Scored) -> list[int]:
    return sorted(set().union(*scored.paths))


class _Search:
    def __init__(self, kind: type[Machine], seed: int, settings: ClimberSettings) -> None:
        # Seeding with text keeps negative seeds apart from positive ones.
        self.rng = random.Random(f"climb {seed}")
        self.settings = settings
        self.scorer = Scorer(kind)
        self.moves = Moves(kind, self.rng)
        self.restarts = 0

    @property
    def spent(self) -> bool:
        scorer, settings = self.scorer, self.settings
        return scorer.evaluations >= settings.max_evaluations or scorer.actions >= settings.max_actions

    def improve(self, table: Sequence[int]) -> Scored:
        """Climb from `table`, then from random ones. Of the best, the one that runs the fewest actions."""
        best: Scored | None = None
        fits = 0
        while True:
            top = self._ascend(self.scorer.score(table))
            if all(top.right):
                top = self._shorten(top)
                fits += 1
            if best is None or (top.score, -top.length) > (best.score, -best.length):
                best = top
            if fits == self.settings.fits or self.spent:
                return best
            self.restarts += 1
            table = self.moves.table()

    def _ascend(self, current: Scored) -> Scored:
        score, read = current.score, _entries_read(current)
        changes: Counter[int] = Counter()
        idle = 0
        while score < len(current.right) and idle < self.settings.patience and not self.spent:
            idle += 1
            table, changed = self.moves.neighbour(current.table, read)
            moved = self.scorer.rescore(table, current, changed)
            if moved is None:
                continue
            if moved.score > score:
                score, idle = moved.score, 0
                changes.clear()
            else:
                repeats = max(changes[entry] for entry in changed)
                if self.rng.random() * (1 + self.settings.penalty * repeats) >= 1:
                    continue
            changes.update(changed)
            current, read = moved, _entries_read(moved)
        return current

    def _shorten(self, current: Scored) -> Scored:
        """Detours that do no harm on a few samples, like RIGHT then LEFT, can on others: at the last word."""
        read = _entries_read(current)
        for _ in range(self.settings.shorten):
            if self.spent:
                break
            table, changed = self.moves.neighbour(current.table, read)
            moved = self.scorer.rescore(table, current, changed)
            if moved is not None and moved.length <= current.length:
                current, read = moved, _entries_read(moved)
        return current
