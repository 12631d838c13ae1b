"""Choosing wrong answers to show, and finding where each first goes wrong."""

import math
import re
from dataclasses import dataclass
from itertools import takewhile

from complab.inputs.counts import format_count
from complab.report.runs import DetailedRun
from complab.tables.columns import Mistake

PER_CURVE = 3

_CONTEXT = 160
_PROMPT_LIMIT = 1200


@dataclass(frozen=True)
class Marked:
    """A text split around its first difference from another. `error` is empty where the text ends there."""

    before: str
    error: str
    after: str


@dataclass(frozen=True)
class Example:
    prompt: str
    expected: Marked
    got: Marked


@dataclass(frozen=True)
class RunMistakes:
    title: str
    run: str
    examples: list[Example]


def choose_mistakes(curves: dict[str, list[DetailedRun]]) -> list[RunMistakes]:
    """For each curve, the most accurate run that still errs: a run that learned nothing shows nothing."""
    chosen = []
    for title, runs in curves.items():
        if erring := [run for run in runs if run.detail.mistakes and not math.isnan(run.accuracy)]:
            run = max(erring, key=lambda run: run.accuracy)
            accuracy = f"{run.accuracy:.4g}"
            about = f"budget {format_count(run.budget)}, seed {run.seed}, test accuracy {accuracy}"
            chosen.append(RunMistakes(title, about, [mark(item) for item in run.detail.mistakes[:PER_CURVE]]))
    return chosen


def mark(mistake: Mistake) -> Example:
    """Mark the first word that differs, or the first character in answers that are one word."""
    has_words = " " in mistake.expected.strip()
    pattern = r"\S+|\s" if has_words else r"(?s)."
    expected, got = re.findall(pattern, mistake.expected), re.findall(pattern, mistake.got)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(expected, got, strict=False))))
    prompt = mistake.prompt
    if len(prompt) > _PROMPT_LIMIT:
        half = _PROMPT_LIMIT // 2
        prompt = f"{prompt[:half]} [\u2026 {len(prompt) - 2 * half:,} characters \u2026] {prompt[-half:]}"
    return Example(prompt, _split(expected, shared), _split(got, shared))


def _split(pieces: list[str], index: int) -> Marked:
    before, error, after = (
        "".join(pieces[:index]),
        "".join(pieces[index : index + 1]),
        "".join(pieces[index + 1 :]),
    )
    return Marked(
        before if len(before) <= _CONTEXT else f"\u2026{before[-_CONTEXT:]}",
        error if len(error) <= _CONTEXT else f"{error[:_CONTEXT]}\u2026",
        after if len(after) <= _CONTEXT else f"{after[:_CONTEXT]}\u2026",
    )
