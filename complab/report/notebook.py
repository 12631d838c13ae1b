"""An analysis as Python callers get it: the statistics, with views of them for notebooks and papers.

The views are added in a subclass because statistics never import reports.
"""

from dataclasses import dataclass, field, replace

import pandas as pd

from complab.columns import SweepDetail
from complab.errors import InputError, excerpt, suggest
from complab.report.arms import comparison_sentences
from complab.report.formats import TEMPLATES, to_latex, to_markdown
from complab.report.runs import history_frame, tuning_frame
from complab.report.tables import TABLE_NAMES, Table, build_tables, flat_frame
from complab.report.wording import headline, shorten, step_trends, warnings_by_place
from complab.stats import estimates

_LIMITS = {"sentences": 6, "rows": 20, "open_warnings": 4, "warnings": 30}
_CELL, _SENTENCE = 120, 800
"""The most characters that a notebook shows of each."""


@dataclass(frozen=True, repr=False)
class Analysis(estimates.Analysis):
    """Everything that a results table says, sorted by family, arm, axes and task."""

    sweeps: tuple[SweepDetail, ...] = field(default=(), compare=False, repr=False)
    """The sweep folders' details. They are read with the table, so that figures agree with it."""

    @classmethod
    def of(cls, analysis: estimates.Analysis, sweeps: tuple[SweepDetail, ...] = ()) -> "Analysis":
        tests = {name: cls.of(on_set) for name, on_set in analysis.tests.items()}
        return cls(**{**vars(analysis), "tests": tests}, sweeps=sweeps)

    def to_frame(self, name: str = "requirements") -> pd.DataFrame:
        """One of the report's tables, such as `requirements` or `verdicts`, with a number a cell.

        An estimate X is in the columns X, X_low and X_high. A bound is only in X_over or X_at_most.
        With sweep folders, `tuning` has the tuning trials, and `history` the learning curves, with a column
        `accuracy.NAME` for each named test set under `log_tests`.
        """
        _check_name(name, [*TABLE_NAMES, "history"])
        if name in ("history", "tuning") and not self.sweeps:
            raise InputError(f"a results table has no {name}. Analyse the sweep's folder.")
        if name == "history":
            return history_frame(self.table, self.sweeps)
        if name == "tuning":
            return tuning_frame(self.sweeps)
        return flat_frame(self, name)

    def to_latex(self, name: str = "requirements") -> str:
        """The report's `tables/NAME.tex`, for the names of `to_frame` but `history`."""
        return to_latex(self._table(name))

    def to_markdown(self, name: str = "requirements") -> str:
        """The report's `tables/NAME.md`, for the names of `to_latex`."""
        return to_markdown(self._table(name))

    def _table(self, name: str) -> Table:
        _check_name(name, TABLE_NAMES)
        tables = {table.name: table for table in build_tables(self, sweeps=self.sweeps)}
        if name not in tables:
            raise InputError(f"the {name} table has no rows in this analysis. It has: {', '.join(tables)}.")
        return tables[name]

    def __repr__(self) -> str:
        names = ("requirements", "verdicts", "comparisons", "scalings")
        counts = ", ".join(f"{name}: {len(getattr(self, name)):,}" for name in names)
        warnings = len(warnings_by_place(self))
        return f"<Analysis. {shorten(headline(self), 400)}\n {counts}, warnings: {warnings:,}>"

    def _repr_html_(self) -> str:
        """The verdict, warnings and tables, cut to a size that a saved notebook can carry."""
        tables = sorted(build_tables(self, brief=True), key=lambda table: table.name != "verdicts")
        return TEMPLATES.get_template("summary.html.j2").render(
            headline=shorten(headline(self), _SENTENCE),
            comparisons=_shortened(comparison_sentences(self)),
            trends=_shortened(step_trends(self)),
            warnings=_shortened(warnings_by_place(self)),
            tables=[
                replace(table, rows=[tuple(shorten(cell, _CELL) for cell in row) for row in table.rows])
                for table in tables
            ],
            limits=_LIMITS,
        )


def _shortened(sentences: list[tuple[str, str]]) -> list[tuple[str, str]]:
    return [(shorten(at, _CELL), shorten(text, _SENTENCE)) for at, text in sentences]


def _check_name(name: str, known: list[str]) -> None:
    if not isinstance(name, str) or name not in known:
        raise InputError(f"there is no table {excerpt(name)}. {suggest(str(name), known)}")
