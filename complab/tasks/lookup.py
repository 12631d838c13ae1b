"""Composed table lookups, after Liska et al. 2018.

Their input is one symbol, so a table's few facts cannot be split into training and test problems. Here it is
a string of symbols, each looked up by itself: every fact occurs in many problems, and in every split.
"""

import hashlib
import itertools
import re
import string
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from complab.inputs.fields import Count, Span
from complab.tasks import text
from complab.tasks.base import Family, Head, Task
from complab.tasks.steps import Call, Restate, Step

SYMBOLS = "01234567"


def _table(name: str) -> str:
    """What each symbol becomes. A hash shuffles them, since no library's next version can change it."""
    return "".join(sorted(SYMBOLS, key=lambda symbol: hashlib.sha256(f"{name}{symbol}".encode()).digest()))


TABLES = {name: _table(name) for name in string.ascii_lowercase}
_VALUES = np.array([[int(value) for value in table] for table in TABLES.values()])


def read(body: str) -> tuple[list[str], list[str]]:
    """The string before the first table and after each one, and the tables' names."""
    if not re.fullmatch("[0-7]+( [a-z])+", body):
        raise ValueError("expected digits from 0 to 7 and then the letters of tables, like `3140 c a`")
    start, *names = body.split(" ")
    strings = [start]
    for name in names:
        strings.append(strings[-1].translate(str.maketrans(SYMBOLS, TABLES[name])))
    return strings, names


class _Lookups(Task):
    piece_pattern = r"\S"

    tables: Annotated[Count, Field(le=len(TABLES))] = 8
    """Lookup tables to draw from, each a fixed permutation of the digits 0 to 7; at most 26."""
    length: Span = (5, 5)
    """Symbols in the input string, each of which is looked up by itself."""

    @property
    def _depths(self) -> tuple[int, int]:
        return 1, 1

    def draw(self, rng: np.random.Generator, count: int) -> tuple[list[str], list[str]]:
        lengths, depths = (text.draw_sizes(rng, span, count) for span in (self.length, self._depths))
        start = values = rng.integers(len(SYMBOLS), size=(count, self.length[1]))
        names = rng.integers(self.tables, size=(count, self._depths[1]))
        for hop in range(self._depths[1]):
            values = np.where((hop < depths)[:, None], _VALUES[names[:, hop, None], values], values)
        before, after = (
            text.join_words(text.digit_chars(v)[..., None], lengths, "") for v in (start, values)
        )
        letters = text.join_words((names + ord("a")).astype(np.uint8)[..., None], depths)
        return text.render(before, " ", letters), text.render(after)

    @classmethod
    def solve(cls, body: str) -> str:
        return read(body)[0][-1]

    @classmethod
    def combination(cls, body: str) -> tuple[str, ...]:
        return tuple(body.split(" ")[1:])

    @classmethod
    def features(cls, body: str) -> dict[str, int | str]:
        start, *names = body.split(" ")
        return {"length": len(start), "depth": len(names), "last table": names[-1]}

    @classmethod
    def parts(cls, answer: str) -> dict[str, str]:
        return text.numbered("symbol", answer)

    def space(self) -> int:
        strings, chains = (
            sum(choices ** min(n, 64) for n in range(low, high + 1))
            for choices, (low, high) in ((len(SYMBOLS), self.length), (self.tables, self._depths))
        )
        return strings * chains

    def longest(self) -> tuple[str, str]:
        return "0" * self.length[1] + " a" * self._depths[1], "0" * self.length[1]

    def pieces(self) -> list[str]:
        return [*SYMBOLS, *list(TABLES)[: self.tables]]


class SingleLookup(_Lookups):
    """Look each symbol up in the named table."""

    name = "single-lookup"
    tag = "single"


class Lookup(_Lookups):
    """Look each symbol up in the first table, the result in the second, and so on."""

    name = "lookup"
    laptop: ClassVar[dict[str, Any]] = {"depth": 2}
    aux_heads: ClassVar[dict[str, Head]] = {"first": Head(0.5), "penultimate": Head(0.75)}

    depth: Span = (3, 3)
    """Tables that are applied one after another."""

    @property
    def _depths(self) -> tuple[int, int]:
        return self.depth

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        """After each table but the last, the problem that remains."""
        strings, names = read(body)
        remaining = [" ".join([strings[hop], *names[hop:]]) for hop in range(1, len(names))]
        return [Call([Restate(problem) for problem in remaining], strings[-1])]

    @classmethod
    def subproblems(cls, body: str) -> dict[str, list[str]]:
        strings, names = read(body)
        return {SingleLookup.name: [f"{start} {name}" for start, name in zip(strings, names, strict=False)]}

    def spelled_out(self, bodies: list[str], traced: bool) -> list[str]:
        """Every shorter contiguous part of the chain."""
        return [
            " ".join([strings[start], *names[start:end]])
            for strings, names in map(read, bodies if traced else ())
            for start, end in itertools.combinations(range(len(strings)), 2)
            if end - start < len(names)
        ]

    @classmethod
    def labels(cls, head: str, body: str) -> list[str]:
        """For each symbol of the answer: what it was after the first table, and before the last."""
        return list(read(body)[0][1 if head == "first" else -2])


FAMILY = Family("lookup", Lookup, (SingleLookup,))
