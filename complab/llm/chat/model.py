"""A back end behind a store, so that no reply is paid for twice."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from complab.errors import InputError, excerpt
from complab.llm.chat.messages import Backend, Reply, Request
from complab.llm.chat.store import Store

CONCURRENCY = 4
SPOT_CHECKS = 4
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
        return [_within_cap(one, self._store.get(self._question(one)) or unsent) for one in requests]

    def check_weights(self) -> None:
        """Ask a few stored questions again, since an endpoint can serve other weights under the same name.

        InputError unless the replies are the stored ones.
        """
        stored = [
            (question["request"], reply)
            for question in self._store.loaded.values()
            if question.get("model") == self.identity
            and (reply := self._store.get(question))
            and reply.text
            and question["request"]["temperature"] == 0
        ]
        read = TypeAdapter(Request).validate_python
        spread = stored[:: max(1, len(stored) // SPOT_CHECKS)][:SPOT_CHECKS]
        if not (old := {read(request): reply for request, reply in spread}):
            return
        new: dict[Request, Reply] = {}
        self._backend.run(list(old), new.__setitem__)
        model = f"{excerpt(self.identity['name'])} at {self.identity['base_url']}"
        if reasons := [reply.reason for reply in new.values() if reply.status in _UNANSWERED]:
            raise InputError(
                f"{model}: cannot check that it is the model of the stored replies ({reasons[0]}). Mend "
                "that, or add `--same-weights` if it is. `--rescore` shows the stored scores."
            )
        if changed := sum(self._differ(old[request], reply) for request, reply in new.items()):
            raise InputError(
                f"{model}: {changed} of {len(old)} stored replies came out differently when asked again. If "
                "it has other weights, choose another `--out`. If it only varies, add `--same-weights`."
            )

    def _differ(self, old: Reply, new: Reply) -> bool:
        if old.served_by and new.served_by and old.served_by != new.served_by:
            return True
        # OpenAI's replies vary even at temperature 0, but they name the exact model.
        return old.text != new.text and not (self._backend.names_its_weights and old.served_by)

    def _question(self, request: Request) -> dict[str, Any]:
        # JSON spells 0 and 0.0 differently.
        settings = {**asdict(request), "temperature": float(request.temperature)}
        return {"model": self._backend.identity, "request": settings}


def _within_cap(request: Request, reply: Reply) -> Reply:
    """Some servers ignore the cap. Nobody knows where it would have cut the text, so none of that counts."""
    if (reply.reply_tokens or 0) <= request.max_tokens:
        return reply
    reason = f"the server ignored the cap of {request.max_tokens:,} tokens, and wrote {reply.reply_tokens:,}"
    return replace(reply, status="truncated", text="", reason=reason)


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
