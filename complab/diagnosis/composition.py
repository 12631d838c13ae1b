"""Whether a model gets a problem's sub-problems right where it gets the problem wrong."""

from collections.abc import Sequence
from typing import Any

from complab.config.run import RunSpec
from complab.diagnosis.findings import Composition, Rate
from complab.diagnosis.predictions import Prediction, Predictor
from complab.errors import InputError
from complab.tasks.base import Task
from complab.tasks.custom import load_family
from complab.tasks.fixed import Fixed


def composition_of(
    spec: RunSpec, task: Task, predictions: Sequence[Prediction], predict: Predictor
) -> Composition | None:
    family = load_family(spec.family).family
    if task.name != family.composed.name or not family.subtasks:
        return None
    trained = {own.name: own for stage in reversed(spec.stages) for own in stage.tasks()}
    same_body = task.class_defining("subproblems") is Task
    bodies = [prediction.body for prediction in predictions]
    involved = [
        {name: [body] for name in trained} if same_body else task.subproblems(body) for body in bodies
    ]
    right, not_asked = dict[str, dict[int, bool]](), dict[str, Any]()
    for name in (subtask.name for subtask in family.subtasks):
        if name not in trained:
            not_asked[name] = "untrained"
        elif found := _ask(trained[name], [own.get(name, []) for own in involved], predict):
            right[name] = found
        else:
            not_asked[name] = "no sub-problems"

    def wrong_among(found: dict[int, bool]) -> Rate | None:
        wrong = [not predictions[number].right for number in found if found[number]]
        return Rate.counted(sum(wrong), len(wrong)) if wrong else None

    every = {n: all(own.get(n, True) for own in right.values()) for found in right.values() for n in found}
    return Composition(
        accuracy={name: Rate.counted(sum(found.values()), len(found)) for name, found in right.items()},
        wrong_despite={name: rate for name, found in right.items() if (rate := wrong_among(found))},
        all_right=Rate.counted(sum(every.values()), len(every)) if every else None,
        wrong_despite_all=wrong_among(every),
        not_asked=not_asked,
        first_stage_only=[name for name in right if name not in {s.task for s in spec.sources}],
        same_body=same_body,
    )


def _ask(subtask: Task, involved: list[list[str]], predict: Predictor) -> dict[int, bool]:
    """By the number of each problem that has sub-problems of this task: whether all of them are right."""
    distinct = dict.fromkeys(body for own in involved for body in own)
    answers = {body: answer for body in distinct if (answer := _answer(subtask, body)) is not None}
    try:
        predictions = predict(subtask, list(answers), list(answers.values())) if answers else []
    except InputError:  # their answers are outside the model's vocabulary, or too long for its context
        return {}
    right = {prediction.body: prediction.right for prediction in predictions}
    return {
        number: all(right[body] for body in own)
        for number, own in enumerate(involved)
        if own and all(body in right for body in own)
    }


def _answer(subtask: Task, body: str) -> str | None:
    """None where `body` is no problem of `subtask`."""
    if isinstance(subtask, Fixed):
        return subtask.rows[body].answer if body in subtask.rows else None
    try:
        return subtask.solve(body)
    except Exception:  # a user's `solve` was not written for another task's bodies, and may fail in any way
        return None
