"""Error analysis of a model's outputs: first errors, kinds of error, accuracy by size, and sub-problems."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import accumulate, chain, count, groupby, pairwise, repeat
from typing import Any

import numpy as np

from complab.config.run import RunSpec
from complab.errors import InputError
from complab.evaluation.findings import (
    UNFINISHED,
    Composition,
    Feature,
    Findings,
    Kind,
    Place,
    Prediction,
    Predictor,
    Rate,
)
from complab.inputs.user_code import blamed_on
from complab.tasks.base import Task
from complab.tasks.custom import load_family
from complab.tasks.fixed import Fixed
from complab.tasks.steps import ANSWER, MARKERS, trace_parts
from complab.tasks.text import numbered

WHOLE = "the answer"
"""The only place of an answer that has no parts."""
END = "the end"
"""The place of the error in an output that is right so far, but does not stop."""

Segmenter = Callable[[str], dict[str, str]]
"""Splits an answer into named parts, such as hops or digits."""
Alignment = list[tuple[str, bool]]
"""Each place of the reference output in order, and whether the model's output differs there."""

_MAX_BINS = 12
"""The most bins for a feature's values."""
_OTHERS = "others"
_PERMUTATIONS = 9999
_MARKER = re.compile(f"({'|'.join(map(re.escape, MARKERS))})")


def examine(
    spec: RunSpec, task: Task, predictions: Sequence[Prediction], predict: Predictor | None
) -> Findings:
    """The error analysis of `predictions`. `predict` answers sub-problems, which are left out without it."""
    right = [prediction for prediction in predictions if prediction.right]
    is_traced = predictions[0].trace is not None
    with blamed_on_family(spec):
        segment = _segmenter(task, [prediction.answer for prediction in predictions])
        return Findings(
            run_id=spec.id,
            task=task.name,
            accuracy=Rate.counted(len(right), len(predictions)),
            right_by_wrong_steps=sum(_has_wrong_steps(task, each) for each in right) if is_traced else None,
            places=_first_errors(task, predictions, segment),
            kinds=_error_kinds(task, predictions, segment),
            features=_accuracy_by_feature(task, predictions),
            composition=_composition(spec, task, predictions, predict) if predict else None,
        )


def blamed_on_family(spec: RunSpec) -> AbstractContextManager[None]:
    """Report an exception in `parts`, `labels` and the like, which training never ran, as the user's."""
    source = spec.family if isinstance(spec.family, str) else spec.family.name
    return blamed_on(source, f"explaining {spec.sources[0].task}")


def _segmenter(task: Task, answers: Sequence[str]) -> Segmenter:
    """The task's `parts`, or else a split into the unit that all of `answers` are made of."""
    if task.class_defining("parts") is not Task:
        return task.parts
    if any(" " in answer for answer in answers):
        return lambda answer: numbered("word", answer.split())
    if all(re.fullmatch(r"-?\d+", answer) for answer in answers):
        return lambda answer: numbered("digit", re.findall("(?s)-?.", answer))
    if all(re.fullmatch(task.piece_pattern, answer) for answer in answers):
        return lambda answer: {WHOLE: answer} if answer else {}
    return lambda answer: numbered("character", answer)


def _first_errors(task: Task, predictions: Sequence[Prediction], segment: Segmenter) -> list[Place]:
    """The rate of first errors at each place. A right answer has none, whatever its steps."""
    reached, errors, order = Counter[str](), Counter[str](), dict[str, int]()
    for prediction in predictions:
        alignment = [*_align(task, prediction, segment), (END, True)]
        order |= {name: max(number, order.get(name, 0)) for number, (name, _) in enumerate(alignment)}
        for name, differs in alignment:
            reached[name] += 1
            if differs and not prediction.right:
                errors[name] += 1
                break
    return [
        Place(name=name, first_errors=Rate.counted(errors[name], reached[name]))
        for name in sorted(reached, key=order.__getitem__)
    ]


