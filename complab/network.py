"""A neural network as a sweep's learner. torch takes seconds to import, so each function loads it itself."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from complab.config.run import RunSpec
from complab.data.named_tests import Judge
from complab.data.run_data import tokenizer_for
from complab.imports import import_frozen
from complab.jobs import Job

if TYPE_CHECKING:
    from complab.evaluation.results import TestedRun


def check(spec: RunSpec, longest: int) -> None:
    if spec.own_classes:
        from complab.training.smoke_test import smoke_test

        smoke_test(
            spec.model.model_dump_json(), spec.train.model_dump_json(), len(tokenizer_for(spec)), longest
        )


def start(job: Job) -> "TestedRun":
    return import_frozen("complab.evaluation.results").TestedRun(job)


def advance(runs: Sequence["TestedRun"]) -> None:
    from complab.training import ensemble, trainer

    if runs[0].job.runtime.stack > 1:
        ensemble.train_chunk(runs)  # and no more, so that the worker can let further runs join
    else:
        for run in runs:
            trainer.fit(run)


def judge(job: Job) -> Judge:
    return import_frozen("complab.evaluation.results").stored_judge(job)
