"""Hill climbing on a program's table, with restarts. The search is the same for every machine."""

import random
from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from complab.climber.machines import END, AnswerPrefix, Machine, machine_for
from complab.climber.program import Interpreter, Program
from complab.config.settings import ClimberSettings

FIRST_SAMPLES = 10
FIRST_WORDS = 30
"""The working set starts with the first samples, until it has either this many words or `FIRST_SAMPLES`."""


@dataclass(frozen=True)
class SearchResult:
    """The best program found, and the cost of the search."""

    program: Program
    evaluations: int
    restarts: int
    fitted: bool
    """Whether the program, running freely, gives every training answer."""


def climb(
    task_name: str, bodies: Sequence[str], answers: Sequence[str], seed: int, settings: ClimberSettings
) -> SearchResult:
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

    table: Sequence[int] = search.mutator.table()
    while True:
        table = search.improve(table).table
        program, wrong = _run_on_samples(Program(kind, tuple(table)), bodies, answers)
        fresh = [number for number in wrong if number not in working]
        if not fresh or search.is_exhausted:
            return SearchResult(program, search.scorer.evaluations, search.restarts, fitted=not wrong)
        search.scorer.add(bodies[fresh[0]], answers[fresh[0]])
        working.add(fresh[0])


def _run_on_samples(
    program: Program, bodies: Sequence[str], answers: Sequence[str]
) -> tuple[Program, list[int]]:
    """`program` with its used entries filled in, and the samples that it gets wrong."""
    used: dict[int, None] = {}
    wrong = []
    for number, (body, answer) in enumerate(zip(bodies, answers, strict=True)):
        given, entries = program.trace(body)
        used.update(dict.fromkeys(entries))
        if given != answer:
            wrong.append(number)
    return Program(program.kind, program.table, tuple(used)), wrong


class ScoredTable(NamedTuple):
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


def _entries_read(scored: ScoredTable) -> list[int]:
    return sorted(set().union(*scored.paths))


class Scorer:
    """The objective: the answer words that a table gets right under teacher forcing. It counts its work."""

    def __init__(self, kind: type[Machine]) -> None:
        self.kind = kind
        self.targets: list[tuple[Machine, AnswerPrefix, str]] = []
        self.evaluations = self.actions = 0
        self._run = Interpreter(kind).run

    def add(self, body: str, answer: str) -> None:
        machine, written = self.kind(body), AnswerPrefix()
        for word in [*machine.split(answer), *([] if machine.one_word else [END])]:
            self.targets.append((machine, written, word))
            written = written.then(word)

    def score(self, table: Sequence[int]) -> ScoredTable:
        self.evaluations += 1
        scored = ScoredTable(table, [], [])
        for machine, written, target in self.targets:
            word, path = self._run(table, machine, written)
            scored.right.append(word == target)
            scored.paths.append(path)
        self.actions += scored.length
        return scored

    def rescore(self, table: Sequence[int], parent: ScoredTable, changed: Set[int]) -> ScoredTable | None:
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
        return ScoredTable(table, right, paths)


class Mutator:
    """Draws random tables, and random neighbours of a table."""

    def __init__(self, kind: type[Machine], rng: random.Random) -> None:
        self._rng = rng
        self._actions = len(kind.actions)
        self._entries = Interpreter(kind).entries
        # Drawing an action per entry would cost more than scoring the table, so tables come from raw bytes.
        self._action_of = bytes(byte % self._actions for byte in range(256))
        self._surplus = bytes(range(256 - 256 % self._actions, 256))

    def table(self) -> bytearray:
        """A table whose every entry is drawn uniformly."""
        table = bytearray()
        while len(table) < self._entries:
            table += self._rng.randbytes(self._entries + 16).translate(self._action_of, self._surplus)
        return table[: self._entries]

    def neighbour(self, table: Sequence[int], read: Sequence[int]) -> tuple[bytearray, set[int]]:
        """`table` with one or two of the entries in `read` changed, and all outside `read` drawn afresh."""
        draw, moved = self._rng.random, self.table()
        for entry in read:
            moved[entry] = table[entry]
        changed = {read[int(draw() * len(read))]}
        if draw() < 0.5:
            changed.add(read[int(draw() * len(read))])
        for entry in changed:
            moved[entry] = (table[entry] + 1 + int(draw() * (self._actions - 1))) % self._actions
        return moved, changed


class _Search:
    """The state of one search: its random stream, its working set and its cost so far."""

    def __init__(self, kind: type[Machine], seed: int, settings: ClimberSettings) -> None:
        # Seeding with text keeps negative seeds apart from positive ones.
        self.rng = random.Random(f"climb {seed}")
        self.settings = settings
        self.scorer = Scorer(kind)
        self.mutator = Mutator(kind, self.rng)
        self.restarts = 0

    @property
    def is_exhausted(self) -> bool:
        scorer, settings = self.scorer, self.settings
        return scorer.evaluations >= settings.max_evaluations or scorer.actions >= settings.max_actions

    def improve(self, table: Sequence[int]) -> ScoredTable:
        """Climb from `table`, then from random ones. Returns the best, with ties going to fewer actions."""
        best: ScoredTable | None = None
        fits = 0
        while True:
            top = self._ascend(self.scorer.score(table))
            if all(top.right):
                top = self._shorten(top)
                fits += 1
            if best is None or (top.score, -top.length) > (best.score, -best.length):
                best = top
            if fits == self.settings.fits or self.is_exhausted:
                return best
            self.restarts += 1
            table = self.mutator.table()

    def _ascend(self, current: ScoredTable) -> ScoredTable:
        """Hill climbing until no gain for `patience` moves. Repeated sideways moves are penalised."""
        score, read = current.score, _entries_read(current)
        changes: Counter[int] = Counter()
        stalled = 0
        while score < len(current.right) and stalled < self.settings.patience and not self.is_exhausted:
            stalled += 1
            table, changed = self.mutator.neighbour(current.table, read)
            moved = self.scorer.rescore(table, current, changed)
            if moved is None:
                continue
            if moved.score > score:
                score, stalled = moved.score, 0
                changes.clear()
            else:
                repeats = max(changes[entry] for entry in changed)
                if self.rng.random() * (1 + self.settings.penalty * repeats) >= 1:
                    continue
            changes.update(changed)
            current, read = moved, _entries_read(moved)
        return current

    def _shorten(self, current: ScoredTable) -> ScoredTable:
        """Remove detours such as RIGHT then LEFT, which can be harmless on few samples and fail on others."""
        read = _entries_read(current)
        for _ in range(self.settings.shorten):
            if self.is_exhausted:
                break
            table, changed = self.mutator.neighbour(current.table, read)
            moved = self.scorer.rescore(table, current, changed)
            if moved is not None and moved.length <= current.length:
                current, read = moved, _entries_read(moved)
        return current
