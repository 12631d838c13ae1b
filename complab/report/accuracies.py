"""The rows of the accuracy table: medians over seeds, with the measures of formats that write steps."""

from collections.abc import Callable, Iterator
from itertools import groupby
from statistics import median

from complab.inputs.counts import format_count
from complab.report.wording import axes_text, share_text
from complab.stats.curves import CurveRuns, split_families
from complab.stats.estimates import Analysis
from complab.tables.columns import COMPOSED, TRACE_ACCURACY

STEP_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    TRACE_ACCURACY: ("Exact trace", share_text),
    "trace_rate": ("Trace rate", share_text),
    "unfinished": ("Unfinished", share_text),
    "tokens_generated": ("Tokens", format_count),
    "longest_context": ("Context", format_count),
}


def accuracy_rows(analysis: Analysis, largest_only: bool) -> Iterator[tuple[str, ...]]:
    """For tasks that some arm writes steps for, and for families without sub-tasks."""
    for curves in split_families(analysis.table).values():
        is_single = all(curve.role == COMPOSED for curve in curves)
        traced = {curve.task for curve in curves for run in curve.runs if TRACE_ACCURACY in run.measures}
        for curve in sorted(curves, key=lambda curve: curve.task):
            if is_single or curve.task in traced:
                rows = list(_rows(curve))
                yield from rows[-1:] if largest_only else rows


def _rows(curve: CurveRuns) -> Iterator[tuple[str, ...]]:
    for budget, group in groupby(curve.runs, key=lambda run: run.budget):
        runs = list(group)
        cells = []
        for name, (_, spell) in STEP_COLUMNS.items():
            values = [run.measures[name] for run in runs if name in run.measures]
            cells.append(spell(median(values)) if values else "")
        accuracy = share_text(median(run.accuracy for run in runs))
        place = (curve.family, curve.task, curve.arm, axes_text(curve.axes))
        yield *place, f"{budget:,}", str(len(runs)), accuracy, *cells
