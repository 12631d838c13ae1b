"""Linear probes: how well a label can be read from a layer's states."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from complab.diagnosis.findings import Probe, Rate
from complab.shares import pooled_share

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
