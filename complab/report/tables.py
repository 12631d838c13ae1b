"""The tables of a report as plain text, for each kind of output to dress in its own way."""

from collections.abc import Iterable
from dataclasses import dataclass

from complab.report import wording
from complab.stats.estimates import CONCLUSIVE_FROM, HYPOTHESES, Analysis, Growth
from complab.table import COMPOSED

TABLE_NAMES = ("requirements", "verdicts", "comparisons", "scaling")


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


def build_tables(analysis: Analysis) -> list[Table]:
    """Those of the tables that have rows."""
    tables = (_requirements(analysis), _verdicts(analysis), _comparisons(analysis), _scalings(analysis))
    return [table for table in tables if table.rows]


def _requirements(analysis: Analysis) -> Table:
    return _table(
        "requirements",
        "Sample requirements",
        f"N* is the training budget at which half of all runs reach a test accuracy of {analysis.target:g}.",
        ("Family", "Task", "Role", "Arm", "Setting"),
        ("N*", "95% interval", "Runs"),
        (
            (
                part.family,
                part.task,
                "composed" if part.role == COMPOSED else "sub-task",
                part.arm,
                wording.axes_text(part.axes),
                wording.samples_text(part),
                wording.interval_text(part),
                f"{part.runs} of {part.runs + part.missing}" if part.missing else str(part.runs),
            )
            for part in sorted(analysis.requirements, key=lambda part: (part.family, part.role == COMPOSED))
        ),
    )


def _verdicts(analysis: Analysis) -> Table:
    claims = "; ".join(f"{name}, {wording.claim(name, analysis.constant)}" for name in HYPOTHESES)
    doubt = f" A question mark means not conclusive: a probability under {CONCLUSIVE_FROM:g}."
    return _table(
        "verdicts",
        "Verdicts",
        f"The probability that the composed task needs: {claims}. N*/sum is its N* over the sum of the "
        "sub-tasks' N*, with a 95% interval."
        + ("" if all(verdict.conclusive for verdict in analysis.verdicts) else doubt),
        ("Family", "Arm", "Setting", "Verdict"),
        (*HYPOTHESES, "N*/sum"),
        (
            (
                verdict.family,
                verdict.arm,
                wording.axes_text(verdict.axes),
                verdict.hypothesis + ("" if verdict.conclusive else "?"),
                *(wording.probability_text(verdict.probabilities[name]) for name in HYPOTHESES),
                wording.estimate_text(verdict.ratio_to_sum),
            )
            for verdict in analysis.verdicts
        ),
    )


def _comparisons(analysis: Analysis) -> Table:
    return _table(
        "comparisons",
        "Arms compared",
        "The arm's N* over the baseline's, with a 95% interval: below 1, the arm needs fewer samples.",
        ("Family", "Task", "Setting", "Arm", "Baseline"),
        ("Ratio of N*", "P(fewer)"),
        (
            (
                pair.family,
                pair.task,
                wording.axes_text(pair.axes),
                pair.arm,
                pair.baseline,
                wording.estimate_text(pair.ratio),
                wording.probability_text(pair.probability_fewer),
            )
            for pair in analysis.comparisons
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
            for name, growth in (("power", fit.power), ("exponential", fit.exponential))
            if growth
        ),
    )


def _table(
    name: str,
    title: str,
    caption: str,
    labels: tuple[str, ...],
    numbers: tuple[str, ...],
    cells: Iterable[tuple[str, ...]],
) -> Table:
    """A table without the columns that are empty throughout."""
    header, rows = (*labels, *numbers), list(cells)
    used = [column for column in range(len(header)) if any(row[column] for row in rows)]
    return Table(
        name,
        title,
        caption,
        tuple(header[column] for column in used),
        [tuple(row[column] for column in used) for row in rows],
        sum(column < len(labels) for column in used),
    )
