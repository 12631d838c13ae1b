"""Do intervals cover the truth, are conclusive verdicts right, and does search save runs?

    python -m benchmarks.coverage > benchmarks/results/coverage.md

Prints Markdown tables. Every cell has its own random stream, so the output is the same each time.
"""

import argparse
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean, median

import numpy as np

from benchmarks.trials import (
    BUDGETS,
    Score,
    draw_family,
    draw_need,
    holds,
    run_grid,
    run_scaling,
    run_search,
    score,
)
from benchmarks.true_curves import SCENARIOS, Scenario, power_law

SEEDS = (1, 2, 3, 4, 5)
GRID_RUNS = len(BUDGETS) * SEEDS[-1]
SHORT_SEARCH = 8
"""Runs on a curve, as in the laptop experiments."""
DESIGNS = (
    *(f"{seeds} seed{'s' * (seeds > 1)}" for seeds in SEEDS),
    "search",
    f"search of {SHORT_SEARCH} runs",
)
LEAST_COVERAGE, MOST_WRONG = 0.90, 0.05


def stream(scenario: Scenario, cell: int) -> np.random.Generator:
    return np.random.default_rng([SCENARIOS.index(scenario), cell])


def grid_score(scenario: Scenario, seeds: int, families: int) -> Score:
    rng = stream(scenario, seeds)
    truths = [draw_family(scenario, rng) for _ in range(families)]
    studies = [
        {task: run_grid(scenario.learner, need, seeds, rng) for task, need in truth.items()}
        for truth in truths
    ]
    return score(truths, studies)


def search_score(scenario: Scenario, families: int, short: bool = False) -> Score:
    """Search with every stopping rule: a factor of 2, a settled verdict, or the most runs on a curve."""
    rng, max_runs = (stream(scenario, 12), SHORT_SEARCH) if short else (stream(scenario, 10), 24)
    truths = [draw_family(scenario, rng) for _ in range(families)]
    return score(truths, [run_search(scenario.learner, truth, 2.0, max_runs, rng) for truth in truths])


def race_score(scenario: Scenario, width: float, curves: int) -> Score:
    """Search that stops at the grid's width, or after as many runs as the grid takes."""
    rng = stream(scenario, 11)
    truths = [{"part": draw_need(rng)} for _ in range(curves)]
    return score(truths, [run_search(scenario.learner, truth, width, GRID_RUNS, rng) for truth in truths])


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
    return marked(f"{fmean(covered):.1%}", fmean(covered) >= LEAST_COVERAGE)


def errors(wrong: Sequence[bool]) -> str:
    return marked(f"{sum(wrong)}/{len(wrong)}", sum(wrong) <= MOST_WRONG * len(wrong))


def show(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n## {title}\n")
    for cells in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(cells)} |", flush=True)


def pooled(scores: Sequence[Score], measure: str) -> list[bool]:
    return [value for cell in scores for value in getattr(cell, measure)]


def race_rows(grids: dict[Scenario, Score], curves: int) -> Iterator[list[str]]:
    everything = []
    for scenario, grid in grids.items():
        if not scenario.outside:
            race = race_score(scenario, median(grid.widths), curves)
            everything.append(race)
            widths = (f"{median(found.widths):.2f}" for found in (grid, race))
            yield [scenario.name, *widths, runs_used(race.runs), coverage(race.covered)]
    yield ["all", "", "", runs_used(pooled(everything, "runs")), coverage(pooled(everything, "covered"))]


def runs_used(runs: Sequence[int]) -> str:
    return marked(f"{median(runs):g}", median(runs) <= GRID_RUNS / 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--families", type=int, default=400, help="per grid cell; search cells get half")
    families = parser.parse_args().families
    half = max(1, families // 2)
    scores = {
        scenario: [
            *(grid_score(scenario, seeds, families) for seeds in SEEDS),
            *(search_score(scenario, half, short) for short in (False, True)),
        ]
        for scenario in SCENARIOS
    }
    print("# Coverage of the statistics\n")
    print(f"From `python -m benchmarks.coverage --families {families}`. Figures in bold miss their target.")
    for title, measure, cell in (
        ("Intervals and bounds that hold the true N* (target 90%)", "covered", coverage),
        ("Intervals and bounds that hold the true ratio to the sum (target 90%)", "ratio_covered", coverage),
        ("Wrong verdicts among the conclusive ones (target 5%)", "wrong", errors),
    ):
        rows = [[s.name, *(cell(getattr(found, measure)) for found in row)] for s, row in scores.items()]
        totals = [cell(pooled(column, measure)) for column in zip(*scores.values(), strict=True)]
        show(title, ["Curve", *DESIGNS], [*rows, ["all", *totals]])
    show(
        f"Runs that search needs for the width of a grid of {GRID_RUNS} runs (target {GRID_RUNS // 2})",
        ["Curve", "Grid high/low", "Search high/low", "Search runs", "Search coverage"],
        race_rows({scenario: row[len(SEEDS) - 1] for scenario, row in scores.items()}, half),
    )
    show(
        "Scaling laws",
        ["True law", "Seeds", "Slope covered", "Right law at 0.9", "Wrong law at 0.9"],
        scaling_rows(half),
    )


if __name__ == "__main__":
    main()
