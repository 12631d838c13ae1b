"""From a results table to requirements, verdicts, comparisons and scaling laws."""

import math
from dataclasses import replace

import pandas as pd

from complab.errors import InputError
from complab.stats.comparisons import compare_arms
from complab.stats.curves import split_families, unreadable_measures
from complab.stats.estimates import Analysis, Comparison, Requirement, Scaling, Verdict
from complab.stats.named_tests import as_scored_on, generalisations, named_sets
from complab.stats.requirements import fit_curves
from complab.stats.scaling import find_scalings
from complab.stats.verdicts import judge_family


def analyze_table(table: pd.DataFrame, target: float = 0.95, constant: float = 10) -> Analysis:
    """Analyses a validated table with the columns of `complab.tables.columns`.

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
    for curves in split_families(table).values():
        found, fits = fit_curves(curves, target)
        judged, obstacles = judge_family(curves, fits, target, constant)
        requirements += found
        verdicts += judged
        comparisons += compare_arms(fits.values())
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
