"""A checked experiment with its axes expanded."""

import itertools
from dataclasses import dataclass

from complab.config.arms import CurveBuilder
from complab.config.axes import check_axes, label, without_copies
from complab.config.curves import Curve
from complab.config.document import Document
from complab.config.experiment import Experiment
from complab.errors import InputError
from complab.inputs.fields import validated
from complab.inputs.user_code import forget_files
from complab.tasks.custom import anchored

MAX_RUNS = 100_000


@dataclass(frozen=True)
class Study:
    name: str
    source: str
    config: str
    """The experiment as YAML, with command-line settings applied."""
    target: float
    constant: int
    curves: list[Curve]


def expand(document: Document) -> Study:
    experiment = validated(Experiment, document.values, document.source)
    origin = anchored(experiment.family, document.folder)
    forget_files()
    check_axes(experiment, document.source)
    curves: list[Curve] = []
    for values in itertools.product(*experiment.axes.values()):
        point = dict(zip(experiment.axes, values, strict=True))
        labels = {path: label(path, value) for path, value in point.items()}
        source = " at ".join(
            filter(None, [document.source, ", ".join(f"{k}={v}" for k, v in labels.items())])
        )
        at_point = (
            validated(Experiment, document.with_settings(point).values, source) if point else experiment
        )
        for curve in CurveBuilder(at_point, origin, source, document.folder).curves():
            curve.axes = dict(labels)
            curves.append(curve)
    for path in experiment.axes:
        curves = without_copies(curves, path, document.source)
    runs = sum(c.search.max_runs if c.search else len(c.budgets) * len(c.seeds) for c in curves)
    if runs > MAX_RUNS:
        raise InputError(
            f"{document.source}: {runs:,} runs are over the limit of {MAX_RUNS:,}. Split the experiment."
        )
    name = experiment.name or document.name
    return Study(name, document.source, document.to_yaml(), experiment.target, experiment.constant, curves)
