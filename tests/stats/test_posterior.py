import math
from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from complab.inputs.fields import format_count
from complab.report.wording import range_text
from complab.stats import estimator
from complab.stats.analysis import analyze_table
from complab.stats.estimator import EDGES, SOME_PASS, reaches, table_rows
from complab.stats.ratios import chance_fewer, ratio
from complab.stats.verdicts import probabilities, region_shares
from tests.stats.tables import posterior, rows, table


def all_or_nothing(*counts):
    return {budget: [1.0] * passes + [0.2] * failures for budget, passes, failures in counts}


SHARP = all_or_nothing((100, 0, 5), (200, 0, 5), (400, 4, 1), (800, 5, 0))
NOISY = all_or_nothing((100, 0, 3), (300, 1, 2), (900, 2, 1), (2700, 3, 0), (8100, 3, 0))
STUCK = all_or_nothing((100, 0, 4), (200, 0, 4), (400, 3, 1), (800, 3, 1), (1600, 2, 2), (3200, 4, 0))
SMOOTH = {200: [0.71, 0.76], 400: [0.86, 0.9], 800: [0.943, 0.956], 1600: [0.975, 0.98], 3200: [0.993]}

curves = st.dictionaries(
    st.integers(1, 10**12), st.lists(st.floats(0, 1), min_size=1, max_size=3), min_size=1, max_size=8
)


def plain_posterior(accuracies):
    """The documented model, written out on a finer grid than the product's. The last t is infinite."""
    first, last = math.log2(min(accuracies)), math.log2(max(accuracies))
    t = np.arange(first - 10, last + 10, 0.04)[:, None]
    prior = 0.5 ** (np.maximum(first - t, 0) + np.maximum(t - last, 0))
    width, stuck = np.array(list(product(np.geomspace(0.03, 2, 41)[1::2], np.arange(0.01, 0.5, 0.02)))).T
    priors = (estimator.SLOPE_PRIOR, estimator.TOP_PRIOR, estimator.SPREAD_PRIOR, estimator.STALL_PRIOR)
    b, c, bend, s, q = np.array([(b, *top, s, q) for b, top, s, q in product(*priors)]).T
    jump = prior * width**0.25 * stats.beta.pdf(stuck, 1, 10)
    rise = prior * np.prod(list(product(*(each.values() for each in priors))), axis=1)
    jump, rise, seen = jump / jump.sum(), rise / rise.sum(), np.zeros(len(EDGES) + 1, dtype=int)
    for budget, accuracy in ((budget, each) for budget, some in accuracies.items() for each in some):
        d, score = (
            math.log2(budget) - t,
            special.logit((accuracy + 0.002) / 1.004) - special.logit(0.952 / 1.004),
        )
        level = np.digitize(score, EDGES)
        seen[level] += 1
        passing = (1 - stuck) * special.expit(d / width - np.log(1 - 2 * stuck))
        jump = jump * (passing if score >= 0 else 1 - passing)
        m = -np.log(
            np.exp(-c) + np.where(c < 0, 1, 1 - np.exp(-c)) * np.exp(-b * np.where(d > 0, bend, 1) * d)
        )
        above = [
            (1 - q * np.interp(z, [-2.2, 0], [0.35, 1]) * (z > -99))
            * special.expit((m - z) / s - np.log(1 - 2 * q))
            for z in (-1e3, *EDGES, 1e3)[level : level + 2]
        ]
        rise = rise * (0.999 * (above[0] - above[1]) + 0.001 / len(seen))
    for counts, weights in zip(
        np.split(seen, [7]), np.split(np.array(estimator.LEVEL_PRIOR), [7]), strict=True
    ):
        jump = jump * np.prod(special.poch(weights, counts)) / special.poch(weights.sum(), counts.sum())
    weight = (
        max(estimator.LEAST_JUMP_WEIGHT, jump.sum() / (jump.sum() + rise.sum())) if seen[1:7].any() else 1
    )
    jump, rise = weight * jump / jump.sum(), (1 - weight) * rise / rise.sum()
    return np.append(t, np.inf), np.append(
        jump.sum(axis=1) + rise[:, c > 0].sum(axis=1), rise[:, c < 0].sum()
    )


def plain_draws(accuracies, rng):
    found = posterior(accuracies)
    return 2 ** np.interp(rng.random(200_000), found.cumulative, found.edges)


@pytest.mark.parametrize("accuracies", [SHARP, STUCK, SMOOTH, {100: [0.8], 400: [0.93], 900: [0.96, 0.945]}])
def test_quantiles_match_a_plain_posterior(accuracies):
    t, mass = plain_posterior(accuracies)
    shares = [0.025, 0.5, 0.975 - mass[-1]]
    expected = t[np.searchsorted(np.cumsum(mass), shares)]
    found = posterior(accuracies)
    assert [found.quantile(share) for share in shares] == pytest.approx(expected, abs=0.04 * np.ptp(expected))
    assert found.never == pytest.approx(mass[-1], abs=0.005)


def test_hypotheses_and_ratios_match_plain_sampling():
    rng = np.random.default_rng(0)
    whole, first, second = (plain_draws(each, rng) for each in (NOISY, SHARP, STUCK))
    constant = 150
    region = np.select(
        [whole <= constant, whole < np.maximum(first, second), whole < first + second], [0, 1, 2], 3
    )
    composed, parts = posterior(NOISY), [posterior(SHARP), posterior(STUCK)]

    assert region_shares(composed, parts, constant) == pytest.approx(
        np.bincount(region) / len(region), abs=0.005
    )

    estimate = ratio(composed, parts)
    expected = np.quantile(whole / (first + second), [0.025, 0.975])
    assert [estimate.low, estimate.high] == pytest.approx(expected, rel=0.03)
    assert chance_fewer(composed, parts[0]) == pytest.approx(np.mean(whole < first), abs=0.005)


