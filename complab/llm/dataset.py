"""The dataset of `complab trace`: which traced programs it keeps, and the files that it is written to."""

import json
import os
import platform
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from complab.errors import InputError
from complab.files import replace_outputs
from complab.inputs.tabular import MAX_MEGABYTES, MAX_ROWS
from complab.llm.programs import (
    LIMITS,
    TRACING_REASONS,
    CodeProblem,
    SampledProgram,
    Skipped,
    TracedProgram,
    trace_program,
)
from complab.tasks.hashing import SPLITS, Split

FORMAT_VERSION = 1
PROGRAMS, LINES, EXPERIMENT, SUMMARY = FILES = (
    "programs.jsonl",
    "lines.jsonl",
    "experiment.yaml",
    "summary.json",
)
_FRAME_TOKENS = 32
"""An upper bound on the tokens that the tag, the cue and the markers add to a sample."""
DatasetRow = dict[str, Any]
ProgramOrigin = Literal["original", "sampled"]

REASONS = {
    **TRACING_REASONS,
    "no split": "its id is outside MBPP's splits",
    "too long": "a prompt, trace and answer pass --max-length",
    "duplicate": "the same program is kept already",
    "held out": "it holds a copy of a validation or test program",
    "not training": "its task is not a training task, or is a copy of a held-out one",
    "no reply": "the model's reply failed or was cut off",
}
_HELD_OUT_FIRST = ("test", "validation", "train", None)


@dataclass(frozen=True)
class KeptProgram:
    """A program in the dataset. Its calls share a `group`, and count only if all are right."""

    problem: CodeProblem
    origin: ProgramOrigin
    group: str
    traced: TracedProgram


@dataclass
class OriginCounts:
    """What became of the programs of one origin."""

    traced: int = 0
    skipped: list[tuple[int, Skipped]] = field(default_factory=list)
    """The task id and the reason of each skipped program."""


