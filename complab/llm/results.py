"""The tables, figure and warnings of a prompting study."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from complab.errors import InputError
from complab.files import check_free, is_ours, make_folder, replace_outputs
from complab.llm.scoring import (
    FOLDER,
    METRICS,
    OUTCOMES,
    AnswerOutcome,
    TranscriptScore,
    mismatches,
    read_transcripts,
    score_transcript,
)
from complab.report.figures.layout import (
    MAX_ARMS,
    MAX_PANELS,
    Look,
    PaperFigure,
    arm_looks,
    finish,
    first,
    panel_grid,
    paper_style,
    render_figure,
    set_title,
)
from complab.report.formats import to_latex, to_markdown
from complab.report.tables import Table
from complab.shares import Share
from complab.tables.writer import guard

CSV_VERSION = 1
_TEXTS = ("scores.csv", "answers.csv", "scores.md", "scores.tex")
_IMAGES = {"scores.png": "png", "scores.pdf": "pdf"}
_UNSIGNED_FOLDER = "earlier/0"
_ROW_SHARE = 0.6
"""The share of the space between two strategies that the models' markers spread over."""


def check_results_free(out: Path) -> None:
    """Refuse a folder in which writing the results would replace a file of the user's."""
    unsigned = _unsigned_figures(out)
    check_free(out / name for name in (*_TEXTS, *_IMAGES) if name not in unsigned)


def write_results(out: Path) -> list[TranscriptScore]:
    """Score a folder's transcripts, and write the tables and the figure beside them."""
    scores = [score_transcript(transcript) for transcript in read_transcripts(out)]
    if not scores:
        raise InputError(f"{out / FOLDER}: no transcripts here. Give the `--out` of an earlier study.")
    check_results_free(out)
    table = summary(scores)
    texts = scores_csv(scores), answers_csv(scores), to_markdown(table), to_latex(table)
    # JSON lets an endpoint send half of a surrogate pair.
    contents = {
        name: text.encode(errors="backslashreplace") for name, text in zip(_TEXTS, texts, strict=True)
    }
    images = render_figure(accuracy_figure(scores), _IMAGES.values())
    contents |= {name: images[suffix] for name, suffix in _IMAGES.items()}
    for name in _unsigned_figures(out):
        make_folder(out / _UNSIGNED_FOLDER)
        (out / name).rename(out / _UNSIGNED_FOLDER / name)
    replace_outputs(out, contents)
    return scores


def _unsigned_figures(out: Path) -> list[str]:
    """The figures of a study stored by complab 0.1, which did not sign them. They are moved aside."""
    are_unsigned = (
        (out / name).is_file() and b"Matplotlib" in (out / name).read_bytes() and not is_ours(out / name)
        for name in _IMAGES
    )
    is_old = is_ours(out / "scores.csv") and not (out / _UNSIGNED_FOLDER).exists() and all(are_unsigned)
    return list(_IMAGES) if is_old else []


def scores_csv(scores: Sequence[TranscriptScore]) -> str:
    rows = []
    for score in scores:
        transcript = score.transcript
        row: dict[str, Any] = {
            **_names(score),
            "sizes": json.dumps(transcript.sizes),
            "seed": transcript.seed,
            "max_tokens": transcript.max_tokens,
            "questions": len(transcript.chats),
            **{outcome: score.counts[outcome] for outcome in OUTCOMES},
        }
        for metric, found in score.shares.items():
            values = [round(value, 6) for value in found] if found else [""] * 3
            row |= zip((f"{metric}_accuracy", f"{metric}_low", f"{metric}_high"), values, strict=True)
        row["programs_run"] = sum(
            said.role == "user" for chat in transcript.chats for said in chat.messages[1:]
        )
        row["dropped"] = " ".join(_dropped(score))
        row["revision"] = transcript.identity.get("revision") or transcript.identity.get("sha256", "")
        rows.append(row)
    return _csv(rows)


def answers_csv(scores: Sequence[TranscriptScore]) -> str:
    return _csv(
        [
            {
                **_names(score),
                "question": number,
                "outcome": grade.outcome,
                "written": grade.written,
                "answer": chat.answer,
            }
            for score in scores
            for number, (chat, grade) in enumerate(zip(score.transcript.chats, score.grades, strict=True))
        ]
    )


def summary(scores: Sequence[TranscriptScore]) -> Table:
    metrics = [metric for metric in METRICS if any(score.shares[metric] for score in scores)] or ["task"]
    rows = [
        (
            score.model,
            score.transcript.task,
            score.transcript.strategy,
            *(_percent(score.shares[metric]) for metric in metrics),
            *(str(score.counts[outcome]) for outcome in OUTCOMES),
        )
        for score in scores
    ]
    header = ["model", "task", "strategy", *(f"{metric} %" for metric in metrics), *OUTCOMES]
    caption = (
        "Accuracies with 95% intervals, then counts of questions. Too long and failed ones are left out of "
        "the accuracies; unparsable and truncated ones count against the model."
    )
    names = tuple(name.replace("_", " ").capitalize() for name in header)
    return Table(
        "scores", "Prompting", " ".join([caption, *mismatches(scores)]), names, rows, label_columns=3
    )


