"""From a results table to its analysis, on the usual test set and on each named one."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from complab import columns
from complab.columns import COMPOSED, HELD_OUT_PREFIX, OVERLAP, TEST_PREFIX, TRAINED_PREFIX
from complab.errors import InputError
from complab.stats.comparisons import compare_arms, reference_arms
from complab.stats.curves import CurveRuns, split_families, unreadable_measures
from complab.stats.estimates import (
    Analysis,
    BySize,
    Comparison,
    Generalisation,
    Requirement,
    Scaling,
    Transfer,
    Verdict,
)
from complab.stats.estimator import reaches
from complab.stats.requirements import fit_curves
from complab.stats.scaling import find_scalings
from complab.stats.verdicts import judge_family


def analyze_table(table: pd.DataFrame, target: float = 0.95, constant: float = 10) -> Analysis:
    """Analyses a validated table with the columns of `complab.columns`.

    A run passes if its accuracy is at least `target`. H1 holds if the composed N* is at most `constant`.
    """
    if not 0 < target <= 1:
        raise InputError(f"The target accuracy must be above 0 and at most 1, like 0.95; got {target:g}.")
    if not 1 <= constant < math.inf:
        raise InputError(f"H1's constant is a number of samples, 1 or more; got {constant:g}.")
    usual, tests = _on_one_set(table, target, constant), {}
    for name in named_sets(table):
        on_set = replace(_on_one_set(as_scored_on(table, name), target, constant), test=name)
        tests[name] = replace(on_set, generalisations=tuple(generalisations(usual, on_set)))
    every = tuple(found for on_set in tests.values() for found in on_set.generalisations)
    return replace(usual, tests=tests, generalisations=every)


def _on_one_set(table: pd.DataFrame, target: float, constant: float) -> Analysis:
    requirements: list[Requirement] = []
    verdicts: list[Verdict] = []
    comparisons: list[Comparison] = []
    scalings: list[Scaling] = []
    warnings = [] if len(table) else ["The table has no rows."]
    unreadable = unreadable_measures(table)
    warnings += [
        f"Column {name} is not used: write plain numbers in it, like 1200 or 0.95." for name in unreadable
    ]
    references = reference_arms(table)
    for family, curves in split_families(table).items():
        found, fits = fit_curves(curves, target)
        judged, obstacles = judge_family(curves, fits, target, constant)
        requirements += found
        verdicts += judged
        comparisons += compare_arms(fits.values(), references.get(family, columns.BASELINE_ARM))
        laws, shared = find_scalings(fits.values())
        scalings += laws
        warnings += obstacles + shared
    if missing := sum(requirement.missing for requirement in requirements):
        planned = missing + sum(requirement.runs for requirement in requirements)
        warnings.insert(0, f"{missing} of {planned} runs have no result, so these estimates may change.")
    return Analysis(
        table=table,
        target=target,
        constant=constant,
        requirements=tuple(requirements),
        verdicts=tuple(verdicts),
        comparisons=tuple(comparisons),
        scalings=tuple(scalings),
        warnings=tuple(warnings),
    )


_OF_THE_USUAL_SET = (columns.ACCURACY_AT_PREFIX, columns.ACCURACY_AT_FIT, columns.FITTED_STEP, "trace_")


def named_sets(table: pd.DataFrame) -> list[str]:
    named = (str(name).removeprefix(TEST_PREFIX) for name in table if str(name).startswith(TEST_PREFIX))
    return [name for name in named if name and "." not in name and table[TEST_PREFIX + name].notna().any()]


def as_scored_on(table: pd.DataFrame, test: str) -> pd.DataFrame:
    """The table with a named test set's scores as `accuracy`. A sub-task without them keeps its own."""
    scores = table[TEST_PREFIX + test]
    curve = ["family", "task", "arm", *(name for name in table if str(name).startswith(columns.AXIS_PREFIX))]
    has_set, in_family = (
        scores.notna().groupby([table[name] for name in key], dropna=False).transform("any")
        for key in (curve, ["family"])
    )
    overlap = table.get(f"{OVERLAP}.{test}", pd.Series(0.0, table.index))
    scored = table.drop(columns=[name for name in table if str(name).startswith(_OF_THE_USUAL_SET)])
    scored["accuracy"] = scores.where(has_set, table["accuracy"])
    scored[OVERLAP] = pd.to_numeric(overlap, errors="coerce").where(has_set, table.get(OVERLAP, 0.0))
    return scored[has_set | (in_family & (table["role"] != COMPOSED))].reset_index(drop=True)


def generalisations(usual: Analysis, on_set: Analysis) -> Iterator[Generalisation]:
    """The generalisation of each curve that was scored on the named test set."""
    assert on_set.test is not None
    usual_parts, named_parts = ({_key(part): part for part in each.requirements} for each in (usual, on_set))
    usual_curves, named_curves = (
        {_key(curve): curve for curves in split_families(each.table).values() for curve in curves}
        for each in (usual, on_set)
    )
    for key, curve in usual_curves.items():
        if any(TEST_PREFIX + on_set.test in run.named for run in curve.runs):
            own, named = usual_parts[key], named_parts[key]
            learned = _was_reached(own, curve, usual.target)
            yield Generalisation(
                test=on_set.test,
                outcome=_outcome(learned, _was_reached(named, named_curves[key], usual.target)),
                usual=own,
                named=named,
                held_out=_fact(curve, HELD_OUT_PREFIX + on_set.test),
                sizes=_by_size(curve, on_set.test, max(named.budgets)),
            )


def _key(item: CurveRuns | Requirement) -> tuple[object, ...]:
    return item.family, item.task, item.arm, *item.axes.items()


def _was_reached(part: Requirement, curve: CurveRuns, target: float) -> bool | None:
    """Whether the curve reaches the target. None if that depends on the runs that were cut short."""
    top = [run for run in curve.runs if run.budget == max(part.budgets)]
    if part.high is not None or reaches(part.accuracy_at(max(part.budgets)), target):
        return True
    hopeful = sum(run.passed(target) or run.cut_short(target) is not None for run in top)
    return None if 2 * hopeful >= len(top) else False


def _outcome(learned: bool | None, carries_over: bool | None) -> Transfer:
    if carries_over:
        return "generalises"
    if learned is False:
        return "not learned"
    return "does not generalise" if learned and carries_over is False else "undecided"


def _fact(curve: CurveRuns, column: str) -> str:
    value = next((run.named[column] for run in curve.runs if column in run.named), "")
    return f"{value:g}" if isinstance(value, float) else str(value)


def _by_size(curve: CurveRuns, test: str, budget: int) -> tuple[BySize, ...]:
    scores: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in curve.runs:
        for column, accuracy in run.named.items():
            size, _, value = column.removeprefix(f"{TEST_PREFIX}{test}.").partition("=")
            if run.budget == budget and value and column.startswith(f"{TEST_PREFIX}{test}."):
                scores[size][value].append(accuracy)
    return tuple(BySize(size, _fact(curve, TRAINED_PREFIX + size), dict(own)) for size, own in scores.items())
