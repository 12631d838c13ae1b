"""Scoring by what a model really writes. A wrong trace can still end in the right answer."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from complab.config.settings import Format
from complab.data.batches import by_length
from complab.data.corpus import Corpus, Problems, context_lengths, reduction_of
from complab.data.order import Samples
from complab.data.tokenizer import Tokenizer
from complab.models.base import Model
from complab.models.decoding import Perturb, unchanged
from complab.tables.columns import Mistake
from complab.tasks.base import Task

ROOM = 2
"""An output may run to this many times the longest reference, in tokens and in context."""
_CPU_ROWS = 256
"""More would only spill from the cache."""


@dataclass(frozen=True)
class Output:
    """What the model wrote for one problem, unreduced."""

    tokens: list[int]
    answer: str
    """As text. An ellipsis marks an output that never ended."""
    right: bool
    contexts: list[int]
    """The context's length at each token."""
    finished: bool


def generate(
    model: Model,
    tokenizer: Tokenizer,
    problems: Problems,
    samples: Samples,
    exact: np.ndarray | None = None,
    rows: int = _CPU_ROWS,
    max_tokens: int | None = None,
    tick: Callable[[], None] = lambda: None,
    perturb: Perturb = unchanged,
) -> list[Output]:
    """Greedy outputs for `samples`. `exact` marks problems known to be written as the reference is."""
    corpus, task, form = problems.corpus, problems.task, problems.format
    limit = max_tokens or ROOM * int(corpus.written_lengths.max())
    context = min(model.settings.context, ROOM * corpus.longest_context)
    written = {
        int(sample): corpus.written(sample) for sample in samples if exact is not None and exact[sample]
    }
    others = np.setdiff1d(samples, list(written)).astype(np.int64)
    written |= continuations(model, tokenizer, form, corpus, others, limit, context, rows, tick, perturb)
    outputs, reduction = [], reduction_of(tokenizer) if form == "pencil" else None
    for sample in samples.tolist():
        tokens = written[sample]
        answer = tokenizer.answer_in(task, tokens, traced=form != "direct")
        right = answer == tokenizer.encode_text(task, problems.answers[sample])
        text, contexts = (
            answer_text(tokenizer, task, form, tokens),
            context_lengths(corpus.prompt(sample), tokens, reduction),
        )
        if answer is not None and not right and task.has_own_scoring():
            right = bool(task.is_right(problems.bodies[sample], problems.answers[sample], text))
        outputs.append(Output(tokens, text, right, contexts, finished=tokens[-1] == tokenizer.end))
    return outputs


def continuations(
    model: Model,
    tokenizer: Tokenizer,
    form: Format,
    corpus: Corpus,
    samples: Samples,
    limit: int,
    context: int,
    rows: int = _CPU_ROWS,
    tick: Callable[[], None] = lambda: None,
    perturb: Perturb = unchanged,
) -> dict[int, list[int]]:
    """What the model writes after each sample's prompt. `tick` is called before each batch."""
    reduction, written = reduction_of(tokenizer) if form == "pencil" else None, dict[int, list[int]]()
    on_cpu = model.device.type == "cpu"
    rows = min(rows, _CPU_ROWS) if on_cpu else model.scoring_rows(int(corpus.lengths.max()), rows)
    with model.evaluating():
        for part in by_length(corpus, samples, rows):
            tick()
            generated = model.generate(
                [corpus.prompt(sample) for sample in part], limit, tokenizer.end, context, reduction, perturb
            )
            written |= zip(part.tolist(), generated, strict=True)
    return written


def answer_text(tokenizer: Tokenizer, task: Task, form: Format, written: list[int]) -> str:
    if (answer := tokenizer.answer_in(task, written, traced=form != "direct")) is not None:
        return tokenizer.decode_answer(task, answer)
    return tokenizer.decode_answer(task, written if form == "direct" else []) + "…"


def trace_columns(problems: Problems, outputs: list[Output]) -> dict[str, float]:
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


def mistakes(problems: Problems, samples: Samples, outputs: list[Output]) -> list[Mistake]:
    return [
        Mistake(problems.task.prompt(problems.bodies[sample]), problems.answers[sample], output.answer)
        for sample, output in zip(samples, outputs, strict=True)
        if not output.right
    ]
