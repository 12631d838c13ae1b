"""Programs for `complab trace`: read from files in MBPP's form, sampled from a model, and traced."""

import itertools
import json
import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from textwrap import dedent
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from complab.errors import InputError, excerpt
from complab.inputs.tabular import list_names, read_rows
from complab.llm.client import ChatModel
from complab.llm.replies import Message, Request
from complab.llm.sandbox import Limits, run_program
from complab.tasks.family_files import split_named

ID_RANGES = {"test": range(11, 511), "validation": range(511, 601), "train": range(601, 975)}
MAX_ASSERTS = 200
MAX_TRACE_CHARACTERS = 200_000
"""The longest trace of one call."""
LIMITS = Limits(seconds=5, output_bytes=32 * 2**20)
SAMPLING_TEMPERATURE = 0.5
MAX_SAMPLED_TOKENS = 384

# EvalPlus writes `Mbpp/11`, and a spreadsheet may write `11.0`.
_ID = re.compile(r"(?:mbpp/)?([0-9]{1,18})(?:\.0+)?", re.IGNORECASE)
_BLOCK = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)
_TRACER = Path(__file__).with_name("tracer.py").read_text()
"""The sandbox cannot import complab, so the tracer is sent as source text."""


TRACING_REASONS = {
    "syntax": "the program or an assert is not Python 3",
    "no call": "an assert calls none of the program's functions",
    "error": "it raised an exception or exited",
    "time": "it ran past the time limit",
    "memory": "it ran past the memory limit",
    "output": "it wrote past the output limit",
    "runaway": f"a trace passed {MAX_TRACE_CHARACTERS:,} characters",
    "no value": "the result cannot be written down, as with an iterator",
    "wrong value": "the result is not the asserted one",
    "unrepeatable": "a second run gave another trace",
}
"""Why a program may fail to be traced."""


@dataclass(frozen=True)
class CodeProblem:
    """A programming problem in the form of MBPP (Austin et al. 2021)."""

    id: int
    split: str | None
    """The problem's split. None for an id outside MBPP's ranges."""
    code: str
    asserts: tuple[str, ...]
    text: str = ""
    """What the program should do, in words."""
    imports: tuple[str, ...] = ()
    setup: str = ""

    def with_setup(self, code: str) -> str:
        return "\n".join([*self.imports, code, self.setup])


@dataclass(frozen=True)
class SampledProgram:
    """Another solution to a problem, right or wrong."""

    task_id: int
    code: str


def read_problems(path: Path) -> list[CodeProblem]:
    if path.suffix.lower() == ".py":
        raise InputError(
            f"{path}: not a list of tasks. Give JSON Lines with `task_id`, `code` and `test_list`."
        )
    optional = ["text", "prompt", "test_imports", "test_setup_code", "split"]
    records = _records(path, ["task_id", "code", "test_list"], optional)
    has_splits = any(cells.get("split", "").strip() for _, cells in records)
    problems: dict[int, CodeProblem] = {}
    for place, cells in records:
        number = _id(cells["task_id"], place)
        by_id = next((split for split, ids in ID_RANGES.items() if number in ids), None)
        problem = CodeProblem(
            id=number,
            split=split_named(cells["split"], place) if has_splits else by_id,
            code=cells["code"],
            asserts=_statements(cells["test_list"], "test_list", place),
            text=(cells.get("text") or cells.get("prompt", "")).strip(),
            imports=_statements(cells.get("test_imports", ""), "test_imports", place),
            setup=cells.get("test_setup_code", ""),
        )
        for name, value in (("code", problem.code.strip()), ("test_list", problem.asserts)):
            if not value:
                raise InputError(f"{place}: `{name}` is missing. Add it, or remove the task.")
        if len(problem.asserts) > MAX_ASSERTS:
            raise InputError(f"{place}: `test_list` is over the limit of {MAX_ASSERTS} asserts. Shorten it.")
        if problems.setdefault(number, problem) != problem:
            raise InputError(f"{place}: an earlier task has the `task_id` {number} too. Give each its own.")
    if not any(problem.split for problem in problems.values()):
        raise InputError(
            f"{path}: no `task_id` is in MBPP's splits, 11 to 974. "
            "Give each task a `split`: train, validation or test."
        )
    return [problems[number] for number in sorted(problems)]


def read_sampled(path: Path) -> list[SampledProgram]:
    records = _records(path, ["task_id", "code"], [])
    return [SampledProgram(_id(cells["task_id"], place), cells["code"]) for place, cells in records]


def _records(path: Path, required: list[str], optional: list[str]) -> list[tuple[str, dict[Hashable, str]]]:
    """Each row's place and cells."""
    rows = read_rows(path, [*required, *optional])
    if absent := [name for name in required if name not in rows]:
        raise InputError(f"{path}: no column {absent[0]!r} among {list_names(list(rows.columns))}. Add it.")
    return [(f"{path}, {rows.index.name} {n}", cells) for n, cells in rows.to_dict("index").items()]


