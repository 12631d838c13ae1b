"""Drawing samples and replaying their traces, on text alone."""

import re

import numpy as np

from complab.tasks.steps import MARKERS, trace_parts


def draw(task, count=200, seed=0):
    return list(zip(*task.draw(np.random.default_rng(seed), count), strict=True))


def trace_text(task, body):
    return " ".join(trace_parts(task.steps(body), task.solve(body)))


def trace_tokens(task, body):
    parts = trace_parts(task.steps(body), task.solve(body))
    return [
        t for part in parts for t in ([part] if part in MARKERS else re.findall(task.piece_pattern, part))
    ]


def reductions(tokens):
    """Each context that ends in a return, with what the rule makes of it; then the last context, twice."""
    *returned, last = "".join(f"{token} " for token in tokens).split("[RETURN] ")
    context = ""
    for written in returned:
        before, _, kept = (context + written).rpartition("[SEP] ")
        whole, context = f"{context}{written}[RETURN]", before[: before.rindex("[CALL] ")] + kept
        yield whole.split(), context.split()
    yield (context + last).split(), (context + last).split()
