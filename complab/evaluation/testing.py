"""`complab eval`: scoring a trained model on other sizes, a named test set or a file."""

import itertools
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from complab.config.named_tests import EvalSubset
from complab.data import named_tests
from complab.data.corpus import Problems
from complab.data.leakage import Seen, draw_for
from complab.data.run_data import check_context
from complab.data.splits import Chunk, check_supply
from complab.errors import InputError, excerpt, located, suggest
from complab.evaluation.findings import Prediction, Rate
from complab.evaluation.loading import Trained
from complab.evaluation.predictions import predictions_of
from complab.files import write_atomically
from complab.inputs.fields import Span, validated
from complab.tasks.base import Task
from complab.tasks.family_files import FileForm
from complab.training.scoring import trace_columns

ScoreRow = dict[str, Any]
Tested = tuple[ScoreRow, list[Prediction]]
"""A row of scores, and the predictions behind it."""

_RECORD_KEYS = {"prompt", "answer", "output", "right"}
_OPTIONAL_KEYS = {"output_answer", "sizes"}


def task_of(trained: Trained, name: str | None) -> Task:
    """The run's task with this name, or by default its main task."""
    tasks = {task.name: task for task in trained.tasks()}
    if name is not None and name not in tasks:
        raise InputError(f"--task: this run was not trained on {excerpt(name)}. {suggest(name, tasks)}")
    return tasks[name or trained.spec.sources[0].task]


def seen_by(trained: Trained) -> Seen:
    """The problems that the run trained on, which drawn test problems must avoid."""
    if trained.edited:
        raise InputError(
            f"run {trained.run_id}: its task now gives other samples than it was trained on, so new test "
            "problems could be ones that it has seen. Restore the task, run the experiment again, or test "
            "on problems of your own with `complab eval --file`."
        )
    return Seen.by(trained.spec, at_any_size=True)


def sized_problems(
    trained: Trained, task: Task, sizes: Mapping[str, Any], count: int, seen: Seen
) -> Problems:
    """`count` test problems of `task`, with `sizes` changed."""
    resized = validated(type(task), {**task.model_dump(), **sizes}, f"task {task.name}", "sizes")
    with located(", ".join(f"{name}={value}" for name, value in sizes.items())):
        if trained.spec.data.split == "disjoint":
            check_supply(resized, "test", count)
        drawn = list(draw_for(trained.spec, resized, "test", count, seen))
    return problems_of(trained, resized, drawn)


def named_problems(trained: Trained, name: str, seen: Seen) -> list[tuple[EvalSubset, Problems]]:
    """The problems that the run was scored on for a named test set, which has a subset for each size."""
    spec, tests = trained.spec, {test.name: test for test in trained.spec.tests}
    if name not in tests:
        fix = suggest(name, tests) if tests else "Add it under `tests`, and run the experiment again."
        raise InputError(f"--test: this run has no test set {excerpt(name)}. {fix}")
    chunks = [(subset, named_tests.problems_of(spec, subset, seen)) for subset in tests[name].subsets]
    found = [
        (own, problems_of(trained, named_tests.task_of(spec, own), [chunk]))
        for own, chunk in chunks
        if chunk[0]
    ]
    if not found:
        raise InputError(f"--test: this run has seen every problem of {name}. Choose another set.")
    return found


def problems_of(trained: Trained, task: Task, chunks: Iterable[Chunk]) -> Problems:
    """Tokenized problems. InputError if they do not fit the model's context."""
    problems = Problems.of(task, trained.spec.format_of(task), trained.tokenizer, chunks)
    check_context(problems.corpus.longest_context, trained.model.settings.context)
    return problems


def on_sizes(
    trained: Trained,
    task: Task,
    fixed: Mapping[str, Any],
    varied: Mapping[str, Sequence[Any]],
    count: int,
    max_tokens: int | None,
) -> list[Tested]:
    """Score each combination of the `varied` sizes, on problems of the test split."""
    points = [dict(zip(varied, values, strict=True)) for values in itertools.product(*varied.values())]
    seen = seen_by(trained)
    sets = [sized_problems(trained, task, {**fixed, **point}, count, seen) for point in points]
    scored = [_scores(trained, problems, max_tokens) for problems in sets]
    return [
        ({"sizes": point, **row}, predictions)
        for point, (row, predictions) in zip(points, scored, strict=True)
    ]


