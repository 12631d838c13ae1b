"""Bottom-up enumeration of programs, shortest first, pruned by observational equivalence."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count, islice, product
from typing import NamedTuple

from complab.composer.domain import Domain
from complab.composer.program import (
    BINARY,
    CALL,
    FOLD,
    SUFFIXES,
    UNARY,
    Ask,
    Operator,
    Program,
    Value,
    written,
)

PROBES = 4
"""The samples that every program is run on."""
MOST_SAMPLES = 100
"""The samples that rank the programs which are right on half of the probes."""
FITS = 0.95
"""The share of the samples that a program must get right to end the search at once."""
LUCK = 20
"""A network that errs on 1 sample in 20 makes one more right answer worth this factor in programs tried."""
_CHUNK = 256


class _Rule(NamedTuple):
    operator: Operator
    arity: int
    size: int = 1
    """What the operator adds to a program's size."""


class _Kept(NamedTuple):
    program: Program
    values: tuple[Value, ...]
    """Its result on each probe."""


def _rules(domains: Mapping[str, Domain]) -> list[_Rule]:
    rules = [_Rule(Operator(name), 1) for name in UNARY]
    for task, domain in domains.items():
        rules.append(_Rule(Operator(CALL, task), 1))
        rules += [_Rule(Operator(FOLD, task, domain.separator, suffix), 1) for suffix in SUFFIXES]
    rules += [_Rule(Operator(CALL, task, domain.separator), 2) for task, domain in domains.items()]
    # Almost every chain is a new list, so at size 1 chains would crowd out all else.
    return rules + [_Rule(Operator(name), 2, 3 if name == "chain" else 1) for name in BINARY]


@dataclass
class Search:
    """A search that knows the composed task only by these samples, and each sub-task only through `ask`."""

    bodies: Sequence[str]
    answers: Sequence[str]
    domains: Mapping[str, Domain]
    ask: Ask
    evaluations: int = 0
    """The programs that have been tried."""
    texts: int = 0
    """The texts in their results, and one more for each result. Time and memory grow with it."""

    def run(self, must_end: Callable[[], bool]) -> Program:
        """The first program that fits the samples, or else the best when none can beat it or `must_end`.

        Some long variant of the right program always mends a wrong call by chance. So a program that is right
        on most samples gives way only to one whose gain outweighs its place in the enumeration. A program
        without a call cannot owe its misses to the network, so it gives way to any better one.
        """
        best, most, place, samples = Program(), 0, math.inf, len(self.bodies)

        def beats_best(right: int, tried: int) -> bool:
            return right > most and tried <= place * LUCK ** (right - most)

        for tried, (program, values) in enumerate(self._programs(must_end), 1):
            if beats_best(right := self._count_right(program, values), tried):
                best, most = program, right
                place = tried if program.has_call and 2 * right > samples else math.inf
            if most >= FITS * samples or not beats_best(samples, tried):
                break
        return best

    def _count_right(self, program: Program, values: tuple[Value, ...]) -> int:
        right = sum(map(str.__eq__, map(written, values), self.answers))
        if 2 * right >= len(values) < len(self.bodies):
            self.texts += len(self.bodies)
            return sum(map(str.__eq__, program.answers(self.bodies, self._ask_if_near), self.answers))
        return right

    def _programs(self, must_end: Callable[[], bool]) -> Iterator[_Kept]:
        """Programs by size, until `must_end`."""
        prompt = _Kept(Program(), tuple((body,) for body in self.bodies[:PROBES]))
        kept, known, probes = defaultdict(list, {0: [prompt]}), {prompt.values}, len(prompt.values)
        rules = _rules(self.domains)
        yield prompt
        for size in count(1):
            for rule in rules:
                choices = _arguments(kept, size - rule.size, rule.arity)
                while chunk := list(islice(choices, _CHUNK)):
                    rows = [row for own in chunk for row in zip(*(each.values for each in own), strict=True)]
                    results = rule.operator.apply(rows, self._ask_if_near)
                    self.evaluations += len(chunk)
                    self.texts += len(results) + sum(map(len, results))
                    for number, arguments in enumerate(chunk):
                        values = tuple(results[number * probes : (number + 1) * probes])
                        if 2 * values.count(()) > probes:
                            continue
                        found = _Kept(Program(rule.operator, tuple(a.program for a in arguments)), values)
                        # Programs that agree on the probes can differ on the other samples.
                        yield found
                        if values not in known:
                            known.add(values)
                            kept[size].append(found)
                    if must_end():
                        return

    def _ask_if_near(self, task: str, bodies: list[str]) -> list[str | None]:
        """Calls are the search's cost, and a network knows nothing of bodies far from its own."""
        near = list(filter(self.domains[task].is_near, bodies))
        return list(map(dict(zip(near, self.ask(task, near), strict=True)).get, bodies))


def _arguments(kept: Mapping[int, list[_Kept]], size: int, arity: int) -> Iterator[tuple[_Kept, ...]]:
    """Each choice of `arity` programs whose sizes add up to `size`."""
    for sizes in product(range(size + 1), repeat=arity):
        if sum(sizes) == size:
            yield from product(*(kept[own] for own in sizes))
