"""The climber's machines: for each family, registers for one problem and primitives that change them."""

import re
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from complab.errors import InputError, excerpt

END = "\n"
"""The end-of-answer mark. Answers are split at white space, so it is never one of their words."""
ERROR, MARK = -1, -2
"""Where a pointer is while the error value or the end mark is loaded."""
ACTIONS_PER_WORD = 12
"""The limit on actions in one pass. Machines that walk over digits get more for each digit."""
HSS_ACTIONS_PER_DIGIT = 4
MUL_ACTIONS_PER_DIGIT = 6
# Python refuses to print integers of more than 4,300 digits. Only runaway shifts get this far.
OVERFLOW = 10**4200


class AnswerPrefix(NamedTuple):
    """What a pass can see of the answer so far: its length in words, and its last two words."""

    words: int = 0
    last: str = ""
    before_last: str = ""

    def then(self, word: str) -> "AnswerPrefix":
        return AnswerPrefix(self.words + 1, word, self.last)


class Machine:
    """The registers for one problem. A pass writes one word, from the body and the `AnswerPrefix` alone.

    The action `IS-ERROR` is the method `is_error`, and so on. Those named `IS-` are tests and return a bool.
    """

    actions: ClassVar[tuple[str, ...]]
    """The names of the primitives. The last is OUTPUT, which ends the pass."""
    separator: ClassVar[str] = " "
    one_word: ClassVar[bool] = False
    """Whether the answer is a single number, which ends after one pass and needs no end mark."""

    action_limit: int = ACTIONS_PER_WORD
    word_limit: int = 1
    written: AnswerPrefix

    def __init__(self, body: str) -> None:
        raise NotImplementedError

    def begin(self, written: AnswerPrefix) -> None:
        """Reset the registers for a pass."""
        raise NotImplementedError

    def output(self) -> str | None:
        """The current word, or None if it is the error value."""
        raise NotImplementedError

    def is_start(self) -> bool:
        return not self.written.words

    @classmethod
    def split(cls, answer: str) -> Sequence[str]:
        """An answer's words."""
        return [answer] if cls.one_word else answer.split()


class PenMachine(Machine):
    """The machine of Thomm et al. 2024: a pointer that moves over the words of a PEN problem."""

    actions = ("LAST-OUTPUT", "MATCH", "LEFT", "RIGHT", "IS-START", "IS-ERROR", "EOS", "OUTPUT")

    def __init__(self, body: str) -> None:
        self.words = body.split(" ")
        self.word_limit = len(self.words)
        self.place_of: dict[str, int] = {}
        self.starting_with: dict[str, list[int]] = {}
        for place, word in enumerate(self.words):
            self.place_of.setdefault(word, place)
            self.starting_with.setdefault(word[:2], []).append(place)

    def begin(self, written: AnswerPrefix) -> None:
        self.written = written
        self.place = ERROR

    def last_output(self) -> None:
        self.place = self.place_of.get(self.written.last, ERROR) if self.written.words else 0

    def match(self) -> None:
        here, self.place = self.place, ERROR
        if here >= 0:
            # Twins give a neighbour two matches. The leftmost wins.
            for place in self.starting_with.get(self.words[here][-2:], ()):
                if place != here:
                    self.place = place
                    break

    def left(self) -> None:
        self.place = self.place - 1 if self.place > 0 else ERROR

    def right(self) -> None:
        self.place = self.place + 1 if 0 <= self.place < len(self.words) - 1 else ERROR

    def is_error(self) -> bool:
        return self.place == ERROR

    def eos(self) -> None:
        self.place = MARK

    def output(self) -> str | None:
        if self.place < 0:
            return END if self.place == MARK else None
        return self.words[self.place]


class PermMachine(Machine):
    """A pointer on the trail of a PERM problem's matches, which can count and turn round."""

    actions = ("LAST-OUTPUT", "MATCH", "MULTICOUNT", "REVERSE", "IS-START", "IS-ERROR", "EOS", "OUTPUT")

    def __init__(self, body: str) -> None:
        *words, _, start = body.split(" ")
        self.word_limit = len(words)
        starting_with = {word[:2]: place for place, word in enumerate(words)}
        # Every action stays on the trail from the start word, so the pointer is a number of hops along it.
        self.hop_of: dict[str, int] = {}
        self.multicounts: list[int] = []
        place, backward = words.index(start), 0
        while words[place] not in self.hop_of:
            hop = self.hop_of[words[place]] = len(self.hop_of)
            self.multicounts.append(hop * backward)
            following = starting_with.get(words[place][2:], place)
            backward += following < place
            place = following
        self.trail = list(self.hop_of)

    def begin(self, written: AnswerPrefix) -> None:
        self.written = written
        self.hop = ERROR
        self.reversed = self.counted = False

    def last_output(self) -> None:
        self.counted = False
        if self.written.words:
            self.hop = self.hop_of.get(self.written.last.partition(".")[0], ERROR)
        else:
            self.hop = len(self.trail) - 1 if self.reversed else 0

    def match(self) -> None:
        self.counted = False
        hop = self.hop - 1 if self.reversed else self.hop + 1
        self.hop = hop if self.hop >= 0 and 0 <= hop < len(self.trail) else ERROR

    def multicount(self) -> None:
        self.counted = True

    def reverse(self) -> None:
        self.reversed = not self.reversed

    def is_error(self) -> bool:
        return self.hop == ERROR

    def eos(self) -> None:
        self.hop = MARK

    def output(self) -> str | None:
        if self.hop < 0:
            return END if self.hop == MARK else None
        word = self.trail[self.hop]
        return f"{word}.{self.multicounts[self.hop]}" if self.counted else word


