"""Linear probes: how well each auxiliary label can be read from a layer's hidden states."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from torch.nn.utils.rnn import pad_sequence

from complab.data.corpus import NO_LABEL, Labeller, Problems, reduction_of
from complab.evaluation.findings import Probe, Rate
from complab.evaluation.loading import Trained
from complab.models.base import Model, make_model
from complab.shares import pooled_share
from complab.tasks.steps import reduce

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]


MAX_TOKENS = 10_000
"""The most tokens that a label's probes are fitted on, and scored on. Every layer's states are in memory."""
_TOKENS_PER_BATCH = 8192
_MAX_ITERATIONS = 200


@dataclass(frozen=True)
class Activations:
    """The hidden states at the labelled tokens of some problems. Every array has a row per token."""

    labels: Ints
    problems: Ints
    """The index of each token's problem."""
    trained: dict[str, Floats]
    """The trained model's states, by layer."""
    untrained: dict[str, Floats]
    """A randomly initialised model's states, by layer."""


def probes_of(trained: Trained, fitting: Problems, scoring: Problems) -> list[Probe]:
    """Probes for each auxiliary label, under teacher forcing, so that a label is due at a known token."""
    untrained = make_model(trained.model.settings, trained.model.vocabulary, trained.spec.seed)
    labeller = Labeller(trained.tokenizer, scoring.task, scoring.task.aux_heads)
    splits = [_labelled_tokens(trained, labeller, problems) for problems in (fitting, scoring)]
    probes = []
    for head in scoring.task.aux_heads:
        train, test = (_activations(trained.model, untrained, rows, labels[head]) for rows, labels in splits)
        if train and test:
            probes.append(fit_probe(head, train, test))
    return probes


def fit_probe(label: str, fitting: Activations, scoring: Activations) -> Probe:
    """Fit and score a classifier on each layer of the trained and the untrained model."""

    def rates(fit_on: dict[str, Floats], score_on: dict[str, Floats]) -> dict[str, Rate]:
        found = {}
        for layer in fit_on:
            right = classify(fit_on[layer], fitting.labels, score_on[layer]) == scoring.labels
            counts, totals = np.bincount(scoring.problems, right), np.bincount(scoring.problems)
            interval = pooled_share(list(zip(counts.astype(int).tolist(), totals.tolist(), strict=True)))
            found[layer] = Rate.counted(int(right.sum()), len(right), interval)
        return found

    return Probe(
        label=label,
        trained=rates(fitting.trained, scoring.trained),
        untrained=rates(fitting.untrained, scoring.untrained),
        commonest=float(np.mean(scoring.labels == np.bincount(fitting.labels).argmax())),
        fitted_on=len(np.unique(fitting.problems)),
        scored_on=len(np.unique(scoring.problems)),
    )


def classify(states: Floats, labels: Ints, test_states: Floats) -> Ints:
    """Predict labels for `test_states`, by L2-regularised logistic regression on standardised `states`."""
    if len(np.unique(labels)) == 1:
        return np.full(len(test_states), labels[0])
    mean, std = states.mean(axis=0, dtype=np.float64), states.std(axis=0, dtype=np.float64)
    # Scaling up a channel that is constant but for rounding would make a feature of the rounding.
    std[std <= 1e-5 * np.abs(mean)] = np.inf
    with warnings.catch_warnings():
        # The iteration cap is deliberate, and a label may have nearly as many classes as tokens.
        warnings.simplefilter("ignore", UserWarning)
        classifier = LogisticRegression(max_iter=_MAX_ITERATIONS).fit((states - mean) / std, labels)
    return classifier.predict((test_states - mean) / std)


def _labelled_tokens(
    trained: Trained, labeller: Labeller, problems: Problems
) -> tuple[list[list[int]], dict[str, list[np.ndarray]]]:
    """Each problem's tokens, and for each auxiliary head their labels."""
    rows = [_last_context(trained, problems, sample) for sample in range(len(problems.bodies))]
    lengths = np.array([len(row) for row in rows])
    labels = labeller.label(problems.task, (list(problems.bodies), list(problems.answers)), lengths)
    return rows, {head: np.split(labels[head], np.cumsum(lengths)[:-1]) for head in labels}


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


def _activations(
    trained: Model, untrained: Model, rows: list[list[int]], labels: list[np.ndarray]
) -> Activations | None:
    """Both models' states at the labelled tokens. None without such a token, or without hidden states."""
    counts = np.array([np.count_nonzero(own != NO_LABEL) for own in labels])
    kept = np.flatnonzero((counts > 0) & (np.cumsum(counts) - counts < MAX_TOKENS))
    chosen = [(rows[number], labels[number] != NO_LABEL) for number in kept]
    if not (states := _hidden_states(trained, chosen)):
        return None
    targets = np.concatenate([labels[number] for number in kept])
    return Activations(
        targets[targets != NO_LABEL], np.repeat(kept, counts[kept]), states, _hidden_states(untrained, chosen)
    )


def _hidden_states(model: Model, samples: Sequence[tuple[list[int], np.ndarray]]) -> dict[str, Floats]:
    """Each layer's states at the marked tokens. A sample is its tokens and a mask over them."""
    found = defaultdict(list)
    step = max(1, _TOKENS_PER_BATCH // max((len(row) for row, _ in samples), default=1))
    with model.evaluating():
        for start in range(0, len(samples), step):
            tokens, marked = (
                pad_sequence([torch.tensor(sample[column]) for sample in samples[start : start + step]], True)
                for column in (0, 1)
            )
            for layer, states in model.hidden_states(tokens).items():
                found[layer].append(states[marked].float().numpy())
    return {layer: np.concatenate(parts) for layer, parts in found.items()}
