"""Accuracy by a problem's size, and by any other property that its task names."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from complab.diagnosis.findings import Feature, Rate
from complab.diagnosis.predictions import Prediction
from complab.tasks.base import Task

MOST_VALUES = 12
OTHERS = "others"
_SHUFFLES = 9999


def accuracy_by_feature(task: Task, predictions: Sequence[Prediction]) -> list[Feature]:
    """A task that names no features gets the lengths of its prompts and answers."""
    found = [task.features(prediction.body) for prediction in predictions]
    if not any(found):
        prompts, answers = _lengths([p.body for p in predictions]), _lengths([p.answer for p in predictions])
        found = [
            {f"{prompts[0]} in the body": body, f"{answers[0]} in the answer": answer}
            for body, answer in zip(prompts[1], answers[1], strict=True)
        ]
    pairs = defaultdict(list)
    for features, prediction in zip(found, predictions, strict=True):
        for name, value in features.items():
            pairs[str(name)].append((value, prediction.right))
    return [_feature(name, *zip(*own, strict=True)) for name, own in pairs.items()]


def _lengths(texts: list[str]) -> tuple[str, list[int]]:
    if any(" " in text for text in texts):
        return "words", [len(text.split()) for text in texts]
    return "characters", [len(text) for text in texts]


def _feature(name: str, values: Sequence[int | str], right: Sequence[bool]) -> Feature:
    groups = _groups(values)
    totals = Counter(groups[value] for value in values)
    counts = Counter(groups[value] for value, is_right in zip(values, right, strict=True) if is_right)
    accuracy = {group: Rate.counted(counts[group], totals[group]) for group in groups.values()}
    return Feature(name=name, accuracy=accuracy, p_value=_p_value(list(accuracy.values())))


def _groups(values: Sequence[int | str]) -> dict[int | str, str]:
    """Each value's group, in order. Too many numbers become ranges, and rare names become `others`."""
    if all(isinstance(value, int | float) for value in values):
        distinct = sorted(set(values))
        ranges = np.array_split(np.array(distinct, object), min(MOST_VALUES, len(distinct)))
        return {v: str(v) if len(own) == 1 else f"{own[0]} to {own[-1]}" for own in ranges for v in own}
    common = [value for value, _ in Counter(values).most_common()]
    named = sorted(common if len(common) <= MOST_VALUES else common[: MOST_VALUES - 1], key=str)
    return {value: str(value) for value in named} | dict.fromkeys(common[len(named) :], OTHERS)


def _p_value(rates: list[Rate]) -> float:
    """Pearson's statistic under shuffling, since its usual approximation fails where mistakes are few."""
    sizes, counts = np.array([rate.of for rate in rates]), np.array([rate.count for rate in rates])
    shuffled = np.random.default_rng(0).multivariate_hypergeometric(sizes, counts.sum(), _SHUFFLES)
    as_uneven = (shuffled**2 / sizes).sum(axis=1) >= (counts**2 / sizes).sum() - 1e-9
    return float(as_uneven.sum() + 1) / (_SHUFFLES + 1)
