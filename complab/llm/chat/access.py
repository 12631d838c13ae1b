"""An endpoint's address, and which key may be sent to it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any
from urllib.parse import urlsplit

import openai

from complab.errors import InputError

RETRIES = 3
_OPENAI = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?(/.*)?", re.IGNORECASE)
"""With the regional hosts, such as `eu.api.openai.com`."""


class Access:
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
        """It does the retrying, and honours `Retry-After`."""
        # A redirect to another host drops the key, but would carry the other headers of an OpenAI account.
        http = openai.DefaultHttpxClient(
            follow_redirects=not self.is_openai, event_hooks={"response": [_forbid_retry_without_quota]}
        )
        with nullcontext() if self.is_openai else _without_openai_variables():
            # Local servers need no key, but the client does.
            key = self._key or "none"
            return openai.OpenAI(base_url=self.url, api_key=key, max_retries=RETRIES, http_client=http)

    def quote(self, text: str) -> str:
        """A server's words, fit to be shown and stored: on one line, and without the key."""
        return " ".join((text.replace(self._key, "[key]") if self._key else text).split())[:300]


@contextmanager
def _without_openai_variables() -> Iterator[None]:
    """A new client takes an organisation, a project and other headers from them, whatever its host."""
    hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("OPENAI_")}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _checked_url(url: str) -> str:
    """No message repeats the address, since it may hold a secret."""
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


def is_out_of_quota(response: Any) -> bool:
    return response.status_code == 429 and b"insufficient_quota" in response.read()


def _forbid_retry_without_quota(response: Any) -> None:
    """The client takes every 429 for a rate limit, unless this header says otherwise."""
    if is_out_of_quota(response):
        response.headers["x-should-retry"] = "false"
