"""The climber as a sweep's learner: the same problems and the same kind of result as a transformer."""

import time

from complab.climber.search import climb
from complab.config.run import RunSpec
from complab.data.seen import draw_for
from complab.data.splits import stream
from complab.storage.files import write_atomically
from complab.storage.runs import MISTAKES_KEPT, Result, RunFolder
from complab.tables.columns import Mistake
from complab.tasks.hashing import Split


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
            "overlap": sum(body in trained for body, _ in test) / len(test),
            "seconds": round(seconds, 1),
        },
        mistakes=mistakes[:MISTAKES_KEPT],
    )
