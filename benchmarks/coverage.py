"""Do intervals cover the truth, are conclusive verdicts right, and does search save runs?

    python -m benchmarks.coverage > benchmarks/results/coverage.md

Prints Markdown tables. Every cell has its own random stream, so the output is the same each time.
"""

import argparse
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from statistics import fmean, median
from typing import Any

import numpy as np

from benchmarks.markdown import show
from benchmarks.trials import (
    BUDGETS,
    Runs,
    Score,
    Truth,
    draw_family,
    draw_need,
    holds,
    run_grid,
    run_scaling,
    run_search,
    score,
)
from benchmarks.true_curves import SCENARIOS, TARGET, Scenario, power_law
from complab.stats.curves import FinishedRun, posterior_after

SEEDS = (1, 2, 3, 4, 5)
GRID_RUNS = len(BUDGETS) * SEEDS[-1]
SHORT_SEARCH = 8
"""Runs on a curve, as in the laptop experiments."""
DESIGNS = (
    *(f"{seeds} seed{'s' * (seeds > 1)}" for seeds in SEEDS),
    "search",
    f"search of {SHORT_SEARCH} runs",
    f"{SEEDS[-1]} seeds, stopping early",
    f"search of {SHORT_SEARCH}, stopping early",
)
LEAST_COVERAGE, MOST_WRONG = 0.90, 0.05


def stream(scenario: Scenario, cell: int) -> np.random.Generator:
    return np.random.default_rng([SCENARIOS.index(scenario), cell])


def scored(scenario: Scenario, truths: list[Truth], studies: list[Runs]) -> Score:
    return score([dict.fromkeys(truth, math.inf) for truth in truths] if scenario.never else truths, studies)


def grid_score(scenario: Scenario, seeds: int, families: int, auto: bool = False) -> Score:
    rng = stream(scenario, seeds + 20 * auto)
    truths = [draw_family(scenario, rng) for _ in range(families)]
    studies = [
        {task: run_grid(scenario.learner, need, seeds, rng, auto) for task, need in truth.items()}
        for truth in truths
    ]
    return scored(scenario, truths, studies)


def search_score(scenario: Scenario, families: int, short: bool = False, auto: bool = False) -> Score:
    """Search with every stopping rule: a factor of 2, a settled verdict, or the most runs on a curve."""
    rng, max_runs = stream(scenario, (12 if short else 10) + 20 * auto), SHORT_SEARCH if short else 24
    truths = [draw_family(scenario, rng) for _ in range(families)]
    return scored(
        scenario, truths, [run_search(scenario.learner, truth, 2.0, max_runs, rng, auto) for truth in truths]
    )


def race_score(scenario: Scenario, precision: float, curves: int) -> Score:
    """Search that stops at the grid's width, or after as many runs as the grid takes."""
    rng = stream(scenario, 11)
    truths = [{"part": draw_need(rng)} for _ in range(curves)]
    return score(truths, [run_search(scenario.learner, truth, precision, GRID_RUNS, rng) for truth in truths])


def stage_rows(curves: int) -> Iterator[list[str]]:
    """A grid of 3 seeds whose runs start from shared first stages, each of which moves N*."""
    learner = power_law(1.5, noise=0.3)
    for stages, spread in product((1, 3), (0.25, 0.5, 1.0)):
        rng, cells = np.random.default_rng([len(SCENARIOS), stages, int(100 * spread)]), []
        studies = []
        for _ in range(curves):
            need, shifts = draw_need(rng), rng.normal(0, spread, stages)
            studies.append(
                (
                    need,
                    [
                        FinishedRun(
                            budget,
                            seed,
                            learner(math.log2(budget / need) - shifts[seed % stages], rng),
                            first_stage=str(seed % stages),
                        )
                        for budget in BUDGETS
                        for seed in range(3)
                    ],
                )
            )
        unnamed = [(need, [replace(run, first_stage="") for run in runs]) for need, runs in studies]
        for told in (studies, unnamed):
            found = ((need, posterior_after(runs, TARGET)) for need, runs in told)
            cells.append(coverage([holds(posterior.estimate(), need) for need, posterior in found]))
        yield [str(stages), f"{spread:g}", *cells]


def precision_rows(curves: int) -> Iterator[list[str]]:
    for scenario in SCENARIOS:
        if scenario.smooth:
            rng = stream(scenario, 13)
            truths = [{"part": draw_need(rng)} for _ in range(curves)]
            found = score(
                truths, [run_search(scenario.learner, truth, 2.0, 2 * GRID_RUNS, rng) for truth in truths]
            )
            yield [label(scenario), f"{median(found.runs):g}", coverage(found.covered)]


def label(scenario: Scenario) -> str:
    return f"{scenario.name} (tuned)" if scenario.tuned else scenario.name


