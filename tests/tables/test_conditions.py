"""A column is a condition by its values, under any header."""

import numpy as np
import pandas as pd
import pytest

import complab
from complab.errors import InputError
from complab.tables.layout import Layout
from complab.tables.reader import merge_tables, read_table

HEADERS = ["qk_norm", "loss", "gpu", "method"]


def runs(gain=0.0, seeds=4):
    """Five budgets. Odd seeds need `gain` doublings fewer."""
    table = pd.DataFrame(
        [(step, seed) for step in range(5) for seed in range(seeds)], columns=["step", "seed"]
    )
    noise = np.random.default_rng(0).normal(0, 0.03, len(table))
    accuracy = 1 / (1 + np.exp(-2 * (table["step"] - 2.5 + gain * (table["seed"] % 2) + noise)))
    return table.assign(budget=100 * 2 ** table.pop("step"), accuracy=accuracy.round(3))


@pytest.mark.parametrize("header", HEADERS)
@pytest.mark.parametrize("values", [(0, 1), ("pre", "post"), (None, "on")])
def test_a_planned_column_that_changes_accuracy_is_refused_under_any_header(header, values):
    table = runs(gain=2)
    table[header] = [values[seed % 2] for seed in table["seed"]]
    with pytest.raises(InputError, match=f"column '{header}' splits a curve.*--ignore {header}"):
        read_table(table)


def test_the_advised_flag_gives_each_condition_its_own_requirement():
    table = runs(gain=2).assign(bias=lambda table: table["seed"] % 2)
    found = complab.analyze(table, columns={"axis.bias": "bias"}).requirements
    apart = [complab.analyze(rows).requirements[0].samples for _, rows in table.groupby("bias")]
    assert [part.samples for part in found] == apart and apart[0] > 2 * apart[1]
    assert "bias" not in read_table(table, Layout(ignore=["bias"]))


@pytest.mark.parametrize(
    "shape",
    [
        lambda table: table[table["seed"] < 2],
        lambda table: table[(table["seed"] % 2 == 0) | table["budget"].between(200, 400)],
        lambda table: table.drop([0, 5, 11, 12]),
    ],
    ids=["one run each", "tried at two budgets", "with runs missing"],
)
def test_an_uneven_design_is_found(shape):
    with pytest.raises(InputError, match="column 'x' splits"):
        read_table(shape(runs(gain=2).assign(x=lambda table: table["seed"] % 2)))


def test_a_randomly_searched_setting_is_found():
    table = runs(seeds=8)
    rate = np.random.default_rng(1).uniform(size=len(table))
    with pytest.raises(InputError, match="column 'x' splits"):
        read_table(table.assign(x=rate, accuracy=table["accuracy"] * (0.8 + 0.2 * rate)))


@pytest.mark.parametrize(
    "measure",
    [
        lambda table: (1 - table["accuracy"]).round(2),
        lambda table: 1.001 - table["accuracy"],
        lambda table: table["accuracy"] > 0.5,
        lambda table: table["budget"] // 10,
        lambda table: [f"run-{row}" for row in table.index],
    ],
    ids=["rounded loss", "loss", "solved", "steps", "name"],
)
def test_a_measurement_is_no_condition_even_under_the_name_of_a_setting(measure):
    table = runs(gain=1)
    assert len(read_table(table.assign(lr=measure(table)))) == len(table)


def test_a_recurring_value_that_leaves_accuracy_alone_is_pooled_with_a_warning():
    table = runs(seeds=6)
    found = complab.analyze(table.assign(fittime=(table.index + table.index // 6) % 3 / 100))
    assert found.requirements[0].samples == complab.analyze(table).requirements[0].samples
    assert ["'fittime'" in warning for warning in found.warnings] == [True]


def test_a_fold_that_counts_along_with_the_seed_is_no_condition():
    table = runs(seeds=3)
    table["accuracy"] = table["accuracy"] * 0.8 + (table.index + table.index // 3) % 3 / 10
    assert len(read_table(table.assign(fold=table["seed"] + 1))) == len(table)


def test_max_steps_is_a_setting_unless_the_table_says_why_runs_stopped():
    table = runs(gain=2).assign(max_steps=lambda table: 100 + 900 * (table["seed"] % 2))
    with pytest.raises(InputError, match="column 'max_steps' splits"):
        read_table(table)
    assert len(read_table(table.assign(stopped="limit"))) == len(table)


def test_sources_that_each_hold_one_condition_are_not_pooled():
    table = runs(gain=2).assign(method=lambda table: table["seed"] % 2)
    with pytest.raises(InputError, match="merged sources: column 'method' splits"):
        merge_tables([read_table(rows) for _, rows in table.groupby("method")])
