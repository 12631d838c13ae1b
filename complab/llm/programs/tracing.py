"""Tracing a program in the sandbox, and reading what comes back as mere data."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from complab.llm.programs.problems import Problem
from complab.llm.sandbox import Limits, run_program

MOST_CHARACTERS = 200_000
"""In the trace of one call."""
LIMITS = Limits(seconds=5, output_bytes=32 * 2**20)

REASONS = {
    "syntax": "the program or an assert is not Python 3",
    "no call": "an assert calls none of the program's functions",
    "error": "it raised an exception or exited",
    "time": "it ran past the time limit",
    "memory": "it ran past the memory limit",
    "output": "it wrote past the output limit",
    "runaway": f"a trace passed {MOST_CHARACTERS:,} characters",
    "no value": "the result cannot be written down, as with an iterator",
    "wrong value": "the result is not the asserted one",
    "unrepeatable": "a second run gave another trace",
}


@dataclass(frozen=True)
class TracedCall:
    prompt: str
    steps: str
    answer: str
    lines: list[tuple[str, str, str]]
    """Each line that can stand alone, between the states before and after it."""

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.steps) + len(self.answer)


@dataclass(frozen=True)
class Traced:
    source: str
    """In a standard layout, without comments."""
    calls: Annotated[list[TracedCall], Field(min_length=1)]
    defined: frozenset[str]
    """Its top-level definitions, without their names."""
    needed: frozenset[str]
    """Those of them that the calls depend on. A program that has all of these holds a copy of this one."""


@dataclass(frozen=True)
class Skipped:
    reason: str
    detail: str = ""


_RESULT: TypeAdapter[Traced | Skipped] = TypeAdapter(Traced | Skipped)
# The sandbox cannot see complab, so these modules travel as one text.
_TRACER = re.sub(
    r"(?m)^from complab\..*$",
    "",
    "".join(Path(__file__).with_name(name).read_text() for name in ("copies.py", "values.py", "tracer.py")),
)


def trace_program(problem: Problem, sampled: str | None = None, limits: Limits = LIMITS) -> Traced | Skipped:
    """Trace the problem's own program, or a `sampled` one, whose results need not be the asserted ones."""
    original = problem.with_setup(problem.code)
    code, other = (original, None) if sampled is None else (problem.with_setup(sampled), original)
    script = f"{_TRACER}\nreport({code!a}, {list(problem.asserts)!a}, {other!a}, {MOST_CHARACTERS})"
    first = _run(script, limits)
    if isinstance(first, Skipped):
        return first
    # Randomness, clocks and addresses would give labels that the prompt does not decide.
    return first if _run(script, limits) == first else Skipped("unrepeatable")


def _run(script: str, limits: Limits) -> Traced | Skipped:
    outcome = run_program(script, limits)
    if outcome.status != "ok":
        return Skipped(outcome.status, outcome.stderr.strip().rpartition("\n")[2][:200])
    try:
        result = _RESULT.validate_json(outcome.stdout.rstrip().rpartition("\n")[2])
    except ValidationError:
        return Skipped("error", "it left no readable trace")
    if isinstance(result, Traced):
        return result
    detail = re.sub(r" at 0x[0-9a-f]+", "", result.detail)[:200]
    return Skipped(result.reason if result.reason in REASONS else "error", detail)
