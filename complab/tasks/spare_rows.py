"""Taking a missing validation or test split out of a benchmark's training rows.

A benchmark's point often rests on a few of those rows, such as the one that shows a primitive by itself.
They stay in training.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence, Set
from itertools import pairwise
from statistics import median_low

from complab.errors import InputError
from complab.tasks.file_rows import TaskRows
from complab.tasks.fixed import Row
from complab.tasks.hashing import fingerprints

_SHARE = 1 / 8
_MOST = {"validation": 500, "test": 1000}
_MOST_PRIMITIVES = 256
_TIMES_COMMONER, _FEWEST_USES = 5, 3


def fill_splits(name: str, task: TaskRows, tests: Sequence[list[str]], in_other_tasks: Set[str]) -> None:
    """`tests` are the prompts of each of the family's test files."""
    training = {body: row for body, row in task.rows.items() if row.split == "train"}
    missing = [split for split in _MOST if not task.bodies_in(split)]
    if not (training and missing):
        return
    needed = repeated(training) | _shortest(training) | _rarely_shown(training, tests)
    groups = defaultdict(list)
    for body, row in training.items():
        groups[row.group or body].append(body)
    # A prompt that is held out here is lost to every other task that trains on it, so those come last.
    spare = sorted(
        (not in_other_tasks.isdisjoint(bodies), mark, bodies)
        for mark, bodies in zip(fingerprints(groups).tolist(), groups.values(), strict=True)
        if needed.isdisjoint(bodies)
    )
    total, waiting = sum(len(bodies) for *_, bodies in spare), (bodies for *_, bodies in spare)
    for split in missing:
        if len(spare) <= len(missing):
            raise InputError(
                f"task {name}: its {len(training):,} training rows have none to spare for a {split} split. "
                f"Give it `{split}` rows of its own."
            )
        taken: list[str] = []
        while len(taken) < min(_MOST[split], math.ceil(_SHARE * total)) and (bodies := next(waiting, [])):
            taken += bodies
        task.rows |= {body: training[body]._replace(split=split, repeats=0) for body in taken}
        task.shortfall.append(f"{len(taken):,} of its rows make the {split} split")


def repeated(rows: dict[str, Row]) -> set[str]:
    """The rows that stand in their file more often than most."""
    usual = median_low(row.repeats for row in rows.values())
    return {body for body, row in rows.items() if row.repeats > usual}


def _shortest(bodies: Iterable[str]) -> set[str]:
    """The prompts with the fewest words, if they are few: primitives and atomic facts.

    Many are just short problems, and without them the splits would differ from training.
    """
    lengths = {body: len(body.split()) for body in bodies}
    least = min(lengths.values())
    shortest = {body for body, length in lengths.items() if length == least}
    return shortest if len(shortest) <= min(_MOST_PRIMITIVES, len(lengths) / 3) else set()


def _rarely_shown(bodies: Set[str] | dict[str, Row], tests: Sequence[list[str]]) -> set[str]:
    """The prompts with a word, or a pair of words, that a test file uses and training seldom shows."""
    uses = [Counter(phrase for body in test for phrase in _phrases(body)) for test in tests]
    tested = {phrase for counts in uses for phrase in counts}
    shown = Counter(phrase for body in bodies for phrase in _phrases(body) & tested)
    rare = {phrase for phrase, count in shown.items() if count == 1 and " " not in phrase}
    for test, counts in zip(tests, uses, strict=True):
        rare.update(
            phrase
            for phrase, count in counts.items()
            if count >= _FEWEST_USES and count / len(test) >= _TIMES_COMMONER * shown[phrase] / len(bodies)
        )
    return {body for body in bodies if not rare.isdisjoint(_phrases(body))}


def _phrases(body: str) -> set[str]:
    words = body.split()
    return {*words, *map(" ".join, pairwise(words))}
