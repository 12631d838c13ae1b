"""The composer's language: operators on lists of texts, calls of sub-tasks, and programs made of both."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import repeat

Value = tuple[str, ...]
"""A list of texts. The prompt is a list of one, and whatever fails gives the empty list."""

Ask = Callable[[str, list[str]], list[str | None]]
"""Answers bodies of the named sub-task. None for a body that it cannot read."""


def _split(pattern: str) -> Callable[[Value], Value]:
    find = re.compile(pattern).findall
    return lambda texts: tuple(part for text in texts for part in find(text))


def _select(keys: Value, texts: Value) -> Value:
    return tuple(found for key in keys if (found := next((t for t in texts if t.startswith(key)), None)))


UNARY: dict[str, Callable[[Value], Value]] = {
    "words": _split(r"\S+"),
    "numbers": _split(r"\d+"),
    "fields": _split(r"\w+(?: +\w+)*"),
    "characters": _split(r"\S"),
    "first": lambda texts: texts[:1],
    "last": lambda texts: texts[-1:],
    "but_first": lambda texts: texts[1:],
    "but_last": lambda texts: texts[:-1],
    "odd": lambda texts: texts[::2],
    "even": lambda texts: texts[1::2],
    "spaced": lambda texts: texts and (" ".join(texts),),
    "joined": lambda texts: texts and ("".join(texts),),
}
BINARY: dict[str, Callable[[Value, Value], Value]] = {
    "chain": lambda left, right: left + right,
    "select": _select,
}
CALL, FOLD = "call", "fold"
SUFFIXES = ("", "0")
"""What a fold may write after its running result. A zero moves a number up by one place."""


@dataclass(frozen=True)
class Operator:
    name: str
    task: str = ""
    """The sub-task that a call or a fold asks."""
    separator: str = ""
    """What stands between two texts that make one body."""
    suffix: str = ""

    def apply(self, rows: Sequence[tuple[Value, ...]], ask: Ask) -> list[Value]:
        """The result for each row of arguments. All rows share the network's batches."""
        if self.name == CALL:
            return self._call([row[0] if len(row) == 1 else self._paired(*row) for row in rows], ask)
        if self.name == FOLD:
            return self._fold([texts for (texts,) in rows], ask)
        function: Callable[..., Value] = (UNARY | BINARY)[self.name]
        return [function(*row) for row in rows]

    def _paired(self, left: Value, right: Value) -> Value:
        """Bodies from two lists of one length, or from a single text and each text of a list."""
        if len(left) == 1:
            pairs = zip(repeat(*left), right)
        elif len(right) == 1:
            pairs = zip(left, repeat(*right))
        else:
            pairs = zip(left, right if len(left) == len(right) else (), strict=False)
        return tuple(map(self.separator.join, pairs))

    def _call(self, rows: list[Value], ask: Ask) -> list[Value]:
        bodies = list(dict.fromkeys(body for row in rows for body in row))
        answers = {b: a for b, a in zip(bodies, ask(self.task, bodies), strict=True) if a is not None}
        return [tuple(map(answers.__getitem__, row)) if answers.keys() >= {*row} else () for row in rows]

    def _fold(self, rows: list[Value], ask: Ask) -> list[Value]:
        results, place = [row[:1] for row in rows], 1
        while going := [n for n, row in enumerate(rows) if results[n] and place < len(row)]:
            bodies = [(results[n][0] + self.suffix + self.separator + rows[n][place],) for n in going]
            for n, result in zip(going, self._call(list(bodies), ask), strict=True):
                results[n] = result
            place += 1
        return results


@dataclass(frozen=True)
class Program:
    """An operator applied to the results of other programs. Without an operator it is the prompt."""

    operator: Operator | None = None
    arguments: tuple["Program", ...] = ()

    def __str__(self) -> str:
        if not (operator := self.operator):
            return "prompt"
        listed = ", ".join(map(str, self.arguments))
        if operator.name == FOLD:
            return f"fold({operator.task}, {listed}{operator.suffix and f', suffix={operator.suffix!r}'})"
        return f"{operator.task or operator.name}({listed})"

    @property
    def has_call(self) -> bool:
        return bool(self.operator and self.operator.task) or any(each.has_call for each in self.arguments)

    def answers(self, bodies: Sequence[str], ask: Ask) -> list[str]:
        return [written(value) for value in self._values(bodies, ask)]

    def calls(self, body: str, ask: Ask) -> list[tuple[str, str, str | None]]:
        """The calls that answering `body` makes, in order, each as its sub-task, body and output."""
        made: list[tuple[str, str, str | None]] = []

        def recording(task: str, bodies: list[str]) -> list[str | None]:
            outputs = ask(task, bodies)
            made.extend(zip(repeat(task), bodies, outputs))
            return outputs

        self._values([body], recording)
        return made

    def _values(self, bodies: Sequence[str], ask: Ask) -> list[Value]:
        if not self.operator:
            return [(body,) for body in bodies]
        columns = [argument._values(bodies, ask) for argument in self.arguments]
        return self.operator.apply(list(zip(*columns, strict=True)), ask)


def written(value: Value) -> str:
    """A program's result as an answer."""
    return " ".join(value)
