"""A checked experiment with its axes expanded."""

import itertools
from dataclasses import dataclass

from complab.config.arms import Curve, CurveBuilder
from complab.config.axes import check_axes, label, without_copies
from complab.config.document import Document
from complab.config.experiment import Experiment
from complab.config.testing import TestPlanner
from complab.errors import InputError
from complab.inputs.fields import validated
from complab.inputs.user_code import forget_files
from complab.tasks.combinations import census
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

    def notes(self) -> list[str]:
        """What a user should know before it runs."""
        facts = (
            fact for curve in self.curves for test in curve.template.tests for fact in test.facts.items()
        )
        return [
            f"Test set {column.partition('.')[2]} holds out {text}. That changes the training data, so runs "
            "with other combinations held out, or none, are not reused."
            for column, text in dict.fromkeys(facts)
            if column.startswith("held_out.")
        ]


def expand(document: Document) -> Study:
    experiment = validated(Experiment, document.values, document.source)
    origin = anchored(experiment.family, document.folder)
    forget_files()
    census.cache_clear()  # a notebook may have reloaded a task since the last sweep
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
        built = CurveBuilder(at_point, origin, source, document.folder).curves()
        tests = TestPlanner(at_point, origin, source, document.folder)
        for curve in built:
            tests.add_to(curve)
            curve.axes = dict(labels)
            curves.append(curve)
    _check_curricula(experiment, curves, document.source)
    for path in experiment.axes:
        curves = without_copies(curves, path, document.source)
    runs = sum(c.search.max_runs if c.search else len(c.budgets) * len(c.seeds) for c in curves)
    if runs > MAX_RUNS:
        raise InputError(
            f"{document.source}: {runs:,} runs are over the limit of {MAX_RUNS:,}. Split the experiment."
        )
    name = experiment.name or document.name
    return Study(name, document.source, document.to_yaml(), experiment.target, experiment.constant, curves)


def _check_curricula(experiment: Experiment, curves: list[Curve], source: str) -> None:
    """One that is direct training at every point of the axes would only mislabel its runs."""
    for name, arm in experiment.arms.items():
        own = [curve for curve in curves if name in (curve.arm, curve.arm.rpartition(" without ")[0])]
        if arm.curriculum and not any(curve.template.curriculum for curve in own):
            raise InputError(
                f"{source}: arms.{name}.curriculum: no value of {arm.curriculum.size} is left to start from. "
                "Raise that size, or the low end of its range, above `curriculum.start`."
            )
