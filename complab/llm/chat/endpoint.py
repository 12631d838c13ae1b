"""Any OpenAI-compatible endpoint."""

import re
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from typing import Any

import openai

from complab.errors import InputError, excerpt
from complab.llm.chat.access import Access, is_out_of_quota
from complab.llm.chat.messages import Deliver, Message, Reply, Request, Status

FAILURES_IN_A_ROW = 8
"""After so many, the rest of a batch is not sent: each would only wait through its retries."""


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


class Endpoint:
    def __init__(self, name: str, base_url: str, concurrency: int) -> None:
        self._name, self._access, self._concurrency = name, Access(base_url), concurrency
        self.identity = {"name": name, "base_url": self._access.url}
        self.names_its_weights = self._access.is_openai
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

        with self._access.client() as client, ThreadPoolExecutor(self._concurrency) as pool:
            try:
                list(pool.map(work, requests))
            finally:
                stop.set()  # leaving the pool waits for the requests under way, so their replies are kept

    def _ask(self, client: openai.OpenAI, request: Request) -> Reply:
        reply = self._send(client, request)
        if (
            reply.status == "too_long"
            and 0 < (room := self._room(client, request, reply)) < request.max_tokens
        ):
            return self._send(client, replace(request, max_tokens=room))
        if self._is_ollama and reply.prompt_tokens and self._was_cut(client, request, reply.prompt_tokens):
            return Reply("too_long", reason=f"the server cut the prompt to {reply.prompt_tokens:,} tokens")
        return reply

    def _room(self, client: openai.OpenAI, request: Request, refusal: Reply) -> int:
        """The tokens left for a reply. vLLM refuses a prompt that fits, unless the whole cap fits as well."""
        if not (context := _CONTEXT_TOKENS.search(refusal.reason)):
            return 0
        # Newer versions state only a lower bound on the prompt's length, so the server has to count it.
        stated = _PROMPT_TOKENS.search(refusal.reason)
        used = int(stated[1]) if stated else self._send(client, replace(request, max_tokens=1)).prompt_tokens
        return int(context[1]) - used if used else 0

    def _was_cut(self, client: openai.OpenAI, request: Request, tokens: int) -> bool:
        """Ollama silently cuts a prompt that is too long, always to one length: its context, or half of it.

        A prompt four times as long either shows that length, or shows that it is still far off.
        """
        if self._cut_length is None and tokens >= self._uncut_below:
            longer = Message("user", "\n\n".join(4 * [said.content for said in request.messages]))
            read = self._send(client, replace(request, messages=(longer,), max_tokens=1)).prompt_tokens
            if read and read > 3 * tokens:
                self._uncut_below = read // 2
            elif read:
                self._cut_length = read
        return tokens == self._cut_length

    def _send(self, client: openai.OpenAI, request: Request) -> Reply:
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
                self._raise_if_hopeless(error)
                said, is_rejection = error.response.text, error.status_code in (400, 413, 422)
                reason = f"HTTP {error.status_code}: {self._access.quote(said)}"
                if is_rejection and _CAP_REACHED.search(said):
                    return Reply("truncated", dropped=dropped)
                if is_rejection and _TOO_LONG.search(said):
                    return Reply("too_long", reason=reason)
                if is_rejection and (name := _refused_setting(error, settings)):
                    self._refused.add(name)
                    continue
                return Reply("failed", reason=reason)
            except openai.APIError as error:
                return Reply("failed", reason=self._access.quote(f"{error} {error.__cause__ or ''}"))
            try:
                completion = response.http_response.json()
                reply = _read_reply(completion, request.max_tokens)
                self._is_ollama = completion.get("system_fingerprint") == "fp_ollama"
            except (ValueError, LookupError, TypeError, AttributeError):
                return Reply("failed", reason=f"not a chat completion: {self._access.quote(response.text)}")
            return replace(reply, reason=self._access.quote(reply.reason), dropped=dropped)

    def _raise_if_hopeless(self, error: openai.APIStatusError) -> None:
        # The server's own words are left out: they can quote a part of the key.
        if error.status_code in (401, 403):
            problem = (
                f"access to {excerpt(self._name)} was refused. Set {self._access.key_variable} to a valid key"
            )
        elif error.status_code == 404:
            problem = f"no model {excerpt(self._name)} there. Check `--model` and `--base-url` (often /v1)"
        elif error.status_code == 402 or is_out_of_quota(error.response):
            problem = "the account's quota is used up. Add credit and run the command again"
        else:
            return
        raise InputError(f"{self._access.url}: {problem}. Earlier replies are kept.") from None


def _refused_setting(error: openai.APIStatusError, sent: dict[str, Any]) -> str | None:
    said = error.response.text
    # A cap that is merely too large is not helped by the other name.
    if "max_tokens" in sent and "max_tokens" in said and "max_completion_tokens" in said:
        return "max_tokens"
    named = [error.param] if error.param else re.findall(r"\w+", said)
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
    status: Status = "truncated" if ending in _CUT_ENDS or is_spent else "ok"
    return Reply(status, text, read, written, served_by=str(completion.get("model") or ""))
