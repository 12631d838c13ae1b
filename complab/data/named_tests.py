"""The problems of a run's named test sets, and tallying a learner's answers to them."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from complab.config.named_tests import Portion, Tally
from complab.config.run import RunSpec
from complab.data.digests import task_digest
from complab.data.seen import Seen, draw_for
from complab.data.splits import Chunk, TooFewError
from complab.errors import InputError
from complab.tasks.combinations import HeldOut
from complab.tasks.problem_files import read_problems

Judge = Callable[[Portion, Chunk], list[bool]]
"""Says which of a portion's problems a finished run gets right."""


def listed_problems(spec: RunSpec, portion: Portion) -> list[tuple[str, str]]:
    """Those of a portion that is not drawn."""
    task = spec.tasks()[0]
    if portion.file:
        return [(body, answer) for _, body, answer in read_problems(Path(portion.file), task)]
    return list(task.test_sets()[portion.supplied])


def portion_digest(spec: RunSpec, portion: Portion) -> str:
    if portion.count:
        return task_digest(portion.resized(spec.tasks()[0]), spec.sources[0].format != "direct")
    return hashlib.sha256(json.dumps(listed_problems(spec, portion)).encode()).hexdigest()[:12]


def problems_of(spec: RunSpec, portion: Portion, seen: Seen | None) -> Chunk:
    """Under the `disjoint` split, none has been `seen`. Where fewer exist than are asked for, it is all."""
    pairs: list[tuple[str, str]] = []
    if portion.count:
        held = spec.withheld
        only = (
            HeldOut(frozenset(portion.combinations), held.composed) if held and portion.combinations else None
        )
        with contextlib.suppress(TooFewError):
            for chunk in draw_for(spec, portion.resized(spec.tasks()[0]), "test", portion.count, seen, only):
                pairs += zip(*chunk, strict=True)
    else:
        pairs = listed_problems(spec, portion)
        if seen and spec.data.split == "disjoint":
            known, validated = seen.contains([body for body, _ in pairs]), _validated(spec, seen)
            pairs = [
                pair for pair, old in zip(pairs, known, strict=True) if not (old or pair[0] in validated)
            ]
    return [body for body, _ in pairs], [answer for _, answer in pairs]


def _validated(spec: RunSpec, seen: Seen) -> set[str]:
    """The problems that chose the checkpoint."""
    count = spec.data.validation_size * spec.learning.has_network
    return {
        body for bodies, _ in draw_for(spec, spec.tasks()[0], "validation", count, seen) for body in bodies
    }


def tallies_of(spec: RunSpec, portions: Iterable[Portion], judge: Judge) -> Iterator[tuple[str, Tally]]:
    """Each portion's key and tally."""
    seen = Seen.by(spec, at_any_size=True)
    for portion in portions:
        if portion.digest not in ("", portion_digest(spec, portion)):
            raise InputError(
                f"{portion.file or f'task {spec.sources[0].task}'} has been edited since this run was "
                "planned. Run the experiment again."
            )
        bodies, _ = chunk = problems_of(spec, portion, seen)
        right = sum(judge(portion, chunk)) if bodies else 0
        yield portion.key, Tally(problems=len(bodies), right=right, seen=int(seen.contains(bodies).sum()))
