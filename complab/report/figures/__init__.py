"""The figures of a report, by name. Each is a matplotlib Figure that pyplot knows nothing of."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from complab.columns import SweepDetail
from complab.errors import InputError, excerpt, suggest
from complab.report.figures import requirements, scaling, training
from complab.report.figures.layout import Canvas, PaperFigure, Style, arm_looks, paper_style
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
        "A format with steps is validated on its exact trace, which is stricter than the answer alone. "
        "Under `log_tests`, each named test set has a panel too.",
    ),
    "memorisation": (
        "Memorisation",
        "Each mark is one run. Left: the first evaluation at which it got 99% of its training samples right. "
        "A run counts as never fitted if it ended before that, even by succeeding; a number counts such "
        "runs at one spot. Next: its test accuracy "
        "at that step, joined to that of the weights that validated best. An open mark alone means that "
        "these came before the fit, so that later training gained nothing; a cross is the result of a run "
        "that never fitted. For sweep folders, a third panel follows the fitted runs through training. "
        "Diverged runs, the climber and the composer are left out.",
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
    arms: Collection[str] | None = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> PaperFigure:
    """The named figure, for `families` and `arms` or else for all. With nothing to draw, it has no axes.

    With `ax` it is drawn there, and is the caller's figure.
    """
    chosen = _chosen("family", families, [part.family for part in analysis.requirements])
    every_arm = [part.arm for part in analysis.requirements]
    given = None if ax is None else list(np.ravel(np.array(ax, dtype=object)))
    if given is not None and not all(isinstance(each, Axes) for each in given):
        raise InputError(f"`ax` is a matplotlib Axes or a list of them, not {excerpt(ax)}.")
    if arms is not None:
        analysis = _of_arms(analysis, _chosen("arm", arms, every_arm))
    with paper_style(style):
        # An arm keeps its colour when others are left out.
        canvas = Canvas(analysis, sweeps, chosen, style, arm_looks(every_arm, style), given)
        _DRAW[name](canvas)
        about = step_budget_sentence(p for p in analysis.requirements if p.runs and p.family in chosen)
        return canvas.finish(about)


def _chosen(kind: str, asked: Collection[str] | None, known: list[str]) -> set[str]:
    chosen = set(known if asked is None else [asked] if isinstance(asked, str) else asked)
    for name in chosen - set(known):
        raise InputError(
            f"There is no {kind} {name!r} in the table. {suggest(str(name), dict.fromkeys(known))}"
        )
    return chosen


def _of_arms(analysis: Analysis, arms: set[str]) -> Analysis:
    """The analysis of these arms, with the sub-tasks that their verdicts rest on."""
    verdicts = tuple(verdict for verdict in analysis.verdicts if verdict.arm in arms)
    needed = {id(part) for verdict in verdicts for part in verdict.subtasks}
    return replace(
        analysis,
        table=analysis.table[analysis.table["arm"].isin(arms)],
        requirements=tuple(part for part in analysis.requirements if part.arm in arms or id(part) in needed),
        verdicts=verdicts,
        scalings=tuple(fit for fit in analysis.scalings if fit.arm in arms),
        generalisations=tuple(found for found in analysis.generalisations if found.named.arm in arms),
    )
