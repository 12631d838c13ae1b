"""Each result of an analysis as one DataFrame, and that frame formatted as a table of the report."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby
from statistics import fmean, median
from typing import Any

import pandas as pd

from complab.columns import AXIS_PREFIX, COMPOSED, PROGRAM, TRACE_ACCURACY, VALIDATION_ACCURACY, SweepDetail
from complab.inputs.fields import format_count
from complab.report import wording
from complab.report.arms import main_comparisons
from complab.report.runs import tuning_frame
from complab.report.wording import axes_text, estimate_text, probability_text, share_text
from complab.stats.curves import axis_value, split_families
from complab.stats.estimates import CONCLUSIVE_FROM, HYPOTHESES, Analysis, Estimate

_PROBABILITIES = [f"probability_{name}" for name in HYPOTHESES]
_TRACE_MEASURES = [TRACE_ACCURACY, "trace_rate", "unfinished", "tokens_generated", "longest_context"]
_CURVE = ["family", "task", "arm", "axes", "max_steps"]
_PAIR = ["family", "task", "arm", "baseline", "axes", "max_steps"]
_RATIOS = ("ratio", "token_ratio", "total_ratio")
_SETUP = ["model", "parameters", "optimizer", "batch_size", "tuned"]

FRAMES = {
    "requirements": [
        *("family", "task", "role", "arm", "axes", "max_steps", "samples", "total_samples", "tokens"),
        *("tokens_per_sample", "runs", "missing", "overlap", "warnings"),
    ],
    "arms": [*_CURVE, *_SETUP],
    "steps": ["family", "task", "arm", "axes", "steps", "samples"],
    "accuracy": [*_CURVE, "budget", "runs", "accuracy", *_TRACE_MEASURES],
    "programs": [*_CURVE, "program", "runs", "accuracy"],
    "comparisons": [*_PAIR, *_RATIOS, "probability_fewer", "accuracy_gain", "pairs"],
    "gains": [*_PAIR, "budget", "pairs", "accuracy_gain"],
    "scaling": [*_CURVE, "axis", "law", "slope", "probability", "warnings"],
    "generalisation": [
        *(*_CURVE, "test", "outcome", "held_out", "samples", "usual_samples"),
        *("budget", "accuracy", "usual_accuracy"),
    ],
    "verdicts": [
        *(*_CURVE, "verdict", "earlier", "hypothesis", "conclusive", *_PROBABILITIES),
        *("ratio_to_sum", "total_samples", "warnings"),
    ],
}
"""Each result's columns, by the name of its table."""
TABLE_NAMES = [*FRAMES, "tuning"]


@dataclass(frozen=True)
class _Column:
    dtype: type
    title: str = ""
    spell: Callable[[Any], str] = str


_OUTCOMES = {
    "does not generalise": "learned, but does not generalise",
    "undecided": "undecided: runs ended too soon",
}
_counts = partial(estimate_text, spell=format_count)

