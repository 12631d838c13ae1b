"""The stored transcripts of a prompting study, and their scores. Scoring needs no model."""

import json
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

from pydantic import TypeAdapter

from complab.errors import InputError
from complab.files import check_version, make_folder, write_json
from complab.llm.parsing import AnswerForm, before_other_questions, read_answer
from complab.llm.prompts import NATURAL_WORDS, NO_TWINS, STRATEGIES, plain_spelling, respell
from complab.llm.replies import Message, ReplyStatus, key_of
from complab.shares import Share, pooled_share, share
from complab.tasks.pen import PointerExecutionNeighbour as Pen
from complab.tasks.perm import ReversedMulticount as Perm

FORMAT_VERSION = 1
FOLDER = "transcripts"


AnswerOutcome = Literal["right", "wrong", "unparsable", "truncated", "too_long", "failed"]
OUTCOMES: tuple[AnswerOutcome, ...] = get_args(AnswerOutcome)
METRICS = ("task", "match", "termination")


@dataclass(frozen=True)
class Chat:
    """The conversation about one question."""

    body: str
    answer: str
    """The reference answer."""
    messages: tuple[Message, ...]
    status: ReplyStatus
    """The status of the last request."""
    reason: str = ""
    dropped: tuple[str, ...] = ()


@dataclass(frozen=True)
class Transcript:
    """The chats of one model, task and strategy: a row of the results table."""

    model: str
    identity: dict[str, str]
    """The model's commit, digest or `base_url`."""
    task: str
    sizes: dict[str, Any]
    seed: int
    form: AnswerForm
    strategy: str
    max_tokens: int
    chats: tuple[Chat, ...]

    @property
    def endpoint(self) -> str:
        return self.identity.get("base_url", "")

    @property
    def runs_code(self) -> bool:
        return STRATEGIES[self.strategy].runs_code


@dataclass(frozen=True)
class Grade:
    """The outcome of one question."""

    outcome: AnswerOutcome
    written: str = ""
    """The answer as it was read from the reply."""


@dataclass(frozen=True)
class TranscriptScore:
    """The grades of a transcript's chats, and the accuracies that follow from them."""

    transcript: Transcript
    grades: list[Grade]
    counts: Counter[AnswerOutcome]
    shares: dict[str, Share | None]
    """The accuracy for each metric, or None where there is nothing to measure."""

    @property
    def model(self) -> str:
        """The model's label, which tells its endpoints apart."""
        address = urlsplit(self.transcript.endpoint)
        place = f"{address.netloc}{address.path.removesuffix('/v1')}"
        return f"{self.transcript.model} at {place}" if place else self.transcript.model


def write_transcript(transcript: Transcript, out: Path) -> None:
    """Store a transcript, replacing an earlier one of the same model, task and strategy."""
    key = key_of({"model": transcript.model, "endpoint": transcript.endpoint, "task": transcript.task})[:10]
    name = f"{re.sub('[^A-Za-z0-9-]', '_', transcript.task)[:40]}.{transcript.strategy}.{key}.json"
    make_folder(out / FOLDER)
    write_json(out / FOLDER / name, {"format_version": FORMAT_VERSION, **asdict(transcript)})


def read_transcripts(out: Path) -> list[Transcript]:
    transcripts = [_read_transcript(path) for path in sorted((out / FOLDER).glob("[!.]*.json"))]
    order = list(STRATEGIES)
    return sorted(
        transcripts,
        key=lambda transcript: (
            transcript.task,
            order.index(transcript.strategy),
            transcript.model,
            transcript.endpoint,
        ),
    )


def _read_transcript(path: Path) -> Transcript:
    damaged = InputError(f"{path}: not a transcript that complab wrote. Move it, or choose another `--out`.")
    try:
        values = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise damaged from None
    check_version(values, path, FORMAT_VERSION)
    try:
        transcript = TypeAdapter(Transcript).validate_python(values)
    except ValueError:
        raise damaged from None
    if (
        transcript.strategy not in STRATEGIES
        or not transcript.chats
        or not all(chat.messages for chat in transcript.chats)
    ):
        raise damaged
    return transcript


def grade_chat(chat: Chat, form: AnswerForm, has_demonstrations: bool) -> Grade:
    if chat.status == "failed":
        return Grade("failed")
    if chat.status == "too_long":
        # After the first round, it is the model's own replies that have filled the context.
        return Grade("too_long" if len(chat.messages) == 1 else "truncated")
    reply = chat.messages[-1].content
    finished = before_other_questions(reply, chat.body, chat.status == "ok") if has_demonstrations else None
    if finished is None and chat.status == "truncated":
        return Grade("truncated")
    written = read_answer(finished or reply, form, chat.answer)
    if written is None:
        return Grade("unparsable")
    return Grade("right" if written.split() == chat.answer.split() else "wrong", written)


def score_transcript(transcript: Transcript) -> TranscriptScore:
    grades = [
        grade_chat(chat, transcript.form, STRATEGIES[transcript.strategy].shots > 0)
        for chat in transcript.chats
    ]
    counts = Counter(grade.outcome for grade in grades)
    # A question that never reached the model says nothing about it.
    replied = len(grades) - counts["failed"] - counts["too_long"]
    shares = {"task": share(counts["right"], replied), "match": None, "termination": None}
    if transcript.form in ("pen", "pen-natural", "perm"):
        credits = [
            _partial_credit(transcript.form, chat.body, grade.written)
            for chat, grade in zip(transcript.chats, grades, strict=True)
            if grade.written
        ]
        shares["match"] = pooled_share([credit["match"] for credit in credits])
        shares["termination"] = share(sum(credit["termination"][0] for credit in credits), replied)
    return TranscriptScore(transcript, grades, counts, shares)


def mismatches(scores: Sequence[TranscriptScore]) -> list[str]:
    """Notes on rows that look comparable and are not. A folder's rows can come from several commands."""

    def differ(pairs: list[tuple[str, object]]) -> bool:
        return len({json.dumps(pair, sort_keys=True) for pair in pairs}) > len(dict(pairs))

    transcripts = [score.transcript for score in scores]
    tasks = [
        ("pen" if transcript.task in (NO_TWINS, NATURAL_WORDS) else transcript.task, transcript)
        for transcript in transcripts
    ]
    mixed = {
        "caps on a reply to one task": differ([(task, transcript.max_tokens) for task, transcript in tasks]),
        "seeds or sizes of one task": differ(
            [(task, (transcript.seed, transcript.sizes)) for task, transcript in tasks]
        ),
        "versions of a model": differ([(score.model, score.transcript.identity) for score in scores]),
    }
    return [f"The rows mix different {what}: see scores.csv." for what, is_so in mixed.items() if is_so]


def _partial_credit(form: AnswerForm, body: str, written: str) -> dict[str, tuple[int, int]]:
    if form == "perm":
        return Perm.partial_credit(body, written)
    spelling = plain_spelling(body)
    return Pen.partial_credit(respell(body, spelling), respell(written, spelling))
