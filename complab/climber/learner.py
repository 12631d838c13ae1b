"""The climber as a sweep's learner: the same problems and the same kind of result as a transformer."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from complab.climber import search
from complab.climber.machines import CLIMBABLE, machine_for
from complab.climber.program import Program
from complab.columns import EVALUATIONS, Mistake
from complab.config.named_tests import EvalSubset
from complab.config.run import RunSpec
from complab.data.leakage import draw_for
from complab.data.named_tests import Judge
from complab.data.splits import Chunk, stream
from complab.errors import DamagedError, InputError
from complab.files import load_arrays, save_arrays, write_atomically
from complab.jobs import Job, heartbeat
from complab.storage.runs import MISTAKES_KEPT, Result, RunFolder
from complab.tasks.hashing import Split
from complab.tasks.registry import TASKS

_TABLE_FILE = "program.safetensors"


def check(spec: RunSpec, longest: int) -> None:
    (task,) = spec.tasks()
    if task.name not in CLIMBABLE or type(task) is not TASKS[task.name]:
        raise InputError(
            f"learner: the climber has primitives only for {', '.join(CLIMBABLE)}. Use one of them."
        )


@dataclass
class Climb:
    """One climber run of a sweep."""

    job: Job
    result: Result | None = None
    ended: bool = False
    data: None = None

    def finish(self) -> Result | None:
        return self.result


def start(job: Job) -> Climb:
    return Climb(job)


def advance(climbs: Sequence[Climb]) -> None:
    for each in climbs:
        with heartbeat(each.job.folder):
            each.result, each.ended = learn(each.job.spec, each.job.folder), True


def judge(job: Job) -> Judge:
    spec, folder = job.spec, job.folder
    try:
        table = load_arrays(folder.path / _TABLE_FILE)[0]["table"]
        program = Program(machine_for(spec.sources[0].task), tuple(table.tolist()))
    except DamagedError:
        # program.txt lacks the entries that training never read. The seed leads to the same table again.
        with heartbeat(folder):
            program = _search(spec, _draw(spec, "train", spec.budget)).program

    def right(subset: EvalSubset, chunk: Chunk) -> list[bool]:
        with heartbeat(folder):
            return [program.answer(body) == answer for body, answer in zip(*chunk, strict=True)]

    return right


def _draw(spec: RunSpec, split: Split, count: int) -> list[tuple[str, str]]:
    chunks = draw_for(spec, spec.tasks()[0], split, count)
    return [sample for chunk in chunks for sample in zip(*chunk, strict=True)]


def _search(spec: RunSpec, train: list[tuple[str, str]]) -> search.SearchResult:
    task, (bodies, answers) = spec.sources[0].task, zip(*train, strict=True)
    seed = int(stream(spec.seed, spec.budget, task, "climb").integers(2**31))
    return search.climb(task, bodies, answers, seed, spec.climber)


def learn(spec: RunSpec, folder: RunFolder) -> Result:
    """Search for a program, store it, and score it on the test split."""
    (task,) = spec.tasks()
    folder.write_provenance(hardware="cpu")
    train, test = _draw(spec, "train", spec.budget), _draw(spec, "test", spec.data.test_size)
    started = time.monotonic()
    found = _search(spec, train)
    seconds = time.monotonic() - started
    write_atomically(folder.path / "program.txt", found.program.describe() + "\n")
    save_arrays(folder.path / _TABLE_FILE, {"table": np.array(found.program.table)}, {})

    written = [(body, answer, found.program.answer(body)) for body, answer in test]
    mistakes = [Mistake(task.prompt(body), answer, got) for body, answer, got in written if got != answer]
    trained = {body for body, _ in train}
    return Result(
        run_id=spec.id,
        accuracy=(len(test) - len(mistakes)) / len(test),
        stopped="success" if found.fitted else "limit",
        columns={
            EVALUATIONS: found.evaluations,
            "restarts": found.restarts,
            "other_samples": 0,
            "overlap": sum(body in trained for body, _ in test) / len(test),
            "seconds": round(seconds, 1),
        },
        mistakes=mistakes[:MISTAKES_KEPT],
    )