class SseMachine(Machine):
    """One step of the subsequence-sum recurrence at a time, and a read-out of the best sum."""

    actions = ("LAST-OUTPUT", "STEP", "BEST", "IS-START", "IS-ERROR", "EOS", "OUTPUT")
    separator = ""

    def __init__(self, body: str) -> None:
        self.digits = [int(digit) for digit in body.split(" ")]
        self.word_limit = len(self.digits)

    def begin(self, written: AnswerPrefix) -> None:
        self.written = written
        self.place = self.highest = self.highest_before = 0
        self.word: str | None = None

    def last_output(self) -> None:
        self.place, last, before_last = self.written
        self.highest, self.highest_before = _number_in(last), _number_in(before_last)
        self.word = last or None

    def step(self) -> None:
        if self.place >= len(self.digits):
            self.word = None
            return
        digit = self.digits[self.place]
        gain = self.highest_before + digit - self.highest
        self.highest_before = self.highest
        self.highest += max(gain, 0)
        # The task breaks a tie the other way at the second digit.
        self.word = f"{'y' if digit and gain >= (self.place == 1) else 'n'}{self.highest}"
        self.place += 1

    def best(self) -> None:
        self.word = str(self.highest)

    def is_error(self) -> bool:
        return self.word is None

    def eos(self) -> None:
        self.word = END

    def output(self) -> str | None:
        return self.word

    @classmethod
    def split(cls, answer: str) -> Sequence[str]:
        return [answer] if cls.one_word else re.findall(r"[yn][^yn\s]*|[^yn\s]+", answer)


class HssMachine(SseMachine):
    """SSE's machine, which must run the whole recurrence in one pass."""

    one_word = True

    def __init__(self, body: str) -> None:
        super().__init__(body)
        self.word_limit = 1
        self.action_limit = ACTIONS_PER_WORD + HSS_ACTIONS_PER_DIGIT * len(self.digits)


def _number_in(word: str) -> int:
    # A label from a file can hold anything.
    digits = word.lstrip("yn")
    return int(digits) if digits.isdecimal() and len(digits) < 20 else 0


class MulMachine(Machine):
    """The three steps of long multiplication, on a term and a running total."""

    actions = ("FIRST", "SECOND", "MULTIPLY", "ADD", "SHIFT", "IS-ERROR", "OUTPUT")
    one_word = True

    def __init__(self, body: str) -> None:
        first, second = re.split("[*+]", body)
        self.operands = int(first), int(second)
        self.digits = [int(digit) for digit in reversed(first)]
        self.action_limit = ACTIONS_PER_WORD + MUL_ACTIONS_PER_DIGIT * len(first)

    def begin(self, written: AnswerPrefix) -> None:
        self.place = self.total = 0
        self.shifted = self.operands[1]
        self.term: int | None = None

    def first(self) -> None:
        self.term = self.operands[0]

    def second(self) -> None:
        self.term = self.shifted

    def multiply(self) -> None:
        if self.place < len(self.digits):
            self.term = self.digits[self.place] * self.shifted
            self.place += 1
        else:
            self.term = None

    def add(self) -> None:
        self.total += self.term or 0

    def shift(self) -> None:
        self.shifted *= 10

    def is_error(self) -> bool:
        return self.term is None

    def output(self) -> str | None:
        return str(self.total) if self.total < OVERFLOW else None


MACHINES: dict[str, type[Machine]] = {
    **dict.fromkeys(("pe", "pen"), PenMachine),
    **dict.fromkeys(("perm-pe", "pem", "per", "perm"), PermMachine),
    "sse": SseMachine,
    "hss": HssMachine,
    **dict.fromkeys(("dmul", "add", "mul"), MulMachine),
}
CLIMBABLE = tuple(MACHINES)


def machine_for(task_name: str) -> type[Machine]:
    if task_name not in MACHINES:
        raise InputError(
            f"the climber has no primitives for task {excerpt(task_name)}. "
            f"Choose from: {', '.join(CLIMBABLE)}."
        )
    return MACHINES[task_name]
