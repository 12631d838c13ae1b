"""The figures of a report. Each function returns a matplotlib Figure that pyplot knows nothing of."""

from collections.abc import Collection, Sequence

from complab.report.figures.context import context
from complab.report.figures.efficiency import sample_efficiency
from complab.report.figures.layout import PaperFigure, Style
from complab.report.figures.learning import learning_curves
from complab.report.figures.memorisation import memorisation
from complab.report.figures.requirements import requirements
from complab.report.figures.scaling import scaling
from complab.report.figures.sizes import sizes
from complab.stats.estimates import Analysis
from complab.tables.columns import SweepDetail

_FOLDER = ", which are in a sweep's folder and not in a table. Give `analyze` the folder"
NEEDS = {
    "sample-efficiency": "a finished run",
    "requirements": "a finished run",
    "scaling": "runs at two or more values of a numeric axis",
    "sizes": "a named test set by `sizes`",
    "learning-curves": f"the histories of trained runs{_FOLDER}",
    "memorisation": "finished runs with the column `fitted_step`",
    "context": f"the outputs of finished `scratchpad` or `pencil` runs{_FOLDER}",
}
"""What each figure cannot be drawn without."""

_OF_TABLES = {
    "sample-efficiency": sample_efficiency,
    "requirements": requirements,
    "scaling": scaling,
    "sizes": sizes,
}
_OF_SWEEPS = {"learning-curves": learning_curves, "memorisation": memorisation, "context": context}


def draw(
    name: str,
    analysis: Analysis,
    sweeps: Sequence[SweepDetail],
    families: Collection[str] | None = None,
    style: Style = (),
) -> PaperFigure:
    """The figure has no axes if there is nothing to draw."""
    if name in _OF_TABLES:
        return _OF_TABLES[name](analysis, families, style)
    return _OF_SWEEPS[name](analysis, sweeps, families, style)
