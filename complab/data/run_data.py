"""All the data of one run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from complab.config.run import RunSpec
from complab.data.corpus import Corpus, Problems, tokenize
from complab.data.labels import Labeller
from complab.data.splits import Chunk, Split, draw_split, fingerprints
from complab.data.tokenizer import Tokenizer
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
    """The share of the measured task's test problems that occur, for any task, in the training data."""
    aux_classes: dict[str, int]


def draw_for(spec: RunSpec, task: Task, split: Split, count: int) -> Iterator[Chunk]:
    """Any learner with the same task, seed and budget gets the same problems."""
    return draw_split(task, split, count, spec.seed, spec.budget, spec.data.split == "disjoint")


def tokenizer_for(spec: RunSpec) -> Tokenizer:
    """A fine-tuned model keeps the tokens of its earlier stages."""
    tasks, stage = spec.tasks(), spec.start_from
    while stage:
        tasks, stage = tasks + stage.tasks(), stage.start_from
    return Tokenizer.for_tasks(spec.data.tokenizer, tasks)


def build_data(spec: RunSpec) -> RunData:
    tasks, tokenizer = spec.tasks(), tokenizer_for(spec)
    labeller = Labeller(tokenizer, tasks[0], spec.model.aux_heads)
    test = [Problems.of(task, tokenizer, draw_for(spec, task, "test", spec.data.test_size)) for task in tasks]
    test_marks = fingerprints(list(test[0].bodies))
    trained_marks = []

    def training_chunks() -> Iterable[tuple[Task, Chunk]]:
        for task, source in zip(tasks, spec.sources, strict=True):
            for chunk in draw_for(spec, task, "train", source.budget):
                trained_marks.append(fingerprints(chunk[0]))
                yield task, chunk

    train = tokenize(tokenizer, training_chunks(), labeller)
    labeller.growing = False
    probe = Problems.of(tasks[0], tokenizer, draw_for(spec, tasks[0], "train", min(spec.budget, PROBE_SIZE)))
    validation = [
        Problems.of(task, tokenizer, draw_for(spec, task, "validation", spec.data.validation_size), labeller)
        for task in tasks
    ]
    corpora = (train, *(problems.corpus for problems in (*validation, *test)))
    check_context(max(int(corpus.lengths.max()) for corpus in corpora), spec.model.context)
    overlap = float(np.isin(test_marks, np.concatenate(trained_marks)).mean())
    classes = {head: len(known) for head, known in labeller.classes.items()}
    return RunData(tokenizer, train, probe, validation, test, overlap, classes)


def check_context(longest: int, context: int) -> None:
    if longest > context:
        raise InputError(
            f"model.context: samples reach {longest:,} tokens, but the context is {context:,}. "
            f"Set `model.context` to {longest} or more, or lower `sizes`."
        )
