"""Testing a run's best weights, and its row of the results table."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from complab.columns import (
    ACCURACY_AT_PREFIX,
    FIRST_STAGE,
    FIRST_STAGE_CUT,
    FITTED_FROM,
    IMPROVING,
    MAX_STEPS,
    MIXED_PREFIX,
    TRAIN_ACCURACY_AT_PREFIX,
    TRAIN_TARGET,
)
from complab.config.named_tests import EvalSubset
from complab.config.run import RunSpec
from complab.config.settings import AUTO
from complab.data.corpus import Problems
from complab.data.named_tests import Judge, task_of
from complab.data.run_data import check_context, tokenizer_for
from complab.data.splits import Chunk
from complab.errors import InputError
from complab.evaluation.diagnosis import blamed_on_family, examine
from complab.evaluation.findings import UNFINISHED, Findings, Prediction
from complab.evaluation.predictions import predictions_of
from complab.files import write_atomically
from complab.jobs import Job
from complab.models.base import make_model
from complab.models.weights import load_tensors, save_tensors
from complab.storage.runs import MISTAKES_KEPT, Result, RunFolder
from complab.tasks.base import Task
from complab.tasks.custom import load_family
from complab.tasks.fixed import Arranged, Fixed, is_all_training
from complab.training import scoring
from complab.training.checkpoint import Progress
from complab.training.devices import claim_device, hardware_name, resolve_precision
from complab.training.fast_paths import suits_kernels, take_kernels
from complab.training.run import Run
from complab.training.scoring import Scorer, Tested


class TestedRun(Run):
    """A run as a worker's `Attempt`. It ends with its score on the test data, which no choice depends on."""

    def finish(self) -> Result | None:
        """Test the best weights and save them. None if the run was interrupted before its end."""
        if self.error:
            raise self.error
        if not self.progress.stopped:
            return None
        result = final_result(self)
        if self.job.is_rank_zero and result.stopped != "diverged":
            save_tensors(
                self.job.folder.weights, self.state.best_weights, {"pieces": self.data.tokenizer.pieces}
            )
        return result


def final_result(run: Run) -> Result:
    spec, data, progress, model = run.spec, run.data, run.progress, run.model
    columns: dict[str, Any] = {
        "format": spec.sources[0].format,
        "steps": progress.step,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "budget_tokens": data.train.targets(slice(spec.budget), run.datamodule.answer_only)
        + _earlier_tokens(spec, run.job.folder),
        "supervised_tokens": progress.supervised_tokens,
        "other_samples": other_samples(spec),
        "overlap": data.overlap,
        **({FIRST_STAGE: spec.start_from.id} if spec.start_from else {}),
        FIRST_STAGE_CUT: int(stage_was_cut(spec, run.job.folder)),
        **(
            {MAX_STEPS: spec.train.max_steps, TRAIN_TARGET: spec.train.target}
            if spec.train.steps == AUTO
            else {}
        ),
        **_earlier_cycles(progress),
        "hardware": hardware_name(run.job.runtime.device),
        "precision": run.precision,
        "compiled": model.fast_path is not None,
        "seconds": round(progress.seconds, 2),
    }
    if progress.stopped == "diverged":
        return Result(run_id=spec.id, accuracy=0.0, stopped="diverged", columns=columns)

    model.load_state_dict(run.state.best_weights)
    # Trained weights may open a path to later tokens that fresh ones did not.
    model.check_causal(data.test[0].corpus.longest_context - 1)
    columns |= _training_columns(progress, spec, len(data.validation[0].bodies))
    for problems in data.test[1:]:
        if not is_all_training(problems.task):
            columns[MIXED_PREFIX + problems.task.name] = run.module.score(problems).accuracy
    problems, direct = data.test[0], spec.sources[0].format == "direct"
    right, samples, outputs = tested = run.module.scorer.test(model, problems)
    _examine_composed(run, tested)
    # Independent draws would complete small groups more often than large ones.
    if isinstance(problems.task, Arranged) and spec.data.split == "disjoint":
        columns |= problems.task.group_columns(problems.bodies, right)
    stopped: Any = progress.stopped
    return Result(
        run_id=spec.id,
        accuracy=sum(right) / len(right),
        stopped=stopped,
        columns=columns if direct else columns | scoring.trace_columns(problems, outputs),
        mistakes=scoring.mistakes(problems, samples, outputs)[:MISTAKES_KEPT],
        contexts=[] if direct else outputs[0].contexts,
        judged=_judged(problems, outputs) if problems.task.has_own_scoring() else [],
    )


def _earlier_cycles(progress: Progress) -> dict[str, float]:
    """The test and training accuracy that the run would have had under each lower step budget."""
    columns: dict[str, float] = {}
    for step, accuracy in progress.cycle_accuracies.items():
        if int(step) < progress.step:
            so_far = (row["train_accuracy"] for row in progress.history if row["step"] <= int(step))
            columns |= {ACCURACY_AT_PREFIX + step: accuracy, TRAIN_ACCURACY_AT_PREFIX + step: max(so_far)}
    return columns


def _judged(problems: Problems, outputs: list[scoring.Output]) -> list[tuple[int, str, bool]]:
    """What `is_right` says of each finished output that is not the label, for a later sweep to ask again."""
    return [
        (number, output.answer, bool(problems.task.is_right(body, answer, output.answer)))
        for number, (body, answer, output) in enumerate(
            zip(problems.bodies, problems.answers, outputs, strict=True)
        )
        if output.answer != answer and not output.answer.endswith(UNFINISHED)
    ]


