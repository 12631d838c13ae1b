"""How N* grows along a numeric axis: a power law against an exponential.

Either law is a straight line for t = log2(N*): against log v, or against v. A line is fixed by its
heights at the first and the last axis value, and both laws get the same prior over those two, so
they differ only in how they pass through the points between.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from complab.stats.estimates import CONCLUSIVE_FROM, Estimate, Floats, Growth, Line, Scaling
from complab.stats.estimator import MARGIN, TAIL, Posterior, blur, location_prior
from complab.stats.requirements import FittedCurve

SCATTER_PRIOR = {0.05: 0.4, 0.15: 0.3, 0.4: 0.2, 1.0: 0.1}
"""The prior of the standard deviation of the true t around the line, in doublings: no law is exact."""
LINE_POINTS = 25
_CELLS = 72


@dataclass(frozen=True, eq=False)
class _Lines:
    """A posterior over lines, on a grid of their two end heights."""

    first: Floats
    last: Floats
    mass: Floats
    """The probability of each (first, last)."""
    log_evidence: float
    misfit: float
    """The probability of the largest scatter."""

    def quantiles(self, first_weight: float, last_weight: float) -> Floats:
        """The interval's low end, the median and the high end of a weighted sum of the end heights."""
        values = np.add.outer(first_weight * self.first, last_weight * self.last).ravel()
        first_step, last_step = self.first[1] - self.first[0], self.last[1] - self.last[0]
        width = (abs(first_weight) * first_step + abs(last_weight) * last_step) / 2
        bins = np.rint((values - values.min()) / width).astype(np.intp)
        cumulative = np.concatenate([[0], np.cumsum(np.bincount(bins, self.mass.ravel()))])
        edges = values.min() + width * (np.arange(len(cumulative)) - 0.5)
        return np.interp([TAIL, 0.5, 1 - TAIL], cumulative, edges)


def find_scalings(fits: Iterable[FittedCurve]) -> tuple[list[Scaling], list[str]]:
    """The scaling of each task and arm along each numeric axis, and the reason for each that cannot be given.

    A scaling needs runs of its own at two or more values, with the other axes held fixed.
    """
    scalings, obstacles = [], []
    series: dict[tuple[Any, ...], dict[float, FittedCurve]] = defaultdict(dict)
    for fit in fits:
        for axis, value in fit.curve.axes.items():
            if not isinstance(value, str | bool):
                others = tuple(item for item in fit.curve.axes.items() if item[0] != axis)
                series[fit.curve.task, fit.curve.arm, axis, others][value] = fit
    for (task, arm, axis, others), by_value in series.items():
        values, label = _independent(by_value), f"{task} ({arm}) over {axis}"
        if len(values) < 2:
            # The same results at every value only mean that the axis does not touch this task.
            if len({fit.curve.runs for fit in by_value.values()}) > 1:
                obstacles.append(f"No scaling law for {label}: the values share runs (the same run_id).")
            continue
        points = [by_value[value] for value in values]
        power, exponential, warnings = fit_laws(values, [point.posterior for point in points])
        if shared := sorted(set(by_value) - set(values)):
            listed = ", ".join(f"{value:g}" for value in shared)
            warnings.append(f"values that share runs with a smaller one are left out: {listed}.")
        scaling = Scaling(
            family=points[0].curve.family,
            task=task,
            arm=arm,
            axis=axis,
            axes=dict(others),
            points=tuple(point.requirement for point in points),
            power=power,
            exponential=exponential,
            warnings=tuple(f"{label}: {text}" for text in warnings),
        )
        scalings.append(scaling)
    return scalings, obstacles


def _independent(by_value: dict[float, FittedCurve]) -> list[float]:
    """The values that share no run with a smaller one. A run counted twice would narrow the interval."""
    values, seen = [], set[str]()
    for value in sorted(by_value):
        ids = {run.id for run in by_value[value].curve.runs if run.id}
        if not ids & seen:
            values.append(value)
            seen |= ids
    return values


