"""A back end behind a store, so that no reply is paid for twice."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from complab.errors import InputError
from complab.llm.chat.messages import Backend, Reply, Request
from complab.llm.chat.store import Store

CONCURRENCY = 4
_UNANSWERED = ("failed", "too_long")
"""A refusal costs nothing, and the server may have been given a longer context since."""


class Model:
    def __init__(self, backend: Backend, store: Store[Reply]) -> None:
        self._backend, self._store = backend, store

    @property
    def identity(self) -> dict[str, str]:
        return self._backend.identity

    def missing(self, requests: Sequence[Request]) -> list[Request]:
        """The distinct requests that `answer` would have to send."""
        stored = {request: self._store.get(self._question(request)) for request in requests}
        return [request for request, reply in stored.items() if reply is None or reply.status in _UNANSWERED]

    def answer(self, requests: Sequence[Request], progress: Callable[[], None] = lambda: None) -> list[Reply]:
        """A reply to each request, in order. `progress` is called for each new one.

        InputError if the model cannot be used at all. The replies that came before it are kept.
        """
        lock = threading.Lock()

        def keep(request: Request, reply: Reply) -> None:
            with lock:
                self._store.put(self._question(request), reply)
                progress()

        if missing := self.missing(requests):
            self._store.prepare()
            self._backend.run(missing, keep)
        unsent = Reply("failed", reason="not sent, since the requests before it kept failing")
        return [self._store.get(self._question(request)) or unsent for request in requests]

    def _question(self, request: Request) -> dict[str, Any]:
        # JSON spells 0 and 0.0 differently.
        settings = {**asdict(request), "temperature": float(request.temperature)}
        return {"model": self._backend.identity, "request": settings}


def open_model(
    name: str, base_url: str | None = None, store: Path | None = None, concurrency: int = CONCURRENCY
) -> Model:
    """The model `name` at the endpoint `base_url`, or else a Hugging Face name or folder, run here.

    Replies are kept in the file `store`. No weights are loaded and no endpoint is contacted until a
    reply is missing from it.
    """
    if not name.strip():
        raise InputError("--model: the name is empty. Give a model's name or folder.")
    library = "transformers" if base_url is None else "openai"
    if find_spec(library) is None:
        raise InputError(
            f"asking a model needs the `llm` extra, and `{library}` is not installed. "
            "Run `pip install '.[llm]'` in complab's folder."
        )
    replies = Store(store, Reply)
    if base_url is None:
        from complab.llm.chat.local import LocalModel

        return Model(LocalModel(name), replies)
    from complab.llm.chat.endpoint import Endpoint

    return Model(Endpoint(name, base_url, concurrency), replies)
