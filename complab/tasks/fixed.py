"""A task whose problems are the rows of a file."""

import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np

from complab.errors import InputError, excerpt
from complab.tasks.base import ANSWER_CUE, Task
from complab.tasks.sample_files import read_samples


def task_from_file(name: str, path: Path, keep_tag: bool) -> type[Task]:
    stat = path.stat() if path.exists() else None
    return _read(name, path, keep_tag, stat and (stat.st_mtime_ns, stat.st_size))


@cache
def _read(task_name: str, path: Path, keep_tag: bool, stamp: object) -> type[Task]:
    """`stamp` only keeps an edited file from being served from the cache."""
    samples = read_samples(path)
    # Prompts in our own format lose their frame, so that one body falls in one split in every file.
    opening = samples[0].prompt.lstrip().partition(": ")[0] + ": "
    cue = ANSWER_CUE.rstrip()
    framed = all(s.prompt.strip().startswith(opening) and s.prompt.rstrip().endswith(cue) for s in samples)
    answer_of: dict[str, str] = {}
    for sample in samples:
        body = (
            sample.prompt.strip().removeprefix(opening).removesuffix(cue) if framed else sample.prompt.strip()
        )
        if answer_of.setdefault(body, sample.answer) != sample.answer:
            raise InputError(
                f"{path}, line {sample.line}: the prompt {excerpt(sample.prompt)} has the answer "
                f"{excerpt(answer_of[body])} on an earlier line. Keep one of the two."
            )
    bodies = sorted(answer_of)
    characters = sorted(set("".join([*bodies, *answer_of.values()])))

    class Fixed(Task):
        name = task_name
        tag = opening.removesuffix(": ") if framed and keep_tag else task_name
        version = hashlib.sha256(json.dumps([tag, sorted(answer_of.items())]).encode()).hexdigest()[:12]

        def draw(self, rng: np.random.Generator, count: int) -> tuple[list[str], list[str]]:
            drawn = [bodies[row] for row in rng.integers(len(bodies), size=count)]
            return drawn, [answer_of[body] for body in drawn]

        def space(self) -> int:
            return len(bodies)

        def longest(self) -> tuple[str, str]:
            return max(answer_of.items(), key=lambda sample: len(sample[0]) + len(sample[1]))

        def pieces(self) -> list[str]:
            return characters

    return Fixed
