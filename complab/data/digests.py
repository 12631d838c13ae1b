"""Digests of what tasks produce. They change with the samples, whatever code or file the change came from."""

import hashlib
import json
from functools import cache
from typing import Any

from complab.config.run import RunSpec
from complab.data.splits import stream
from complab.tasks.base import Task
from complab.tasks.fixed import Fixed
from complab.tasks.steps import trace_parts

_SAMPLES, _WORKED, _JUDGED = 256, 32, 64
_CHARACTERS = 200_000
"""Long samples and traces are slow to make, so fewer of them are drawn."""


def digests_of(spec: RunSpec) -> list[str]:
    """A digest for each of a run's sources. Steps and auxiliary labels count only if it trains on them."""
    return [
        task_digest(task, source.format != "direct", () if number else tuple(spec.model.aux_heads))
        + _of_named_words(task) * (spec.data.tokenizer == "word")
        for number, (task, source) in enumerate(zip(spec.tasks(), spec.sources, strict=True))
    ]


def _of_named_words(task: Task) -> str:
    """A digest of the words that only a named test set has, since they enter the model's vocabulary."""
    words = task.named_words if isinstance(task, Fixed) else []
    return hashlib.sha256(json.dumps(words).encode()).hexdigest()[:6] if words else ""


def check_unchanged(spec: RunSpec) -> None:
    """Refuse to train on other samples than were planned. A spec without digests has nothing to compare."""
    for source, digest in zip(spec.sources, digests_of(spec), strict=True):
        if source.digest not in ("", digest):
            raise source.edited()


def forget_digests() -> None:
    task_digest.cache_clear()
    scoring_digest.cache_clear()


@cache
def scoring_digest(task: Task) -> str:
    """A digest of what a task's own `is_right` says of near misses. Empty under exact match."""
    if isinstance(task, Fixed) or not task.has_own_scoring():
        return ""
    rng, verdicts = stream(0, 0, "near misses"), []
    bodies, answers = task.draw(stream(0, 0, "digest"), _JUDGED)
    for number, (body, answer) in enumerate(zip(bodies, answers, strict=True)):
        other, cut = answers[number - 1], int(rng.integers(len(answer) + 1))
        spliced = [answer[:cut], answer + other[cut:], answer[:cut] + other[cut:], other[:cut] + answer[cut:]]
        for written in (*spliced, "".join(rng.permutation([*answer]))):
            verdicts.append(bool(task.is_right(body, answer, written)))
    return hashlib.sha256(bytes(verdicts)).hexdigest()[:8]


@cache
def task_digest(task: Task, traced: bool = False, heads: tuple[str, ...] = ()) -> str:
    """A digest of a few samples of a task, with their steps if `traced` and the labels of `heads`."""
    if isinstance(task, Fixed):
        return str(task.version)  # already a hash of every row
    (body,), (answer,) = task.draw(stream(0, 0, "length"), 1)
    count = min(_SAMPLES, task.chunk, 1 + _CHARACTERS // (1 + len(body + answer)))
    bodies, answers = task.draw(stream(0, 0, "digest"), count)
    produced: list[Any] = [bodies, answers, [task.problem(body) for body in bodies], task.prompt(body)]
    produced += [task.chunk, task.piece_pattern, sorted(task.pieces()), task.interchangeable()]
    produced += sorted(task.word_list())
    produced += [[task.aux_heads[head].reads, *task.labels(head, body)] for head in heads for body in bodies]
    traces = ""
    for body, answer in zip(bodies[: _WORKED * traced], answers, strict=False):
        if len(traces) < _CHARACTERS:
            traces += " ".join(trace_parts(task.steps(body), answer))
    produced += [traces, sorted(task.step_pieces())] if traced else []
    return hashlib.sha256(json.dumps(produced).encode()).hexdigest()[:12]
