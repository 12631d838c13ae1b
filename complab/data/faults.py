"""Faults of a user's task that would give wrong numbers rather than a crash."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from complab.data.corpus import Problems
from complab.data.run_data import check_reductions, task_digest
from complab.data.splits import Chunk, stream
from complab.data.tokenizer import Tokenizer
from complab.errors import InputError, excerpt
from complab.inputs.user_code import import_path
from complab.tasks.base import Task
from complab.tasks.custom import load_family
from complab.tasks.fixed import Fixed

_QUICK, _TRACED, _THOROUGH = 256, 512, 8192
_JUDGED = 64
_USE_RNG = "Take all randomness from `rng`, and keep no state between calls."
DRAWN_OTHERWISE = (
    "another process draws other samples from the same seed. Do not use `hash`, the time or the order of a "
    "set; sort a set before drawing from it. If a library has changed, restart Python."
)


def _draw(task: Task, count: int) -> Chunk:
    return task.draw(stream(0, 0, "check"), count)


@cache
def quick_faults(task: Task) -> list[str]:
    """The faults that are cheap enough to look for before every sweep."""
    return list(_faults(task, _QUICK))


def all_faults(task: Task) -> list[str]:
    """The faults that `complab check` looks for, on many more samples."""
    # Bodies that cannot be tokenised would show up again as a fault of the traces.
    return list(_faults(task, _THOROUGH)) or list(_trace_faults(task))


def _faults(task: Task, count: int) -> Iterator[str]:
    bodies, answers = _draw(task, count)
    if (bodies, answers) != _draw(task, count):
        yield f"the same seed gives different samples. {_USE_RNG}"
    if task.has_own_scoring() and (fault := _scoring_fault(task, bodies, answers)):
        yield fault
        return
    first_answer: dict[str, str] = {}
    for body, answer in zip(bodies, answers, strict=True):
        if not task.is_right(body, first_answer.setdefault(body, answer), answer):
            yield (
                f"{excerpt(body)} gets both the answers {excerpt(first_answer[body])} and {excerpt(answer)}. "
                "The body must decide the answer, or `is_right` accept both."
            )
            break
    if has_solver(task):
        for body, answer in first_answer.items():
            if not task.is_right(body, answer, solved := task.solve(body)):
                yield f"{excerpt(body)} is labelled {excerpt(answer)}, but `solve` gives {excerpt(solved)}."
                break
    for text in (*bodies, *answers):
        if dropped := re.sub(task.piece_pattern, "", text).strip():
            yield f"`piece_pattern` drops {excerpt(dropped)} from {excerpt(text)}. It may drop only spaces."
            break
    for kind in _tokenizers(task):
        try:
            Tokenizer.for_tasks(kind, [task]).encode(task, bodies, answers)
        except InputError as error:
            yield _as_fault(task, error, "word_list" if kind == "word" else "pieces")
            break
    yield from _renaming_faults(task, first_answer)


def _tokenizers(task: Task) -> list[str]:
    """The tokenizers to try. A data file's words need not suit `word` unless it is used with it."""
    return ["char", "key", *(["word"] if not isinstance(task, Fixed) and task.word_list() else [])]


def _scoring_fault(task: Task, bodies: list[str], answers: list[str]) -> str | None:
    """Try `is_right` on the labels, and on such nonsense as an untrained model writes."""
    rng, verdicts = stream(0, 0, "nonsense"), set()
    for number, (body, answer) in enumerate(zip(bodies, answers, strict=True)):
        shuffled = "".join(rng.permutation([*answer]))
        nonsense = ["", answers[number - 1], task.prompt(body), shuffled, shuffled[::2]]
        for written in (answer, *(nonsense if number < _JUDGED else ())):
            try:
                verdict = task.is_right(body, answer, written)
            except Exception as error:
                return (
                    f"`is_right` raises {excerpt(error)} when the model writes {excerpt(written)}. "
                    "Return False for what it cannot read."
                )
            if not isinstance(verdict, bool | np.bool_):
                return f"`is_right` gives {excerpt(verdict)}. Return True or False, as in `score == 1`."
            if written == answer and not verdict:
                return f"`is_right` rejects {excerpt(answer)}, the label of {excerpt(body)}. Correct either."
            verdicts.add(bool(verdict))
    return None if False in verdicts else "`is_right` accepts even an empty answer. Have it judge `written`."


