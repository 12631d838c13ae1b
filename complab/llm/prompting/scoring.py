"""From stored chats to outcomes and accuracies."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, get_args
from urllib.parse import urlsplit

from complab.llm.prompting.ablations import plain_spelling, respell
from complab.llm.prompting.forms import Form
from complab.llm.prompting.reading import before_other_questions, read_answer
from complab.llm.prompting.strategies import STRATEGIES
from complab.llm.prompting.subjects import NATURAL_WORDS, NO_TWINS
from complab.llm.prompting.transcripts import Cell, Chat
from complab.shares import Share, pooled_share, share
from complab.tasks.pen import PointerExecutionNeighbour as Pen
from complab.tasks.perm import ReversedMulticount as Perm

Outcome = Literal["right", "wrong", "unparsable", "truncated", "too_long", "failed"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)
METRICS = ("task", "match", "termination")


@dataclass(frozen=True)
class Mark:
    outcome: Outcome
    written: str = ""
    """The answer as it was read."""


@dataclass(frozen=True)
class Score:
    cell: Cell
    marks: list[Mark]
    counts: Counter[Outcome]
    shares: dict[str, Share | None]
    """By metric. None where there is nothing to measure."""

    @property
    def model(self) -> str:
        """Its label, which tells one model's endpoints apart."""
        address = urlsplit(self.cell.endpoint)
        place = f"{address.netloc}{address.path.removesuffix('/v1')}"
        return f"{self.cell.model} at {place}" if place else self.cell.model


def mark_chat(chat: Chat, form: Form, has_demonstrations: bool) -> Mark:
    if chat.status == "failed":
        return Mark("failed")
    if chat.status == "too_long":
        # After the first round, it is the model's own replies that have filled the context.
        return Mark("too_long" if len(chat.messages) == 1 else "truncated")
    reply = chat.messages[-1].content
    finished = before_other_questions(reply, chat.body, chat.status == "ok") if has_demonstrations else None
    if finished is None and chat.status == "truncated":
        return Mark("truncated")
    written = read_answer(finished or reply, form, chat.answer)
    if written is None:
        return Mark("unparsable")
    return Mark("right" if written.split() == chat.answer.split() else "wrong", written)


def score_cell(cell: Cell) -> Score:
    marks = [mark_chat(chat, cell.form, STRATEGIES[cell.strategy].shots > 0) for chat in cell.chats]
    counts = Counter(mark.outcome for mark in marks)
    # A question that never reached the model says nothing about it.
    replied = len(marks) - counts["failed"] - counts["too_long"]
    shares = {"task": share(counts["right"], replied), "match": None, "termination": None}
    if cell.form in ("pen", "pen-natural", "perm"):
        credits = [
            _credit(cell.form, chat.body, mark.written)
            for chat, mark in zip(cell.chats, marks, strict=True)
            if mark.written
        ]
        shares["match"] = pooled_share([credit["match"] for credit in credits])
        shares["termination"] = share(sum(credit["termination"][0] for credit in credits), replied)
    return Score(cell, marks, counts, shares)


def mismatches(scores: Sequence[Score]) -> list[str]:
    """Notes on rows that look comparable and are not. A folder's rows can come from several commands."""

    def differ(pairs: list[tuple[str, object]]) -> bool:
        return len({json.dumps(pair, sort_keys=True) for pair in pairs}) > len(dict(pairs))

    cells = [score.cell for score in scores]
    tasks = [("pen" if cell.task in (NO_TWINS, NATURAL_WORDS) else cell.task, cell) for cell in cells]
    mixed = {
        "caps on a reply to one task": differ([(task, cell.max_tokens) for task, cell in tasks]),
        "seeds or sizes of one task": differ([(task, (cell.seed, cell.sizes)) for task, cell in tasks]),
        "versions of a model": differ([(score.model, score.cell.identity) for score in scores]),
    }
    return [f"The rows mix different {what}: see scores.csv." for what, is_so in mixed.items() if is_so]


def _credit(form: Form, body: str, written: str) -> dict[str, tuple[int, int]]:
    if form == "perm":
        return Perm.partial_credit(body, written)
    spelling = plain_spelling(body)
    return Pen.partial_credit(respell(body, spelling), respell(written, spelling))