def _id(cell: str, place: str) -> int:
    if not (match := _ID.fullmatch(cell.strip())):
        raise InputError(f"{place}: `task_id` is {excerpt(cell)}. Give a whole number.")
    return int(match[1])


def _statements(cell: str, name: str, place: str) -> tuple[str, ...]:
    """The statements in a JSON list, or in text with one a line."""
    try:
        listed = json.loads(cell) if cell.lstrip().startswith("[") else cell.splitlines()
    except (ValueError, RecursionError):
        listed = None
    if listed is None or not all(isinstance(statement, str) for statement in listed):
        raise InputError(
            f"{place}: `{name}` is {excerpt(cell)}. Write a JSON list of strings, or one statement a line."
        )
    return tuple(filter(None, map(str.strip, listed)))


@dataclass(frozen=True)
class TracedCall:
    """One call of a program, as a sample: the source with the call, the trace, and the result."""

    prompt: str
    steps: str
    answer: str
    lines: list[tuple[str, str, str]]
    """Each line that can stand alone, between the states before and after it."""

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.steps) + len(self.answer)


@dataclass(frozen=True)
class TracedProgram:
    """A program with the trace of each call in its asserts."""

    source: str
    """The source in a standard layout, without comments."""
    calls: Annotated[list[TracedCall], Field(min_length=1)]
    defined: frozenset[str]
    """The program's top-level definitions, normalised."""
    needed: frozenset[str]
    """The definitions that the calls depend on. A program that has them all holds a copy of this one."""


@dataclass(frozen=True)
class Skipped:
    """Why a program is left out of the dataset."""

    reason: str
    detail: str = ""


_RESULT: TypeAdapter[TracedProgram | Skipped] = TypeAdapter(TracedProgram | Skipped)


def trace_program(
    problem: CodeProblem, sampled: str | None = None, limits: Limits = LIMITS
) -> TracedProgram | Skipped:
    """Trace the problem's own program, or a `sampled` one, whose results need not be the asserted ones."""
    original = problem.with_setup(problem.code)
    code, other = (original, None) if sampled is None else (problem.with_setup(sampled), original)
    script = f"{_TRACER}\nreport({code!a}, {list(problem.asserts)!a}, {other!a}, {MAX_TRACE_CHARACTERS})"
    first = _run(script, limits)
    if isinstance(first, Skipped):
        return first
    # Randomness, clocks and addresses would give labels that the prompt does not decide.
    return first if _run(script, limits) == first else Skipped("unrepeatable")


def _run(script: str, limits: Limits) -> TracedProgram | Skipped:
    """Run the tracer in the sandbox. Its output is untrusted, so it is only ever parsed as data."""
    execution = run_program(script, limits)
    if execution.status != "ok":
        return Skipped(execution.status, execution.stderr.strip().rpartition("\n")[2][:200])
    try:
        result = _RESULT.validate_json(execution.stdout.rstrip().rpartition("\n")[2])
    except ValidationError:
        return Skipped("error", "it left no readable trace")
    if isinstance(result, TracedProgram):
        return result
    detail = re.sub(r" at 0x[0-9a-f]+", "", result.detail)[:200]
    return Skipped(result.reason if result.reason in TRACING_REASONS else "error", detail)


def request_for(problem: CodeProblem, seed: int) -> Request:
    asserts = "\n".join(problem.asserts)
    prompt = (
        f"{problem.text}\nIt must pass these tests:\n\n{asserts}\n\n"
        "Reply with only the function and its imports, in one Python code block."
    )
    return Request((Message("user", prompt),), MAX_SAMPLED_TOKENS, SAMPLING_TEMPERATURE, seed)


def code_in(reply: str) -> str | None:
    """The first closed code block that defines a function."""
    return next((dedent(block) for block in _BLOCK.findall(reply) if re.search(r"\bdef\s", block)), None)


def sample_programs(
    model: ChatModel, problems: Sequence[CodeProblem], count: int, progress: Callable[[int, int], None]
) -> tuple[list[SampledProgram], list[tuple[int, Skipped]]]:
    """Sample `count` replies per problem. Returns the programs, and by problem id the replies without one."""
    asked = [(problem.id, request_for(problem, seed)) for problem in problems for seed in range(count)]
    requests = [request for _, request in asked]
    total, done = len(model.missing(requests)), itertools.count(1)
    replies = model.answer(requests, lambda: progress(next(done), total))
    samples, empty = [], []
    for (number, _), reply in zip(asked, replies, strict=True):
        # A reply that was cut off counts if its code was complete by then.
        if code := code_in(reply.text) or (reply.text if reply.status == "ok" else ""):
            samples.append(SampledProgram(number, code))
        else:
            empty.append((number, Skipped("no reply", reply.reason or reply.status)))
    return samples, empty
