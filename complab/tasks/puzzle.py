"""Einstein's puzzle: k houses in a row, and k categories of k items (Yang et al. 2025)."""

import random
from functools import cache
from itertools import permutations
from typing import Any, ClassVar, Self

from pydantic import model_validator

from complab.inputs.fields import Span
from complab.tasks import deduction
from complab.tasks.base import Family, Task
from complab.tasks.clues import (
    FEWEST_HOUSES,
    MOST_HOUSES,
    OFFSETS,
    Clue,
    Puzzle,
    all_items,
    categories,
    count_solutions,
    read_puzzle,
)
from complab.tasks.steps import Step

_RELATIONS = {offset: relation for relation, offset in OFFSETS.items()}


class EinsteinPuzzle(Task):
    """Say who owns a pet, from clues about who and what is in which house."""

    name = "puzzle"
    version = 2
    laptop: ClassVar[dict[str, Any]] = {"houses": (3, 3)}
    piece_pattern = r"\S+"
    chunk = 64

    houses: Span = (5, 5)
    """Houses, categories, and items in a category."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.houses[0] < FEWEST_HOUSES or self.houses[1] > MOST_HOUSES:
            raise ValueError(f"a puzzle has {FEWEST_HOUSES} to {MOST_HOUSES} houses. Change `houses`")
        return self

    def generate(self, rng: random.Random) -> tuple[str, str]:
        houses = rng.randint(*self.houses)
        groups = categories(houses)
        while True:
            house = {
                item: place
                for items in groups.values()
                for place, item in enumerate(rng.sample(items, houses))
            }
            clues = _enough_clues(rng, houses, house)
            pet = rng.choice(groups["pet"])
            owner = next(item for item in groups["nation"] if house[item] == house[pet])
            # The answer must not be there to copy.
            if Clue(pet, "with", owner) not in clues and Clue(owner, "with", pet) not in clues:
                return str(Puzzle(houses, clues, pet)), owner

    @classmethod
    def solve(cls, body: str) -> str:
        return deduction.deduce(read_puzzle(body)).result

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        return [deduction.deduce(read_puzzle(body))]

    @classmethod
    def problem(cls, body: str) -> str:
        # The working gives the whole solution, whatever the question and the clues' order and direction.
        words = body.split(" ")
        clues = zip(words[3:-2:4], words[4:-2:4], words[5:-2:4], strict=True)
        facts = (min((a, b, OFFSETS[relation]), (b, a, -OFFSETS[relation])) for a, relation, b in clues)
        return repr((words[0], sorted(facts)))

    @classmethod
    def features(cls, body: str) -> dict[str, int | str]:
        return {"houses": int(body.split(" ")[0]), "clues": body.count("#")}

    def space(self) -> int:
        # A lower bound. Each solution of three houses has 1,812 sets of four clues, in any order and
        # direction, which makes over ten million. Each further house adds four clues or more.
        return 10 ** (4 * self.houses[1] - 5)

    def longest(self) -> tuple[str, str]:
        # No clue is redundant, so each joins two groups of items that were apart.
        houses = self.houses[1]
        item = max(all_items(houses), key=len)
        return str(Puzzle(houses, [Clue(item, "right", item)] * (houses**2 - 1), item)), item

    def pieces(self) -> list[str]:
        houses = self.houses[1]
        sizes = [str(size) for size in range(FEWEST_HOUSES, houses + 1)]
        numbers = [f"#{number}" for number in range(1, houses**2)]
        return [*sizes, *numbers, *all_items(houses), *OFFSETS, "houses", "whose"]

    def step_pieces(self) -> list[str]:
        houses = self.houses[1]
        return [*categories(houses), *map(deduction.house_word, range(2**houses)), *deduction.WORDS]


@cache
def _pairs(houses: int) -> list[tuple[str, str]]:
    return list(permutations(all_items(houses), 2))


def _enough_clues(rng: random.Random, houses: int, house: dict[str, int]) -> list[Clue]:
    """True clues that allow only the solution `house`, and of which none can be left out."""
    group = {item: item for item in house}
    clues: list[Clue] = []
    # Once clues link all the items, these span the row and so have only one place.
    while len(clues) < len(house) - 1:
        first, second = rng.choice(_pairs(houses))
        if group[first] != group[second] and (relation := _RELATIONS.get(house[second] - house[first])):
            group = {item: group[first] if root == group[second] else root for item, root in group.items()}
            clues.append(Clue(first, relation, second))
    for clue in reversed(list(clues)):
        if count_solutions(houses, others := [other for other in clues if other != clue]) == 1:
            clues = others
    rng.shuffle(clues)
    return clues


FAMILY = Family("puzzle", EinsteinPuzzle, ())
