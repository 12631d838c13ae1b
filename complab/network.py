"""A neural network as a sweep's learner. torch takes seconds to import, so each function loads it itself."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from complab.config.run import RunSpec
from complab.data.named_tests import Judge
from complab.data.run_data import tokenizer_for
from complab.jobs import Job

if TYPE_CHECKING:
    from complab.training.loop import Run


def check(spec: RunSpec, longest: int) -> None:
    if spec.own_classes:
        from complab.training.rehearsal import rehearse

        rehearse(
            spec.model.model_dump_json(), spec.train.model_dump_json(), len(tokenizer_for(spec)), longest
        )


def start(job: Job) -> "Run":
    from complab.training.loop import Run

    return Run(job)


def advance(runs: Sequence["Run"]) -> None:
    from complab.training import loop

    loop.advance(runs)


def judge(job: Job) -> Judge:
    from complab.evaluation.results import stored_judge

    return stored_judge(job)
