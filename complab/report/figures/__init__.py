"""The figures of a report. Each function returns a matplotlib Figure that pyplot knows nothing of."""

from complab.report.figures.context import context
from complab.report.figures.efficiency import sample_efficiency
from complab.report.figures.learning import learning_curves
from complab.report.figures.memorisation import memorisation
from complab.report.figures.requirements import requirements
from complab.report.figures.scaling import scaling
from complab.report.figures.style import PaperFigure

__all__ = [
    "PaperFigure",
    "context",
    "learning_curves",
    "memorisation",
    "requirements",
    "sample_efficiency",
    "scaling",
]
