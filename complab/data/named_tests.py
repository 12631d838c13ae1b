"""The problems of a run's named test sets, and counting a learner's right answers to them."""

import contextlib
import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from complab.config.named_tests import Counts, EvalSubset
from complab.config.run import RunSpec
from complab.data.corpus import Problems
from complab.data.leakage import Seen, draw_for
from complab.data.run_data import check_context, scoring_digest, task_digest
from complab.data.splits import Chunk, TooFewError
from complab.data.tokenizer import Tokenizer, token_key
from complab.errors import InputError
from complab.tasks.base import Task
from complab.tasks.combinations import HeldOut
from complab.tasks.family_files import FileForm, read_samples
from complab.tasks.fixed import Fixed, accepting, problems_in, times_listed

Judge = Callable[[EvalSubset, Chunk], list[bool]]
"""A function that says which of an eval subset's problems a finished run gets right."""


class FileProblems(NamedTuple):
    task: Task
    """The task that scores them. It accepts any answer that the file lists for a prompt."""
    rows: list[tuple[str, str, str]]
    """Each problem's place in the file, body and answer."""
    several: dict[str, set[str]]
    """The answers of each prompt that has more than one."""


def file_of(spec: RunSpec, subset: EvalSubset) -> FileProblems:
    return read_problems(spec, spec.tasks()[0], Path(subset.file), subset.form)


def read_problems(spec: RunSpec, task: Task, path: Path, form: FileForm) -> FileProblems:
    """A user's file of test problems. If `form` declares nothing, the run's data files give it."""
    inherited = spec.family if form == FileForm() and isinstance(spec.family, FileForm) else form
    form.check_used([read := read_samples(path, inherited)])
    rows, key = problems_in(read, path, task), token_key(spec.data.tokenizer, task)
    pairs = [(key(body), key(answer)) for _, body, answer in rows]
    answers: dict[str, dict[str, tuple[str, str, str]]] = defaultdict(dict)
    due, kept = times_listed(pairs), []
    for row, (body, answer) in zip(rows, pairs, strict=True):
        answers[body][answer] = row
        due[body] -= 1
        if due[body] >= 0:
            kept.append(row)
    listed = ([*own.values()] for own in answers.values() if len(own) > 1)
    several = {own[0][1]: {answer for *_, answer in own} for own in listed}
    return FileProblems(accepting(type(task), several, key).model_construct(**dict(task)), kept, several)


def task_of(spec: RunSpec, subset: EvalSubset) -> Task:
    """The task that scores an eval subset."""
    return file_of(spec, subset).task if subset.file else subset.resized(spec.tasks()[0])


def _listed_problems(spec: RunSpec, subset: EvalSubset) -> list[tuple[str, str]]:
    """The bodies and answers of an eval subset that is not drawn."""
    if subset.file:
        return [(body, answer) for _, body, answer in file_of(spec, subset).rows]
    return list(spec.tasks()[0].test_sets()[subset.supplied])


def subset_digest(spec: RunSpec, subset: EvalSubset) -> str:
    if subset.count:
        return task_digest(subset.resized(spec.tasks()[0]), spec.sources[0].format != "direct")
    described: list[object] = [*_listed_problems(spec, subset)]
    if subset.file:
        described += map(sorted, file_of(spec, subset).several.values())
    if spec.data.tokenizer == "word" and subset.file:
        described.append("word")  # which problems count as trained on depends on it
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:12]


def problems_of(spec: RunSpec, subset: EvalSubset, seen: Seen | None) -> Chunk:
    """An eval subset's problems, or all that exist. Under the `disjoint` split, none has been `seen`."""
    pairs: list[tuple[str, str]] = []
    if subset.count:
        held = spec.withheld
        only = (
            HeldOut(frozenset(subset.combinations), held.composed) if held and subset.combinations else None
        )
        with contextlib.suppress(TooFewError):
            for chunk in draw_for(spec, subset.resized(spec.tasks()[0]), "test", subset.count, seen, only):
                pairs += zip(*chunk, strict=True)
    else:
        pairs = _listed_problems(spec, subset)
        if seen and spec.data.split == "disjoint":
            trained, validated = _spent(spec, [body for body, _ in pairs], seen)
            pairs = list(compress(pairs, ~(trained | validated)))
    return [body for body, _ in pairs], [answer for _, answer in pairs]


