"""Scoring a model: exact match in one teacher-forced pass, and by greedy decoding.

Greedy decoding writes the right answer exactly when every teacher-forced argmax is right, END
included. So one forward pass decides it, with no decoding. For a format with steps, this is the
accuracy of the whole trace.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from complab.columns import Mistake
from complab.config.settings import Format
from complab.data.batches import SampleIds, by_length, collate
from complab.data.corpus import UNSEEN, Corpus, Problems, context_lengths, reduction_of
from complab.data.tokenizer import Tokenizer
from complab.models.aux_heads import AuxHeads
from complab.models.base import Model
from complab.models.decoding import Perturb, unchanged
from complab.storage.runs import MISTAKES_KEPT
from complab.tasks.base import Task
from complab.training.batching import lay_out
from complab.training.devices import autocast, on_device, our_share, summed_over_ranks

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
    samples: SampleIds,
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
    samples: SampleIds,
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


def mistakes(problems: Problems, samples: SampleIds, outputs: list[Output]) -> list[Mistake]:
    return [
        Mistake(problems.task.prompt(problems.bodies[sample]), problems.answers[sample], output.answer)
        for sample, output in zip(samples, outputs, strict=True)
        if not output.right
    ]


@dataclass(frozen=True)
class Score:
    exact: NDArray[np.bool_]
    right: NDArray[np.bool_]
    """The exact problems, and any more that the task's own scoring accepts."""
    loss: float
    """The mean over answer tokens."""
    aux_accuracy: dict[str, float]

    @property
    def accuracy(self) -> float:
        return float(self.right.mean())


def score(
    model: Model, problems: Problems, micro_batch: int, heads: AuxHeads | None = None, alone: bool = False
) -> Score:
    """Teacher-forced exact match and loss. The ranks of a run share the work, unless one does it `alone`."""
    corpus, device = problems.corpus, model.device
    rows = model.scoring_rows(int(corpus.lengths.max()), micro_batch)
    names = list(corpus.labels) if heads else []
    errors, sums = np.zeros(len(corpus)), np.zeros((1 + len(names), 2))  # rows of (total, count)
    every = np.arange(len(corpus))
    with model.evaluating():
        for samples in by_length(corpus, every if alone else our_share(every), rows):
            batch = collate(corpus, samples, True, model.group_cost())
            tokens, layout, (targets,) = lay_out(batch, device)
            streams = heads.empty_streams() if heads else {}
            logits = model.logits(tokens, layout, targets.places, streams)
            wrong = (logits.argmax(dim=-1) != targets.labels).cpu().numpy()
            errors[samples[batch.owners[wrong]]] = 1
            sums[0] += targets.loss(logits).item(), len(batch.targets)
            for row, name in enumerate(names, 1):
                assert heads is not None
                places, labels = batch.labels[name]
                guesses = heads(name, streams, on_device(places, device)).argmax(dim=-1).cpu().numpy()
                sums[row] += np.count_nonzero((guesses == labels) & (labels != UNSEEN)), len(labels)
    if not alone:
        errors, sums = summed_over_ranks(errors, device), summed_over_ranks(sums, device)
    loss, *aux = (total / count if count else None for total, count in sums.tolist())
    exact = errors == 0
    return Score(exact, exact, loss or 0.0, {n: a for n, a in zip(names, aux, strict=True) if a is not None})


class Tested(NamedTuple):
    right: list[bool]
    """For each problem, whether the model's output is right."""
    decoded: SampleIds
    """The problems whose outputs are known: all of them, or only some mistakes to show."""
    outputs: list[Output]


@dataclass(frozen=True)
class Scorer:
    """Scores models in a run's precision and micro-batches."""

    tokenizer: Tokenizer
    micro_batch: int
    precision: str
    heartbeat: Callable[[], None]
    """Called between the batches of decoding, which can take long."""
    alone: bool = False
    """Whether this rank scores without the others."""

    def score(self, model: Model, problems: Problems, heads: AuxHeads | None = None) -> Score:
        """The score of validation. Under a task's own scoring, inexact outputs are decoded and judged."""
        with autocast(model.device, self.precision):
            found = score(model, problems, self.micro_batch, heads)
            if not problems.task.has_own_scoring():
                return found
            samples, right = our_share(np.flatnonzero(~found.exact)), np.zeros(len(found.exact))
            outputs = generate(model, self.tokenizer, problems, samples, tick=self.heartbeat)
        right[samples] = [output.right for output in outputs]
        return replace(found, right=found.exact | (summed_over_ranks(right, model.device) > 0))

    def test(self, model: Model, problems: Problems, every_output: bool = False) -> Tested:
        """The score of testing, by what greedy decoding writes."""
        # A wrong trace, other subwords or another solution can still be right. Only decoding shows that.
        one_way = not (model.settings.kind.own_tokenizer or problems.task.has_own_scoring())
        is_settled = problems.format == "direct" and one_way and not every_output
        with autocast(model.device, self.precision):
            exact = score(model, problems, self.micro_batch, alone=self.alone).exact
        samples = np.flatnonzero(~exact)[:MISTAKES_KEPT] if is_settled else np.arange(len(exact))
        outputs = self.decode(model, problems, samples, exact)
        return Tested(
            exact.tolist() if is_settled else [output.right for output in outputs], samples, outputs
        )

    def decode(self, model: Model, problems: Problems, samples: SampleIds, exact: np.ndarray) -> list[Output]:
        # Decoding keeps no activations, so it has room for several times the rows of training.
        with autocast(model.device, self.precision):
            rows = 4 * self.micro_batch
            return generate(model, self.tokenizer, problems, samples, exact, rows, tick=self.heartbeat)