def scaling_rows(trials: int) -> Iterator[list[str]]:
    """N* grows 4 to 64 times over five axis values, from anywhere in the lower half of the budgets."""
    values = (2, 3, 5, 8, 12)
    laws: dict[str, Callable[[float], float]] = {"power": math.log, "exponential": float}
    for index, (law, spacing) in enumerate(laws.items()):
        for seeds in (1, 3):
            rng = np.random.default_rng([len(SCENARIOS), index, seeds])
            covered, chances = [], []
            for _ in range(trials):
                start = BUDGETS[0] * 2 ** rng.uniform(0.5, 3.5)
                slope = rng.uniform(math.log(4), math.log(64)) / (spacing(values[-1]) - spacing(values[0]))
                needs = {v: start * math.exp(slope * (spacing(v) - spacing(values[0]))) for v in values}
                (scaling,) = run_scaling(power_law(1.5, noise=0.3), needs, seeds, rng).scalings
                growth = getattr(scaling, law)
                covered.append(holds(growth.slope, slope))
                chances.append(growth.probability)
            right, wrong = fmean(p >= 0.9 for p in chances), fmean(p <= 0.1 for p in chances)
            yield [law, str(seeds), coverage(covered), f"{right:.0%}", f"{wrong:.0%}"]


def marked(text: str, met: bool) -> str:
    return text if met else f"**{text}**"


def coverage(covered: Sequence[bool]) -> str:
    return marked(f"{fmean(covered):.1%}", fmean(covered) >= LEAST_COVERAGE) if covered else ""


def width(widths: Sequence[float]) -> str:
    return f"{median(widths):.2f}" if median(widths) < math.inf else "a bound"


def errors(wrong: Sequence[bool]) -> str:
    return marked(f"{sum(wrong)}/{len(wrong)}", sum(wrong) <= MOST_WRONG * len(wrong)) if wrong else ""


def pooled(scores: Sequence[Score], measure: str) -> list[Any]:
    return [value for cell in scores for value in getattr(cell, measure)]


def race_rows(grids: dict[Scenario, Score], curves: int) -> Iterator[list[str]]:
    everything = []
    for scenario, grid in grids.items():
        if not (scenario.outside or scenario.never):
            race = race_score(scenario, median(grid.widths), curves)
            everything.append(race)
            widths = (width(found.widths) for found in (grid, race))
            yield [label(scenario), *widths, runs_used(race.runs), coverage(race.covered)]
    yield ["all", "", "", runs_used(pooled(everything, "runs")), coverage(pooled(everything, "covered"))]


def runs_used(runs: Sequence[int]) -> str:
    return marked(f"{median(runs):g}", median(runs) <= GRID_RUNS / 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--families", type=int, default=200, help="per grid cell; search cells get two fifths"
    )
    families = parser.parse_args().families
    searches = max(1, 2 * families // 5)
    scores = {
        scenario: [
            *(grid_score(scenario, seeds, families) for seeds in SEEDS),
            *(search_score(scenario, searches, short) for short in (False, True)),
            grid_score(scenario, SEEDS[-1], families, auto=True),
            search_score(scenario, searches, short=True, auto=True),
        ]
        for scenario in SCENARIOS
    }
    print("# Coverage of the statistics\n")
    print(f"From `python -m benchmarks.coverage --families {families}`. Figures in bold miss their target.")
    print("The priors were chosen with the curves marked as tuned in view.")
    for title, measure, cell in (
        ("Intervals and bounds that hold the true N* (target 90%)", "covered", coverage),
        ("Intervals and bounds that hold the true ratio to the sum (target 90%)", "ratio_covered", coverage),
        ("Wrong verdicts among the conclusive ones (target 5%)", "wrong", errors),
        ("Median width of an interval, as high over low", "widths", width),
    ):
        rows = [[label(s), *(cell(getattr(found, measure)) for found in row)] for s, row in scores.items()]
        totals = [cell(pooled(column, measure)) for column in zip(*scores.values(), strict=True)]
        show(title, ["Curve", *DESIGNS], [*rows, ["all", *totals]])
    show(
        f"Runs that search needs for the width of a grid of {GRID_RUNS} runs (target {GRID_RUNS // 2})",
        ["Curve", "Grid high/low", "Search high/low", "Search runs", "Search coverage"],
        race_rows({scenario: row[len(SEEDS) - 1] for scenario, row in scores.items()}, families // 5 or 1),
    )
    show(
        "Runs that search needs for a factor of 2",
        ["Curve", "Median runs", "Coverage"],
        precision_rows(searches),
    )
    show(
        "Coverage where runs share first stages (target 90%)",
        ["First stages", "Their spread in doublings", "With `first_stage`", "Without"],
        stage_rows(families),
    )
    show(
        "Scaling laws",
        ["True law", "Seeds", "Slope covered", "Right law at 0.9", "Wrong law at 0.9"],
        scaling_rows(searches),
    )


if __name__ == "__main__":
    main()
