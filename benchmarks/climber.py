"""How often the hill climber learns a task, and what the search costs.

    python benchmarks/climber.py > benchmarks/results/climber.csv

A seed succeeds if its program is right on every test sample. The defaults were chosen on seeds below 1000.
"""

import argparse
import csv
import statistics
import sys
import time
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from complab.climber.machines import CLIMBABLE
from complab.climber.problems import ClimberSamples, draw_test, draw_train
from complab.climber.search import climb
from complab.config.settings import ClimberSettings
from complab.tasks.registry import COMPOSITIONS, TASKS, sized

FIRST_SEED = 1000
TEST_SAMPLES = 1000
COMPOSED = [family.composed.name for family in COMPOSITIONS]


@dataclass(frozen=True)
class Case:
    task: str
    samples: int
    seeds: int
    scale: str = "paper"
    settings: dict[str, Any] = field(default_factory=dict)
    contradictory: bool = False
    """The first problem is given again, with another's answer."""


CASES = [
    Case("pen", 1, 100),
    *(Case(task, samples, 100) for task in COMPOSED[1:] for samples in (1, 10)),
    *(Case(task, samples, 20, "laptop") for task in COMPOSED for samples in (1, 10)),
    *(Case(task, 10, 20) for task in CLIMBABLE if task not in COMPOSED),
    *(Case(task, 8000, 3) for task in COMPOSED),
    *(Case(task, 10, 1, contradictory=True) for task in COMPOSED),
    Case("pen", 1, 100, settings={"fits": 1, "shorten": 0}),
    Case("pen", 1, 100, settings={"fits": 1, "shorten": 0, "penalty": 0}),
]


@cache
def held_out(name: str, scale: str) -> ClimberSamples:
    return draw_test(sized(TASKS[name], scale, {}), TEST_SAMPLES, FIRST_SEED)[0]


def measure(case: Case, seeds: int) -> dict[str, object]:
    task, test = sized(TASKS[case.task], case.scale, {}), held_out(case.task, case.scale)
    settings = ClimberSettings(**case.settings)
    climbs, seconds, accuracies = [], [], []
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        train = draw_train(task, case.samples, seed)
        if case.contradictory:
            train.add(train.bodies[0], next(a for a in train.answers if a != train.answers[0]))
        started = time.process_time()
        climbs.append(climb(case.task, train.bodies, train.answers, seed, settings))
        seconds.append(time.process_time() - started)
        accuracies.append(test.right(climbs[-1].program) / len(test))
    evaluations = [found.evaluations for found in climbs]
    fitted = [accuracy for found, accuracy in zip(climbs, accuracies, strict=True) if found.fitted]
    return {
        "task": case.task,
        "scale": case.scale,
        "samples": len(train),
        "labels": "contradictory" if case.contradictory else "true",
        "settings": " ".join(f"{name}={value}" for name, value in case.settings.items()) or "default",
        "seeds": seeds,
        "learned": fitted.count(1),
        "not_fitted": seeds - len(fitted),
        "fitted_but_wrong": len(fitted) - fitted.count(1),
        "test_samples": len(test),
        "mean_accuracy": f"{statistics.mean(accuracies):.4f}",
        "median_evaluations": round(statistics.median(evaluations)),
        "max_evaluations": max(evaluations),
        "median_restarts": statistics.median(found.restarts for found in climbs),
        "median_seconds": f"{statistics.median(seconds):.2f}",
        "max_seconds": f"{max(seconds):.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the hill climber, and write CSV to stdout.")
    parser.add_argument("--task", choices=CLIMBABLE, help="only this task's cases")
    parser.add_argument("--seeds", type=int, default=100, help="at most this many seeds a case")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for number, case in enumerate(case for case in CASES if options.task in (None, case.task)):
        row = measure(case, min(case.seeds, options.seeds))
        if number == 0:
            writer.writerow(row)
        writer.writerow(row.values())
        sys.stdout.flush()


if __name__ == "__main__":
    main()
