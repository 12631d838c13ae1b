"""The backend for OpenAI-compatible endpoints: which key each may get, and the quirks of common servers."""

import os
import re
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from typing import Any
from urllib.parse import urlsplit

import openai

from complab.errors import InputError, excerpt
from complab.llm.replies import Deliver, Message, Reply, ReplyStatus, Request

RETRIES = 3
FAILURES_IN_A_ROW = 8
"""After this many, the rest of a batch is not sent: each request would only wait through its retries."""

_OPENAI = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?(/.*)?", re.IGNORECASE)
"""OpenAI's own API, with its regional hosts such as `eu.api.openai.com`."""
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|max(imum model length|_model_len)|prompt is too long|input token count",
    re.IGNORECASE,
)
_CONTEXT_TOKENS = re.compile(r"(?:context length|max_model_len)\D{1,20}(\d+)")
_PROMPT_TOKENS = re.compile(r"(?:has |\()(\d+) (?:input tokens|in the messages)")
_CAP_REACHED = re.compile(r"max_\w*tokens (or model output limit )?was reached")
_CLEAN_ENDS = ("stop", "eos", "eos_token", "stop_sequence", "end_turn")
_CUT_ENDS = ("length", "model_length", "max_tokens", "model_context_window_exceeded")
_OPTIONAL = ("temperature", "seed")
"""Settings that are dropped if an endpoint refuses them."""


class Credentials:
    """An endpoint's address and its key. Only OpenAI's own host gets `OPENAI_API_KEY`."""

    def __init__(self, base_url: str) -> None:
        self.url = _checked_url(base_url.strip())
        self.is_openai = bool(_OPENAI.fullmatch(self.url))
        self.key_variable = "OPENAI_API_KEY" if self.is_openai else "COMPLAB_API_KEY"
        self._key = os.environ.get(self.key_variable, "").strip()
        if not re.fullmatch(r"[!-~]*", self._key):
            raise InputError(
                f"{self.key_variable} holds a space or a character that no key has. Set it again."
            )

    def client(self) -> openai.OpenAI:
        """A client for the endpoint, which retries and honours `Retry-After`."""
        # A redirect to another host drops the key, but would carry the other headers of an OpenAI account.
        http = openai.DefaultHttpxClient(
            follow_redirects=not self.is_openai, event_hooks={"response": [_forbid_retry_without_quota]}
        )
        with nullcontext() if self.is_openai else _without_openai_variables():
            # Local servers need no key, but the client does.
            key = self._key or "none"
            return openai.OpenAI(base_url=self.url, api_key=key, max_retries=RETRIES, http_client=http)

    def quote(self, text: str) -> str:
        """A server's message, safe to show and store: on one line, and with the key redacted."""
        return " ".join((text.replace(self._key, "[key]") if self._key else text).split())[:300]


