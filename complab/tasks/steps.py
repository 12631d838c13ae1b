"""A task's intermediate steps, with their nesting, and the trace that both step formats learn.

PENCIL (Yang et al. 2025) rewrites `C [CALL] T [SEP] A [RETURN]` to `C A` as soon as it is written.
A scratchpad is the same trace with nothing erased.
"""

from collections.abc import Iterator, MutableSequence, Sequence
from dataclasses import dataclass
from typing import TypeVar

CALL, SEP, RETURN, ANSWER = MARKERS = ("[CALL]", "[SEP]", "[RETURN]", "[ANSWER]")


@dataclass(frozen=True)
class Call:
    """A sub-computation. Once it returns, PENCIL keeps only `result`."""

    steps: "Sequence[Step]"
    result: str


@dataclass(frozen=True)
class Restate:
    """Tail recursion: `state` replaces all that the enclosing Call has written so far, and it carries on."""

    state: str


Step = str | Call | Restate
Token = TypeVar("Token")
Reduction = tuple[int, int, int]
"""The tokens CALL, SEP and RETURN."""


def trace_parts(steps: Sequence[Step], answer: str) -> list[str]:
    """The trace as markers and the texts between them. Joined with spaces, it ends in the answer."""
    return [part for part in (*_flatten(steps, inside=False), ANSWER, answer) if part]


def _flatten(steps: Sequence[Step], inside: bool) -> Iterator[str]:
    for step in steps:
        if isinstance(step, Call):
            yield from (CALL, *_flatten(step.steps, inside=True), SEP, step.result, RETURN)
        elif isinstance(step, Restate):
            if not inside:
                raise ValueError("a Restate must stand inside a Call")
            yield from (SEP, CALL, step.state, RETURN)
        else:
            yield step


def reduce(context: MutableSequence[Token], call: Token, sep: Token, protected: int = 0) -> int | None:
    """Apply the rule to a context that ends in RETURN. Returns the length of C, or None if it does not apply.

    The first `protected` tokens, the prompt, are never searched.
    """
    place = len(context) - 2
    while place >= protected and context[place] != sep:
        place -= 1
    opened = place - 1
    while opened >= protected and context[opened] != call:
        opened -= 1
    if opened < protected:
        return None
    context[opened:] = context[place + 1 : -1]
    return opened