def as_text(table: Table) -> str:
    """The table for the terminal. Each model is a heading, since a column of names would be too wide."""
    by_model = pd.DataFrame(table.rows, columns=table.header, dtype=object).groupby("Model")
    blocks = [f"{model}\n{rows.drop(columns='Model').to_string(index=False)}" for model, rows in by_model]
    return "\n\n".join([*blocks, table.caption])


def warnings_of(scores: Sequence[TranscriptScore]) -> list[str]:
    def total(outcome: AnswerOutcome) -> int:
        return sum(score.counts[outcome] for score in scores)

    chats = [chat for score in scores for chat in score.transcript.chats]
    found = mismatches(scores)
    failed_rows: dict[tuple[str, str], list[TranscriptScore]] = {}
    for score in scores:
        if reasons := [chat.reason for chat in score.transcript.chats if chat.status == "failed"]:
            failed_rows.setdefault((score.model, reasons[0]), []).append(score)
    for (model, reason), rows in failed_rows.items():
        fix = "Lower `--max-tokens`" if "max_tokens" in reason else "Ask again to send only those"
        found.append(
            f"{sum(row.counts['failed'] for row in rows):,} questions to {model} failed, the first with: "
            f"{reason}. They are left out. {fix}."
        )
    if total("too_long"):
        found.append(
            f"{total('too_long'):,} of {len(chats):,} prompts do not fit the model's context. They are left "
            "out, which favours short questions. Lower the sizes with `--set`, or lengthen the context."
        )
    if total("truncated"):
        found.append(
            f"{total('truncated'):,} of {len(chats):,} replies were cut off, and count against the model. "
            "A larger `--max-tokens` may change the scores."
        )
    if over := [chat.reason for chat in chats if chat.status == "truncated" and chat.reason]:
        found.append(f"{len(over):,} of those count as cut off since {over[0]} in the first.")
    for model, name in dict.fromkeys((score.model, name) for score in scores for name in _dropped(score)):
        found.append(f"{model} refused the setting `{name}`, so its replies may not be repeatable.")
    return found


def _names(score: TranscriptScore) -> dict[str, Any]:
    transcript = score.transcript
    return {
        "model": transcript.model,
        "endpoint": transcript.endpoint,
        "task": transcript.task,
        "strategy": transcript.strategy,
    }


def _dropped(score: TranscriptScore) -> list[str]:
    return sorted({name for chat in score.transcript.chats for name in chat.dropped})


def _percent(found: Share | None) -> str:
    if found is None:
        return "-"
    return f"{100 * found.value:.1f} ({100 * found.low:.1f}-{100 * found.high:.1f})"


def _csv(rows: list[dict[str, Any]]) -> str:
    """CSV in which no text can run as a spreadsheet formula."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*rows[0], "format_version"])
    for row in rows:
        cells = [guard(value) if isinstance(value, str) else value for value in row.values()]
        writer.writerow([*cells, CSV_VERSION])
    return text.getvalue()


def accuracy_figure(scores: Sequence[TranscriptScore]) -> PaperFigure:
    """Accuracy by strategy, with a row of panels for each task and a marker for each model."""
    notes = ["Bars are 95% intervals. A missing mark means that there was nothing to measure."]
    notes += mismatches(scores)
    tasks = first(list(dict.fromkeys(score.transcript.task for score in scores)), MAX_PANELS, "tasks", notes)
    looks = arm_looks(first(sorted({score.model for score in scores}), MAX_ARMS, "models", notes))
    shown = [score for score in scores if score.transcript.task in tasks and score.model in looks]
    measured = [metric for metric in METRICS if metric == "task" or any(s.shares[metric] for s in shown)]
    with paper_style():
        columns = len(measured) if len(measured) > 1 else None
        figure, panels = panel_grid(len(tasks) * len(measured), "", "", columns=columns)
        for number, panel in enumerate(panels):
            task, metric = tasks[number // len(measured)], measured[number % len(measured)]
            own = [score for score in shown if score.transcript.task == task]
            if metric != "task" and not any(score.shares[metric] for score in own):
                panel.set_visible(False)
                continue
            _draw(panel, own, metric, looks)
            set_title(panel, task if metric == "task" else "")
            panel.tick_params(labelleft=metric == "task")
        legend = [
            (Line2D([], [], color=look.colour, marker=look.marker, linestyle=""), model)
            for model, look in looks.items()
        ]
        return finish(figure, legend, notes)


def _draw(panel: Axes, scores: Sequence[TranscriptScore], metric: str, looks: dict[str, Look]) -> None:
    strategies = list(dict.fromkeys(score.transcript.strategy for score in scores))
    for score in scores:
        if found := score.shares[metric]:
            look, offset = looks[score.model], (list(looks).index(score.model) + 0.5) / len(looks) - 0.5
            height = strategies.index(score.transcript.strategy) + _ROW_SHARE * offset
            panel.hlines(height, found.low, found.high, color=look.colour, linewidth=0.9)
            panel.plot(found.value, height, color=look.colour, marker=look.marker)
    panel.set_yticks(range(len(strategies)), strategies)
    panel.set(xlim=(-0.04, 1.04), ylim=(len(strategies) - 0.5, -0.5))
    panel.set_xlabel(f"{metric.capitalize()} accuracy", visible=True)
    panel.xaxis.set_major_formatter(PercentFormatter(1))
