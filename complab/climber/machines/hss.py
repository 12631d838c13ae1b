"""Machines for HSS and SSE: one step of the recurrence at a time, and a read-out of the best sum."""

import re
from collections.abc import Sequence

from complab.climber.machines.base import ACTIONS_PER_WORD, END, Machine, Written

ACTIONS_PER_DIGIT = 4


class SseMachine(Machine):
    actions = ("LAST-OUTPUT", "STEP", "BEST", "IS-START", "IS-ERROR", "EOS", "OUTPUT")
    separator = ""

    def __init__(self, body: str) -> None:
        self.digits = [int(digit) for digit in body.split(" ")]
        self.word_limit = len(self.digits)

    def begin(self, written: Written) -> None:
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
    one_word = True

    def __init__(self, body: str) -> None:
        super().__init__(body)
        self.word_limit = 1
        self.action_limit = ACTIONS_PER_WORD + ACTIONS_PER_DIGIT * len(self.digits)


def _number_in(word: str) -> int:
    # A label from a file can hold anything.
    digits = word.lstrip("yn")
    return int(digits) if digits.isdecimal() and len(digits) < 20 else 0