def _has_wrong_steps(task: Task, prediction: Prediction) -> bool:
    right = "".join(trace_parts(task.steps(prediction.body), ""))
    return not _without_spaces(prediction.trace or "").startswith(_without_spaces(right))


def _align(task: Task, prediction: Prediction, segment: Segmenter) -> Alignment:
    if prediction.trace is None:
        return _align_parts(segment(prediction.answer), segment(prediction.written.removesuffix(UNFINISHED)))
    return list(_align_trace(task, prediction, prediction.trace.removesuffix(UNFINISHED), segment))


def _align_parts(right: dict[str, str], written: dict[str, str]) -> Alignment:
    padded = chain(written.values(), repeat(None))
    return [(name, right[name] != got) for name, got in zip(right, padded, strict=False)]


def _align_trace(
    task: Task, prediction: Prediction, trace: str, segment: Segmenter
) -> Iterator[tuple[str, bool]]:
    """Align two traces at their markers. A wrong marker counts against the step that follows it."""
    written = iter(text.strip() for text in _MARKER.split(trace) if text.strip())
    numbers, marker_is_wrong = count(1), False
    for are_markers, group in groupby(trace_parts(task.steps(prediction.body), ""), MARKERS.__contains__):
        right = list(group)
        if are_markers:
            marker_is_wrong = [next(written, "") for _ in right] != right
        else:
            for name, differs in _align_steps(task, right, next(written, ""), numbers):
                yield name, differs or marker_is_wrong
    for name, differs in _align_parts(
        segment(prediction.answer), segment(trace.partition(ANSWER)[2].strip())
    ):
        yield name if name == WHOLE else f"answer, {name}", differs or marker_is_wrong


def _align_steps(task: Task, steps: list[str], text: str, numbers: Iterator[int]) -> Alignment:
    """Align consecutive steps. They have no separator, so `text` is split where the reference steps end."""
    ends = [0, *accumulate(len(_without_spaces(step)) for step in steps[:-1]), None]
    texts = [text] if len(steps) == 1 else [_without_spaces(text)[start:end] for start, end in pairwise(ends)]
    alignment: Alignment = []
    for step, got, number in zip(steps, texts, numbers, strict=False):
        parts = _align_parts(task.step_parts(number, step), task.step_parts(number, got))
        *earlier, last = [(f"step {number}, {name}", differs) for name, differs in parts] or [
            (f"step {number}", True)
        ]
        # A step that goes on too long is wrong in its last part.
        is_wrong = _without_spaces(step) != _without_spaces(got)
        alignment += [*((name, is_wrong and differs) for name, differs in earlier), (last[0], is_wrong)]
    return alignment


def _without_spaces(text: str) -> str:
    """Text as it is compared, since some tokenizers drop spaces."""
    return "".join(text.split())


def _error_kinds(task: Task, predictions: Sequence[Prediction], segment: Segmenter) -> list[Kind]:
    """The kinds of error among `predictions`, the commonest first."""
    groups = defaultdict(list)
    for prediction in predictions:
        if not prediction.right:
            groups[_error_kind(task, prediction, segment)].append(prediction)
    kinds = []
    for name, group in groups.items():
        example = min(group, key=lambda prediction: len(prediction.body))
        prompt = task.prompt(example.body)
        kinds.append(
            Kind(name=name, count=len(group), prompt=prompt, answer=example.answer, output=example.written)
        )
    return sorted(kinds, key=lambda kind: (-kind.count, kind.name))


def _error_kind(task: Task, prediction: Prediction, segment: Segmenter) -> str:
    if prediction.written.endswith(UNFINISHED):
        return "never finishes an answer"
    if own := task.mistake_kind(prediction.body, prediction.written):
        return str(own)
    parts = segment(prediction.answer)
    right, got = list(parts.values()), list(segment(prediction.written).values())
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


