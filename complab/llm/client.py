"""A chat model behind a store of replies: a local Hugging Face model, or an OpenAI-compatible endpoint."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from complab.config.pretrained import MODEL_FILES, folder_of, pin
from complab.errors import InputError, excerpt
from complab.llm.replies import ChatBackend, Deliver, Reply, Request, Store

if TYPE_CHECKING:
    from complab.llm.decoding import Decoder


CONCURRENCY = 4
SPOT_CHECKS = 4
"""Stored requests that `check_weights` sends again."""
_UNANSWERED = ("failed", "too_long")
"""Statuses that are asked again: a refusal costs nothing, and the server's context may have grown."""
_CHAT_FILES = (*MODEL_FILES, ".jinja")
"""The files that decide a model's replies, which include its chat template."""


class LocalBackend:
    """A Hugging Face model run in this process. Its identity is its commit or a digest of its files."""

    names_its_weights = True

    def __init__(self, name: str) -> None:
        try:
            model = pin(name, _CHAT_FILES)
        except InputError as error:
            raise InputError(f"--model: {error} An endpoint's model needs `--base-url`.") from None
        self._pinned = model
        if model.is_folder:
            self.identity = {"sha256": model.version}
        else:
            self.identity = {"name": name, "revision": model.version}
        self._decoder: Decoder | None = None

    def run(self, requests: Sequence[Request], deliver: Deliver) -> None:
        from complab.llm.decoding import Decoder

        self._decoder = self._decoder or Decoder(folder_of(self._pinned, _CHAT_FILES))
        self._decoder.run(requests, deliver)


class ChatModel:
    """A backend behind a store, so that no reply is paid for twice."""

    def __init__(self, backend: ChatBackend, store: Store[Reply]) -> None:
        self._backend, self._store = backend, store
        self.identity = backend.identity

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
        """Whether two replies to one request show that the weights have changed."""
        if old.served_by and new.served_by and old.served_by != new.served_by:
            return True
        # OpenAI's replies vary even at temperature 0, but they name the exact model.
        return old.text != new.text and not (self._backend.names_its_weights and old.served_by)

    def _question(self, request: Request) -> dict[str, Any]:
        """What a reply is stored under."""
        # JSON spells 0 and 0.0 differently.
        settings = {**asdict(request), "temperature": float(request.temperature)}
        return {"model": self.identity, "request": settings}


def _within_cap(request: Request, reply: Reply) -> Reply:
    """Discard the text of a reply whose server ignored the cap, since nobody knows where it would end."""
    if (reply.reply_tokens or 0) <= request.max_tokens:
        return reply
    reason = f"the server ignored the cap of {request.max_tokens:,} tokens, and wrote {reply.reply_tokens:,}"
    return replace(reply, status="truncated", text="", reason=reason)


def open_model(
    name: str, base_url: str | None = None, store: Path | None = None, concurrency: int = CONCURRENCY
) -> ChatModel:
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
        return ChatModel(LocalBackend(name), replies)
    from complab.llm.endpoint import EndpointBackend

    return ChatModel(EndpointBackend(name, base_url, concurrency), replies)
