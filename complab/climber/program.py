"""The climber's programs: tables from the last two outcomes to an action, and their interpreter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from complab.climber.machines import END, AnswerPrefix, Machine


class Interpreter:
    """Runs tables on one kind of machine. The entry for two outcomes is `older * len(outcomes) + newer`."""

    def __init__(self, kind: type[Machine]) -> None:
        self.outcomes = ["BOS"]
        self._steps: list[tuple[Callable[[Machine], Any], int]] = []
        for name in kind.actions:
            self._steps.append((getattr(kind, name.lower().replace("-", "_")), len(self.outcomes)))
            self.outcomes += [f"{name}:no", f"{name}:yes"] if name.startswith("IS-") else [name]
        self.entries = len(self.outcomes) ** 2

    def run(
        self, table: Sequence[int], machine: Machine, written: AnswerPrefix
    ) -> tuple[str | None, list[int]]:
        """One pass: its word, or None if it writes the error or runs out of actions, and the entries read."""
        steps, width = self._steps, len(self.outcomes)
        output = len(steps) - 1
        machine.begin(written)
        entry = newer = 0
        path = []
        for _ in range(machine.action_limit):
            path.append(entry)
            action = table[entry]
            if action == output:
                return machine.output(), path
            act, outcome = steps[action]
            if act(machine):
                outcome += 1
            entry, newer = newer * width + outcome, outcome
        return None, path

    def pair(self, entry: int) -> tuple[str, str]:
        older, newer = divmod(entry, len(self.outcomes))
        return self.outcomes[older], self.outcomes[newer]


@dataclass(frozen=True)
class Program:
    """A whole table, and the entries that it read on its training samples, in order of first use."""

    kind: type[Machine]
    table: tuple[int, ...]
    used: tuple[int, ...] = ()

    def answer(self, body: str) -> str:
        """The answer, each word from the program's own previous ones. It ends in `?` if a pass fails."""
        return self.trace(body)[0]

    def trace(self, body: str) -> tuple[str, list[int]]:
        """The answer, and every entry read on the way."""
        run, machine = Interpreter(self.kind).run, self.kind(body)
        written, words, entries = AnswerPrefix(), [], []
        for _ in range(machine.word_limit + 1):
            word, path = run(self.table, machine, written)
            entries += path
            if word == END:
                break
            # Without the mark, a program that fails where it should stop would pass for right.
            words.append("?" if word is None or written.words == machine.word_limit else word)
            if word is None or machine.one_word:
                break
            written = written.then(word)
        return machine.separator.join(words), entries

    def rules(self) -> list[tuple[str, str, str]]:
        """The used entries as (older outcome, newer outcome, action)."""
        pair = Interpreter(self.kind).pair
        return [(*pair(entry), self.kind.actions[self.table[entry]]) for entry in self.used]

    def describe(self) -> str:
        """The used entries, one a line."""
        rules = self.rules()
        width = max((len(outcome) for rule in rules for outcome in rule[:2]), default=0)
        return "\n".join(f"{older:<{width}}  {newer:<{width}}  -> {action}" for older, newer, action in rules)