def logged_problems(spec: RunSpec, tokenizer: Tokenizer) -> dict[str, list[Problems]]:
    """The eval subsets of each named test set that is scored during training, by its metric."""
    tests, found = [test for test in spec.tests if test.logged], {}
    seen = Seen.by(spec, at_any_size=True) if tests else None
    for test in tests:
        chunks = [problems_of(spec, subset, seen) for subset in test.subsets]
        if all(bodies for bodies, _ in chunks):
            found[test.metric] = [
                Problems.of(task_of(spec, subset), spec.sources[0].format, tokenizer, [chunk])
                for subset, chunk in zip(test.subsets, chunks, strict=True)
            ]
            for problems in found[test.metric]:
                check_context(problems.corpus.longest_context, spec.model.context)
    return found


def _spent(spec: RunSpec, bodies: list[str], seen: Seen) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which bodies the run trained on, and which chose its checkpoint."""
    key = token_key(spec.data.tokenizer, spec.tasks()[0])
    validated = {
        key(body)
        for stage in [stage for stage in spec.stages if stage.learning.has_network][:1]
        for task in stage.tasks()
        if task.name in stage.goal_tasks
        for chunk, _ in draw_for(stage, task, "validation", stage.data.validation_size, seen)
        for body in chunk
    }
    return seen.contains(bodies), np.array([key(body) in validated for body in bodies], np.bool_)


def account_of(spec: RunSpec, subset: EvalSubset, seen: Seen) -> str:
    """How many of a listed subset's problems a run is scored on, and why it is not scored on the rest."""
    task, bodies = spec.tasks()[0], [body for body, _ in _listed_problems(spec, subset)]
    total = len(task.named_tests[subset.supplied] if subset.supplied and isinstance(task, Fixed) else bodies)
    trained, validated = _spent(spec, bodies, seen)
    is_disjoint, for_training = spec.data.split == "disjoint", int(trained.sum())
    scored = len(bodies) - int((trained | validated).sum()) * is_disjoint
    text = f"{scored:,} of its {total:,} problems are scored"
    if for_training:
        text += (
            f"; {for_training:,} are trained on, and {'dropped' if is_disjoint else 'stay in under `iid`'}"
        )
    if for_validation := total - scored - for_training * is_disjoint:
        text += f"; {for_validation:,} are validation problems, and dropped"
    if several := subset.file and len(file_of(spec, subset).several):
        text += f". {several:,} prompts have several answers, and any of them is right"
    return f"{text}."


def count_correct(spec: RunSpec, subsets: Iterable[EvalSubset], judge: Judge) -> Iterator[tuple[str, Counts]]:
    """Score a finished run on eval subsets. Yields the key and the counts of each."""
    seen = Seen.by(spec, at_any_size=True)
    for subset in subsets:
        if subset.digest not in ("", subset_digest(spec, subset)):
            raise InputError(
                f"{subset.file or f'task {spec.sources[0].task}'} has been edited since this run was "
                "planned. Run the experiment again."
            )
        bodies, _ = chunk = problems_of(spec, subset, seen)
        right = sum(judge(subset, chunk)) if bodies else 0
        overlap, digest = int(seen.contains(bodies).sum()), _scored_digest(spec, subset, chunk)
        yield subset.key, Counts(problems=len(bodies), right=right, seen=overlap, digest=digest)


def still_valid(spec: RunSpec, test_counts: Mapping[str, Counts]) -> dict[str, Counts]:
    """The stored counts of a run's eval subsets whose problems and scoring are as they were."""
    scored = {key: subset for key, subset in spec.subsets.items() if key in test_counts}
    seen, valid = Seen.by(spec, at_any_size=True) if scored else None, {}
    for key, subset in scored.items():
        chunk, counts = problems_of(spec, subset, seen), test_counts[key]
        digest = _scored_digest(spec, subset, chunk)
        if counts.digest in ("", digest) and counts.problems == len(chunk[0]):
            valid[key] = counts.model_copy(update={"digest": digest})
    return valid


def _scored_digest(spec: RunSpec, subset: EvalSubset, chunk: Chunk) -> str:
    # Scoring again is cheap, so under a task's own scoring any edit of its code counts.
    scoring = scoring_digest(subset.resized(spec.tasks()[0]))
    described = [chunk, scoring and [scoring, spec.sources[0].version]]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()[:12]
