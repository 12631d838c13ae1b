"""Faults of a user's task that would give wrong numbers rather than a crash."""

import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from functools import cache

from complab.data.splits import Chunk, stream
from complab.data.tokenizer import Tokenizer
from complab.errors import InputError, excerpt
from complab.tasks.base import Task
from complab.tasks.custom import load_family

_QUICK, _THOROUGH = 256, 8192
_USE_RNG = "Take all randomness from `rng`, and keep no state between calls."


def _draw(task: Task, count: int) -> Chunk:
    return task.draw(stream(0, 0, "check"), count)


@cache
def quick_faults(task: Task) -> list[str]:
    """Those that are cheap enough to look for before every sweep."""
    return list(_faults(task, _QUICK))


def all_faults(task: Task, origin: str) -> list[str]:
    faults = list(_faults(task, _THOROUGH))
    if not faults and any(_digest_elsewhere(task, origin, seed) != _digest(task) for seed in (1, 2)):
        faults.append(
            "another process draws other samples from the same seed. "
            "Do not use `hash`, the order of a set, or the time; sort a set before drawing from it."
        )
    return faults


def _faults(task: Task, count: int) -> Iterator[str]:
    bodies, answers = _draw(task, count)
    if (bodies, answers) != _draw(task, count):
        yield f"the same seed gives different samples. {_USE_RNG}"
    first_answer: dict[str, str] = {}
    for body, answer in zip(bodies, answers, strict=True):
        if first_answer.setdefault(body, answer) != answer:
            yield (
                f"{excerpt(body)} gets both the answers {excerpt(first_answer[body])} and {excerpt(answer)}. "
                "The body must decide the answer."
            )
            break
    if has_solver(task):
        for body, answer in first_answer.items():
            if (solved := task.solve(body)) != answer:
                yield f"{excerpt(body)} is labelled {excerpt(answer)}, but `solve` gives {excerpt(solved)}."
                break
    for text in (*bodies, *answers):
        if dropped := re.sub(task.piece_pattern, "", text).strip():
            yield f"`piece_pattern` drops {excerpt(dropped)} from {excerpt(text)}. It may drop only spaces."
            break
    for kind in ("char", "key"):
        try:
            Tokenizer.for_tasks(kind, [task]).encode(task, bodies, answers)
        except InputError as error:
            yield f"{str(error).partition(': ')[2].partition('. Keep')[0]}. Add it to what `pieces` returns."
            break


def has_solver(task: Task) -> bool:
    return next(kind for kind in type(task).__mro__ if "solve" in vars(kind)) is not Task


def _digest(task: Task) -> str:
    return hashlib.sha256(json.dumps(_draw(task, _QUICK)).encode()).hexdigest()


def _digest_elsewhere(task: Task, origin: str, hash_seed: int) -> str:
    command = [sys.executable, "-P", "-m", __name__, origin, task.name, task.model_dump_json()]
    environment = {**os.environ, "PYTHONHASHSEED": str(hash_seed)}
    child = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if child.returncode:
        raise InputError(f"{origin}: fails in a fresh process: {child.stderr.strip().splitlines()[-1]}")
    return child.stdout.splitlines()[-1]


if __name__ == "__main__":
    _, family, name, sizes = sys.argv
    print(_digest(load_family(family).family.tasks[name].model_validate_json(sizes)))