_COLUMNS = {
    **{name: _Column(str, name.capitalize()) for name in ("family", "task", "arm", "baseline", "axis")},
    **{name: _Column(str, name.capitalize()) for name in ("law", "verdict", "hypothesis", "held_out")},
    **{name: _Column(int, name.capitalize()) for name in ("runs", "missing", "pairs")},
    **{name: _Column(int, name.capitalize(), "{:,}".format) for name in ("budget", "steps")},
    **{f"probability_{name}": _Column(float, name, probability_text) for name in HYPOTHESES},
    "axes": _Column(dict, "Setting", axes_text),
    "max_steps": _Column(list, "T", wording.steps_text),
    "model": _Column(str, "Model"),
    "parameters": _Column(float, "Parameters", format_count),
    "optimizer": _Column(str, "Optimiser"),
    "batch_size": _Column(str, "Batch size"),
    "tuned": _Column(str, "Tuned"),
    "program": _Column(str, "Program"),
    "earlier": _Column(str, "At lower T"),
    "role": _Column(str, "Role", lambda role: "composed" if role == COMPOSED else "sub-task"),
    "test": _Column(str, "Test set"),
    "outcome": _Column(str, "Outcome", lambda outcome: _OUTCOMES.get(outcome, outcome)),
    "samples": _Column(Estimate, "N*", _counts),
    "usual_samples": _Column(Estimate, "Usual N*", _counts),
    "total_samples": _Column(Estimate, "In all", partial(wording.value_text, spell=format_count)),
    "tokens": _Column(Estimate, "N* in tokens", partial(_counts, spell=lambda n: format_count(round(n)))),
    "ratio": _Column(Estimate, "Ratio of N*", estimate_text),
    "token_ratio": _Column(Estimate, "Ratio in tokens", estimate_text),
    "total_ratio": _Column(Estimate, "Ratio in all", estimate_text),
    "ratio_to_sum": _Column(Estimate, "N*/sum", estimate_text),
    "accuracy_gain": _Column(Estimate, "Accuracy gain", partial(estimate_text, spell="{:+.3f}".format)),
    "slope": _Column(Estimate, "k (95% interval)", estimate_text),
    "probability": _Column(float, "P", probability_text),
    "probability_fewer": _Column(float, "P(fewer)", probability_text),
    "accuracy": _Column(float, "Accuracy", share_text),
    "usual_accuracy": _Column(float, "Usual accuracy", share_text),
    TRACE_ACCURACY: _Column(float, "Exact trace", share_text),
    "trace_rate": _Column(float, "Trace rate", share_text),
    "unfinished": _Column(float, "Unfinished", share_text),
    "tokens_generated": _Column(float, "Tokens", format_count),
    "longest_context": _Column(float, "Context", format_count),
    "tokens_per_sample": _Column(float),
    "overlap": _Column(float),
    "conclusive": _Column(bool),
    "warnings": _Column(tuple),
}
"""Each column's type, and its title and format in a table. A name means the same in every frame."""


def result_frame(analysis: Analysis, name: str) -> pd.DataFrame:
    """A result with a row per item. Cells are objects, such as an Estimate, or None where nothing applies."""
    rows = list(_rows(analysis, name))
    for row in rows:
        # A row that draws on several curves lists their step budgets.
        row["max_steps"] = [part.max_steps for part in row["parts"]] if "parts" in row else [row["max_steps"]]
    return pd.DataFrame(rows, columns=FRAMES[name], dtype=object)


def _rows(analysis: Analysis, name: str) -> Iterator[dict[str, Any]]:
    match name:
        case "requirements":
            for part in analysis.requirements:
                yield vars(part) | {
                    "samples": part.estimate,
                    "total_samples": part.total,
                    "tokens": part.tokens,
                }
        case "arms":
            for part in analysis.requirements:
                if part.setup or part.parameters or part.tuned:
                    yield (
                        vars(part)
                        | dict.fromkeys(("model", "optimizer", "batch_size"), "")
                        | part.setup
                        | {"tuned": axes_text(part.tuned)}
                    )
        case "steps":
            for part in analysis.requirements:
                yield from (vars(part) | {"steps": cap, "samples": n} for cap, n in part.by_steps.items())
        case "accuracy":
            yield from _median_accuracies(analysis.table)
        case "programs":
            yield from _programs_found(analysis.table)
        case "comparisons":
            yield from (vars(pair) | {"pairs": pair.pairs} for pair in analysis.comparisons)
        case "gains":
            yield from (vars(pair) | vars(gain) for pair in analysis.comparisons for gain in pair.gains)
        case "scaling":
            for fit in analysis.scalings:
                yield from (
                    vars(fit) | vars(growth) | {"law": law, "parts": fit.points}
                    for law, growth in fit.laws.items()
                )
        case "generalisation":
            for found in analysis.generalisations:
                budget = max(found.named.budgets)
                yield {
                    **vars(found.named),
                    **vars(found),
                    "samples": found.named.estimate,
                    "usual_samples": found.usual.estimate,
                    "budget": budget,
                    "accuracy": found.named.accuracy_at(budget),
                    "usual_accuracy": found.usual.accuracy_at(budget),
                }
        case "verdicts":
            for verdict in analysis.verdicts:
                yield {
                    **vars(verdict),
                    **{f"probability_{name}": share for name, share in verdict.probabilities.items()},
                    "task": verdict.composed.task,
                    "verdict": wording.verdict_text(verdict),
                    "earlier": ", ".join(
                        f"{wording.verdict_text(each)} ({each.max_steps:,})" for each in verdict.earlier
                    ),
                    "total_samples": verdict.composed.total,
                }


