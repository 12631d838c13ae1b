"""What goes to a model, what comes back, and what a back end has to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

Status = Literal["ok", "truncated", "too_long", "failed"]


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True)
class Request:
    """Equal requests get one reply. For several samples of one chat, vary `seed`."""

    messages: tuple[Message, ...]
    max_tokens: int
    temperature: float = 0.0
    seed: int = 0


@dataclass(frozen=True)
class Reply:
    status: Status
    """`truncated`: the cap or the context ended it. `too_long`: the prompt does not fit the context.

    `failed` says nothing about the model. It and `too_long` are asked again next time.
    """
    text: str = ""
    prompt_tokens: int | None = None
    reply_tokens: int | None = None
    reason: str = ""
    """Why it is `failed` or `too_long`, or `truncated` though the server did not cut it."""
    dropped: tuple[str, ...] = ()
    """Settings of the request that the endpoint refused, and that the reply was made without."""
    served_by: str = ""
    """The endpoint's own name for the model, which may be more exact than the one that was asked for."""


Deliver = Callable[[Request, Reply], None]


class Backend(Protocol):
    identity: dict[str, str]
    """All that tells this model's replies from another's. It is stored, so it holds no secret."""
    names_its_weights: bool
    """Whether other weights would show in `identity` or in a reply's `served_by`."""

    def run(self, requests: Sequence[Request], deliver: Deliver) -> None:
        """Deliver each reply as soon as it exists, in any order and from any thread."""
