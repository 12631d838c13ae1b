"""Expressions of AND and XOR on strings of seven bits, from left to right. The prompt says which applies."""

import random
import re
from typing import ClassVar

import complab


class _Bits(complab.Task):
    signs: ClassVar[str]
    operations: ClassVar[int] = 1

    def generate(self, rng: random.Random) -> tuple[str, str]:
        signs = ["", *rng.choices(self.signs, k=self.operations)]
        body = "".join(f"{sign}{rng.getrandbits(7):07b}" for sign in signs)
        return body, self.solve(body)

    @classmethod
    def solve(cls, body: str) -> str:
        value = int(body[:7], 2)
        for sign, bits in re.findall(r"([&^])([01]+)", body):
            value = value & int(bits, 2) if sign == "&" else value ^ int(bits, 2)
        return f"{value:07b}"


class And(_Bits):
    name, signs = "and", "&"


class Xor(_Bits):
    name, signs = "xor", "^"


class Expression(_Bits):
    name, signs, operations = "bits", "&^", 3


family = complab.Family("bits", composed=Expression, subtasks=[And, Xor])
