"""Einstein's puzzle: k houses in a row, and k categories of k items (Yang et al. 2025).

The steps are constraint propagation, with a guess and backtracking when that stalls. An item's candidate
houses are one word: `@13` is house 1 or 3, and a bare `@` is a contradiction.
"""

import random
import re
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import permutations
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import model_validator

from complab.inputs.fields import Span
from complab.tasks.base import Family, Task
from complab.tasks.steps import Call, Restate, Step

MIN_HOUSES, MAX_HOUSES = 3, 5
MAX_CLUES = 50
CATEGORIES = {
    "nation": ("Brit", "Swede", "Dane", "German", "Norwegian"),
    "pet": ("dog", "cat", "fish", "bird", "horse"),
    "colour": ("red", "green", "blue", "white", "yellow"),
    "drink": ("tea", "milk", "water", "coffee", "juice"),
    "sport": ("golf", "polo", "judo", "chess", "tennis"),
}
OFFSETS = {"with": 0, "left": 1, "right": -1}
"""How many houses further right a clue's second item is than its first."""
_RELATIONS = {offset: relation for relation, offset in OFFSETS.items()}

Candidates = dict[str, int]
"""For each item, a bit for every house that it may be in."""
FAILED = "none"
_UNCHANGED, _NEXT_PASS = "same", "pass"
"""Without these two words, a reduction could leave a context that the trace has been in before."""
_STEP_WORDS = ("try", "done", FAILED, _UNCHANGED, _NEXT_PASS)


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


class EinsteinPuzzle(Task):
    """Say who owns a pet, from clues about who and what is in which house."""

    name = "puzzle"
    version = 2
    laptop: ClassVar[dict[str, Any]] = {"houses": (3, 3)}
    piece_pattern = r"\S+"
    chunk = 64

    houses: Span = (5, 5)
    """Houses in the row, from 3 to 5. There are as many categories, each of as many items."""

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.houses[0] < MIN_HOUSES or self.houses[1] > MAX_HOUSES:
            raise ValueError(f"a puzzle has {MIN_HOUSES} to {MAX_HOUSES} houses. Change `houses`")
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
        return _deduce(read_puzzle(body)).result

    @classmethod
    def steps(cls, body: str) -> list[Step]:
        return [_deduce(read_puzzle(body))]

    @classmethod
    def problem(cls, body: str) -> str:
        # The steps give the whole solution, whatever the question and the clues' order and direction.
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
        sizes = [str(size) for size in range(MIN_HOUSES, houses + 1)]
        numbers = [f"#{number}" for number in range(1, houses**2)]
        return [*sizes, *numbers, *all_items(houses), *OFFSETS, "houses", "whose"]

    def step_pieces(self) -> list[str]:
        houses = self.houses[1]
        return [*categories(houses), *map(_house_word, range(2**houses)), *_STEP_WORDS]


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


def categories(houses: int) -> dict[str, tuple[str, ...]]:
    return {name: items[:houses] for name, items in list(CATEGORIES.items())[:houses]}


def all_items(houses: int) -> list[str]:
    return [item for items in categories(houses).values() for item in items]