def fit_laws(values: list[float], points: list[Posterior]) -> tuple[Growth | None, Growth, list[str]]:
    """The power law (None unless all values are positive), the exponential, and warnings. `values` rise."""
    v = np.array(values, dtype=np.float64)
    # The log likelihood of the line's height at each point, given the scatter of t around the line.
    blurred = [[np.log(blur(point.likelihood, scatter)) for point in points] for scatter in SCATTER_PRIOR]
    exponential = _fit_lines(v, points, blurred)
    power = _fit_lines(np.log(v), points, blurred) if v[0] > 0 else None
    measured = sum(not (point.censored or point.open_ended) for point in points)
    warnings = []
    if power is None:
        warnings.append("a power law needs positive axis values, so only the exponential was fitted.")
    if len(points) < 3 or measured < 2:
        power_chance = 0.5
        warnings.append("too few values have a measured N* to tell a power law from an exponential.")
    elif power is None:
        power_chance = 0.0
    else:
        power_chance = 0.5 * (1 + math.tanh((power.log_evidence - exponential.log_evidence) / 2))
        if max(power_chance, 1 - power_chance) < CONCLUSIVE_FROM:
            warnings.append("both laws fit. A wider range of values would tell them apart.")
    if min(lines.misfit for lines in (power, exponential) if lines) > 0.5:
        warnings.append("the points lie far from the fitted lines, so neither slope describes them well.")
    if measured < len(points):
        warnings.append(f"{len(points) - measured} of {len(points)} points are only bounds.")
    return (
        _growth(power, np.log(v), points, power_chance, logarithmic=True) if power else None,
        _growth(exponential, v, points, 1 - power_chance, logarithmic=False),
        warnings,
    )


def _fit_lines(u: Floats, points: list[Posterior], blurred: list[list[Floats]]) -> _Lines:
    """The posterior over lines, integrated on a coarse grid and then again where its mass lies."""
    smallest, largest = min(point.smallest for point in points), max(point.largest for point in points)

    def integrate(first: Floats, last: Floats) -> _Lines:
        log_density = np.log(list(SCATTER_PRIOR.values()))[:, None, None] + np.log(
            np.outer(location_prior(first, smallest, largest), location_prior(last, smallest, largest))
        )  # (scatter, first, last)
        for index, (point, along) in enumerate(zip(points, (u - u[0]) / (u[-1] - u[0]), strict=True)):
            heights = np.add.outer((1 - along) * first, along * last)
            for layer, by_point in zip(log_density, blurred, strict=True):
                layer += np.interp(heights, point.grid, by_point[index])
        density = np.exp(log_density - log_density.max())
        total = density.sum()
        log_evidence = log_density.max() + math.log(total * (first[1] - first[0]) * (last[1] - last[0]))
        return _Lines(first, last, density.sum(axis=0) / total, log_evidence, density[-1].sum() / total)

    everywhere = np.linspace(math.log2(smallest) - MARGIN, math.log2(largest) + MARGIN, _CELLS)
    coarse = integrate(everywhere, everywhere)
    return integrate(*(_zoom(everywhere, coarse.mass.sum(axis=other)) for other in (1, 0)))


def _zoom(grid: Floats, mass: Floats) -> Floats:
    start, end = grid[np.searchsorted(np.cumsum(mass), [1e-4, 1 - 1e-4])]
    slack = 1.5 * (grid[1] - grid[0])
    return np.linspace(start - slack, end + slack, _CELLS)


def _growth(lines: _Lines, u: Floats, points: list[Posterior], chance: float, logarithmic: bool) -> Growth:
    low, slope, high = (lines.quantiles(-1, 1) * math.log(2) / (u[-1] - u[0])).tolist()
    # The slope has a lower bound only if an N* with an upper bound comes before one with a lower bound.
    ceilings = [index for index, point in enumerate(points) if not point.open_ended]
    floors = [index for index, point in enumerate(points) if point.censored != "below"]
    has_low = bool(ceilings and floors and ceilings[0] < floors[-1])
    has_high = bool(ceilings and floors and floors[0] < ceilings[-1])
    if not (has_low and has_high):
        return Growth(Estimate(None, low if has_low else None, high if has_high else None), chance, None)
    along = np.linspace(0, 1, LINE_POINTS)
    below, middle, above = np.exp2([lines.quantiles(1 - share, share) for share in along]).T
    x = u[0] + along * (u[-1] - u[0])
    line = Line(np.exp(x) if logarithmic else x, middle, below, above)
    return Growth(Estimate(slope, low, high), chance, line)
