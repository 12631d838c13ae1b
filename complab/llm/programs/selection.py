"""Which programs a data set keeps, and why it skips the others."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Literal

from complab.llm.programs import tracing
from complab.llm.programs.problems import Problem, Sample
from complab.llm.programs.tracing import LIMITS, Skipped, Traced, trace_program

Origin = Literal["original", "sampled"]

REASONS = {
    **tracing.REASONS,
    "no split": "its id is outside MBPP's splits",
    "too long": "a prompt, trace and answer pass --max-length",
    "duplicate": "the same program is kept already",
    "held out": "it holds a copy of a validation or test program",
    "not training": "its task is not a training task, or is a copy of a held-out one",
    "no reply": "the model's reply failed or was cut off",
}
_HELD_OUT_FIRST = ("test", "validation", "train", None)


@dataclass(frozen=True)
class Kept:
    problem: Problem
    origin: Origin
    group: str
    traced: Traced


@dataclass
class Tally:
    """What became of the programs of one origin."""

    given: int = 0
    traced: int = 0
    skipped: list[tuple[int, Skipped]] = field(default_factory=list)
    """Each with its task's id."""


class Selection:
    """A program is kept with all of its calls or not at all, so that it can be scored as a whole."""

    def __init__(
        self, max_length: int, workers: int, sandboxed: bool, progress: Callable[[int, int], None]
    ) -> None:
        self.max_length = max_length
        self.kept: list[Kept] = []
        self.tallies: dict[Origin, Tally] = {"original": Tally(), "sampled": Tally()}
        self._training: dict[int, Problem] = {}
        """By id: the problems that may be given sampled programs."""
        self._workers, self._progress = workers, progress
        self._sources: set[str] = set()
        self._limits = replace(LIMITS, sandboxed=sandboxed)
        self._held_out: dict[str, list[tuple[str, frozenset[str]]]] = defaultdict(list)
        """The split and needed definitions of each held-out program, filed under one of those definitions."""

    def add_originals(self, problems: Sequence[Problem]) -> None:
        # Of two tasks with one program, the one to be tested stays.
        ordered = sorted(problems, key=lambda problem: _HELD_OUT_FIRST.index(problem.split))
        self._trace([(problem, None) for problem in ordered], self._add_original)

    def add_sampled(self, samples: Sequence[Sample]) -> None:
        jobs: dict[tuple[Problem, str], None] = {}
        for sample in samples:
            problem = self._training.get(sample.task_id)
            if problem is None:
                self.skip_sample(sample.task_id, Skipped("not training"))
            elif (problem, sample.code) in jobs:
                self.skip_sample(sample.task_id, Skipped("duplicate"))
            else:
                jobs[problem, sample.code] = None
        self._trace(list(jobs), lambda problem, result: self._consider(problem, "sampled", result))

    def skip_sample(self, task_id: int, why: Skipped) -> None:
        self.tallies["sampled"].given += 1
        self.tallies["sampled"].skipped.append((task_id, why))

    def _trace(
        self, jobs: Sequence[tuple[Problem, str | None]], add: Callable[[Problem, Traced | Skipped], None]
    ) -> None:
        # Threads suffice, since each only waits for its sandbox.
        pool = ThreadPoolExecutor(self._workers)
        try:
            for number, result in enumerate(
                pool.map(lambda job: trace_program(job[0], job[1], self._limits), jobs)
            ):
                add(jobs[number][0], result)
                self._progress(number + 1, len(jobs))
        finally:
            pool.shutdown(cancel_futures=True)

    def _add_original(self, problem: Problem, result: Traced | Skipped) -> None:
        self._consider(problem, "original", result)
        is_copy = isinstance(result, Traced) and self._is_copy(problem, result)
        if isinstance(result, Traced) and problem.split in ("test", "validation"):
            self._held_out[min(result.needed, default="")].append((problem.split, result.needed))
        # Samples for a copy of a held-out task would be solutions of that task.
        if problem.split == "train" and not is_copy:
            self._training[problem.id] = problem

    def _is_copy(self, problem: Problem, traced: Traced) -> bool:
        """Whether it holds a held-out program of another split."""
        return any(
            split != problem.split and needed <= traced.defined
            for definition in traced.defined
            for split, needed in self._held_out.get(definition, [])
        )

    def _consider(self, problem: Problem, origin: Origin, result: Traced | Skipped) -> None:
        tally = self.tallies[origin]
        tally.given += 1
        if isinstance(result, Skipped):
            tally.skipped.append((problem.id, result))
            return
        tally.traced += 1
        if objection := self._objection(problem, result):
            tally.skipped.append((problem.id, objection))
            return
        self._sources.add(result.source)
        group = str(problem.id) if origin == "original" else f"{problem.id}-sample-{len(self.kept)}"
        self.kept.append(Kept(problem, origin, group, result))

    def _objection(self, problem: Problem, traced: Traced) -> Skipped | None:
        if problem.split is None:
            return Skipped("no split")
        if self._is_copy(problem, traced):
            return Skipped("held out")
        if traced.source in self._sources:
            return Skipped("duplicate")
        if (longest := max(call.length for call in traced.calls)) > self.max_length:
            return Skipped("too long", f"{longest:,} characters")
        return None
