"""All that a model's outputs show, without looking inside it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from complab.config.run import RunSpec
from complab.diagnosis.composition import composition_of
from complab.diagnosis.features import accuracy_by_feature
from complab.diagnosis.findings import Findings, Rate
from complab.diagnosis.first_errors import cutter, first_errors, has_wrong_steps
from complab.diagnosis.kinds import kinds_of
from complab.diagnosis.predictions import Prediction, Predictor
from complab.inputs.user_code import blamed_on
from complab.tasks.base import Task


def examine(spec: RunSpec, task: Task, predictions: Sequence[Prediction], predict: Predictor) -> Findings:
    """`predict` is only asked for sub-problems."""
    right = [prediction for prediction in predictions if prediction.right]
    is_traced = predictions[0].trace is not None
    with blamed_on_family(spec):
        cut = cutter(task, [prediction.answer for prediction in predictions])
        return Findings(
            run_id=spec.id,
            task=task.name,
            accuracy=Rate.counted(len(right), len(predictions)),
            right_by_wrong_steps=sum(has_wrong_steps(task, each) for each in right) if is_traced else None,
            places=first_errors(task, predictions, cut),
            kinds=kinds_of(task, predictions, cut),
            features=accuracy_by_feature(task, predictions),
            composition=composition_of(spec, task, predictions, predict),
        )


def blamed_on_family(spec: RunSpec) -> AbstractContextManager[None]:
    """A task's `parts`, `labels` and the like may be a user's code that training never ran."""
    source = spec.family if isinstance(spec.family, str) else spec.family.name
    return blamed_on(source, f"explaining {spec.sources[0].task}")
