"""The climber as a sweep's learner: the same problems and the same kind of result as a transformer."""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from complab.climber.machines import CLIMBABLE
from complab.climber.search import climb
from complab.config.run import RunSpec
from complab.data.seen import draw_for
from complab.data.splits import stream
from complab.errors import InputError
from complab.storage.files import write_atomically
from complab.storage.jobs import Job
from complab.storage.runs import MISTAKES_KEPT, Result, RunFolder
from complab.tables.columns import Mistake
from complab.tasks.hashing import Split
from complab.tasks.registry import TASKS


def check(spec: RunSpec, longest: int) -> None:
    (task,) = spec.tasks()
    if task.name not in CLIMBABLE or type(task) is not TASKS[task.name]:
        raise InputError(
            f"learner: the climber has primitives only for {', '.join(CLIMBABLE)}. Use one of them."
        )


@dataclass
class Climb:
    job: Job
    result: Result | None = None
    ended: bool = False

    def finish(self) -> Result | None:
        return self.result


def start(job: Job) -> Climb:
    return Climb(job)


def advance(climbs: Sequence[Climb]) -> None:
    for each in climbs:
        with _ticking(each.job.folder):
            each.result, each.ended = learn(each.job.spec, each.job.folder), True


def learn(spec: RunSpec, folder: RunFolder) -> Result:
    (task,) = spec.tasks()

    def draw(split: Split, count: int) -> list[tuple[str, str]]:
        return [sample for chunk in draw_for(spec, task, split, count) for sample in zip(*chunk, strict=True)]

    folder.write_provenance(hardware="cpu")
    train, test = draw("train", spec.budget), draw("test", spec.data.test_size)
    bodies, answers = zip(*train, strict=True)
    seed = int(stream(spec.seed, spec.budget, task.name, "climb").integers(2**31))
    started = time.monotonic()
    found = climb(task.name, bodies, answers, seed, spec.climber)
    seconds = time.monotonic() - started
    write_atomically(folder.path / "program.txt", found.program.describe() + "\n")

    written = [(body, answer, found.program.answer(body)) for body, answer in test]
    mistakes = [Mistake(task.prompt(body), answer, got) for body, answer, got in written if got != answer]
    trained = set(bodies)
    return Result(
        run_id=spec.id,
        accuracy=(len(test) - len(mistakes)) / len(test),
        stopped="success" if found.fitted else "limit",
        columns={
            "evaluations": found.evaluations,
            "restarts": found.restarts,
            "other_samples": 0,
            "overlap": sum(body in trained for body, _ in test) / len(test),
            "seconds": round(seconds, 1),
        },
        mistakes=mistakes[:MISTAKES_KEPT],
    )


@contextlib.contextmanager
def _ticking(folder: RunFolder) -> Iterator[None]:
    """The climber takes no steps, and its own limit on evaluations ends it. It must not count as hung."""
    done = threading.Event()

    def tick() -> None:
        while not done.wait(1):
            with contextlib.suppress(OSError):
                folder.write_progress(0)

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
