"""Python values as text that is the same in every process.

This runs in the sandbox with `tracer`, so it can import nothing from complab.
"""

import json
import math
import types
from collections import deque
from typing import Any

MODULE = "program"
"""The `__name__` that a traced program runs under."""


class TooLongError(Exception):
    """A trace has used up its room."""


class Writer:
    """It reads values without calling the program's `__repr__`, which may change them or show an address."""

    def __init__(self, room: int) -> None:
        self.room = room
        self.opaque = False
        """Set on meeting a value whose content cannot be shown, such as an iterator."""
        self._open: list[int] = []
        self._left = room

    def state(self, variables: dict[str, Any]) -> str:
        """JSON. A value that JSON cannot hold, such as a tuple, is a string with its Python text."""
        self._left = self.room
        return json.dumps({name: self._data(value) for name, value in variables.items()})

    def text(self, value: Any) -> str:
        self._left = self.room
        return self._text(value)

    def _spend(self, value: Any) -> None:
        # Counted as we go, since a few lists that share their items can spell out to any length.
        self._left -= 1 + (len(value) if type(value) in (str, bytes, bytearray) else 0)
        if self._left < 0:
            raise TooLongError

    def _data(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            self._spend(value)
            return value
        is_plain = kind is list or (kind is dict and all(type(key) is str for key in value))
        if not is_plain or id(value) in self._open:
            return self._text(value)
        self._spend(value)
        self._open.append(id(value))
        data = [*map(self._data, value)] if kind is list else {k: self._data(v) for k, v in value.items()}
        self._open.pop()
        return data

    def _text(self, value: Any) -> str:
        self._spend(value)
        if value is None or type(value) in (bool, int, float, str):
            return repr(value)
        if id(value) in self._open:
            return "..."
        self._open.append(id(value))
        text = self._composite(value)
        self._open.pop()
        return text

    def _composite(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, dict):
            text = "{" + ", ".join(f"{self._text(k)}: {self._text(v)}" for k, v in value.items()) + "}"
        elif isinstance(value, (set, frozenset)):
            # Sorted, because a set's own order is no part of its value.
            ranked = sorted((item if _is_number(item) else math.inf, self._text(item)) for item in value)
            text = "{" + ", ".join(item for _, item in ranked) + "}" if value else ""
        elif isinstance(value, tuple):
            text = "(" + ", ".join(map(self._text, value)) + "," * (len(value) == 1) + ")"
        elif isinstance(value, (list, deque)):
            text = "[" + ", ".join(map(self._text, value)) + "]"
        else:
            return self._object(value)
        return text if text and kind in (dict, set, tuple, list) else f"{kind.__name__}({text})"

    def _object(self, value: Any) -> str:
        kind = type(value)
        if isinstance(value, (types.FunctionType, types.ModuleType, type)):
            name = f"{kind.__name__} {value.__name__}"
        elif kind.__module__ != MODULE:
            text, name = repr(value), kind.__name__
            if isinstance(value, (bytes, bytearray)) or " at 0x" not in text:
                return text
        elif (fields := getattr(value, "__dict__", None)) and not any(key.startswith("__") for key in fields):
            return f"{kind.__name__}({', '.join(f'{k}={self._text(v)}' for k, v in fields.items())})"
        else:
            name = kind.__name__
        self.opaque = True
        return f"<{name}>"


def _is_number(value: Any) -> bool:
    return type(value) in (bool, int) or (type(value) is float and not math.isnan(value))