def _median_accuracies(table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Medians over seeds, for families without sub-tasks and for tasks that some arm writes steps for."""
    for curves in split_families(table).values():
        is_single = all(curve.role == COMPOSED for curve in curves)
        traced = {curve.task for curve in curves for run in curve.runs if TRACE_ACCURACY in run.measures}
        shown = [curve for curve in curves if is_single or curve.task in traced]
        for curve in sorted(shown, key=lambda curve: curve.task):
            for budget, group in groupby(curve.runs, key=lambda run: run.budget):
                runs = [run.measures | {"accuracy": run.accuracy} for run in group]
                row = vars(curve) | {"max_steps": curve.max_steps, "budget": budget, "runs": len(runs)}
                for name in ("accuracy", *_TRACE_MEASURES):
                    values = [run[name] for run in runs if name in run]
                    row[name] = median(values) if values else None
                yield row


def _programs_found(table: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Each curve's programs, the most frequent first."""
    for curve in chain.from_iterable(split_families(table).values()) if PROGRAM in table else ():
        counts = Counter(run.program for run in curve.runs if run.program)
        for program, count in counts.most_common():
            accuracy = median(run.accuracy for run in curve.runs if run.program == program)
            row = {"max_steps": curve.max_steps, "program": program, "runs": count, "accuracy": accuracy}
            yield vars(curve) | row


def flat_frame(analysis: Analysis, name: str) -> pd.DataFrame:
    """A result with plain cells: a column for each axis, and five for each estimate."""
    axes = dict.fromkeys(axis for part in analysis.requirements for axis in part.axes)
    flat: dict[str, pd.Series] = {}
    for column, cells in result_frame(analysis, name).to_dict("list").items():
        dtype = _COLUMNS[str(column)].dtype
        if dtype is dict:
            flat |= {
                AXIS_PREFIX + axis: pd.Series([own.get(axis, math.nan) for own in cells]) for axis in axes
            }
        elif dtype is Estimate:
            for index, suffix in enumerate(("", "_low", "_high", "_over", "_at_most")):
                flat[f"{column}{suffix}"] = pd.Series([_ends(cell)[index] for cell in cells], dtype=float)
        elif dtype is list:
            flat[str(column)] = pd.Series([c[0] if len(set(c)) == 1 else None for c in cells], dtype=float)
        elif dtype is tuple:
            flat[str(column)] = pd.Series(["\n".join(cell) for cell in cells], dtype=str)
        else:
            flat[str(column)] = pd.Series(cells, dtype=dtype)
    return pd.DataFrame(flat)


def _ends(estimate: Estimate | None) -> tuple[float | None, ...]:
    """An estimate's five cells. A bound has its own, so that none is averaged or plotted as an estimate."""
    if estimate is None:
        return (None,) * 5
    if estimate.value is None:
        return None, None, None, estimate.low, estimate.high
    return estimate.value, estimate.low, estimate.high, None, None


# Formatting

_SAME_LENGTH = 1.1
"""Arms whose tokens per sample differ by less than this factor compare in tokens as they do in samples."""
_TOKENS = " Tokens are the supervised tokens in one pass over that many samples of the task itself."
_IN_ALL = " In all: N* plus other tasks' samples, mixed in or in a first stage, and self-training's answers."
_GAIN = (
    "the arm's accuracy less the baseline's, as a mean over runs with the same budget and seed; a pair is a "
    "tie if its less accurate run stopped at the target"
)
_TRACES = (
    " Accuracy is of the final answer. Exact trace: the share of outputs that are right in every token."
    " Trace rate: the share of tokens that match the reference. Unfinished: the share of outputs that"
    " never end, which count as wrong. Tokens: the mean generated. Context: the longest."
)
_PAIR_LABELS = ["family", "task", "axes", "arm", "baseline", "max_steps"]


@dataclass(frozen=True)
class Table:
    """A result as text, for the terminal, HTML, LaTeX or Markdown."""

    name: str
    """The stem of the table's files."""
    title: str
    caption: str
    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    label_columns: int
    """How many columns, from the left, hold words. The rest hold numbers."""


def build_tables(analysis: Analysis, brief: bool = False, sweeps: Sequence[SweepDetail] = ()) -> list[Table]:
    """The tables that have rows, the verdicts last. `brief` leaves out enough to fit a terminal."""
    layouts = {
        "comparisons": _comparisons,
        "arms": _arms,
        "requirements": _requirements,
        "programs": _programs,
        "steps": _steps,
        "accuracy": _accuracy,
        "gains": _gains,
        "scaling": _scaling,
        "generalisation": _generalisation,
        "verdicts": _verdicts,
    }
    one_family = len({part.family for part in analysis.requirements}) == 1
    main = main_comparisons(analysis)
    if brief and main:
        analysis = replace(analysis, comparisons=tuple(pair for pair in analysis.comparisons if pair.is_main))
    left_out = ["steps", "gains"] + ["arms"] * (not main and not any(p.tuned for p in analysis.requirements))
    tables = list(_tuning(sweeps))
    for name, lay_out in layouts.items():
        if (brief and name in left_out) or (frame := result_frame(analysis, name)).empty:
            continue
        title, caption, labels, numbers = lay_out(frame, analysis, brief)
        if (brief and one_family) or labels["Family"] == labels.get("Task"):
            del labels["Family"]
        if brief and len(limits := {limit for cell in frame["max_steps"] for limit in cell}) == 1:
            title += f", {wording.within_text(limits)}"
            del labels["T"]
        elif brief and name not in ("requirements", "verdicts"):
            caption += " Each curve has the T of its sample requirement."
            del labels["T"]
        elif "T" in labels:
            caption += " T is the step budget."
        cells = {title: column for title, column in (labels | numbers).items() if any(column)}
        rows = list(zip(*cells.values(), strict=True))
        tables.append(Table(name, title, caption, tuple(cells), rows, len(cells.keys() & labels)))
    return tables


_Cells = dict[str, list[str]]
_Layout = tuple[str, str, _Cells, _Cells]
"""A table's title and caption, its columns of words, and its columns of numbers."""


def _cells(frame: pd.DataFrame, *names: str) -> _Cells:
    """The named columns as text, by title. A table leaves out those that are empty throughout."""
    return {
        _COLUMNS[name].title: ["" if cell is None else _COLUMNS[name].spell(cell) for cell in frame[name]]
        for name in names
    }


def _arms_differ_in_tokens(analysis: Analysis) -> bool:
    rates = defaultdict(list)
    for part in analysis.requirements:
        if rate := part.tokens_per_sample:
            rates[part.family, part.task, axes_text(part.axes)].append(rate)
    return any(max(some) > _SAME_LENGTH * min(some) for some in rates.values())


def _requirements(frame: pd.DataFrame, analysis: Analysis, brief: bool) -> _Layout:
    frame = frame.assign(last=frame["role"] == COMPOSED).sort_values(["family", "last"])
    differ = _arms_differ_in_tokens(analysis)
    in_tokens = (differ or not brief) and frame["tokens"].notna().any()
    in_all = any(part.other_samples for part in analysis.requirements)
    caption = (
        f"N* is the training budget at which half of all runs reach a test accuracy of {analysis.target:g}."
    )
    caption += (_IN_ALL if in_all else "") + (_TOKENS if in_tokens else "")
    labels = _cells(frame, "family", "task", "role", "arm", "axes", "max_steps")
    if frame["last"].all() or (brief and differ):
        del labels["Role"]
    rows = frame.to_dict("records")
    numbers = {
        "N*": [
            wording.value_text(row["samples"], format_count) if row["runs"] else "no runs" for row in rows
        ],
        "95% interval": [wording.range_text(need, format_count) for need in frame["samples"]],
        **(_cells(frame, "total_samples") if in_all else {}),
        **(_cells(frame, "tokens") if in_tokens else {}),
        "Runs": [
            f"{row['runs']} of {row['runs'] + row['missing']}" if row["missing"] else str(row["runs"])
            for row in rows
        ],
    }
    return "Sample requirements", caption, labels, numbers


def _arms(frame: pd.DataFrame, analysis: Analysis, brief: bool) -> _Layout:
    caption = "What each curve was trained with."
    if frame["tuned"].any():
        caption += " Tuned: the values that were chosen on validation data."
    labels = _cells(frame, *_CURVE, "model", "optimizer", "tuned")
    return "Arms", caption, labels, _cells(frame, "parameters", "batch_size")


def _tuning(sweeps: Sequence[SweepDetail]) -> Iterator[Table]:
    """What tuning tried, with a row for each curve, candidate and budget."""
    trials: dict[tuple[str, ...], list[float]] = defaultdict(list)
    for row in tuning_frame(sweeps).to_dict("records"):
        axes = {
            str(name).removeprefix(AXIS_PREFIX): axis_value(cell)
            for name, cell in row.items()
            if str(name).startswith(AXIS_PREFIX) and pd.notna(cell)
        }
        settings = axes_text(json.loads(row["settings"])) or "no change"
        chosen = "yes" if row["chosen"] else ""
        key = row["task"], row["arm"], axes_text(axes), settings, chosen, f"{int(row['budget']):,}"
        trials[key] += [row[VALIDATION_ACCURACY]] if pd.notna(row[VALIDATION_ACCURACY]) else []
    rows = [(*key, str(len(some)), share_text(fmean(some)) if some else "") for key, some in trials.items()]
    header = ("Task", "Arm", "Setting", "Candidate", "Chosen", "Budget", "Runs", "Validation accuracy")
    kept = [index for index in range(len(header)) if any(row[index] for row in rows)]
    if rows:
        yield Table(
            "tuning",
            "Tuning",
            "The candidates that tuning tried, with their mean validation accuracy. No N* counts these runs.",
            tuple(header[index] for index in kept),
            [tuple(row[index] for index in kept) for row in rows],
            label_columns=sum(index < header.index("Budget") for index in kept),
        )


def _programs(frame: pd.DataFrame, analysis: Analysis, brief: bool) -> _Layout:
    caption = "What the composer's runs found, over all budgets, with their median test accuracy."
    return "Programs", caption, _cells(frame, *_CURVE, "program"), _cells(frame, "runs", "accuracy")


def _steps(frame: pd.DataFrame, analysis: Analysis, brief: bool) -> _Layout:
    caption = (
        "N* had every run been capped at that many steps, with a 95% interval. While it still falls from one "
        "row to the next, longer training saves data. A run that had stopped by then counts as it ended."
    )
    labels = _cells(frame, "family", "task", "arm", "axes")
    return "N* by training length", caption, labels, _cells(frame, "steps", "samples")


def _accuracy(frame: pd.DataFrame, analysis: Analysis, brief: bool) -> _Layout:
    title, caption = "Accuracy", "On the test set; the median over seeds."
    if brief:
        title += " at the largest budget"
        frame = frame[~frame[_CURVE].map(repr).duplicated(keep="last")].assign(runs=None, trace_rate=None)
    elif frame[_TRACE_MEASURES].notna().any(axis=None):
        caption += _TRACES
    return (
        title,
        caption,
        _cells(frame, *_CURVE),
        _cells(frame, "budget", "runs", "accuracy", *_TRACE_MEASURES),
    )


def _comparisons(frame: pd.DataFrame, analysis: Analysis, brief: bool) -> _Layout:
    in_tokens, has_gains = _arms_differ_in_tokens(analysis), frame["pairs"].any()
    caption = "The arm's N* over the baseline's, with a 95% interval: below 1, the arm needs fewer samples."
    numbers = ["ratio"] if brief and in_tokens and has_gains else ["ratio", "probability_fewer"]
    if in_tokens:
        caption += " The ratio in tokens counts supervised tokens in place of samples."
        numbers.append("token_ratio")
    if not brief and frame["total_ratio"].notna().any():
        caption += " The ratio in all adds each arm's samples of other tasks."
        numbers.append("total_ratio")
    if has_gains:
        caption += f" Accuracy gain: {_GAIN}."
    return "Arms compared", caption, _cells(frame, *_PAIR_LABELS), _cells(frame, *numbers, "accuracy_gain")


def _gains(frame: pd.DataFrame, analysis: Analysis, brief: bool) -> _Layout:
    caption = f"The gain is {_GAIN}. Its 95% interval takes two pairs that share no first stage."
    numbers = _cells(frame, "budget", "pairs", "accuracy_gain")
    return "Accuracy gain by budget", caption, _cells(frame, *_PAIR_LABELS), numbers


def _scaling(frame: pd.DataFrame, analysis: Analysis, brief: bool) -> _Layout:
    caption = (
        "How N* grows with the axis value v: as v to the power k, or as exp(k v). "
        "P is the probability of the law against the other, from even odds."
    )
    return "Scaling", caption, _cells(frame, *_CURVE, "axis", "law"), _cells(frame, "slope", "probability")


def _generalisation(frame: pd.DataFrame, analysis: Analysis, brief: bool) -> _Layout:
    caption = (
        "N* on each named test set, with a 95% interval. An outcome holds for the budgets that were tried. "
        "An accuracy is the median at the largest of them."
    )
    numbers = ["accuracy"] if brief else ["usual_samples", "budget", "accuracy", "usual_accuracy"]
    labels = _cells(frame, *_CURVE, "test", "outcome")
    return "Generalisation", caption, labels, _cells(frame, "samples", *numbers)


def _verdicts(frame: pd.DataFrame, analysis: Analysis, brief: bool) -> _Layout:
    claims = "; ".join(f"{name}, {wording.claim(name, analysis.constant)}" for name in HYPOTHESES)
    caption = (
        f"The probability that the composed task needs: {claims}. N*/sum is its N* over the sum of the "
        "sub-tasks' N*, with a 95% interval."
    )
    numbers = [*_PROBABILITIES, "ratio_to_sum"]
    if any(verdict.composed.other_samples for verdict in analysis.verdicts):
        caption += _IN_ALL
        numbers.append("total_samples")
    if not frame["conclusive"].all():
        caption += (
            f" A question mark means not conclusive: a probability under {CONCLUSIVE_FROM:g}, or a doubt "
            "that the warnings name."
        )
    if frame["earlier"].any() and not brief:
        numbers.append("earlier")
        caption += " At lower T: the verdict had all runs been capped at that many steps."
    labels = _cells(frame, "family", "arm", "axes", "max_steps", "verdict")
    return "Verdicts", caption, labels, _cells(frame, *numbers)
