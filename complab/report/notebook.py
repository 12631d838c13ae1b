"""An analysis as Python callers get it: the statistics, with views of them for notebooks and papers."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

import pandas as pd

from complab.errors import InputError, excerpt, suggest
from complab.report.cautions import warnings_by_place
from complab.report.frames import FRAMES
from complab.report.markup import to_latex
from complab.report.page import render_summary
from complab.report.tables import TABLE_NAMES, build_tables
from complab.report.wording import headline, shorten
from complab.stats.estimates import Analysis
from complab.tables.columns import SweepDetail


@dataclass(frozen=True, repr=False)
class NotebookAnalysis(Analysis):
    """What `analyze` and `run` return. The views are added here because statistics never import reports."""

    sweeps: tuple[SweepDetail, ...] = field(default=(), compare=False, repr=False)
    """Read together with the table, so that figures agree with it even if a folder changes later."""

    @classmethod
    def of(cls, analysis: Analysis, sweeps: tuple[SweepDetail, ...] = ()) -> "NotebookAnalysis":
        tests: dict[str, Analysis] = {name: cls.of(on_set) for name, on_set in analysis.tests.items()}
        return cls(**vars(replace(analysis, tests=tests)), sweeps=sweeps)

    def to_frame(self, name: str = "requirements") -> pd.DataFrame:
        """One of the report's tables, such as `requirements` or `verdicts`, with a number a cell.

        An estimate X is in the columns X, X_low and X_high. A bound is only in X_over or X_at_most.
        """
        _check_name(name, FRAMES)
        return pd.DataFrame(FRAMES[name](self))

    def to_latex(self, name: str = "requirements") -> str:
        """The report's `tables/NAME.tex`, for the names of `to_frame` and for `accuracy`."""
        _check_name(name, TABLE_NAMES)
        tables = {table.name: table for table in build_tables(self)}
        if name not in tables:
            raise InputError(f"the {name} table has no rows in this analysis. It has: {', '.join(tables)}.")
        return to_latex(tables[name])

    def __repr__(self) -> str:
        names = ("requirements", "verdicts", "comparisons", "scalings")
        counts = ", ".join(f"{name}: {len(getattr(self, name)):,}" for name in names)
        warnings = len(warnings_by_place(self))
        return f"<Analysis. {shorten(headline(self), 400)}\n {counts}, warnings: {warnings:,}>"

    def _repr_html_(self) -> str:
        return render_summary(self)


def _check_name(name: str, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        raise InputError(f"there is no table {excerpt(name)}. {suggest(str(name), known)}")
