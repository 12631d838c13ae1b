"""A cipher: each word's letters are shifted by the key, and the word is written backwards."""

import random

import complab

LETTERS = "abcdefghij"


def _word(rng: random.Random) -> str:
    return "".join(rng.choices(LETTERS, k=rng.randint(3, 5)))


class Shift(complab.Task):
    name = "shift"

    def generate(self, rng: random.Random) -> tuple[str, str]:
        body = f"{rng.randint(1, 9)} | {_word(rng)}"
        return body, self.solve(body)

    @classmethod
    def solve(cls, body: str) -> str:
        key, word = body.split(" | ")
        return "".join(LETTERS[(LETTERS.index(letter) + int(key)) % len(LETTERS)] for letter in word)


class Mirror(complab.Task):
    name = "mirror"

    def generate(self, rng: random.Random) -> tuple[str, str]:
        body = _word(rng)
        return body, self.solve(body)

    @classmethod
    def solve(cls, body: str) -> str:
        return body[::-1]


class Cipher(complab.Task):
    name = "cipher"
    words: complab.Span = (2, 3)

    def generate(self, rng: random.Random) -> tuple[str, str]:
        body = f"{rng.randint(1, 9)} | " + " ".join(_word(rng) for _ in range(rng.randint(*self.words)))
        return body, self.solve(body)

    @classmethod
    def solve(cls, body: str) -> str:
        key, words = body.split(" | ")
        return " ".join(Mirror.solve(Shift.solve(f"{key} | {word}")) for word in words.split())


family = complab.Family("cipher", composed=Cipher, subtasks=[Shift, Mirror])
