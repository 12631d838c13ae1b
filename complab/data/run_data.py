"""All the data of one run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from complab.config.run import RunSpec
from complab.config.settings import Format
from complab.data.corpus import Corpus, Problems, tokenize
from complab.data.labels import Labeller
from complab.data.pretrained import PretrainedTokenizer
from complab.data.relabelling import nameless
from complab.data.splits import Chunk, Split, draw_split, fingerprints
from complab.data.tokenizer import Tokenizer
from complab.data.traces import reduction_of, repeats_a_context
from complab.errors import InputError
from complab.tasks.base import Task

PROBE_SIZE = 256


@dataclass(frozen=True)
class RunData:
    """The lists follow the run's sources, and `train` holds their samples in that order."""

    tokenizer: Tokenizer
    train: Corpus
    train_probe: Problems
    """The first training problems of the measured task, to see when they are fitted."""
    validation: list[Problems]
    test: list[Problems]
    overlap: float
    """The share of the measured task's test problems that were trained on, for any task or stage."""
    aux_classes: dict[str, int]


def draw_for(spec: RunSpec, task: Task, split: Split, count: int) -> Iterator[Chunk]:
    """Any learner with the same task, seed and budget gets the same problems."""
    return draw_split(task, split, count, spec.seed, spec.budget, spec.data.split == "disjoint")


def tokenizer_for(spec: RunSpec) -> Tokenizer:
    """A fine-tuned model keeps the tokens of its first stage."""
    if spec.model.pretrained:
        return PretrainedTokenizer(spec.model.pretrained)
    stages = [spec, spec.start_from] if spec.start_from else [spec]
    tasks = [task for stage in stages for task in stage.tasks()]
    with_steps = [stage.tasks()[0] for stage in stages if stage.sources[0].format != "direct"]
    return Tokenizer.for_tasks(spec.data.tokenizer, tasks, with_steps)


def were_trained_on(spec: RunSpec, task: Task, bodies: Sequence[str]) -> NDArray[np.bool_]:
    """Which of these problems a run's model has trained on, for any task and in either stage."""
    trained = [
        _marks(spec, own, chunk)
        for own, source in zip(spec.tasks(), spec.sources, strict=True)
        for chunk, _ in draw_for(spec, own, "train", source.budget)
    ]
    seen = np.isin(_marks(spec, task, bodies), np.concatenate(trained))
    return seen | were_trained_on(spec.start_from, task, bodies) if spec.start_from else seen


def _marks(stage: RunSpec, task: Task, bodies: Sequence[str]) -> NDArray[np.uint64]:
    """A stage that relabels has trained on every renaming of its samples."""
    return fingerprints(nameless(task, bodies) if stage.data.relabel else list(bodies))


def build_data(spec: RunSpec) -> RunData:
    sources, tokenizer = list(zip(spec.tasks(), spec.sources, strict=True)), tokenizer_for(spec)
    labeller = Labeller(tokenizer, sources[0][0], spec.model.aux_heads)
    trained_marks = []

    def training_chunks() -> Iterable[tuple[Task, Format, Chunk]]:
        for task, source in sources:
            for chunk in draw_for(spec, task, "train", source.budget):
                trained_marks.append(_marks(spec, task, chunk[0]))
                yield task, source.format, chunk

    def to_score(number: int, split: Split, count: int, labeller: Labeller | None = None) -> Problems:
        task, source = sources[number]
        return Problems.of(task, source.format, tokenizer, draw_for(spec, task, split, count), labeller)

    train = tokenize(tokenizer, training_chunks(), labeller, trees=spec.sources[0].format == "pencil")
    labeller.growing = False
    probe = to_score(0, "train", min(spec.budget, PROBE_SIZE))
    validation = [to_score(n, "validation", spec.data.validation_size, labeller) for n in range(len(sources))]
    test = [to_score(n, "test", spec.data.test_size) for n in range(len(sources))]
    corpora = (train, *(problems.corpus for problems in (*validation, *test)))
    check_context(max(corpus.longest_context for corpus in corpora), spec.model.context)
    seen = np.isin(_marks(spec, test[0].task, test[0].bodies), np.concatenate(trained_marks))
    if (first := spec.start_from) and (first.data.relabel or "iid" in (spec.data.split, first.data.split)):
        seen |= were_trained_on(first, test[0].task, test[0].bodies)
    classes = {head: len(known) for head, known in labeller.classes.items()}
    return RunData(tokenizer, train, probe, validation, test, float(seen.mean()), classes)


def check_context(longest: int, context: int) -> None:
    if longest > context:
        raise InputError(
            f"model.context: samples reach {longest:,} tokens, but the context is {context:,}. "
            f"Set `model.context` to {longest} or more, or lower `sizes`."
        )


def check_reductions(task: Task, corpus: Corpus, tokenizer: Tokenizer) -> None:
    reduction = reduction_of(tokenizer)
    if any(repeats_a_context(corpus.prompt(i), corpus.written(i), reduction) for i in range(len(corpus))):
        raise InputError(
            f"task {task.name}: a PENCIL trace comes back to an earlier context, so no model can finish it. "
            "In `steps`, give each `Call` a result and each `Restate` a state that shows the progress made."
        )
