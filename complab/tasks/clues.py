"""The items and clues of Einstein's puzzle, and how many solutions a list of clues has."""

import re
from collections.abc import Sequence
from typing import NamedTuple

FEWEST_HOUSES, MOST_HOUSES = 3, 5
MOST_CLUES = 50
CATEGORIES = {
    "nation": ("Brit", "Swede", "Dane", "German", "Norwegian"),
    "pet": ("dog", "cat", "fish", "bird", "horse"),
    "colour": ("red", "green", "blue", "white", "yellow"),
    "drink": ("tea", "milk", "water", "coffee", "juice"),
    "sport": ("golf", "polo", "judo", "chess", "tennis"),
}
OFFSETS = {"with": 0, "left": 1, "right": -1}
"""How many houses further right a clue's second item is than its first."""


class Clue(NamedTuple):
    first: str
    relation: str
    second: str


class Puzzle(NamedTuple):
    houses: int
    clues: Sequence[Clue]
    asked: str
    """The pet whose owner is wanted."""

    def __str__(self) -> str:
        clues = " ".join(f"#{number} {' '.join(clue)}" for number, clue in enumerate(self.clues, 1))
        return f"{self.houses} houses {clues} whose {self.asked}"


def categories(houses: int) -> dict[str, tuple[str, ...]]:
    return {name: items[:houses] for name, items in list(CATEGORIES.items())[:houses]}


def all_items(houses: int) -> list[str]:
    return [item for items in categories(houses).values() for item in items]


def read_puzzle(body: str) -> Puzzle:
    """ValueError unless `body` is a puzzle with exactly one solution."""
    clue = rf" #[0-9]{{1,2}} \w+ (?:{'|'.join(OFFSETS)}) \w+"
    whole = rf"([{FEWEST_HOUSES}-{MOST_HOUSES}]) houses((?:{clue}){{1,{MOST_CLUES}}}) whose (\w+)"
    if not (match := re.fullmatch(whole, body)):
        raise ValueError(
            f"expected {FEWEST_HOUSES} to {MOST_HOUSES} houses, up to {MOST_CLUES} clues and a question, "
            "like `3 houses #1 red left dog #2 Brit with cat whose fish`"
        )
    houses, rows = int(match[1]), [written.split() for written in match[2].split("#")[1:]]
    if [int(row[0]) for row in rows] != list(range(1, len(rows) + 1)):
        raise ValueError("the clues must be numbered #1, #2 and so on")
    clues, items = [Clue(*row[1:]) for row in rows], all_items(houses)
    if any(first not in items or second not in items or first == second for first, _, second in clues):
        raise ValueError(f"a clue relates two different items out of {', '.join(items)}")
    if match[3] not in (pets := categories(houses)["pet"]):
        raise ValueError(f"the question must be about one of {', '.join(pets)}")
    if (count := count_solutions(houses, clues)) != 1:
        raise ValueError(f"the puzzle has {'more than one solution' if count else 'no solution'}")
    return Puzzle(houses, clues, match[3])


def count_solutions(houses: int, clues: Sequence[Clue]) -> int:
    """0, 1, or 2 for more. Clues join items into rigid pieces, which must tile the grid of categories."""
    items = all_items(houses)
    piece_of = {item: {item: 0} for item in items}
    for first, relation, second in clues:
        piece, other = piece_of[first], piece_of[second]
        shift = piece[first] + OFFSETS[relation] - other[second]
        if piece is not other:
            for item, place in other.items():
                piece[item], piece_of[item] = place + shift, piece
        elif shift:
            return 0
    row_start = {item: number - number % houses for number, item in enumerate(items)}
    placings = []
    for piece in sorted((p for item, p in piece_of.items() if item == next(iter(p))), key=len, reverse=True):
        low, high = min(piece.values()), max(piece.values())
        cells = {row_start[item] + place - low for item, place in piece.items()}
        if len(cells) < len(piece):
            return 0
        shape = sum(1 << cell for cell in cells)
        placings.append([shape << shift for shift in range(houses - high + low)])
    return _tilings(placings, 0)


def _tilings(placings: list[list[int]], taken: int) -> int:
    if not placings:
        return 1
    count = 0
    for cells in placings[0]:
        if not cells & taken and (count := count + _tilings(placings[1:], taken | cells)) > 1:
            return 2
    return count
