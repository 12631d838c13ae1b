"""A network's outputs as text, and the account of its mistakes that a run leaves for the report."""

import re
from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from complab.data.corpus import Problems
from complab.data.run_data import check_context
from complab.data.tokenizer import Tokenizer
from complab.diagnosis.examine import blamed_on_family, examine
from complab.diagnosis.predictions import UNFINISHED, Prediction
from complab.errors import InputError
from complab.storage.files import write_atomically
from complab.tasks.base import Task
from complab.tasks.custom import load_family
from complab.tasks.steps import MARKERS
from complab.training.devices import autocast
from complab.training.generation import Output, generate

if TYPE_CHECKING:
    from complab.training.loop import Run


def predictions_of(tokenizer: Tokenizer, problems: Problems, outputs: Sequence[Output]) -> list[Prediction]:
    """`outputs` are those of all `problems`, in order."""
    return [
        Prediction(
            body,
            answer,
            output.answer,
            output.right,
            None if problems.format == "direct" else _trace_text(tokenizer, problems.task, output),
        )
        for body, answer, output in zip(problems.bodies, problems.answers, outputs, strict=True)
    ]


def _trace_text(tokenizer: Tokenizer, task: Task, output: Output) -> str:
    tokens, ending = (output.tokens[:-1], "") if output.finished else (output.tokens, UNFINISHED)
    if not tokenizer.pieces:  # a pretrained model writes its markers as plain text
        return tokenizer.decode_answer(task, tokens) + ending
    texts = []
    for is_marker, group in groupby(tokens, lambda token: tokenizer.pieces[token] in MARKERS):
        own = list(group)
        pieces, text = [tokenizer.pieces[token] for token in own], tokenizer.decode_answer(task, own)
        # Where a tokenizer drops spaces, words would run together.
        is_legible = re.findall(tokenizer.pattern(task), text) == pieces
        texts.append(text if is_legible and not is_marker else " ".join(pieces))
    return " ".join(texts) + ending


def record_mistakes(run: "Run", right: Sequence[bool], outputs: Sequence[Output]) -> None:
    """For a run of a composed task. `outputs` may be those of only some test problems."""
    spec, tokenizer, tested = run.spec, run.data.tokenizer, run.data.test[0]
    if tested.task.name != load_family(spec.family).family.composed.name:
        return

    def decode(problems: Problems, exact: np.ndarray) -> list[Output]:
        samples, rows = np.arange(len(exact)), 4 * run.job.placement.micro_batch
        with autocast(run.device, run.precision):
            return generate(run.model, tokenizer, problems, samples, exact, rows, tick=run.show_life)

    def predict(task: Task, bodies: list[str], answers: list[str]) -> list[Prediction]:
        problems = Problems.of(task, spec.format_of(task), tokenizer, [(bodies, answers)])
        check_context(problems.corpus.longest_context, spec.model.context)
        return predictions_of(tokenizer, problems, decode(problems, run.score(problems).exact))

    try:
        with blamed_on_family(spec):
            outputs = outputs if len(outputs) == len(right) else decode(tested, np.array(right))
        findings = examine(spec, tested.task, predictions_of(tokenizer, tested, outputs), predict)
    except InputError as error:
        # The report can do without this, so a fault here must not cost a finished run.
        run.job.folder.notify(f"The report cannot say where this model goes wrong: {error}")
        return
    if run.job.leads:
        findings.overlap = run.data.overlap
        write_atomically(run.job.folder.findings, findings.model_dump_json())
