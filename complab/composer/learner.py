"""The composer as a sweep's learner. torch takes seconds to import, so each function loads it itself."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

from complab.columns import (
    EVALUATIONS,
    FIRST_STAGE,
    FIRST_STAGE_CUT,
    MIXED_PREFIX,
    OTHER_SAMPLES,
    OVERLAP,
    PROGRAM,
    TRAIN_ACCURACY,
    TRAIN_TARGET,
    Mistake,
)
from complab.composer.program import Program
from complab.composer.search import FITS, MOST_SAMPLES, Search
from complab.config.named_tests import EvalSubset
from complab.config.run import RunSpec
from complab.data.leakage import Seen, draw_for
from complab.data.named_tests import Judge, task_of
from complab.data.splits import Chunk, joined
from complab.jobs import Job, heartbeat
from complab.storage.runs import MISTAKES_KEPT, Result
from complab.tasks.fixed import Arranged

if TYPE_CHECKING:
    from complab.composer.network import Network


def check(spec: RunSpec, longest: int) -> None:
    """Any family with sub-tasks will do, and the first stage is checked as a run of its own."""


@dataclass
class Composing:
    """One composer run of a sweep. It is short, so an interrupted one starts again."""

    job: Job
    result: Result | None = None
    ended: bool = False
    data: None = None

    def finish(self) -> Result | None:
        return self.result


def start(job: Job) -> Composing:
    return Composing(job)


def advance(runs: Sequence[Composing]) -> None:
    for run in runs:
        with heartbeat(run.job.folder):
            run.result, run.ended = learn(run.job), True


def judge(job: Job) -> Judge:
    from complab.composer.network import is_right
    from complab.composer.trained import read_program

    with heartbeat(job.folder):
        program, network = read_program(job.folder), _network_of(job)

    def right(subset: EvalSubset, chunk: Chunk) -> list[bool]:
        with heartbeat(job.folder):
            task, written = task_of(job.spec, subset), program.answers(chunk[0], network.ask)
            return [is_right(task, *each) for each in zip(*chunk, written, strict=True)]

    return right


def _network_of(job: Job) -> "Network":
    from complab.composer.network import Network
    from complab.training.devices import claim_device
    from complab.training.fast_paths import suits_kernels, take_kernels

    claim_device(job.runtime)
    network = Network(job.spec, job.folder)
    if suits_kernels(job.runtime, "fp32"):
        take_kernels(network.trained.model, job.folder.notify)
    return network


def learn(job: Job) -> Result | None:
    """Search for a program, store it, and score it on the test split. None if the job was stopped."""
    from complab.composer.trained import save_program
    from complab.evaluation.results import other_samples, stage_was_cut

    spec, folder, limits = job.spec, job.folder, job.spec.composer
    assert spec.start_from
    folder.write_provenance(hardware="cpu")
    network, (task,) = _network_of(job), spec.tasks()
    bodies, answers = joined(draw_for(spec, task, "train", min(spec.budget, MOST_SAMPLES)))
    search = Search(bodies, answers, {} if limits.network == "none" else network.domains, network.ask)

    def must_end() -> bool:
        return search.texts >= limits.max_texts or network.tokens >= limits.max_tokens or job.stop.is_set()

    started = time.monotonic()
    program = search.run(must_end)
    seconds, tokens, at_limit = time.monotonic() - started, network.tokens, must_end()
    if job.stop.is_set():
        return None
    save_program(program, folder)
    fit = fmean(map(str.__eq__, program.answers(bodies, network.ask), answers))
    accuracy, mistakes, tested = _test(job, program, network)
    is_trained, stage = limits.network == "trained", folder.sibling(spec.start_from.id).read_result()
    assert stage
    learned = stage.accuracies(spec.start_from) if is_trained else {}
    return Result(
        run_id=spec.id,
        accuracy=accuracy,
        # Where a longer search would change nothing, only a longer first stage could.
        stopped="limit" if at_limit and fit < FITS else stage.stopped,
        columns={
            PROGRAM: str(program),
            **tested,
            **{MIXED_PREFIX + name: share for name, share in learned.items()},
            EVALUATIONS: search.evaluations,
            "search_tokens": tokens,
            TRAIN_ACCURACY: fit,
            TRAIN_TARGET: spec.start_from.train.target,
            FIRST_STAGE: spec.start_from.id,
            FIRST_STAGE_CUT: int(is_trained and stage_was_cut(spec, folder)),
            OTHER_SAMPLES: other_samples(spec) if is_trained else 0,
            "seconds": round(seconds, 1),
        },
        mistakes=mistakes[:MISTAKES_KEPT],
    )


def _test(job: Job, program: Program, network: "Network") -> tuple[float, list[Mistake], dict[str, Any]]:
    """The test accuracy, the mistakes and further columns. It leaves the report an error analysis."""
    from complab.composer.diagnosis import calls_made, examine_calls
    from complab.composer.network import is_right
    from complab.evaluation.diagnosis import examine
    from complab.evaluation.findings import Findings, Prediction
    from complab.evaluation.results import store_findings

    spec, (task,), seen = job.spec, job.spec.tasks(), Seen.by(job.spec)
    bodies, answers = joined(draw_for(spec, task, "test", spec.data.test_size, seen))
    tested = zip(bodies, answers, program.answers(bodies, network.ask), strict=True)
    predictions = [Prediction(*each, is_right(task, *each)) for each in tested]
    right, overlap = [each.right for each in predictions], float(seen.contains(bodies).mean())
    made = calls_made(program, network, bodies)

    def find() -> Findings:
        calls = examine_calls(program, network, task, predictions, made)
        return examine(spec, task, predictions, None).model_copy(update={"calls": calls})

    store_findings(job, find, overlap)
    columns: dict[str, Any] = {"calls": len(made) / len(bodies), OVERLAP: overlap}
    if made:
        columns["calls_outside"] = fmean(call.is_outside for call in made)
        columns["calls_seen"] = fmean(call.is_seen for call in made)
    if isinstance(task, Arranged) and spec.data.split == "disjoint":
        columns |= task.group_columns(bodies, right)
    mistakes = [
        Mistake(task.prompt(own.body), own.answer, own.written) for own in predictions if not own.right
    ]
    return fmean(right), mistakes, columns
