"""Any OpenAI-compatible endpoint. The client does the retrying, and honours `Retry-After`."""

import os
import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any
from urllib.parse import urlsplit

import openai

from complab.errors import InputError, excerpt
from complab.llm.chat.messages import Deliver, Reply, Request

KEY_VARIABLE = "OPENAI_API_KEY"
RETRIES = 3
FAILURES_IN_A_ROW = 8
"""After so many, the rest of a batch is not sent: each would only wait through its retries."""

_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum model length|prompt is too long|input token count", re.I
)
_OPTIONAL = ("temperature", "seed")


class Endpoint:
    def __init__(self, name: str, base_url: str, concurrency: int) -> None:
        self._name, self._url, self._concurrency = name, _checked_url(base_url), concurrency
        self.identity = {"name": name, "base_url": self._url}
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise InputError(f"{KEY_VARIABLE} holds a space or a character that no key has. Set it again.")
        self._refused: set[str] = set()

    def run(self, requests: Sequence[Request], deliver: Deliver) -> None:
        stop, failures = threading.Event(), 0

        def work(request: Request) -> None:
            nonlocal failures
            if stop.is_set():
                return
            try:
                reply = self._ask(client, request)
                deliver(request, reply)
            except BaseException:
                stop.set()
                raise
            failures = failures + 1 if reply.status == "failed" else 0
            if failures >= FAILURES_IN_A_ROW:
                stop.set()

        client = openai.OpenAI(
            base_url=self._url,
            api_key=self._key or "none",  # local servers need no key, but the client does
            max_retries=RETRIES,
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_forbid_retry_without_quota]}),
        )
        with client, ThreadPoolExecutor(self._concurrency) as pool:
            try:
                list(pool.map(work, requests))
            finally:
                stop.set()  # leaving the pool waits for the requests under way, so their replies are kept

    def _ask(self, client: openai.OpenAI, request: Request) -> Reply:
        while True:
            refused = set(self._refused)
            # Ollama ignores the newer name, so the older is used until an endpoint refuses it.
            cap = "max_completion_tokens" if "max_tokens" in refused else "max_tokens"
            settings: dict[str, Any] = {
                "messages": [asdict(message) for message in request.messages],
                cap: request.max_tokens,
                **{name: getattr(request, name) for name in _OPTIONAL if name not in refused},
            }
            try:
                response = client.chat.completions.with_raw_response.create(model=self._name, **settings)
            except openai.APIStatusError as error:
                self._raise_if_hopeless(error)
                said, is_rejection = error.response.text, error.status_code in (400, 413, 422)
                reason = f"HTTP {error.status_code}: {self._without_key(said)}"
                if is_rejection and _TOO_LONG.search(said):
                    return Reply("too_long", reason=reason)
                if is_rejection and (name := _refused_setting(error, settings)):
                    self._refused.add(name)
                    continue
                return Reply("failed", reason=reason)
            except openai.APIError as error:
                return Reply("failed", reason=self._without_key(f"{error} {error.__cause__ or ''}"))
            try:
                reply = _read_reply(response.http_response.json(), request.max_tokens)
            except (ValueError, LookupError, TypeError, AttributeError):
                return Reply("failed", reason=f"not a chat completion: {self._without_key(response.text)}")
            return replace(reply, dropped=tuple(name for name in _OPTIONAL if name in refused))

    def _raise_if_hopeless(self, error: openai.APIStatusError) -> None:
        # The server's own words are left out: they can quote a part of the key.
        if error.status_code in (401, 403):
            problem = f"access was refused. Set {KEY_VARIABLE} to a key that may use {excerpt(self._name)}"
        elif error.status_code == 404:
            problem = f"no model {excerpt(self._name)} there. Check `--model` and `--base-url` (often /v1)"
        elif error.status_code == 402 or _is_out_of_quota(error.response):
            problem = "the account's quota is used up. Add credit and run the command again"
        else:
            return
        raise InputError(f"{self._url}: {problem}. Earlier replies are kept.") from None

    def _without_key(self, text: str) -> str:
        return " ".join((text.replace(self._key, "[key]") if self._key else text).split())[:300]


def _checked_url(url: str) -> str:
    """No message repeats the address, since it may hold a secret."""
    try:
        parts = urlsplit(url.strip())
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch(r"[!-~]+", url.strip()):
        raise InputError("--base-url: not an address. Write it like http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(
            f"--base-url: the address is stored, so it cannot have a login or a query. Put the key in "
            f"{KEY_VARIABLE}."
        )
    return parts.geturl().rstrip("/")


def _is_out_of_quota(response: Any) -> bool:
    return response.status_code == 429 and b"insufficient_quota" in response.read()


def _forbid_retry_without_quota(response: Any) -> None:
    """The client takes every 429 for a rate limit, unless this header says otherwise."""
    if _is_out_of_quota(response):
        response.headers["x-should-retry"] = "false"


def _refused_setting(error: openai.APIStatusError, sent: dict[str, Any]) -> str | None:
    said = error.response.text
    # A cap that is merely too large is not helped by the other name.
    if "max_tokens" in sent and "max_tokens" in said and "max_completion_tokens" in said:
        return "max_tokens"
    named = [error.param] if error.param else re.findall(r"\w+", said)
    return next((name for name in _OPTIONAL if name in sent and name in named), None)


def _read_reply(completion: dict[str, Any], cap: int) -> Reply:
    choice, usage = completion["choices"][0], completion.get("usage") or {}
    content, ending = choice["message"].get("content") or "", choice.get("finish_reason")
    if ending in ("content_filter", "error", "abort"):
        return Reply("failed", reason=f"the endpoint ended the reply with `{ending}`")
    text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    counts = usage.get("prompt_tokens"), usage.get("completion_tokens")
    read, written = (count if isinstance(count, int) else None for count in counts)
    # Hidden reasoning can use up the cap and leave no text, and not every server then says `length`.
    is_spent = not text.strip() and (written is None or written >= cap)
    return Reply("truncated" if ending == "length" or is_spent else "ok", text, read, written)
