"""Linear probes: how well each auxiliary label can be read from a layer's hidden states."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch.nn.utils.rnn import pad_sequence

from complab.data.corpus import Problems, reduction_of
from complab.data.labels import NO_LABEL, Labeller
from complab.evaluation.findings import Probe, Rate
from complab.evaluation.loading import Trained
from complab.models.base import Model, make_model
from complab.shares import pooled_share
from complab.tasks.steps import reduce

Floats = NDArray[np.floating]
Ints = NDArray[np.integer]

_ITERATIONS = 200


@dataclass(frozen=True)
class Labelled:
    """The tokens of some problems that have a label. Each array has a row for each."""

    labels: Ints
    problems: Ints
    """The number of the token's problem."""
    trained: dict[str, Floats]
    """States by layer."""
    untrained: dict[str, Floats]


def probe(label: str, fitting: Labelled, scoring: Labelled) -> Probe:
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


def classify(states: Floats, labels: Ints, others: Floats) -> Ints:
    """Labels for `others`, by logistic regression on standardised states with a unit normal prior."""
    classes, targets = np.unique(labels, return_inverse=True)
    mean, spread = states.mean(axis=0, dtype=np.float64), states.std(axis=0, dtype=np.float64)
    # Scaling up a channel that is constant but for rounding would make a feature of the rounding.
    spread[spread <= 1e-5 * np.abs(mean)] = np.inf
    inputs, unseen = (
        np.pad((x - mean) / spread, ((0, 0), (0, 1)), constant_values=1).astype(np.float32)
        for x in (states, others)
    )
    rows, shape = np.arange(len(inputs)), (inputs.shape[1], len(classes))

    def loss_and_gradient(flat: Floats) -> tuple[float, Floats]:
        logs = log_softmax(inputs @ flat.reshape(shape).astype(np.float32), axis=1)
        # Smaller probabilities would be subnormal numbers, which are many times slower to multiply.
        errors = np.exp(logs.clip(min=-30))
        errors[rows, targets] -= 1
        loss = flat @ flat / 2 - logs[rows, targets].sum(dtype=np.float64)
        return loss, flat + (inputs.T @ errors).ravel()

    start = np.zeros(shape).ravel()
    fitted = minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": _ITERATIONS, "ftol": 1e-5}
    )
    return classes[(unseen @ fitted.x.reshape(shape)).argmax(axis=1)]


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
