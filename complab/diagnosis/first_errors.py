"""Finding the hop, digit or step at which an output first leaves the right one."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, count, groupby, pairwise, repeat

from complab.diagnosis.findings import Place, Rate
from complab.diagnosis.predictions import UNFINISHED, Prediction
from complab.tasks.base import Task
from complab.tasks.steps import ANSWER, MARKERS, trace_parts
from complab.tasks.text import numbered

WHOLE, END = "the answer", "the end"
"""An answer that has no parts; and the place of an output that is right so far, but does not stop."""

Cut = Callable[[str], dict[str, str]]
Walk = list[tuple[str, bool]]
"""Each place of the right output in turn, and whether the model's differs there."""

_MARKER = re.compile(f"({'|'.join(map(re.escape, MARKERS))})")


def cutter(task: Task, answers: Sequence[str]) -> Cut:
    """The task's `parts`, or else the unit that all of `answers` are made of."""
    if task.class_defining("parts") is not Task:
        return task.parts
    if any(" " in answer for answer in answers):
        return lambda answer: numbered("word", answer.split())
    if all(re.fullmatch(r"-?\d+", answer) for answer in answers):
        return lambda answer: numbered("digit", re.findall("(?s)-?.", answer))
    if all(re.fullmatch(task.piece_pattern, answer) for answer in answers):
        return lambda answer: {WHOLE: answer} if answer else {}
    return lambda answer: numbered("character", answer)


def first_errors(task: Task, predictions: Sequence[Prediction], cut: Cut) -> list[Place]:
    """A right answer passes all its places, whatever its steps."""
    reached, errors, order = Counter[str](), Counter[str](), dict[str, int]()
    for prediction in predictions:
        walk = [*_walk(task, prediction, cut), (END, True)]
        order |= {name: max(number, order.get(name, 0)) for number, (name, _) in enumerate(walk)}
        for name, differs in walk:
            reached[name] += 1
            if differs and not prediction.right:
                errors[name] += 1
                break
    return [
        Place(name=name, first_errors=Rate.counted(errors[name], reached[name]))
        for name in sorted(reached, key=order.__getitem__)
    ]


def has_wrong_steps(task: Task, prediction: Prediction) -> bool:
    right = "".join(trace_parts(task.steps(prediction.body), ""))
    return not _squeezed(prediction.trace or "").startswith(_squeezed(right))


def _walk(task: Task, prediction: Prediction, cut: Cut) -> Walk:
    if prediction.trace is None:
        return _compared(cut(prediction.answer), cut(prediction.written.removesuffix(UNFINISHED)))
    return list(_walk_trace(task, prediction, prediction.trace.removesuffix(UNFINISHED), cut))


def _compared(right: dict[str, str], written: dict[str, str]) -> Walk:
    padded = chain(written.values(), repeat(None))
    return [(name, right[name] != got) for name, got in zip(right, padded, strict=False)]


def _walk_trace(task: Task, prediction: Prediction, trace: str, cut: Cut) -> Iterator[tuple[str, bool]]:
    """Markers line the two traces up. A wrong marker counts against the step that it should lead to."""
    written = iter(text.strip() for text in _MARKER.split(trace) if text.strip())
    numbers, lost = count(1), False
    for are_markers, group in groupby(trace_parts(task.steps(prediction.body), ""), MARKERS.__contains__):
        right = list(group)
        if are_markers:
            lost = [next(written, "") for _ in right] != right
        else:
            for name, differs in _walk_steps(task, right, next(written, ""), numbers):
                yield name, differs or lost
    for name, differs in _compared(cut(prediction.answer), cut(trace.partition(ANSWER)[2].strip())):
        yield name if name == WHOLE else f"answer, {name}", differs or lost


def _walk_steps(task: Task, steps: list[str], text: str, numbers: Iterator[int]) -> Walk:
    """Steps in a row have nothing between them, so `text` is cut where the right ones end."""
    ends = [0, *accumulate(len(_squeezed(step)) for step in steps[:-1]), None]
    texts = [text] if len(steps) == 1 else [_squeezed(text)[start:end] for start, end in pairwise(ends)]
    walk: Walk = []
    for step, got, number in zip(steps, texts, numbers, strict=False):
        parts = _compared(task.step_parts(number, step), task.step_parts(number, got))
        *earlier, last = [(f"step {number}, {name}", differs) for name, differs in parts] or [
            (f"step {number}", True)
        ]
        # A step that goes on too long is wrong in its last part.
        is_wrong = _squeezed(step) != _squeezed(got)
        walk += [*((name, is_wrong and differs) for name, differs in earlier), (last[0], is_wrong)]
    return walk


def _squeezed(text: str) -> str:
    """Some tokenizers drop spaces."""
    return "".join(text.split())
