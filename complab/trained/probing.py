"""Collecting a frozen model's states at the tokens that a task has auxiliary labels for."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from complab.data.corpus import Problems
from complab.data.labels import NO_LABEL, Labeller
from complab.data.traces import reduction_of
from complab.diagnosis.findings import Probe
from complab.diagnosis.probes import Floats, Labelled, probe
from complab.models.base import Model, make_model
from complab.tasks.steps import reduce
from complab.trained.loading import Trained

MOST_TOKENS = 10_000
"""For each label, in fitting and in scoring. The states of every layer are kept for them."""
_TOKENS_PER_PASS = 8192


def probes_of(trained: Trained, fitting: Problems, scoring: Problems) -> list[Probe]:
    """The model reads the right output, so that each label is due at a known token."""
    task = scoring.task
    untrained = make_model(trained.model.settings, trained.model.vocabulary, trained.spec.seed)
    labeller, found = Labeller(trained.tokenizer, task, task.aux_heads), []
    sets = []
    for problems in (fitting, scoring):
        rows = [_last_context(trained, problems, sample) for sample in range(len(problems.bodies))]
        lengths = np.array([len(row) for row in rows])
        labels = labeller.label(task, (list(problems.bodies), list(problems.answers)), lengths)
        sets.append((rows, {head: np.split(labels[head], np.cumsum(lengths)[:-1]) for head in labels}))
    for head in task.aux_heads:
        first, second = (_labelled(trained.model, untrained, rows, labels[head]) for rows, labels in sets)
        if first and second:
            found.append(probe(head, first, second))
    return found


def _last_context(trained: Trained, problems: Problems, sample: int) -> list[int]:
    """The sample as the model sees it while it writes the answer: PENCIL has erased steps by then."""
    context, written = problems.corpus.prompt(sample), problems.corpus.written(sample)
    if problems.format != "pencil":
        return context + written
    prompt_length, (call, sep, returns) = len(context), reduction_of(trained.tokenizer)
    for token in written:
        context.append(token)
        if token == returns:
            reduce(context, call, sep, prompt_length)
    return context


def _labelled(
    trained: Model, untrained: Model, rows: list[list[int]], labels: list[np.ndarray]
) -> Labelled | None:
    """None if no token has a label, or the model shows no states."""
    counts = np.array([np.count_nonzero(own != NO_LABEL) for own in labels])
    kept = np.flatnonzero((counts > 0) & (np.cumsum(counts) - counts < MOST_TOKENS))
    chosen = [(rows[number], labels[number] != NO_LABEL) for number in kept]
    if not (states := _states(trained, chosen)):
        return None
    targets = np.concatenate([labels[number] for number in kept])
    return Labelled(
        targets[targets != NO_LABEL], np.repeat(kept, counts[kept]), states, _states(untrained, chosen)
    )


def _states(model: Model, samples: Sequence[tuple[list[int], np.ndarray]]) -> dict[str, Floats]:
    """By layer, the states at the marked tokens of each sample."""
    found = defaultdict(list)
    step = max(1, _TOKENS_PER_PASS // max((len(row) for row, _ in samples), default=1))
    with model.evaluating():
        for start in range(0, len(samples), step):
            tokens, marked = (
                pad_sequence([torch.tensor(sample[column]) for sample in samples[start : start + step]], True)
                for column in (0, 1)
            )
            for layer, states in model.hidden_states(tokens).items():
                found[layer].append(states[marked].float().numpy())
    return {layer: np.concatenate(parts) for layer, parts in found.items()}
