"""A model's outputs as text, for the error analysis."""

import re
from collections.abc import Sequence
from itertools import groupby

from complab.data.corpus import Problems
from complab.data.tokenizer import Tokenizer
from complab.evaluation.findings import UNFINISHED, Prediction
from complab.tasks.base import Task
from complab.tasks.steps import MARKERS
from complab.training.scoring import Output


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