@contextmanager
def _without_openai_variables() -> Iterator[None]:
    """Hide the `OPENAI_*` variables, from which a new client takes account headers whatever its host."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _checked_url(url: str) -> str:
    """The validated `--base-url`. No error message repeats the address, since it may hold a secret."""
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid or not re.fullmatch(r"[!-~]+", url):
        raise InputError("--base-url: not an address. Write it like http://localhost:8000/v1.")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise InputError(
            "--base-url: the address is stored, so it cannot have a login or a query. "
            "Put the key in COMPLAB_API_KEY."
        )
    if parts.scheme == "http" and _OPENAI.fullmatch(f"https://{parts.hostname}"):
        raise InputError("--base-url: OpenAI's key is never sent unencrypted. Write https://.")
    return parts.geturl().rstrip("/")


def _is_out_of_quota(response: Any) -> bool:
    return response.status_code == 429 and b"insufficient_quota" in response.read()


def _forbid_retry_without_quota(response: Any) -> None:
    """Stop the client from retrying once the quota is spent: it takes every 429 for a rate limit."""
    if _is_out_of_quota(response):
        response.headers["x-should-retry"] = "false"


class EndpointBackend:
    """Sends requests concurrently, and adapts to the settings that the server refuses."""

    def __init__(self, name: str, base_url: str, concurrency: int) -> None:
        self._name, self._credentials, self._concurrency = name, Credentials(base_url), concurrency
        self.identity = {"name": name, "base_url": self._credentials.url}
        self.names_its_weights = self._credentials.is_openai
        self._refused: set[str] = set()
        self._is_ollama = False
        self._uncut_below = 0
        """Ollama is known to cut no prompt to fewer tokens."""
        self._cut_length: int | None = None
        """The tokens that Ollama leaves of a prompt that is too long."""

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

        with self._credentials.client() as client, ThreadPoolExecutor(self._concurrency) as pool:
            try:
                list(pool.map(work, requests))
            finally:
                stop.set()  # leaving the pool waits for the requests under way, so their replies are kept

    def _ask(self, client: openai.OpenAI, request: Request) -> Reply:
        """The reply to `request`, allowing for servers that mishandle a prompt near their context length."""
        reply = self._send(client, request)
        if (
            reply.status == "too_long"
            and 0 < (room := self._tokens_left(client, request, reply)) < request.max_tokens
        ):
            return self._send(client, replace(request, max_tokens=room))
        if (
            self._is_ollama
            and reply.prompt_tokens
            and self._prompt_was_truncated(client, request, reply.prompt_tokens)
        ):
            return Reply("too_long", reason=f"the server cut the prompt to {reply.prompt_tokens:,} tokens")
        return reply

    def _tokens_left(self, client: openai.OpenAI, request: Request, refusal: Reply) -> int:
        """The tokens left for a reply. vLLM refuses a prompt that fits, unless the whole cap fits as well."""
        if not (context := _CONTEXT_TOKENS.search(refusal.reason)):
            return 0
        # Newer versions state only a lower bound on the prompt's length, so the server has to count it.
        stated = _PROMPT_TOKENS.search(refusal.reason)
        used = int(stated[1]) if stated else self._send(client, replace(request, max_tokens=1)).prompt_tokens
        return int(context[1]) - used if used else 0

    def _prompt_was_truncated(self, client: openai.OpenAI, request: Request, tokens: int) -> bool:
        """Ollama silently cuts a prompt that is too long, always to one length: its context, or half of it.

        A prompt four times as long either shows that length, or shows that it is still far off.
        """
        if self._cut_length is None and tokens >= self._uncut_below:
            longer = Message("user", "\n\n".join(4 * [turn.content for turn in request.messages]))
            read = self._send(client, replace(request, messages=(longer,), max_tokens=1)).prompt_tokens
            if read and read > 3 * tokens:
                self._uncut_below = read // 2
            elif read:
                self._cut_length = read
        return tokens == self._cut_length

    def _send(self, client: openai.OpenAI, request: Request) -> Reply:
        """Send one request, and again without any setting that the server refuses."""
        while True:
            refused = set(self._refused)
            dropped = tuple(name for name in _OPTIONAL if name in refused)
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
                self._raise_if_fatal(error)
                body, is_rejection = error.response.text, error.status_code in (400, 413, 422)
                reason = f"HTTP {error.status_code}: {self._credentials.quote(body)}"
                if is_rejection and _CAP_REACHED.search(body):
                    return Reply("truncated", dropped=dropped)
                if is_rejection and _TOO_LONG.search(body):
                    return Reply("too_long", reason=reason)
                if is_rejection and (name := _refused_setting(error, settings)):
                    self._refused.add(name)
                    continue
                return Reply("failed", reason=reason)
            except openai.APIError as error:
                return Reply("failed", reason=self._credentials.quote(f"{error} {error.__cause__ or ''}"))
            try:
                completion = response.http_response.json()
                reply = _read_reply(completion, request.max_tokens)
                self._is_ollama = completion.get("system_fingerprint") == "fp_ollama"
            except (ValueError, LookupError, TypeError, AttributeError):
                return Reply(
                    "failed", reason=f"not a chat completion: {self._credentials.quote(response.text)}"
                )
            return replace(reply, reason=self._credentials.quote(reply.reason), dropped=dropped)

    def _raise_if_fatal(self, error: openai.APIStatusError) -> None:
        """InputError if no later request can succeed either: a bad key, an unknown model, or no quota."""
        # The server's own words are left out: they can quote a part of the key.
        if error.status_code in (401, 403):
            variable = self._credentials.key_variable
            problem = f"access to {excerpt(self._name)} was refused. Set {variable} to a valid key"
        elif error.status_code == 404:
            problem = f"no model {excerpt(self._name)} there. Check `--model` and `--base-url` (often /v1)"
        elif error.status_code == 402 or _is_out_of_quota(error.response):
            problem = "the account's quota is used up. Add credit and run the command again"
        else:
            return
        raise InputError(f"{self._credentials.url}: {problem}. Earlier replies are kept.") from None


def _refused_setting(error: openai.APIStatusError, sent: dict[str, Any]) -> str | None:
    """The setting in `sent` that an error complains of, if it can be dropped or renamed."""
    body = error.response.text
    # A cap that is merely too large is not helped by the other name.
    if "max_tokens" in sent and "max_tokens" in body and "max_completion_tokens" in body:
        return "max_tokens"
    named = [error.param] if error.param else re.findall(r"\w+", body)
    return next((name for name in _OPTIONAL if name in sent and name in named), None)


def _read_reply(completion: dict[str, Any], cap: int) -> Reply:
    choice, usage = completion["choices"][0], completion.get("usage") or {}
    content, ending = choice["message"].get("content") or "", str(choice.get("finish_reason")).lower()
    if ending not in (*_CLEAN_ENDS, *_CUT_ENDS):
        return Reply("failed", reason=f"the reply did not end cleanly: its `finish_reason` is `{ending}`")
    text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    counts = usage.get("prompt_tokens"), usage.get("completion_tokens")
    read, written = (count if isinstance(count, int) else None for count in counts)
    # Hidden reasoning can use up the cap and leave no text, and not every server then says `length`.
    is_spent = not text.strip() and (written is None or written >= cap)
    status: ReplyStatus = "truncated" if ending in _CUT_ENDS or is_spent else "ok"
    return Reply(status, text, read, written, served_by=str(completion.get("model") or ""))
