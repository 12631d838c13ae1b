"""An append-only JSON Lines file of results that were paid for, each under the hash of its question."""

import contextlib
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter

from complab.errors import InputError
from complab.storage.claims import ClaimedError, claim
from complab.storage.files import check_version, make_folder

FORMAT_VERSION = 1
REPLIES = "replies.jsonl"
_OPENING = b'{"format_version"'
_OWN_FIELDS = ("format_version", "key", "result")

Result = TypeVar("Result")


def key_of(question: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(question, sort_keys=True).encode()).hexdigest()


@contextlib.contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Open a folder's stores inside this. Each is read once, so two commands would both pay for a reply."""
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


class Store(Generic[Result]):
    """Results are dataclasses. Without a path they last as long as the store does. The latest one counts."""

    def __init__(self, path: Path | None, kind: type[Result]) -> None:
        self._path = path
        self._results: dict[str, Result] = {}
        self.loaded: dict[str, dict[str, Any]] = {}
        """By key: the questions that earlier commands stored."""
        if path and path.exists():
            self._load(path, TypeAdapter(kind).validate_python)

    def get(self, question: dict[str, Any]) -> Result | None:
        return self._results.get(key_of(question))

    def prepare(self) -> None:
        """Make sure, before anything is paid for, that it can be kept."""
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

    def _load(self, path: Path, build: Callable[[Any], Result]) -> None:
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
