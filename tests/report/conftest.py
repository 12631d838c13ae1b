import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

from complab.columns import Mistake, RunDetail, SweepDetail
from complab.stats.analysis import analyze_table
from complab.tables.reader import read_table

ODD_ARM = "<b>$x_1$</b>"


def simulate(curves, budgets=(500, 1000, 2000, 4000, 8000, 16000, 32000), seeds=3):
    """A table for curves given as dicts of columns, each with the budget `needs` at which it learns."""
    rng = np.random.default_rng(0)
    rows = []
    for curve in curves:
        columns = {"family": "sort", "role": "composed", "arm": "alone", **curve}
        needs = columns.pop("needs")
        for budget in budgets:
            for seed in range(seeds):
                accuracy = round(expit(3 + 3 * np.log2(budget / needs) + rng.normal(0, 0.8)), 3)
                run = {"budget": budget, "seed": seed, "accuracy": accuracy, "run_id": f"run{len(rows)}"}
                rows.append(columns | run)
    return read_table(pd.DataFrame(rows))


def add_details(table):
    runs = {}
    steps = np.arange(100, 2001, 100)
    for row in table.itertuples():
        tasks = {row.task: row.accuracy} | ({"compare": 1.0} if row.arm == ODD_ARM else {})
        history = pd.concat(
            pd.DataFrame({"step": steps, "task": task, "loss": 1.0, "train_accuracy": 1.0}).assign(
                accuracy=final * expit((steps - (700 if task == row.task else 250) - 150 * row.seed) / 120)
            )
            for task, final in tasks.items()
        )
        mistakes = [Mistake("sort <i>7 3 9 1</i>", "1 3 7 9", "1 3 9 7"), Mistake("12*12", "144", "14")]
        runs[row.run_id] = RunDetail(history, mistakes if row.accuracy < 1 else [])
    return SweepDetail(
        "demo </title>", "family: sort  # </pre><script>\nseeds: 3\n", {"torch": "2.13.0"}, runs
    )


@pytest.fixture(scope="session")
def analyse():
    return lambda curves, **options: analyze_table(simulate(curves, **options))


@pytest.fixture(scope="session")
def analysis(analyse):
    return analyse(
        [
            {"task": "compare", "role": "subtask", "needs": 1400},
            {"task": "swap", "role": "subtask", "needs": 2500},
            {"task": "sort", "needs": 14000},
            {"task": "sort", "arm": ODD_ARM, "needs": 3000},
            {"task": "sort", "arm": "_[red]\\frac{", "needs": 400_000},
        ]
    )


@pytest.fixture(scope="session")
def sweep(analysis):
    return add_details(analysis.table)


@pytest.fixture(scope="session")
def scaled(analyse):
    curves = [{"task": "sort", "axis.length": length, "needs": 200 * length**2} for length in (2, 4, 8, 16)]
    return analyse([{"task": "swap", "role": "subtask", "needs": 1000}, *curves], seeds=2)
