"""Scores as CSV, as a table for people, and as warnings."""

import csv
import io
import json
from collections.abc import Sequence
from typing import Any

from complab.llm.prompting.scoring import METRICS, OUTCOMES, Outcome, Score, mismatches
from complab.report.tables import Table
from complab.shares import Share
from complab.tables.writer import guard

FORMAT_VERSION = 1


def scores_csv(scores: Sequence[Score]) -> str:
    rows = []
    for score in scores:
        cell = score.cell
        row: dict[str, Any] = {
            **_names(score),
            "sizes": json.dumps(cell.sizes),
            "seed": cell.seed,
            "max_tokens": cell.max_tokens,
            "questions": len(cell.chats),
            **{outcome: score.counts[outcome] for outcome in OUTCOMES},
        }
        for metric, found in score.shares.items():
            values = [round(value, 6) for value in found] if found else [""] * 3
            row |= zip((f"{metric}_accuracy", f"{metric}_low", f"{metric}_high"), values, strict=True)
        row["programs_run"] = sum(said.role == "user" for chat in cell.chats for said in chat.messages[1:])
        row["dropped"] = " ".join(_dropped(score))
        row["revision"] = cell.identity.get("revision") or cell.identity.get("sha256", "")
        rows.append(row)
    return _csv(rows)


def answers_csv(scores: Sequence[Score]) -> str:
    return _csv(
        [
            {
                **_names(score),
                "question": number,
                "outcome": mark.outcome,
                "written": mark.written,
                "answer": chat.answer,
            }
            for score in scores
            for number, (chat, mark) in enumerate(zip(score.cell.chats, score.marks, strict=True))
        ]
    )


def summary(scores: Sequence[Score]) -> Table:
    metrics = [metric for metric in METRICS if any(score.shares[metric] for score in scores)] or ["task"]
    rows = [
        (
            score.model,
            score.cell.task,
            score.cell.strategy,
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
    """For the terminal. Each model is a heading, since names and numbers together are too wide for it."""
    header, *rows = (row[1:] for row in (table.header, *table.rows))
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def line(row: tuple[str, ...]) -> str:
        return "  ".join(
            cell.ljust(width) if column < table.label_columns - 1 else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )

    lines = []
    for model in sorted({row[0] for row in table.rows}):
        lines += [model, line(header), *(line(row[1:]) for row in table.rows if row[0] == model), ""]
    return "\n".join([*lines, table.caption])


def warnings_of(scores: Sequence[Score]) -> list[str]:
    def total(outcome: Outcome) -> int:
        return sum(score.counts[outcome] for score in scores)

    chats = [chat for score in scores for chat in score.cell.chats]
    found = mismatches(scores)
    failed_rows: dict[tuple[str, str], list[Score]] = {}
    for score in scores:
        if reasons := [chat.reason for chat in score.cell.chats if chat.status == "failed"]:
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


def _names(score: Score) -> dict[str, Any]:
    cell = score.cell
    return {"model": cell.model, "endpoint": cell.endpoint, "task": cell.task, "strategy": cell.strategy}


def _dropped(score: Score) -> list[str]:
    return sorted({name for chat in score.cell.chats for name in chat.dropped})


def _percent(found: Share | None) -> str:
    if found is None:
        return "-"
    return f"{100 * found.value:.1f} ({100 * found.low:.1f}-{100 * found.high:.1f})"


def _csv(rows: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*rows[0], "format_version"])
    for row in rows:
        cells = [guard(value) if isinstance(value, str) else value for value in row.values()]
        writer.writerow([*cells, FORMAT_VERSION])
    return text.getvalue()
