"""Solving Einstein's puzzle by narrowing each item's houses, and guessing when that stalls.

An item's candidates are one word: `@13` is house 1 or 3, and a bare `@` is a contradiction.
"""

from collections.abc import Iterable, Sequence
from functools import cache

from complab.tasks.clues import OFFSETS, Clue, Puzzle, all_items, categories
from complab.tasks.steps import Call, Restate, Step

Candidates = dict[str, int]
"""For each item, a bit for every house that it may be in."""
FAILED = "none"
_UNCHANGED, _NEXT_PASS = "same", "pass"
"""Without these two words, a reduction could leave a context that the trace has been in before."""
WORDS = ("try", "done", FAILED, _UNCHANGED, _NEXT_PASS)


@cache
def house_word(bits: int) -> str:
    return "@" + "".join(str(house + 1) for house in range(bits.bit_length()) if bits >> house & 1)


def deduce(puzzle: Puzzle) -> Call:
    """The whole working, as a call that returns the owner."""
    anywhere = dict.fromkeys(all_items(puzzle.houses), 2**puzzle.houses - 1)
    return _search(puzzle, anywhere, list(range(1, len(puzzle.clues) + 1)))


def _search(puzzle: Puzzle, state: Candidates, open_clues: list[int]) -> Call:
    groups = categories(puzzle.houses)
    steps: list[Step] = [_restated(state, open_clues)]
    while open_clues or not all(_is_settled(state, items) for items in groups.values()):
        before = dict(state)
        if not _narrow(puzzle, state, open_clues, steps):
            return Call(steps, FAILED)
        unsure = [item for item, bits in state.items() if bits.bit_count() > 1]
        if state == before and unsure:
            item = min(unsure, key=lambda item: state[item].bit_count())
            leftmost = state[item] & -state[item]
            guess = _search(puzzle, {**state, item: leftmost}, list(open_clues))
            steps += [f"try {item} {house_word(leftmost)}", guess]
            if guess.result != FAILED:
                return Call(steps, guess.result)
            state[item] -= leftmost
            steps.append(_written(state, [item]))
        steps.append(Restate(_restated(state, open_clues)))
    owner = next(item for item in groups["nation"] if state[item] == state[puzzle.asked])
    return Call([*steps, _written(state, [puzzle.asked])], owner)


def _narrow(puzzle: Puzzle, state: Candidates, open_clues: list[int], steps: list[Step]) -> bool:
    """One pass over the open clues and the open categories, a call each. False at a contradiction."""
    for number in list(open_clues):
        clue = puzzle.clues[number - 1]
        working = f"{_written(state, [clue.first])} {clue.relation} {_written(state, [clue.second])}"
        narrowed = _apply(clue, state)
        words = _update(state, narrowed)
        if state[clue.first].bit_count() == 1:
            open_clues.remove(number)
            words.append("done")
        steps += [f"#{number}", Call([working], " ".join(words) or _UNCHANGED)]
        if not all(narrowed.values()):
            return False
    for name, items in categories(puzzle.houses).items():
        if not _is_settled(state, items):
            working = _written(state, items)
            narrowed = _exclude(items, state)
            steps += [name, Call([working], " ".join(_update(state, narrowed)) or _UNCHANGED)]
            if not all(narrowed.values()):
                return False
    return True


def _apply(clue: Clue, state: Candidates) -> Candidates:
    # Doubling both sides first keeps every shift a left shift.
    shift = 1 + OFFSETS[clue.relation]
    both = (state[clue.first] << shift) & (state[clue.second] << 1)
    return {clue.first: both >> shift, clue.second: both >> 1}


def _exclude(items: Sequence[str], state: Candidates) -> Candidates:
    """No item is in a house that another of its category is sure of."""
    narrowed = {item: state[item] for item in items}
    for sure in items:
        if state[sure].bit_count() == 1:
            narrowed.update({item: narrowed[item] & ~state[sure] for item in items if item != sure})
    return narrowed


def _is_settled(state: Candidates, items: Sequence[str]) -> bool:
    return sorted(state[item] for item in items) == [1 << house for house in range(len(items))]


def _update(state: Candidates, narrowed: Candidates) -> list[str]:
    """Returns the words for what changed."""
    changed = [item for item in narrowed if narrowed[item] != state[item]]
    state.update(narrowed)
    return [_written(state, [item]) for item in changed]


def _written(state: Candidates, items: Iterable[str]) -> str:
    return " ".join([f"{item} {house_word(state[item])}" for item in items])


def _restated(state: Candidates, open_clues: list[int]) -> str:
    return " ".join([_written(state, state), *(f"#{number}" for number in open_clues), _NEXT_PASS])