def check_spacing(tasks: Sequence[Task]) -> None:
    """Refuse tasks that write one body in two spacings, which the `word` tokenizer reads alike."""
    first: dict[str, str] = {}
    for task in tasks:
        for body in () if isinstance(task, Fixed) else _draw(task, _QUICK)[0]:
            if (other := first.setdefault(" ".join(body.split()), body)) != body:
                raise InputError(
                    f"data.tokenizer: `word` cannot tell {excerpt(body)} of task {task.name} from "
                    f"{excerpt(other)}. Space them alike, or use `key`."
                )


def _renaming_faults(task: Task, answers: dict[str, str]) -> Iterator[str]:
    """Faults that would make the data augmentation of `data.relabel` produce wrong labels."""
    groups = task.interchangeable()
    listed = [piece for group in groups for piece in group]
    if listed and len(set(listed) & set(task.pieces())) < len(listed):
        yield "`interchangeable` repeats a piece, or lists one that `pieces` does not. Remove it."
        return
    rng = stream(0, 0, "renaming")
    for body, answer in answers.items() if listed and has_solver(task) else ():
        names = dict(
            zip(listed, (str(name) for group in groups for name in rng.permutation(group)), strict=True)
        )
        new_body, new_answer = (_renamed(task, text, names) for text in (body, answer))
        if not task.is_right(new_body, task.solve(new_body), new_answer):
            yield (
                f"renaming {excerpt(body)} to {excerpt(new_body)} does not just rename its answer. "
                "Take those pieces out of `interchangeable`."
            )
            return


def _renamed(task: Task, text: str, names: dict[str, str]) -> str:
    return re.sub(task.piece_pattern, lambda piece: names.get(piece[0], piece[0]), text)


def _trace_faults(task: Task) -> Iterator[str]:
    """Faults of a task's steps. They are not quick faults, which would stop a sweep that uses no steps."""
    if not task.has_steps():
        return
    chunk = _draw(task, _TRACED)
    for kind in _tokenizers(task):
        try:
            tokenizer = Tokenizer.for_tasks(kind, [task], [task])
            check_reductions(task, Problems.of(task, "pencil", tokenizer, [chunk]).corpus, tokenizer)
        except InputError as error:
            yield _as_fault(task, error, "word_list" if kind == "word" else "step_pieces")
            return


def _as_fault(task: Task, error: InputError, member: str) -> str:
    """A tokenizer's error, reworded for the task's author, who has to extend `member`."""
    said, is_unknown_piece, _ = str(error).removeprefix(f"task {task.name}: ").partition(". Keep")
    return f"{said}. Add it to what `{member}` returns." if is_unknown_piece else said


def has_solver(task: Task) -> bool:
    return task.class_defining("solve") is not Task


def drawn_otherwise(origin: str, tasks: Sequence[Task], hash_seeds: Sequence[int] = (1,)) -> Iterator[Task]:
    """The tasks of which a fresh process, as a worker is, draws other samples than this one."""
    listed = json.dumps([(task.name, task.model_dump_json()) for task in tasks])
    for hash_seed in hash_seeds if tasks else ():
        environment = {**os.environ, **import_path(), "PYTHONHASHSEED": str(hash_seed)}
        command = [sys.executable, "-P", "-m", __name__, origin]
        child = subprocess.run(
            command, input=listed, env=environment, capture_output=True, text=True, check=False
        )
        if child.returncode:
            raise InputError(f"{origin}: fails in a fresh process: {child.stderr.strip().splitlines()[-1]}")
        digests = child.stdout.splitlines()[-1].split()
        yield from (task for task, digest in zip(tasks, digests, strict=True) if digest != task_digest(task))


if __name__ == "__main__":
    kinds = load_family(sys.argv[1]).family.tasks
    print(
        "\n", *[task_digest(kinds[name].model_validate_json(sizes)) for name, sizes in json.load(sys.stdin)]
    )