def test_a_ratio_with_a_negligible_bound_is_the_quotient_of_the_estimates():
    from_one_sample, direct = posterior(all_or_nothing((1, 5, 0), (2, 5, 0))), posterior(STUCK)
    total = ratio(from_one_sample, [direct], plus=(5000, 0))
    assert total.value == pytest.approx(5000 / direct.estimate().value, rel=1e-3)


def test_a_ratio_is_the_inverse_of_its_reverse():
    there, back = ratio(posterior(NOISY), [posterior(SMOOTH)]), ratio(posterior(SMOOTH), [posterior(NOISY)])
    assert [there.low * back.high, there.value * back.value] == pytest.approx([1, 1], abs=0.003)


def test_accuracies_place_the_requirement_within_the_gap_and_the_curve_crosses_there():
    def found(need):
        accuracies = {b: [1 - 0.05 * (b / need) ** -1.2] * 3 for b in (250, 500, 1000, 2000, 4000)}
        return analyze_table(table(rows("a", accuracies))).requirements[0]

    for need in (1100, 1800):
        part = found(need)
        assert part.samples == pytest.approx(need, rel=0.12)
        assert part.low < need < part.high < 2 * part.low
        assert np.interp(0.95, part.curve.y, part.curve.x) == pytest.approx(part.samples, rel=1e-3)
        assert part.curve.low == pytest.approx(part.curve.high)  # the seeds agree, so there is no band


def test_a_plateau_under_the_target_has_no_upper_bound():
    plateau = {
        100: [0.7],
        200: [0.88],
        400: [0.93, 0.94],
        800: [0.935, 0.952],
        1600: [0.94, 0.93],
        3200: [0.955],
    }
    analysis = analyze_table(table(rows("a", plateau), rows("a", SMOOTH, arm="other")))
    part, (pair,) = analysis.requirements[0], analysis.comparisons
    assert part.high is None
    assert range_text(part.estimate, format_count) == f"over {format_count(part.low)}"
    assert (pair.ratio.value, pair.ratio.low) == (None, None)


def test_a_run_that_stopped_on_success_is_no_sign_of_a_plateau():
    accuracies = {100: [0.7], 200: [0.88], 400: [0.94], 800: [0.953], 1600: [0.952]}
    found = (table(rows("a", accuracies, stopped=stopped)) for stopped in ("success", "converged"))
    assert [analyze_table(each).requirements[0].high is None for each in found] == [False, True]


def test_odds_are_discounted_by_the_runs_on_the_thinnest_curve():
    composed, parts = posterior(NOISY), [posterior(SHARP)]
    _, h2, _, h4 = region_shares(composed, parts, 10)
    found = probabilities(composed, parts, 10)
    assert found["H4"] / found["H2"] == pytest.approx((h4 / h2) ** (15 / 20))


def test_half_of_all_runs_pass_at_the_requirement_whatever_the_shape():
    row = table_rows(np.zeros(1))[0]
    assert np.exp(estimator.JUMPS.log_chance(SOME_PASS)[row]) == pytest.approx(0.5, abs=1e-5)
    assert np.exp(estimator.RISES.log_chance(SOME_PASS)[row, ~estimator.NEVER_PASSES]) == pytest.approx(
        0.5, abs=1e-4
    )


def test_many_runs_close_in_on_the_truth():
    budgets = [round(1000 * 2 ** (step / 2)) for step in range(-8, 9)]
    passes = [round(400 * special.expit(math.log2(budget / 1100) / 0.5)) for budget in budgets]
    estimate = posterior(
        all_or_nothing(*((b, n, 400 - n) for b, n in zip(budgets, passes, strict=True)))
    ).estimate()
    assert 1000 < estimate.low < 1100 < estimate.high < 1210


def test_a_clean_step_gets_at_least_the_whole_gap():
    estimate = posterior(all_or_nothing((200, 0, 50), (400, 50, 0))).estimate()
    assert (estimate.low, estimate.high) == (200, 400)


def test_a_minority_of_passes_at_the_largest_budget_becomes_a_bound():
    found = posterior(all_or_nothing((100, 0, 8), (200, 0, 8), (400, 1, 7)))
    estimate = found.estimate()
    assert (found.censored, estimate.value, estimate.high) == ("above", None, None)
    assert 200 < estimate.low <= 400


@pytest.mark.parametrize("accuracy", [0.95, float(np.float32(0.95)), 1 - 0.05, 0.9 + 0.05, 95 * 0.01])
def test_an_accuracy_at_the_target_passes(accuracy):
    assert reaches(accuracy, 0.95)
    assert not reaches(accuracy - 1e-5, 0.95)


@given(curves)
def test_any_runs_give_an_ordered_interval_or_one_bound(accuracies):
    found = posterior(accuracies)
    estimate = found.estimate()
    if found.censored:
        assert estimate.value is None
        assert (estimate.high is None, estimate.low is None) == (
            found.censored == "above",
            found.censored == "below",
        )
    else:
        assert 1 <= estimate.low <= estimate.value <= (estimate.high or estimate.value) < 2**80
        assert found.smallest <= estimate.value <= found.largest


@settings(max_examples=30)
@given(curves, st.lists(curves, min_size=1, max_size=3))
def test_probabilities_sum_to_one_in_any_order_of_parts(whole, parts):
    composed, posteriors = posterior(whole), [posterior(each) for each in parts]
    found = probabilities(composed, posteriors, 10)
    assert sum(found.values()) == pytest.approx(1)
    assert min(found.values()) >= 0
    assert found == probabilities(composed, posteriors[::-1], 10)
    assert len(parts) > 1 or found["H3"] == 0
