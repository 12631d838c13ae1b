"""A machine for MUL: the three steps of long multiplication, on a term and a running total."""

import re

from complab.climber.machines.base import ACTIONS_PER_WORD, Machine, Written

ACTIONS_PER_DIGIT = 6
# Python refuses to print integers of more than 4,300 digits. Only runaway shifts get this far.
OVERFLOW = 10**4200


class MulMachine(Machine):
    actions = ("FIRST", "SECOND", "MULTIPLY", "ADD", "SHIFT", "IS-ERROR", "OUTPUT")
    one_word = True

    def __init__(self, body: str) -> None:
        first, second = re.split("[*+]", body)
        self.operands = int(first), int(second)
        self.digits = [int(digit) for digit in reversed(first)]
        self.action_limit = ACTIONS_PER_WORD + ACTIONS_PER_DIGIT * len(first)

    def begin(self, written: Written) -> None:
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