class Selection:
    """Traces programs, and keeps each with all of its calls or not at all. Add the originals first."""

    def __init__(
        self, max_length: int, workers: int, sandboxed: bool, progress: Callable[[int, int], None]
    ) -> None:
        self.max_length = max_length
        self.kept: list[KeptProgram] = []
        self.counts: dict[ProgramOrigin, OriginCounts] = {
            "original": OriginCounts(),
            "sampled": OriginCounts(),
        }
        self._training: dict[int, CodeProblem] = {}
        """The problems that may be given sampled programs, by id."""
        self._workers, self._progress = workers, progress
        self._sources: set[str] = set()
        self._limits = replace(LIMITS, sandboxed=sandboxed)
        self._held_out: dict[str, list[tuple[str, frozenset[str]]]] = defaultdict(list)
        """The split and needed definitions of each held-out program, filed under one of those definitions."""

    def add_originals(self, problems: Sequence[CodeProblem]) -> None:
        # Of two tasks with one program, the one to be tested stays.
        ordered = sorted(problems, key=lambda problem: _HELD_OUT_FIRST.index(problem.split))
        self._trace([(problem, None) for problem in ordered], self._add_original)

    def add_sampled(self, samples: Sequence[SampledProgram]) -> None:
        jobs: dict[tuple[CodeProblem, str], None] = {}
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
        self.counts["sampled"].skipped.append((task_id, why))

    def _trace(
        self,
        jobs: Sequence[tuple[CodeProblem, str | None]],
        add: Callable[[CodeProblem, TracedProgram | Skipped], None],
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

    def _add_original(self, problem: CodeProblem, result: TracedProgram | Skipped) -> None:
        self._consider(problem, "original", result)
        is_copy = isinstance(result, TracedProgram) and self._is_copy(problem, result)
        if isinstance(result, TracedProgram) and problem.split in ("test", "validation"):
            self._held_out[min(result.needed, default="")].append((problem.split, result.needed))
        # Samples for a copy of a held-out task would be solutions of that task.
        if problem.split == "train" and not is_copy:
            self._training[problem.id] = problem

    def _is_copy(self, problem: CodeProblem, traced: TracedProgram) -> bool:
        """Whether `traced` holds a copy of a held-out program of another split."""
        return any(
            split != problem.split and needed <= traced.defined
            for definition in traced.defined
            for split, needed in self._held_out.get(definition, [])
        )

    def _consider(self, problem: CodeProblem, origin: ProgramOrigin, result: TracedProgram | Skipped) -> None:
        counts = self.counts[origin]
        if isinstance(result, Skipped):
            counts.skipped.append((problem.id, result))
            return
        counts.traced += 1
        if why := self._reason_to_skip(problem, result):
            counts.skipped.append((problem.id, why))
            return
        self._sources.add(result.source)
        group = str(problem.id) if origin == "original" else f"{problem.id}-sample-{len(self.kept)}"
        self.kept.append(KeptProgram(problem, origin, group, result))

    def _reason_to_skip(self, problem: CodeProblem, traced: TracedProgram) -> Skipped | None:
        if problem.split is None:
            return Skipped("no split")
        if self._is_copy(problem, traced):
            return Skipped("held out")
        if traced.source in self._sources:
            return Skipped("duplicate")
        if (longest := max(call.length for call in traced.calls)) > self.max_length:
            return Skipped("too long", f"{longest:,} characters")
        return None


def check_folder(out: Path) -> None:
    for name in FILES:
        if os.path.lexists(out / name):
            raise InputError(
                f"{out / name}: exists already. Choose another `--out`, or move away {', '.join(FILES)}."
            )


def write_dataset(selection: Selection, out: Path) -> dict[str, Any]:
    """Write the rows, an experiment that trains on them, and last the summary, which is returned."""
    rows = {PROGRAMS: _program_rows(selection.kept), LINES: _line_rows(selection.kept)}
    texts, counts, warnings = {}, {}, []
    for name, found in rows.items():
        texts[name] = text = "".join(
            f"{json.dumps({**row, 'format_version': FORMAT_VERSION})}\n" for row in found
        )
        counts[name] = {split: sum(row["split"] == split for row in found) for split in SPLITS}
        if len(text) > MAX_MEGABYTES * 2**20 or len(found) > MAX_ROWS:
            warnings.append(
                f"{name} is over the {MAX_MEGABYTES} MB or {MAX_ROWS:,} rows that `complab run` reads. "
                "Give fewer programs, or lower `--max-length`."
            )
    if empty := [split for split, count in counts[PROGRAMS].items() if not count]:
        warnings.append(f"no program is kept for the {empty[0]} split, so there is no {EXPERIMENT}.")
    else:
        longest = max(call.length for kept in selection.kept for call in kept.traced.calls)
        longest = max([longest, *(len(row["prompt"] + row["answer"]) for row in rows[LINES])])
        texts[EXPERIMENT] = _experiment(counts[PROGRAMS], longest)
    summary: dict[str, Any] = {
        "format_version": FORMAT_VERSION,
        "python": platform.python_version(),
        "max_length": selection.max_length,
        "rows": counts,
        "warnings": warnings,
        **{str(origin): _summary_of(selection, origin) for origin in selection.counts},
    }
    texts[SUMMARY] = json.dumps(summary, indent=2) + "\n"
    replace_outputs(out, {name: text.encode() for name, text in texts.items()})
    return summary


def _program_rows(programs: list[KeptProgram]) -> list[DatasetRow]:
    return [
        {
            "prompt": call.prompt,
            "steps": call.steps,
            "answer": call.answer,
            "split": kept.problem.split,
            "group": kept.group,
            "task_id": kept.problem.id,
            "origin": kept.origin,
        }
        for kept in programs
        # Two asserts can make the same call.
        for call in {call.prompt: call for call in kept.traced.calls}.values()
    ]


def _line_rows(programs: list[KeptProgram]) -> list[DatasetRow]:
    """Single-line samples. A line that programs share goes to the first, and held-out ones come first."""
    rows: dict[str, DatasetRow] = {}
    ambiguous = set()
    for kept in programs:
        for before, line, after in (line for call in kept.traced.calls for line in call.lines):
            prompt = f"state: {before}\nline: {line}"
            row = {"prompt": prompt, "answer": after, "split": kept.problem.split, "task_id": kept.problem.id}
            # A state does not show which of its names share one list.
            if rows.setdefault(prompt, row)["answer"] != after:
                ambiguous.add(prompt)
    return [row for prompt, row in rows.items() if prompt not in ambiguous]


def _summary_of(selection: Selection, origin: ProgramOrigin) -> dict[str, Any]:
    counts, kept = selection.counts[origin], [one for one in selection.kept if one.origin == origin]
    return {
        "given": len(kept) + len(counts.skipped),
        "traced": counts.traced,
        "kept": {split: sum(one.problem.split == split for one in kept) for split in SPLITS},
        "reasons": dict(Counter(why.reason for _, why in counts.skipped).most_common()),
        "skipped": [
            {"task_id": number, **asdict(why)} for number, why in sorted(counts.skipped, key=lambda s: s[0])
        ],
    }


def _experiment(rows: dict[Split, int], longest: int) -> str:
    return f"""\
format_version: 1
name: real-programs
family:
  name: real-programs
  composed: {{program: {PROGRAMS}}}
budgets: {sorted({max(1, rows["train"] // share) for share in (16, 4, 1)})}
data: {{validation_size: {rows["validation"]}, test_size: {rows["test"]}}}
model: {{context: {longest + _FRAME_TOKENS}}}
arms:
  direct: {{}}
  scratchpad: {{format: scratchpad}}
"""


def describe(summary: dict[str, Any]) -> list[str]:
    """The lines that report a dataset's summary in the terminal."""

    def by_split(counts: dict[str, int]) -> str:
        return f"{sum(counts.values()):,} ({', '.join(f'{n:,} {split}' for split, n in counts.items())})"

    lines = []
    for origin, outcome in (("original", "traced to the asserted values"), ("sampled", "traced")):
        counts = summary[origin]
        if counts["given"]:
            share = f"{counts['traced']:,} of {counts['given']:,} ({counts['traced'] / counts['given']:.1%})"
            lines += [
                f"{origin.capitalize()} programs: {share} {outcome}",
                f"  kept {by_split(counts['kept'])}",
            ]
            lines += [
                f"  skipped {n:,}, {reason}: {REASONS[reason]}" for reason, n in counts["reasons"].items()
            ]
    return lines + [f"Rows in {name}: {by_split(counts)}" for name, counts in summary["rows"].items()]