def _accuracy_by_feature(task: Task, predictions: Sequence[Prediction]) -> list[Feature]:
    """Accuracy by each of the task's `features`, or else by the length of the body and the answer."""
    found = [task.features(prediction.body) for prediction in predictions]
    if not any(found):
        body_unit, body_lengths = _lengths([prediction.body for prediction in predictions])
        answer_unit, answer_lengths = _lengths([prediction.answer for prediction in predictions])
        found = [
            {f"{body_unit} in the body": body, f"{answer_unit} in the answer": answer}
            for body, answer in zip(body_lengths, answer_lengths, strict=True)
        ]
    pairs = defaultdict(list)
    for features, prediction in zip(found, predictions, strict=True):
        for name, value in features.items():
            pairs[str(name)].append((value, prediction.right))
    return [_feature(name, *zip(*own, strict=True)) for name, own in pairs.items()]


def _lengths(texts: list[str]) -> tuple[str, list[int]]:
    """A unit of length that suits `texts`, and their lengths in it."""
    if any(" " in text for text in texts):
        return "words", [len(text.split()) for text in texts]
    return "characters", [len(text) for text in texts]


def _feature(name: str, values: Sequence[int | str], right: Sequence[bool]) -> Feature:
    groups = _bins(values)
    totals = Counter(groups[value] for value in values)
    counts = Counter(groups[value] for value, is_right in zip(values, right, strict=True) if is_right)
    accuracy = {group: Rate.counted(counts[group], totals[group]) for group in groups.values()}
    return Feature(name=name, accuracy=accuracy, p_value=_p_value(list(accuracy.values())))


def _bins(values: Sequence[int | str]) -> dict[int | str, str]:
    """Each value's bin, in order. Too many numbers become ranges, and rare names become `others`."""
    if all(isinstance(value, int | float) for value in values):
        distinct = sorted(set(values))
        ranges = np.array_split(np.array(distinct, object), min(_MAX_BINS, len(distinct)))
        return {v: str(v) if len(own) == 1 else f"{own[0]} to {own[-1]}" for own in ranges for v in own}
    common = [value for value, _ in Counter(values).most_common()]
    named = sorted(common if len(common) <= _MAX_BINS else common[: _MAX_BINS - 1], key=str)
    return {value: str(value) for value in named} | dict.fromkeys(common[len(named) :], _OTHERS)


def _p_value(rates: list[Rate]) -> float:
    """A permutation test of Pearson's statistic, whose chi-squared approximation fails with few errors."""
    sizes, counts = np.array([rate.of for rate in rates]), np.array([rate.count for rate in rates])
    shuffled = np.random.default_rng(0).multivariate_hypergeometric(sizes, counts.sum(), _PERMUTATIONS)
    as_extreme = (shuffled**2 / sizes).sum(axis=1) >= (counts**2 / sizes).sum() - 1e-9
    return float(as_extreme.sum() + 1) / (_PERMUTATIONS + 1)


def _composition(
    spec: RunSpec, task: Task, predictions: Sequence[Prediction], predict: Predictor
) -> Composition | None:
    """Accuracy on each problem's sub-problems. None unless `task` is composed of sub-tasks."""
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
        elif found := _subproblems_right(trained[name], [own.get(name, []) for own in involved], predict):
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


def _subproblems_right(subtask: Task, involved: list[list[str]], predict: Predictor) -> dict[int, bool]:
    """Whether all of a problem's sub-problems of `subtask` are right, by the index of each that has any."""
    distinct = dict.fromkeys(body for own in involved for body in own)
    answers = {body: answer for body in distinct if (answer := reference_answer(subtask, body)) is not None}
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


def reference_answer(subtask: Task, body: str) -> str | None:
    """The answer to `body`, or None if it is no problem of `subtask`."""
    if isinstance(subtask, Fixed):
        return subtask.rows[body].answer if body in subtask.rows else None
    try:
        return subtask.solve(body)
    except Exception:  # a user's `solve` was not written for another task's bodies, and may fail in any way
        return None
