"""Sorting wrong answers by what they do."""

from collections import defaultdict
from collections.abc import Sequence

from complab.diagnosis.findings import Kind
from complab.diagnosis.first_errors import WHOLE, Cut
from complab.diagnosis.predictions import UNFINISHED, Prediction
from complab.tasks.base import Task


def kinds_of(task: Task, predictions: Sequence[Prediction], cut: Cut) -> list[Kind]:
    """The commonest first."""
    groups = defaultdict(list)
    for prediction in predictions:
        if not prediction.right:
            groups[_kind(task, prediction, cut)].append(prediction)
    kinds = []
    for name, group in groups.items():
        example = min(group, key=lambda prediction: len(prediction.body))
        prompt = task.prompt(example.body)
        kinds.append(
            Kind(name=name, count=len(group), prompt=prompt, answer=example.answer, output=example.written)
        )
    return sorted(kinds, key=lambda kind: (-kind.count, kind.name))


def _kind(task: Task, prediction: Prediction, cut: Cut) -> str:
    if prediction.written.endswith(UNFINISHED):
        return "never finishes an answer"
    if own := task.mistake_kind(prediction.body, prediction.written):
        return str(own)
    parts = cut(prediction.answer)
    right, got = list(parts.values()), list(cut(prediction.written).values())
    if len(got) != len(right):
        if got == right[: len(got)]:
            return "stops early"
        if right == got[: len(right)]:
            return "goes on after the answer"
        return "writes too short an answer" if len(got) < len(right) else "writes too long an answer"
    if got == right or WHOLE in parts:
        return "gives another answer"
    unit = next(iter(parts)).rstrip("0123456789 ")
    if sorted(got) == sorted(right):
        return f"has the right {unit}s in another order"
    is_one = sum(ours != theirs for ours, theirs in zip(right, got, strict=True)) == 1
    return f"gets one {unit} wrong" if is_one else f"gets several {unit}s wrong"
