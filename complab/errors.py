"""The errors that users are meant to see, and help with wording them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A mistake in a file, setting or argument. The message names the place and the fix."""


class DamagedError(Exception):
    """A file that we stored cannot be read back."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place`, unless it is empty, in front of the message of any InputError that is raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}" if place else str(error)) from None


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to `name`, or else all of them."""
    by_lower = {option.lower(): option for option in known}
    nearest = get_close_matches(name.lower(), by_lower, n=1)
    if nearest:
        return f"Did you mean '{by_lower[nearest[0]]}'?"
    return f"Choose from: {', '.join(by_lower.values())}."


def excerpt(value: object, limit: int = 60) -> str:
    """`value` quoted for a message, short enough for one line."""
    text = repr(value)
    return text if len(text) <= limit else f"{text[: limit - 3]}..."
