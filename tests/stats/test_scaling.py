import math

import numpy as np
import pytest

from complab.stats.analysis import analyze_table
from complab.stats.estimator import location_prior
from complab.stats.scaling import SCATTER_PRIOR, fit_laws
from tests.stats.tables import posterior, step, table

BUDGETS = tuple(round(20 * 1.3**power) for power in range(36))
VALUES = (1, 2, 4, 7, 10)


def scaling_of(needs, budgets=BUDGETS):
    curves = [step("a", need, budgets, seeds=3, **{"axis.n": value}) for value, need in needs.items()]
    (scaling,) = analyze_table(table(*curves)).scalings
    return scaling


@pytest.mark.parametrize(
    ("law", "slope", "need"),
    [
        ("power", 2, lambda v: 100 * v**2),
        ("power", -1.5, lambda v: 50_000 * v**-1.5),
        ("exponential", 0.6, lambda v: 100 * math.exp(0.6 * v)),
    ],
)
def test_the_true_law_is_recovered(law, slope, need):
    scaling = scaling_of({value: need(value) for value in VALUES})
    growth = getattr(scaling, law)
    assert growth.probability > 0.9
    assert scaling.power.probability + scaling.exponential.probability == pytest.approx(1)
    assert growth.slope.low < slope < growth.slope.high < growth.slope.low + 0.4 * abs(slope)
    line = growth.line
    truth = np.array([need(x) for x in line.x])
    assert (line.x[0], line.x[-1]) == pytest.approx((1, 10))
    assert np.all((line.low < truth) & (truth < line.high))
    assert scaling.warnings == ()


def test_slope_and_probability_match_plain_sampling():
    values, needs = np.array([1, 2, 4, 8]), [300, 700, 1500, 9000]
    budgets = [100 * 2**power for power in range(9)]
    points = [posterior({b: [float(b >= need)] * 2 for b in budgets}) for need in needs]
    rng, count = np.random.default_rng(0), 400_000
    ends = np.stack([rng.uniform(4, 13, count), rng.uniform(8, 17, count)])
    scatter = rng.choice(list(SCATTER_PRIOR), count, p=list(SCATTER_PRIOR.values()))

    def weights(u):
        weight = location_prior(ends, budgets[0], budgets[-1]).prod(axis=0)
        for point, along in zip(points, (u - u[0]) / (u[-1] - u[0]), strict=True):
            t = ends[0] + along * (ends[1] - ends[0]) + rng.normal(0, scatter)
            weight *= np.interp(t, point.grid, point.likelihood)
        return weight

    by_power, by_rate = weights(np.log(values)), weights(values)
    exponents = (ends[1] - ends[0]) / math.log2(8)
    expected = np.quantile(exponents, [0.025, 0.5, 0.975], weights=by_power, method="inverted_cdf")
    power, _, _ = fit_laws(values.tolist(), points)
    assert [power.slope.low, power.slope.value, power.slope.high] == pytest.approx(expected, abs=0.06)
    assert power.probability == pytest.approx(by_power.sum() / (by_power.sum() + by_rate.sum()), abs=0.04)


def test_a_censored_point_counts():
    needs = {1: 100, 2: 200, 3: 400}
    without, bounded = scaling_of(needs), scaling_of(needs | {12: math.inf})
    assert without.exponential.probability < 0.9 < bounded.exponential.probability


def test_one_measured_point_and_a_bound_give_only_a_bound():
    scaling = scaling_of({1: 100, 10: math.inf})
    slope = scaling.power.slope
    assert (slope.value, slope.high, scaling.power.line, scaling.power.probability) == (None, None, None, 0.5)
    assert 2 < slope.low < math.log10(BUDGETS[-1] / 100)


def test_bounds_on_one_side_say_nothing():
    slope = scaling_of(dict.fromkeys(VALUES, math.inf)).exponential.slope
    assert (slope.value, slope.low, slope.high) == (None, None, None)


def test_a_flat_requirement_has_an_exponent_around_zero():
    scaling = scaling_of(dict.fromkeys(VALUES, 1000))
    assert -0.25 < scaling.power.slope.low < 0 < scaling.power.slope.high < 0.25
    assert any("both laws fit" in text for text in scaling.warnings)


def test_a_valley_fits_neither_law():
    scaling = scaling_of(dict(zip(VALUES, (20_000, 1000, 100, 1000, 20_000), strict=True)))
    assert any("far from the fitted lines" in text for text in scaling.warnings)


def test_zero_on_the_axis_leaves_only_the_exponential():
    scaling = scaling_of({0: 100, 1: 400, 2: 1600})
    assert (scaling.power, scaling.exponential.probability) == (None, 1)
    assert scaling.exponential.slope.value == pytest.approx(math.log(4), rel=0.1)


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("needs", [(math.inf, math.inf), (1, 1), (1, math.inf), (100, 400)])
def test_two_values_favour_no_law(first, needs):
    scaling = scaling_of(dict(zip((first, 10), needs, strict=True)))
    assert {law.probability for law in scaling.laws.values()} == {0.5}


def test_only_numeric_axes_scale_and_the_others_are_held_fixed():
    curves = [
        step("a", 1000, **{"axis.n": n, "axis.kind": kind, "axis.flag": flag})
        for n in (1, 2)
        for kind, flag in (("x", True), ("x", False), ("y", True))
    ]
    scalings = analyze_table(table(*curves)).scalings
    assert [(found.axis, len(found.points), set(found.axes)) for found in scalings] == [
        ("n", 2, {"flag", "kind"})
    ] * 3


def named_runs(value, need, name):
    rows = step("a", need, BUDGETS, seeds=1, **{"axis.n": value})
    return [row | {"run_id": f"{name}{row['budget']}"} for row in rows]


def test_runs_listed_under_several_values_count_once():
    own = [named_runs(1, 200, "x"), named_runs(4, 3000, "y")]
    (plain,) = analyze_table(table(*own)).scalings
    (repeated,) = analyze_table(table(*own, named_runs(2, 200, "x"), named_runs(8, 3000, "y"))).scalings
    assert repeated.power.slope == plain.power.slope
    assert repeated.warnings[-1].endswith("left out: 2, 8.")


@pytest.mark.parametrize(("other_need", "is_explained"), [(200, False), (900, True)])
def test_one_set_of_runs_under_every_value_gives_no_law(other_need, is_explained):
    found = analyze_table(table(named_runs(1, 200, "x"), named_runs(2, other_need, "x")))
    assert found.scalings == ()
    assert any("share runs" in text for text in found.warnings) == is_explained
