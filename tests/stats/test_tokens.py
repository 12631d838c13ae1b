import math

import pytest

from complab.stats.analysis import analyze_table
from tests.stats.tables import step, table


def with_tokens(rows, per_sample):
    return [row | {"budget_tokens": per_sample * row["budget"]} for row in rows]


def test_requirements_and_ratios_in_tokens():
    found = analyze_table(
        table(with_tokens(step("whole", 5000), 2), with_tokens(step("whole", 600, arm="steps"), 80))
    )
    alone, (pair,) = found.requirements[0], found.comparisons
    tokens = alone.tokens
    assert (tokens.value, tokens.low, tokens.high) == (2 * alone.samples, 2 * alone.low, 2 * alone.high)
    assert pair.ratio.high < 1 < pair.token_ratio.low
    assert pair.token_ratio.value == pytest.approx(40 * pair.ratio.value)
    assert found.to_json()["comparisons"][0]["token_ratio"] == pair.token_ratio.to_json()


def test_a_bound_stays_a_bound_and_no_count_gives_no_number():
    found = analyze_table(table(with_tokens(step("whole", math.inf), 10), step("whole", 1, arm="climber")))
    tokens = [part["tokens"] for part in found.to_json()["requirements"]]
    assert tokens == [{"value": None, "low": 512_000, "high": None}, None]
    assert found.comparisons[0].token_ratio is None


def test_counts_out_of_proportion_to_the_budget_give_a_warning_and_no_number():
    (part,) = analyze_table(table(step("whole", 5000, budget_tokens=1_000_000))).requirements
    assert part.tokens is None
    assert "not in proportion" in part.warnings[0]
