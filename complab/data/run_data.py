"""All the data of one run, and digests that change with its samples, whatever code or file caused that."""

import hashlib
import json
from dataclasses import dataclass
from functools import cache
from typing import Any

from complab.config.run import RunSpec
from complab.data.corpus import Corpus, Labeller, Problems, reduction_of, repeats_a_context, tokenize
from complab.data.leakage import Seen, draw_for
from complab.data.splits import stream
from complab.data.tokenizer import PretrainedTokenizer, Tokenizer
from complab.errors import InputError
from complab.tasks.base import Task
from complab.tasks.fixed import Fixed
from complab.tasks.hashing import Split
from complab.tasks.steps import trace_parts

PROBE_SIZE = 256


@dataclass(frozen=True)
class RunData:
    """A run's tokenised data. The lists, and the samples in `train`, are in the order of its sources."""

    tokenizer: Tokenizer
    train: Corpus
    train_probes: list[Problems]
    """The first training problems, to see when they are fitted."""
    validation: list[Problems]
    test: list[Problems]
    overlap: float
    """The share of the measured task's test problems that were trained on, for any task or stage."""
    aux_classes: dict[str, int]
    pool: Problems | None
    """The further problems of self-training, whose reference traces are never trained on."""


def tokenizer_for(spec: RunSpec, pieces: list[str] | None = None) -> Tokenizer:
    """A run's tokenizer, which covers all of its stages. A stored model brings its own `pieces`."""
    if spec.model.pretrained:
        return PretrainedTokenizer(spec.model.pretrained)
    if pieces:
        return Tokenizer(spec.data.tokenizer, pieces)
    tasks = [task for stage in spec.stages for task in stage.tasks()]
    with_steps = [stage.tasks()[0] for stage in spec.stages if stage.sources[0].format != "direct"]
    return Tokenizer.for_tasks(spec.data.tokenizer, tasks, with_steps)


def build_data(spec: RunSpec) -> RunData:
    """Draw and tokenise all of a run's problems."""
    sources, tokenizer = list(zip(spec.tasks(), spec.sources, strict=True)), tokenizer_for(spec)
    labeller, seen = Labeller(tokenizer, sources[0][0], spec.model.aux_heads), Seen.by(spec.start_from)

    def to_score(number: int, split: Split, count: int, labeller: Labeller | None = None) -> Problems:
        task, source = sources[number]
        chunks = draw_for(spec, task, split, count, None if split == "train" else seen)
        return Problems.of(task, source.format, tokenizer, chunks, labeller)

    train = tokenize(tokenizer, seen.draw_training(spec), labeller, trees=spec.sources[0].format == "pencil")
    labeller.growing = False
    further = seen.draw_pool(spec)
    pool = Problems.of(sources[0][0], spec.sources[0].format, tokenizer, further) if further else None
    budgets = [spec.levels()[-1].samples, *(source.budget for source in spec.sources[1:])]
    probes = [to_score(n, "train", min(budget, PROBE_SIZE)) for n, budget in enumerate(budgets)]
    validation = [to_score(n, "validation", spec.data.validation_size, labeller) for n in range(len(sources))]
    test = [to_score(n, "test", spec.data.test_size) for n in range(len(sources))]
    corpora = (train, *(problems.corpus for problems in (*validation, *test, pool) if problems))
    check_context(max(corpus.longest_context for corpus in corpora), spec.model.context)
    classes = {head: len(known) for head, known in labeller.classes.items()}
    return RunData(
        tokenizer, train, probes, validation, test, float(seen.contains(test[0].bodies).mean()), classes, pool
    )


def check_context(longest: int, context: int) -> None:
    if longest > context:
        raise InputError(
            f"model.context: samples reach {longest:,} tokens, but the context is {context:,}. "
            f"Set `model.context` to {longest} or more, or lower `sizes`."
        )


def check_reductions(task: Task, corpus: Corpus, tokenizer: Tokenizer) -> None:
    """Refuse PENCIL traces that greedy decoding could never finish."""
    reduction = reduction_of(tokenizer)
    if any(repeats_a_context(corpus.prompt(i), corpus.written(i), reduction) for i in range(len(corpus))):
        raise InputError(
            f"task {task.name}: a PENCIL trace comes back to an earlier context, so no model can finish it. "
            "In `steps`, give each `Call` a result and each `Restate` a state that shows the progress made."
        )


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


def curriculum_digest(spec: RunSpec) -> str:
    """A digest of the samples of a curriculum's easier levels. Empty without a curriculum."""
    digests = [task_digest(level.task, spec.sources[0].format != "direct") for level in spec.levels()[:-1]]
    return hashlib.sha256("".join(digests).encode()).hexdigest()[:6] if digests else ""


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
