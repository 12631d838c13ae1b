"""Each strategy's accuracies: a row of panels for each task, and a mark for each model."""

from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from complab.llm.prompting.scoring import METRICS, Score, mismatches
from complab.report.figures.layout import (
    MAX_ARMS,
    MAX_PANELS,
    Look,
    PaperFigure,
    arm_looks,
    finish,
    first,
    panel_grid,
    paper_style,
    set_title,
)

_ROW_SHARE = 0.6
"""Of the space between two strategies, for the models to spread over."""


def accuracy_figure(scores: Sequence[Score]) -> PaperFigure:
    notes = ["Bars are 95% intervals. A missing mark means that there was nothing to measure."]
    notes += mismatches(scores)
    tasks = first(list(dict.fromkeys(score.cell.task for score in scores)), MAX_PANELS, "tasks", notes)
    looks = arm_looks(first(sorted({score.model for score in scores}), MAX_ARMS, "models", notes))
    shown = [score for score in scores if score.cell.task in tasks and score.model in looks]
    measured = [metric for metric in METRICS if metric == "task" or any(s.shares[metric] for s in shown)]
    with paper_style():
        columns = len(measured) if len(measured) > 1 else None
        figure, panels = panel_grid(len(tasks) * len(measured), "", "", columns=columns)
        for number, panel in enumerate(panels):
            task, metric = tasks[number // len(measured)], measured[number % len(measured)]
            own = [score for score in shown if score.cell.task == task]
            if metric != "task" and not any(score.shares[metric] for score in own):
                panel.set_visible(False)
                continue
            _draw(panel, own, metric, looks)
            set_title(panel, task if metric == "task" else "")
            panel.tick_params(labelleft=metric == "task")
        legend = [
            (Line2D([], [], color=look.colour, marker=look.marker, linestyle=""), model)
            for model, look in looks.items()
        ]
        return finish(figure, legend, notes)


def _draw(panel: Axes, scores: Sequence[Score], metric: str, looks: dict[str, Look]) -> None:
    strategies = list(dict.fromkeys(score.cell.strategy for score in scores))
    for score in scores:
        if found := score.shares[metric]:
            look, offset = looks[score.model], (list(looks).index(score.model) + 0.5) / len(looks) - 0.5
            height = strategies.index(score.cell.strategy) + _ROW_SHARE * offset
            panel.hlines(height, found.low, found.high, color=look.colour, linewidth=0.9)
            panel.plot(found.value, height, color=look.colour, marker=look.marker)
    panel.set_yticks(range(len(strategies)), strategies)
    panel.set(xlim=(-0.04, 1.04), ylim=(len(strategies) - 0.5, -0.5))
    panel.set_xlabel(f"{metric.capitalize()} accuracy", visible=True)
    panel.xaxis.set_major_formatter(PercentFormatter(1))