def stored_judge(job: Job) -> Judge:
    """Scores problems with the weights that a finished run chose, on the first rank alone."""
    spec, runtime = job.spec, job.runtime
    device = claim_device(runtime.model_copy(update={"processes": 1}))
    weights, notes = load_tensors(job.folder.weights)
    tokenizer = tokenizer_for(spec, notes["pieces"])
    model = make_model(spec.model, len(tokenizer))
    model.load_state_dict(weights)
    model.to(device)
    precision = resolve_precision(spec.train.precision, runtime.device, model)
    if suits_kernels(runtime, precision):
        take_kernels(model, job.folder.notify)

    def heartbeat() -> None:
        job.folder.write_progress(spec.train.limit)

    def judge(subset: EvalSubset, chunk: Chunk) -> list[bool]:
        heartbeat()
        problems = Problems.of(task_of(spec, subset), spec.sources[0].format, tokenizer, [chunk])
        check_context(problems.corpus.longest_context, spec.model.context)
        model.check_causal(problems.corpus.longest_context - 1)
        return (
            Scorer(tokenizer, runtime.micro_batch, precision, heartbeat, alone=True)
            .test(model, problems)
            .right
        )

    return judge


def _earlier_tokens(spec: RunSpec, folder: RunFolder) -> int:
    """Supervision on the same problems in a first stage, such as their scratchpads."""
    stage = spec.start_from
    if not stage or stage.sources[0].task != spec.sources[0].task:
        return 0
    result = folder.sibling(stage.id).read_result()
    return int(result.columns["budget_tokens"] or 0) if result else 0


def stage_was_cut(spec: RunSpec, folder: RunFolder) -> bool:
    """Whether the run's first stage ran out of steps before it fitted its training set, on any task."""
    stage = spec.start_from
    result = stage and folder.sibling(stage.id).read_result()
    if not (stage and result) or result.stopped != "limit":
        return False
    history = folder.sibling(stage.id).read_validations()
    names = {name for row in history for name in row if name.partition("/")[0] == "train_accuracy"}
    fitted = min((max(row.get(name, 0) for row in history) for name in names), default=0)
    return fitted < (stage.train.target or FITTED_FROM)


def other_samples(spec: RunSpec) -> int:
    """Samples of other tasks than the measured one, in every stage, and self-training's answers."""
    counts = Counter[str]()
    for stage in spec.stages:
        for task, source in zip(stage.tasks(), stage.sources, strict=True):
            counts[task.name] += source.budget
            if isinstance(task, Fixed):  # two stages cannot see more rows than the file has
                counts[task.name] = min(counts[task.name], max(source.budget, task.supply["train"]))
    answers = spec.self_training.problems if spec.self_training else 0
    return counts.total() - counts[spec.sources[0].task] + answers


def _training_columns(progress: Progress, spec: RunSpec, validation_size: int) -> dict[str, Any]:
    best = next(row for row in progress.history if row["step"] == progress.best_step)
    return {
        "best_step": progress.best_step,
        "validation_accuracy": best[f"accuracy/{spec.sources[0].task}"],
        "train_accuracy": max(row["train_accuracy"] for row in progress.history),
        IMPROVING: _still_improving(progress, spec, validation_size),
        "fitted_step": progress.fitted_step,
        "accuracy_at_fit": progress.accuracy_at_fit,
        **{name.replace("/", "."): value for name, value in best.items() if name.startswith("aux/")},
    }


def _still_improving(progress: Progress, spec: RunSpec, validation_size: int) -> bool:
    """Whether the last tenth of the steps beat all earlier ones by more than two standard errors."""
    scores = [(row["step"], row[f"accuracy/{spec.sources[0].task}"]) for row in progress.history]
    before = max((accuracy for step, accuracy in scores if step <= 0.9 * spec.train.limit), default=0.0)
    best = max(accuracy for _, accuracy in scores)
    middle = (best + before) / 2
    noise = math.sqrt(2 * middle * (1 - middle) / validation_size)
    return progress.stopped == "limit" and best - before > 2 * noise


def _examine_composed(run: Run, result: Tested) -> None:
    """Leave the report an error analysis of a run of a composed task."""
    spec, tokenizer, tested, scorer = run.spec, run.data.tokenizer, run.data.test[0], run.module.scorer
    if tested.task.name != load_family(spec.family).family.composed.name:
        return

    def predict(task: Task, bodies: list[str], answers: list[str]) -> list[Prediction]:
        problems = Problems.of(task, spec.format_of(task), tokenizer, [(bodies, answers)])
        check_context(problems.corpus.longest_context, spec.model.context)
        return predictions_of(
            tokenizer, problems, scorer.test(run.model, problems, every_output=True).outputs
        )

    def find() -> Findings:
        outputs, right = result.outputs, np.array(result.right)
        if len(outputs) < len(right):
            outputs = scorer.decode(run.model, tested, np.arange(len(right)), right)
        return examine(spec, tested.task, predictions_of(tokenizer, tested, outputs), predict)

    store_findings(run.job, find, run.data.overlap)


def store_findings(job: Job, find: Callable[[], Findings], overlap: float) -> None:
    try:
        with blamed_on_family(job.spec):
            findings = find()
    except InputError as error:
        # The report can do without this, so a fault here must not cost a finished run.
        job.folder.notify(f"The report cannot say where this model goes wrong: {error}")
        return
    if job.is_rank_zero:
        findings.overlap = overlap
        write_atomically(job.folder.findings, findings.model_dump_json())
