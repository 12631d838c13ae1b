"""Scoring by what a model really writes. A wrong trace can still end in the right answer."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from complab.data.batches import by_length
from complab.data.corpus import Problems
from complab.data.order import Samples
from complab.data.tokenizer import Tokenizer
from complab.data.traces import context_lengths, reduction_of
from complab.models.decoding import generate
from complab.models.pretrained import Model, Pretrained
from complab.tables.columns import Mistake
from complab.training.scoring import rows_per_pass

_ROOM = 2
"""An output may run to this many times the longest reference, in tokens and in context."""
_CPU_ROWS = 256
"""More would only spill from the cache."""


@dataclass(frozen=True)
class Written:
    """What the model wrote for one problem, unreduced."""

    tokens: list[int]
    answer: str
    """As text. An ellipsis marks an output that never ended."""
    right: bool
    contexts: list[int]
    """The context's length at each token."""
    finished: bool


def write(
    model: Model,
    tokenizer: Tokenizer,
    problems: Problems,
    samples: Samples,
    exact: np.ndarray | None = None,
    rows: int = _CPU_ROWS,
    max_tokens: int | None = None,
    tick: Callable[[], None] = lambda: None,
) -> list[Written]:
    """Greedy outputs for `samples`. `exact` marks problems known to be written as the reference is."""
    corpus = problems.corpus
    reduction = reduction_of(tokenizer) if problems.format == "pencil" else None
    limit = max_tokens or _ROOM * int(corpus.written_lengths.max())
    context = min(model.settings.context, _ROOM * corpus.longest_context)
    outputs = {
        int(sample): corpus.written(sample) for sample in samples if exact is not None and exact[sample]
    }
    rows = min(rows, _CPU_ROWS) if model.device.type == "cpu" else rows_per_pass(model, corpus, rows)
    for part in by_length(corpus, np.setdiff1d(samples, list(outputs)).astype(np.int64), rows):
        tick()
        prompts = [corpus.prompt(sample) for sample in part]
        if isinstance(model, Pretrained):
            generated = model.generate(prompts, limit, tokenizer.end, context)
        else:
            generated = generate(model, prompts, limit, tokenizer.end, context, reduction)
        outputs |= zip(part.tolist(), generated, strict=True)

    results = []
    for sample in samples.tolist():
        tokens, task = outputs[sample], problems.task
        answer = tokenizer.answer_in(task, tokens, traced=problems.format != "direct")
        right = answer == tokenizer.encode_text(task, problems.answers[sample])
        shown = tokens if problems.format == "direct" else []
        text = (
            tokenizer.decode_answer(task, shown) + "…"
            if answer is None
            else tokenizer.decode_answer(task, answer)
        )
        contexts = context_lengths(corpus.prompt(sample), tokens, reduction)
        results.append(Written(tokens, text, right, contexts, finished=tokens[-1] == tokenizer.end))
    return results


def trace_columns(problems: Problems, outputs: list[Written]) -> dict[str, float]:
    """The metrics of a format with steps, over all of `problems`."""
    pairs = [(output.tokens, problems.corpus.written(sample)) for sample, output in enumerate(outputs)]
    return {
        "trace_accuracy": fmean(got == wanted for got, wanted in pairs),
        "trace_rate": fmean(
            sum(a == b for a, b in zip(got, wanted, strict=False)) / max(len(got), len(wanted))
            for got, wanted in pairs
        ),
        "unfinished": fmean(not output.finished for output in outputs),
        "tokens_generated": fmean(len(output.tokens) for output in outputs),
        "longest_context": max(max(output.contexts) for output in outputs),
    }


def mistakes(problems: Problems, samples: Samples, outputs: list[Written]) -> list[Mistake]:
    return [
        Mistake(problems.task.prompt(problems.bodies[sample]), problems.answers[sample], output.answer)
        for sample, output in zip(samples, outputs, strict=True)
        if not output.right
    ]