def read_puzzle(body: str) -> Puzzle:
    """ValueError unless `body` is a puzzle with exactly one solution."""
    clue = rf" #[0-9]{{1,2}} \w+ (?:{'|'.join(OFFSETS)}) \w+"
    whole = rf"([{MIN_HOUSES}-{MAX_HOUSES}]) houses((?:{clue}){{1,{MAX_CLUES}}}) whose (\w+)"
    if not (match := re.fullmatch(whole, body)):
        raise ValueError(
            f"expected {MIN_HOUSES} to {MAX_HOUSES} houses, up to {MAX_CLUES} clues and a question, "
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
    """The number of solutions, capped at 2. Clues join items into rigid pieces that must tile the grid."""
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
    positions = []
    for piece in sorted((p for item, p in piece_of.items() if item == next(iter(p))), key=len, reverse=True):
        low, high = min(piece.values()), max(piece.values())
        cells = {row_start[item] + place - low for item, place in piece.items()}
        if len(cells) < len(piece):
            return 0
        shape = sum(1 << cell for cell in cells)
        positions.append([shape << shift for shift in range(houses - high + low)])
    return _tilings(positions, 0)


def _tilings(positions: list[list[int]], taken: int) -> int:
    if not positions:
        return 1
    count = 0
    for cells in positions[0]:
        if not cells & taken and (count := count + _tilings(positions[1:], taken | cells)) > 1:
            return 2
    return count


@cache
def _house_word(bits: int) -> str:
    return "@" + "".join(str(house + 1) for house in range(bits.bit_length()) if bits >> house & 1)


def _deduce(puzzle: Puzzle) -> Call:
    """The steps that solve the puzzle, as a call that returns the pet's owner."""
    anywhere = dict.fromkeys(all_items(puzzle.houses), 2**puzzle.houses - 1)
    return _search(puzzle, anywhere, list(range(1, len(puzzle.clues) + 1)))


def _search(puzzle: Puzzle, state: Candidates, open_clues: list[int]) -> Call:
    groups = categories(puzzle.houses)
    steps: list[Step] = [_write_state(state, open_clues)]
    while open_clues or not all(_is_settled(state, items) for items in groups.values()):
        before = dict(state)
        if not _propagate(puzzle, state, open_clues, steps):
            return Call(steps, FAILED)
        unsure = [item for item, bits in state.items() if bits.bit_count() > 1]
        if state == before and unsure:
            item = min(unsure, key=lambda item: state[item].bit_count())
            leftmost = state[item] & -state[item]
            guess = _search(puzzle, {**state, item: leftmost}, list(open_clues))
            steps += [f"try {item} {_house_word(leftmost)}", guess]
            if guess.result != FAILED:
                return Call(steps, guess.result)
            state[item] -= leftmost
            steps.append(_write_candidates(state, [item]))
        steps.append(Restate(_write_state(state, open_clues)))
    owner = next(item for item in groups["nation"] if state[item] == state[puzzle.asked])
    return Call([*steps, _write_candidates(state, [puzzle.asked])], owner)


def _propagate(puzzle: Puzzle, state: Candidates, open_clues: list[int], steps: list[Step]) -> bool:
    """One pass over the open clues and the open categories, a call each. False at a contradiction."""
    for number in list(open_clues):
        clue = puzzle.clues[number - 1]
        first, second = (_write_candidates(state, [item]) for item in (clue.first, clue.second))
        statement = f"{first} {clue.relation} {second}"
        narrowed = _apply(clue, state)
        words = _update(state, narrowed)
        if state[clue.first].bit_count() == 1:
            open_clues.remove(number)
            words.append("done")
        steps += [f"#{number}", Call([statement], " ".join(words) or _UNCHANGED)]
        if not all(narrowed.values()):
            return False
    for name, items in categories(puzzle.houses).items():
        if not _is_settled(state, items):
            statement = _write_candidates(state, items)
            narrowed = _exclude(items, state)
            steps += [name, Call([statement], " ".join(_update(state, narrowed)) or _UNCHANGED)]
            if not all(narrowed.values()):
                return False
    return True


def _apply(clue: Clue, state: Candidates) -> Candidates:
    # Doubling both sides first keeps every shift a left shift.
    shift = 1 + OFFSETS[clue.relation]
    both = (state[clue.first] << shift) & (state[clue.second] << 1)
    return {clue.first: both >> shift, clue.second: both >> 1}


def _exclude(items: Sequence[str], state: Candidates) -> Candidates:
    """The candidates of one category's items, without the houses that another of them is sure of."""
    narrowed = {item: state[item] for item in items}
    for sure in items:
        if state[sure].bit_count() == 1:
            narrowed.update({item: narrowed[item] & ~state[sure] for item in items if item != sure})
    return narrowed


def _is_settled(state: Candidates, items: Sequence[str]) -> bool:
    return sorted(state[item] for item in items) == [1 << house for house in range(len(items))]


def _update(state: Candidates, narrowed: Candidates) -> list[str]:
    """Apply `narrowed` to `state`, and return the words for what changed."""
    changed = [item for item in narrowed if narrowed[item] != state[item]]
    state.update(narrowed)
    return [_write_candidates(state, [item]) for item in changed]


def _write_candidates(state: Candidates, items: Iterable[str]) -> str:
    return " ".join([f"{item} {_house_word(state[item])}" for item in items])


def _write_state(state: Candidates, open_clues: list[int]) -> str:
    return " ".join([_write_candidates(state, state), *(f"#{number}" for number in open_clues), _NEXT_PASS])


FAMILY = Family("puzzle", EinsteinPuzzle, ())
