"""Programs that a language model writes for the training problems."""

import itertools
import re
from collections.abc import Callable, Sequence
from textwrap import dedent

from complab.llm.chat import Message, Model, Request
from complab.llm.programs.problems import Problem, Sample
from complab.llm.programs.tracing import Skipped

TEMPERATURE = 0.5
MOST_TOKENS = 384

_BLOCK = re.compile(r"^[ \t]*```[^\n`]*\n(.*?)^[ \t]*```", re.DOTALL | re.MULTILINE)


def request_for(problem: Problem, seed: int) -> Request:
    asserts = "\n".join(problem.asserts)
    words = (
        f"{problem.text}\nIt must pass these tests:\n\n{asserts}\n\n"
        "Reply with only the function and its imports, in one Python code block."
    )
    return Request((Message("user", words),), MOST_TOKENS, TEMPERATURE, seed)


def code_in(reply: str) -> str | None:
    """The first closed code block that defines a function."""
    return next((dedent(block) for block in _BLOCK.findall(reply) if re.search(r"\bdef\s", block)), None)


def draw_samples(
    model: Model, problems: Sequence[Problem], count: int, progress: Callable[[int, int], None]
) -> tuple[list[Sample], list[tuple[int, Skipped]]]:
    """`count` replies for each problem: the programs, and by id the replies that hold none."""
    asked = [(problem.id, request_for(problem, seed)) for problem in problems for seed in range(count)]
    requests = [request for _, request in asked]
    total, done = len(model.missing(requests)), itertools.count(1)
    replies = model.answer(requests, lambda: progress(next(done), total))
    samples, empty = [], []
    for (number, _), reply in zip(asked, replies, strict=True):
        # A reply that was cut off counts if its code was complete by then.
        if code := code_in(reply.text) or (reply.text if reply.status == "ok" else ""):
            samples.append(Sample(number, code))
        else:
            empty.append((number, Skipped("no reply", reply.reason or reply.status)))
    return samples, empty
