"""The tables of a report."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import median

from complab.inputs.counts import format_count
from complab.report import wording
from complab.report.wording import axes_text, share_text
from complab.stats.curves import CurveRuns, split_families
from complab.stats.estimates import CONCLUSIVE_FROM, HYPOTHESES, Analysis, Generalisation, Growth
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


TABLE_NAMES = (
    "requirements",
    "steps",
    "accuracy",
    "verdicts",
    "comparisons",
    "gains",
    "scaling",
    "generalisation",
)

_SAME_LENGTH = 1.1
"""Arms whose tokens per sample differ by less than this factor compare in tokens as they do in samples."""
_TOKENS = " Tokens are the supervised tokens in one pass over that many samples of the task itself."
_IN_ALL = " In all: N* plus other tasks' samples, mixed in or in a first stage, and self-training's answers."
_GAIN = (
    "the arm's accuracy less the baseline's, as a mean over runs with the same budget and seed; a pair is a "
    "tie if its less accurate run stopped at the target"
)


@dataclass(frozen=True)
class Table:
    name: str
    """The stem of its files."""
    title: str
    caption: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    label_columns: int
    """How many columns, from the left, hold words. The rest hold numbers."""


def build_tables(analysis: Analysis, brief: bool = False) -> list[Table]:
    """Those of the tables that have rows, the verdicts last. `brief` drops the least useful columns."""
    differ = _arms_differ_in_tokens(analysis)
    tables = [
        _requirements(analysis, differ or not brief),
        *([] if brief else [_steps(analysis)]),
        _accuracies(analysis, brief),
        _comparisons(analysis, differ),
        *([] if brief else [_gains(analysis)]),
        _scalings(analysis),
        _generalisation(analysis, brief),
        _verdicts(analysis),
    ]
    if brief:
        # These columns are dropped so that the tables fit a terminal's width.
        spare = {"requirements": ["Role"] if differ else [], "accuracy": ["Runs", "Trace rate"]}
        if differ and any(pair.gains for pair in analysis.comparisons):
            spare["comparisons"] = ["P(fewer)"]
        family = ["Family"] if len({part.family for part in analysis.requirements}) == 1 else []
        tables = [_without(table, [*spare.get(table.name, []), *family]) for table in tables]
    return [table for table in tables if table.rows]


def _arms_differ_in_tokens(analysis: Analysis) -> bool:
    rates: dict[tuple[str, ...], list[float]] = {}
    for part in analysis.requirements:
        if rate := part.tokens_per_sample:
            rates.setdefault((part.family, part.task, wording.axes_text(part.axes)), []).append(rate)
    return any(max(some) > _SAME_LENGTH * min(some) for some in rates.values())


def _requirements(analysis: Analysis, with_tokens: bool) -> Table:
    with_tokens = with_tokens and any(part.tokens for part in analysis.requirements)
    in_all = any(map(wording.uses_others, analysis.requirements))
    has_subtasks = any(part.role != COMPOSED for part in analysis.requirements)
    return _table(
        "requirements",
        "Sample requirements",
        f"N* is the training budget at which half of all runs reach a test accuracy of {analysis.target:g}."
        + (_IN_ALL if in_all else "")
        + (_TOKENS if with_tokens else ""),
        ("Family", "Task", "Role", "Arm", "Setting"),
        ("N*", "95% interval", "In all", "N* in tokens", "Runs"),
        (
            (
                part.family,
                part.task,
                ("composed" if part.role == COMPOSED else "sub-task") if has_subtasks else "",
                part.arm,
                wording.axes_text(part.axes),
                wording.samples_text(part),
                wording.interval_text(part),
                wording.total_text(part) if in_all else "",
                wording.tokens_text(part) if with_tokens else "",
                f"{part.runs} of {part.runs + part.missing}" if part.missing else str(part.runs),
            )
            for part in sorted(analysis.requirements, key=lambda part: (part.family, part.role == COMPOSED))
        ),
    )


def _steps(analysis: Analysis) -> Table:
    return _table(
        "steps",
        "N* by training length",
        "N* had every run been capped at that many steps, with a 95% interval. While it still falls from one "
        "row to the next, longer training saves data. A run that had stopped by then counts as it ended.",
        ("Family", "Task", "Arm", "Setting"),
        ("Steps", "N*"),
        (
            (
                part.family,
                part.task,
                part.arm,
                wording.axes_text(part.axes),
                f"{steps:,}",
                wording.estimate_text(need, format_count),
            )
            for part in analysis.requirements
            for steps, need in part.by_steps.items()
        ),
    )


def _accuracies(analysis: Analysis, brief: bool) -> Table:
    rows = list(accuracy_rows(analysis, largest_only=brief))
    steps = (
        " Accuracy is of the final answer. Exact trace: the share of outputs that are right in every token."
        " Trace rate: the share of tokens that match the reference. Unfinished: the share of outputs that"
        " never end, which count as wrong. Tokens: the mean generated. Context: the longest."
    )
    has_steps = any(any(row[-len(STEP_COLUMNS) :]) for row in rows)
    return _table(
        "accuracy",
        "Accuracy at the largest budget" if brief else "Accuracy",
        "On the test set; the median over seeds." + (steps if has_steps and not brief else ""),
        ("Family", "Task", "Arm", "Setting"),
        ("Budget", "Runs", "Accuracy", *(title for title, _ in STEP_COLUMNS.values())),
        rows,
    )


def _verdicts(analysis: Analysis) -> Table:
    claims = "; ".join(f"{name}, {wording.claim(name, analysis.constant)}" for name in HYPOTHESES)
    in_all = any(wording.uses_others(verdict.composed) for verdict in analysis.verdicts)
    doubt = (
        f" A question mark means not conclusive: a probability under {CONCLUSIVE_FROM:g}, or a doubt that "
        "the warnings name."
    )
    return _table(
        "verdicts",
        "Verdicts",
        f"The probability that the composed task needs: {claims}. N*/sum is its N* over the sum of the "
        "sub-tasks' N*, with a 95% interval."
        + (_IN_ALL if in_all else "")
        + ("" if all(verdict.conclusive for verdict in analysis.verdicts) else doubt),
        ("Family", "Arm", "Setting", "Verdict"),
        (*HYPOTHESES, "N*/sum", "In all"),
        (
            (
                verdict.family,
                verdict.arm,
                wording.axes_text(verdict.axes),
                wording.verdict_text(verdict),
                *(wording.probability_text(verdict.probabilities[name]) for name in HYPOTHESES),
                wording.estimate_text(verdict.ratio_to_sum),
                wording.total_text(verdict.composed) if in_all else "",
            )
            for verdict in analysis.verdicts
        ),
    )


def _comparisons(analysis: Analysis, with_tokens: bool) -> Table:
    return _table(
        "comparisons",
        "Arms compared",
        "The arm's N* over the baseline's, with a 95% interval: below 1, the arm needs fewer samples."
        + (" The ratio in tokens counts supervised tokens in place of samples." if with_tokens else "")
        + (f" Accuracy gain: {_GAIN}." if any(pair.gains for pair in analysis.comparisons) else ""),
        ("Family", "Task", "Setting", "Arm", "Baseline"),
        ("Ratio of N*", "P(fewer)", "Ratio in tokens", "Accuracy gain"),
        (
            (
                pair.family,
                pair.task,
                wording.axes_text(pair.axes),
                pair.arm,
                pair.baseline,
                wording.estimate_text(pair.ratio),
                wording.probability_text(pair.probability_fewer),
                wording.estimate_text(pair.token_ratio) if with_tokens and pair.token_ratio else "",
                wording.gain_text(pair.accuracy_gain),
            )
            for pair in analysis.comparisons
        ),
    )


def _gains(analysis: Analysis) -> Table:
    return _table(
        "gains",
        "Accuracy gain by budget",
        f"The gain is {_GAIN}. Its 95% interval takes two pairs that share no first stage.",
        ("Family", "Task", "Setting", "Arm", "Baseline"),
        ("Budget", "Pairs", "Accuracy gain"),
        (
            (
                pair.family,
                pair.task,
                wording.axes_text(pair.axes),
                pair.arm,
                pair.baseline,
                f"{gain.budget:,}",
                str(gain.pairs),
                wording.gain_text(gain.accuracy_gain),
            )
            for pair in analysis.comparisons
            for gain in pair.gains
        ),
    )


def _scalings(analysis: Analysis) -> Table:
    def law(name: str, growth: Growth) -> tuple[str, ...]:
        return name, wording.estimate_text(growth.slope), wording.probability_text(growth.probability)

    return _table(
        "scaling",
        "Scaling",
        "How N* grows with the axis value v: as v to the power k, or as exp(k v). "
        "P is the probability of the law against the other, from even odds.",
        ("Family", "Task", "Arm", "Setting", "Axis", "Law"),
        ("k (95% interval)", "P"),
        (
            (fit.family, fit.task, fit.arm, wording.axes_text(fit.axes), fit.axis, *law(name, growth))
            for fit in analysis.scalings
            for name, growth in fit.laws.items()
        ),
    )


def _generalisation(analysis: Analysis, brief: bool) -> Table:
    def cells(found: Generalisation) -> tuple[str, ...]:
        part, budget = found.named, max(found.named.budgets)
        usual, named = (wording.share_text(median(own.accuracies_at(budget))) for own in (found.usual, part))
        return (
            *(part.family, part.task, part.arm, wording.axes_text(part.axes), found.test),
            wording.OUTCOMES[found.outcome],
            wording.estimate_text(part.estimate, format_count),
            "" if brief else wording.estimate_text(found.usual.estimate, format_count),
            *(("", named, "") if brief else (f"{budget:,}", named, usual)),
        )

    return _table(
        "generalisation",
        "Generalisation",
        "N* on each named test set, with a 95% interval. An outcome holds for the budgets that were tried. "
        "An accuracy is the median at the largest of them.",
        ("Family", "Task", "Arm", "Setting", "Test set", "Outcome"),
        ("N*", "Usual N*", "Budget", "Accuracy", "Usual accuracy"),
        map(cells, analysis.generalisations),
    )


def _table(
    name: str,
    title: str,
    caption: str,
    labels: tuple[str, ...],
    numbers: tuple[str, ...],
    cells: Iterable[tuple[str, ...]],
) -> Table:
    """A table without the columns that are empty throughout, or a family that only repeats the task."""
    header, rows = (*labels, *numbers), list(cells)
    idle = [title for column, title in enumerate(header) if not any(row[column] for row in rows)]
    if header[:2] == ("Family", "Task") and all(row[0] == row[1] for row in rows):
        idle.append("Family")
    return _without(Table(name, title, caption, header, rows, len(labels)), idle)


def _without(table: Table, titles: list[str]) -> Table:
    used = [column for column, title in enumerate(table.header) if title not in titles]
    return replace(
        table,
        header=tuple(table.header[column] for column in used),
        rows=[tuple(row[column] for column in used) for row in table.rows],
        label_columns=sum(column < table.label_columns for column in used),
    )
