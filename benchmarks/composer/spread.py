"""The spread of some two-digit numbers: the largest minus the smallest."""

import random

import complab


class _Numbers(complab.Task):
    numbers: complab.Span = (4, 5)

    def generate(self, rng: random.Random) -> tuple[str, str]:
        body = " ".join(map(str, rng.sample(range(10, 100), rng.randint(*self.numbers))))
        return body, self.solve(body)


class Order(_Numbers):
    name = "order"

    @classmethod
    def solve(cls, body: str) -> str:
        return " ".join(sorted(body.split(), key=int))


class Subtract(complab.Task):
    name = "subtract"

    def generate(self, rng: random.Random) -> tuple[str, str]:
        low, high = sorted(rng.sample(range(10, 100), 2))
        return f"{high}-{low}", str(high - low)

    @classmethod
    def solve(cls, body: str) -> str:
        high, low = map(int, body.split("-"))
        return str(high - low)


class Spread(_Numbers):
    name = "spread"

    @classmethod
    def solve(cls, body: str) -> str:
        numbers = list(map(int, body.split()))
        return str(max(numbers) - min(numbers))


family = complab.Family("spread", composed=Spread, subtasks=[Order, Subtract])