def on_named_test(trained: Trained, name: str, max_tokens: int | None) -> list[Tested]:
    """Score each subset of a named test set."""
    found = named_problems(trained, name, seen_by(trained))
    scored = [(subset, *_scores(trained, problems, max_tokens)) for subset, problems in found]
    return [({"sizes": subset.sizes, **row}, predictions) for subset, row, predictions in scored]


def on_file(trained: Trained, task: Task, path: Path, form: FileForm, max_tokens: int | None) -> Tested:
    """Score the problems in a data file, and give their overlap with the training data."""
    task, rows, _ = named_tests.read_problems(trained.spec, task, path, form)
    _, bodies, answers = map(list, zip(*rows, strict=True))
    for place, body, answer in rows:
        try:
            trained.tokenizer.encode(task, [body], [answer])
        except InputError as error:
            raise InputError(f"{path}, {place}: {error}") from None
    seen = None if trained.edited else seen_by(trained)
    row, predictions = _scores(trained, problems_of(trained, task, [(bodies, answers)]), max_tokens)
    return {**row, "overlap": float(seen.contains(bodies).mean()) if seen else None}, predictions


def _scores(trained: Trained, problems: Problems, max_tokens: int | None) -> Tested:
    """Score by greedy decoding, since partial credit needs the model's own output."""
    outputs = trained.outputs(problems, max_tokens)
    credit: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for body, output in zip(problems.bodies, outputs, strict=True):
        for name, share in problems.task.partial_credit(body, output.answer).items():
            credit[name].append(share)
    right = Rate.counted(sum(output.right for output in outputs), len(outputs))
    row: ScoreRow = {"samples": right.of, "accuracy": right.value, "low": right.low, "high": right.high}
    for name, shares in credit.items():
        earned, possible = map(sum, zip(*shares, strict=True))
        row[f"{name}_accuracy"] = earned / possible if possible else None
    row |= {} if problems.format == "direct" else trace_columns(problems, outputs)
    return row, predictions_of(trained.tokenizer, problems, outputs)


def largest_solved(rows: list[ScoreRow], target: float) -> Any:
    """The last value of the one varied size up to which every row reaches `target`, if any."""
    by_size = sorted(rows, key=lambda row: _upper_end(*row["sizes"].values()))
    solved = itertools.takewhile(lambda row: row["accuracy"] >= target, by_size)
    return next((value for row in reversed([*solved]) for value in row["sizes"].values()), None)


def _upper_end(size: Any) -> float:
    """The sort key of a size: a number, or the top of a range. Other values keep their order."""
    try:
        return TypeAdapter(Span).validate_python(size)[1]
    except ValueError:
        return 0


def check_path(path: Path) -> None:
    """Refuse a `--predictions` path that cannot be written, or holds anything but earlier predictions."""
    if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
        raise InputError(f"--predictions: {path.parent} is no folder that can be written to. Choose another.")
    if os.path.lexists(path) and not _holds_predictions(path):
        raise InputError(f"--predictions: {path} exists, and holds other things. Choose another file.")


def _holds_predictions(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with path.open(encoding="utf-8") as file:
            return all(json.loads(line).keys() - _OPTIONAL_KEYS == _RECORD_KEYS for line in file)
    except (ValueError, AttributeError):
        return False


def record_of(task: Task, prediction: Prediction, sizes: dict[str, Any]) -> dict[str, Any]:
    """One line of a `--predictions` file."""
    record: dict[str, Any] = {"prompt": task.prompt(prediction.body), "answer": prediction.answer}
    if prediction.trace is None:
        record["output"] = prediction.written
    else:
        record |= {"output": prediction.trace, "output_answer": prediction.written}
    record["right"] = prediction.right
    if sizes:
        record["sizes"] = sizes
    return record


def write_predictions(path: Path, records: Iterable[dict[str, Any]]) -> None:
    write_atomically(path, "".join(f"{json.dumps(record)}\n" for record in records))
