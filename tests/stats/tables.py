"""Small results tables for the tests of the statistics."""

import pandas as pd

from complab.stats.estimator import count_outcomes, outcome_of, posterior_of

BUDGETS = tuple(100 * 2**doublings for doublings in range(10))


def rows(task, accuracies, role=None, arm="alone", family="f", **extra):
    """One row for each accuracy of {budget: [accuracies]}. Only the task `whole` is composed by default."""
    role = role or ("composed" if task == "whole" else "subtask")
    return [
        {"family": family, "task": task, "role": role, "arm": arm, "budget": budget, "seed": seed}
        | {"accuracy": accuracy, **extra}
        for budget, values in accuracies.items()
        for seed, accuracy in enumerate(values)
    ]


def step(task, need, budgets=BUDGETS, seeds=5, **more):
    """Every run passes from `need` up, and none below."""
    return rows(task, {budget: [1.0 if budget >= need else 0.2] * seeds for budget in budgets}, **more)


def posterior(accuracies):
    """After the runs of {budget: [accuracies]}, for a target of 0.95."""
    return posterior_of(
        count_outcomes((b, outcome_of(each, 0.95)) for b, some in accuracies.items() for each in some)
    )


def table(*curves):
    return pd.DataFrame([row for curve in curves for row in curve])
