"""Random tables, and random neighbours of a table."""

import random
from collections.abc import Sequence

from complab.climber.machines.base import Machine
from complab.climber.program import Interpreter


class Moves:
    def __init__(self, kind: type[Machine], rng: random.Random) -> None:
        self._rng = rng
        self._actions = len(kind.actions)
        self._entries = Interpreter(kind).entries
        # Drawing an action per entry would cost more than scoring the table, so tables come from raw bytes.
        self._action_of = bytes(byte % self._actions for byte in range(256))
        self._surplus = bytes(range(256 - 256 % self._actions, 256))

    def table(self) -> bytearray:
        """Every entry drawn uniformly."""
        table = bytearray()
        while len(table) < self._entries:
            table += self._rng.randbytes(self._entries + 16).translate(self._action_of, self._surplus)
        return table[: self._entries]

    def neighbour(self, table: Sequence[int], read: Sequence[int]) -> tuple[bytearray, set[int]]:
        """`table` with one or two of the entries in `read` changed, and all outside `read` drawn afresh."""
        draw, moved = self._rng.random, self.table()
        for entry in read:
            moved[entry] = table[entry]
        changed = {read[int(draw() * len(read))]}
        if draw() < 0.5:
            changed.add(read[int(draw() * len(read))])
        for entry in changed:
            moved[entry] = (table[entry] + 1 + int(draw() * (self._actions - 1))) % self._actions
        return moved, changed
