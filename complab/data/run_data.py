"""All the data of one run."""

from dataclasses import dataclass

from complab.config.run import RunSpec
from complab.data.corpus import Corpus, Problems, reduction_of, repeats_a_context, tokenize
from complab.data.labels import Labeller
from complab.data.leakage import Seen, draw_for
from complab.data.pretrained import PretrainedTokenizer
from complab.data.tokenizer import Tokenizer
from complab.errors import InputError
from complab.tasks.base import Task
from complab.tasks.hashing import Split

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
