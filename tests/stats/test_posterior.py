import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from complab.stats.hypotheses import probabilities, region_shares
from complab.stats.likelihood import grid_around, pass_chance, reaches, tally
from complab.stats.posterior import posterior_of
from complab.stats.ratios import chance_fewer, ratio

SHARP = ((100, 0, 5), (200, 0, 5), (400, 4, 1), (800, 5, 0))
NOISY = ((100, 0, 3), (300, 1, 2), (900, 2, 1), (2700, 3, 0), (8100, 3, 0))
STUCK = ((100, 0, 4), (200, 0, 4), (400, 3, 1), (800, 3, 1), (1600, 2, 2), (3200, 4, 0))
SPARSE = ((25_000, 0, 1), (50_000, 0, 1), (100_000, 1, 0), (200_000, 1, 0))

tallies = st.lists(st.tuples(st.integers(1, 10**12), st.booleans()), min_size=1, max_size=25).map(tally)


def plain_posterior(counts):
    """The documented model, written out on a finer and wider grid than the product's."""
    first, last = math.log2(counts[0][0]), math.log2(counts[-1][0])
    t = np.arange(first - 12, last + 12, 0.02)[:, None, None]
    s = np.geomspace(0.03, 2, 41)[1::2, None]
    q = np.arange(0.01, 0.5, 0.02)
    density = 0.5 ** (np.maximum(first - t, 0) + np.maximum(t - last, 0)) * s**0.25 * stats.beta.pdf(q, 1, 10)
    for budget, passes, failures in counts:
        chance = (1 - q) * special.expit((math.log2(budget) - t) / s - np.log(1 - 2 * q))
        density = density * chance**passes * (1 - chance) ** failures
    mass = density.sum(axis=(1, 2))
    return t.ravel(), mass / mass.sum()


def plain_draws(counts, rng):
    t, mass = plain_posterior(counts)
    return 2 ** rng.choice(t, size=100_000, p=mass)


@pytest.mark.parametrize("counts", [SHARP, NOISY, STUCK, SPARSE])
def test_quantiles_match_a_plain_posterior(counts):
    t, mass = plain_posterior(counts)
    shares = [0.025, 0.5, 0.975]
    expected = t[np.searchsorted(np.cumsum(mass), shares)]
    found = [posterior_of(counts).quantile(share) for share in shares]
    assert found == pytest.approx(expected, abs=0.03 * (expected[-1] - expected[0]))


def test_hypotheses_and_ratios_match_plain_sampling():
    rng = np.random.default_rng(0)
    whole, first, second = (plain_draws(counts, rng) for counts in (NOISY, SHARP, STUCK))
    constant = 150
    region = np.select(
        [whole <= constant, whole < np.maximum(first, second), whole < first + second], [0, 1, 2], 3
    )
    composed, parts = posterior_of(NOISY), [posterior_of(SHARP), posterior_of(STUCK)]

    assert region_shares(composed, parts, constant) == pytest.approx(
        np.bincount(region) / len(region), abs=0.01
    )

    estimate = ratio(composed, parts)
    expected = np.quantile(whole / (first + second), [0.025, 0.5, 0.975])
    assert [estimate.low, estimate.value, estimate.high] == pytest.approx(expected, rel=0.1)
    assert chance_fewer(composed, parts[0]) == pytest.approx(np.mean(whole < first), abs=0.01)


def test_odds_are_discounted_by_the_runs_on_the_thinnest_curve():
    composed, parts = posterior_of(NOISY), [posterior_of(SHARP)]
    _, h2, _, h4 = region_shares(composed, parts, 10)
    found = probabilities(composed, parts, 10)
    assert found["H4"] / found["H2"] == pytest.approx((h4 / h2) ** (15 / 20))


def test_half_of_all_runs_pass_at_the_requirement_whatever_the_shape():
    grid = grid_around(1024, 1024)
    assert pass_chance(1024, grid)[grid == 10] == pytest.approx(0.5, abs=1e-5)


def test_many_runs_close_in_on_the_truth():
    budgets = [round(1000 * 2 ** (step / 2)) for step in range(-8, 9)]
    passes = [round(400 * special.expit(math.log2(budget / 1100) / 0.5)) for budget in budgets]
    estimate = posterior_of(tuple((b, n, 400 - n) for b, n in zip(budgets, passes, strict=True))).estimate()
    assert 1000 < estimate.low < 1100 < estimate.high < 1210


def test_a_clean_step_gets_at_least_the_whole_gap():
    estimate = posterior_of(((200, 0, 50), (400, 50, 0))).estimate()
    assert (estimate.low, estimate.high) == (200, 400)


@pytest.mark.parametrize("counts", [SPARSE, ((100, 0, 1), (200, 1, 0), (400, 1, 0), (800, 1, 0))])
def test_the_edge_of_the_grid_does_not_set_the_interval(counts, monkeypatch):
    usual = posterior_of(counts).estimate()
    monkeypatch.setattr("complab.stats.likelihood.MARGIN", 20)
    wide = posterior_of.__wrapped__(counts).estimate()
    assert (wide.low, wide.value, wide.high) == pytest.approx((usual.low, usual.value, usual.high), rel=0.03)


def test_a_median_beyond_the_budgets_becomes_a_bound():
    posterior = posterior_of(((100, 0, 8), (200, 0, 8), (400, 1, 7)))
    estimate = posterior.estimate()
    assert (posterior.censored, estimate.value, estimate.high) == ("above", None, None)
    assert 200 < estimate.low <= 400


@pytest.mark.parametrize("accuracy", [0.95, float(np.float32(0.95)), 1 - 0.05, 0.9 + 0.05, 95 * 0.01])
def test_an_accuracy_at_the_target_passes(accuracy):
    assert reaches(accuracy, 0.95)
    assert not reaches(accuracy - 1e-5, 0.95)


@given(tallies)
def test_any_runs_give_an_ordered_interval_or_one_bound(counts):
    posterior = posterior_of(counts)
    estimate = posterior.estimate()
    if posterior.censored:
        assert estimate.value is None
        assert (estimate.high is None, estimate.low is None) == (
            posterior.censored == "above",
            posterior.censored == "below",
        )
    else:
        assert 1 <= estimate.low <= estimate.value <= estimate.high
        assert posterior.smallest <= estimate.value <= posterior.largest


@given(tallies, st.lists(tallies, min_size=1, max_size=3))
def test_probabilities_sum_to_one_in_any_order_of_parts(whole, parts):
    composed, posteriors = posterior_of(whole), [posterior_of(counts) for counts in parts]
    found = probabilities(composed, posteriors, 10)
    assert sum(found.values()) == pytest.approx(1)
    assert min(found.values()) >= 0
    assert found == probabilities(composed, posteriors[::-1], 10)
    assert len(parts) > 1 or found["H3"] == 0
