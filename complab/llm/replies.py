"""Requests to a chat model, its replies, and the append-only store that keeps what was paid for."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Generic, Literal, Protocol, TypeVar

from pydantic import TypeAdapter

from complab.errors import InputError
from complab.files import check_version, make_folder
from complab.storage.claims import ClaimedError, claim

FORMAT_VERSION = 1
REPLIES = "replies.jsonl"
_OPENING = b'{"format_version"'
_OWN_FIELDS = ("format_version", "key", "result")


ReplyStatus = Literal["ok", "truncated", "too_long", "failed"]


@dataclass(frozen=True)
class Message:
    """One turn of a chat."""

    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True)
class Request:
    """A chat to complete. Equal requests share one reply, so vary `seed` to draw several samples."""

    messages: tuple[Message, ...]
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0


@dataclass(frozen=True)
class Reply:
    """A model's completion, or the reason for having none."""

    status: ReplyStatus
    """`truncated`: the cap or the context ended it. `too_long`: the prompt does not fit the context.

    `failed` says nothing about the model. Requests that are `failed` or `too_long` are sent again next time.
    """
    text: str = ""
    prompt_tokens: int | None = None
    reply_tokens: int | None = None
    reason: str = ""
    """Why the reply is `failed` or `too_long`, or `truncated` though the server did not cut it."""
    dropped: tuple[str, ...] = ()
    """Settings of the request that the endpoint refused, and that the reply was made without."""
    served_by: str = ""
    """The endpoint's own name for the model, which may be more exact than the one that was asked for."""


Deliver = Callable[[Request, Reply], None]


class ChatBackend(Protocol):
    """What generates replies: a local model or an endpoint."""

    identity: dict[str, str]
    """What tells this model's replies from another's. It is stored, so it must hold no secret."""
    names_its_weights: bool
    """Whether other weights would show in `identity` or in a reply's `served_by`."""

    def run(self, requests: Sequence[Request], deliver: Deliver) -> None:
        """Deliver each reply as soon as it exists, in any order and from any thread."""


Stored = TypeVar("Stored")


def key_of(question: dict[str, Any]) -> str:
    """The key that a result is stored under. If it changed, every stored reply would be paid for again."""
    return hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()


class Store(Generic[Stored]):
    """A JSON Lines file of dataclass results, each under the hash of its question. The latest one counts.

    Without a path, results are kept only in memory.
    """

    def __init__(self, path: Path | None, kind: type[Stored]) -> None:
        self._path = path
        self._results: dict[str, Stored] = {}
        self.loaded: dict[str, dict[str, Any]] = {}
        """The questions that earlier commands stored, by key."""
        if path and path.exists():
            self._load(path, TypeAdapter(kind).validate_python)

    def get(self, question: dict[str, Any]) -> Stored | None:
        return self._results.get(key_of(question))

    def prepare(self) -> None:
        """Check that the file can be written, before anything is paid for."""
        if self._path:
            make_folder(self._path.parent)
            self._path.open("ab").close()

    def put(self, question: dict[str, Any], result: Any) -> None:
        key = key_of(question)
        self._results[key] = result
        if not self._path:
            return
        record = {"format_version": FORMAT_VERSION, "key": key, **question, "result": asdict(result)}
        with self._path.open("a+b") as file:
            file.seek(max(file.tell() - 1, 0))
            is_torn = file.read(1) not in (b"", b"\n")
            file.write(b"\n" * is_torn + json.dumps(record).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def _load(self, path: Path, build: Callable[[Any], Stored]) -> None:
        if not path.is_file():
            raise InputError(f"{path}: not a file. Move it away, or choose another `--out`.")
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError):
                    # A kill leaves the start of a record, and a power cut may leave zeros.
                    if _OPENING.startswith(line.strip(b"\0\r\n ")[: len(_OPENING)]):
                        continue
                    record = None
                check_version(record, path, FORMAT_VERSION)
                try:
                    self._results[record["key"]] = build(record["result"])
                    self.loaded[record["key"]] = {n: v for n, v in record.items() if n not in _OWN_FIELDS}
                except (KeyError, TypeError, ValueError):
                    raise InputError(
                        f"{path}, line {number}: not a record that complab wrote. "
                        "Remove the line, or choose another `--out`."
                    ) from None


@contextlib.contextmanager
def lock_folder(folder: Path) -> Iterator[None]:
    """Lock a folder while its stores are open. Each is read once, so two commands would pay twice."""
    made = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
    make_folder(folder)
    try:
        with claim(folder):
            yield
    except ClaimedError as other:
        raise InputError(
            f"{folder}: another command is running here ({other}). Wait for it, or choose another `--out`."
        ) from None
    finally:
        # A command that was refused leaves no empty folder behind.
        with contextlib.suppress(OSError):
            for path in made:
                path.rmdir()
