"""The figures of a report, by name. Each is a matplotlib Figure that pyplot knows nothing of."""

from collections.abc import Collection, Sequence

from complab.columns import SweepDetail
from complab.errors import InputError, suggest
from complab.report.figures import requirements, scaling, training
from complab.report.figures.layout import Canvas, PaperFigure, Style, finish, paper_style
from complab.report.wording import step_budget_sentence
from complab.stats.estimates import Analysis

_DRAW = {
    "sample-efficiency": requirements.sample_efficiency,
    "requirements": requirements.bars,
    "scaling": scaling.scaling,
    "sizes": scaling.sizes,
    "learning-curves": training.learning_curves,
    "memorisation": training.memorisation,
    "context": training.context,
}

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

CAPTIONS = {
    "sample-efficiency": (
        "Sample efficiency",
        "Each point is one run. A curve follows the median run and crosses the target at N*. Its band is "
        "the spread of runs. Above the curves is each arm's N* with its 95% interval, or an arrow from its "
        "bound.",
    ),
    "requirements": (
        "Sample requirements",
        "N* on a log scale, with 95% intervals. A pale bar with an arrow is only a bound: N* lies on the "
        "side to which the arrow points.",
    ),
    "scaling": (
        "Scaling",
        "N* along a swept setting, with 95% intervals, or arrows for bounds. The band is the 95% band of "
        "the likelier law.",
    ),
    "sizes": (
        "Accuracy by size",
        "Each arm at its largest budget: a dot is one run, and the line joins their medians. In the shaded "
        "range of training, a level line is the median on the usual test set. The dashed line is the target.",
    ),
    "learning-curves": (
        "Learning curves",
        "Each solid line is one run, coloured by its training budget. The dashed line is the target. "
        "A format with steps is validated on its exact trace, which is stricter than the answer alone.",
    ),
    "memorisation": (
        "Memorisation",
        "Each mark is one run. Left: the first evaluation at which it got 99% of its training samples right. "
        "A run counts as never fitted if it ended before that, even by succeeding; a number counts such "
        "runs at one spot. Next: its test accuracy "
        "at that step, joined to that of the weights that validated best. An open mark alone means that "
        "these came before the fit, so that later training gained nothing; a cross is the result of a run "
        "that never fitted. For sweep folders, a third panel follows the fitted runs through training. "
        "Diverged runs and the climber are left out.",
    ),
    "context": (
        "Context",
        "The length of the context at each token that the most accurate run of each arm wrote for its first "
        "test problem, rightly or not. A scratchpad only grows; PENCIL drops back at each reduction.",
    ),
}
"""Each figure's title and caption in the report."""


def draw(
    name: str,
    analysis: Analysis,
    sweeps: Sequence[SweepDetail] = (),
    families: Collection[str] | None = None,
    style: Style = (),
) -> PaperFigure:
    """The named figure, for `families` or else for all. It has no axes if there is nothing to draw."""
    known = dict.fromkeys(part.family for part in analysis.requirements)
    chosen = set(known if families is None else [families] if isinstance(families, str) else families)
    for family in chosen - set(known):
        raise InputError(f"There is no family {family!r} in the table. {suggest(family, known)}")
    with paper_style(style):
        canvas = Canvas(analysis, sweeps, chosen, style)
        _DRAW[name](canvas)
        if not canvas.figure.axes:
            return canvas.figure
        about = step_budget_sentence(p for p in analysis.requirements if p.runs and p.family in chosen)
        return finish(canvas.figure, canvas.legend, canvas.notes, about)
