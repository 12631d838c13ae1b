"""The paper's machine: a pointer that moves over the words of a PEN problem."""

from complab.climber.machines.base import END, ERROR, MARK, Machine, Written


class PenMachine(Machine):
    actions = ("LAST-OUTPUT", "MATCH", "LEFT", "RIGHT", "IS-START", "IS-ERROR", "EOS", "OUTPUT")

    def __init__(self, body: str) -> None:
        self.words = body.split(" ")
        self.word_limit = len(self.words)
        self.place_of: dict[str, int] = {}
        self.starting_with: dict[str, list[int]] = {}
        for place, word in enumerate(self.words):
            self.place_of.setdefault(word, place)
            self.starting_with.setdefault(word[:2], []).append(place)

    def begin(self, written: Written) -> None:
        self.written = written
        self.place = ERROR

    def last_output(self) -> None:
        self.place = self.place_of.get(self.written.last, ERROR) if self.written.words else 0

    def match(self) -> None:
        here, self.place = self.place, ERROR
        if here >= 0:
            # Twins give a neighbour two matches. The leftmost wins.
            for place in self.starting_with.get(self.words[here][-2:], ()):
                if place != here:
                    self.place = place
                    break

    def left(self) -> None:
        self.place = self.place - 1 if self.place > 0 else ERROR

    def right(self) -> None:
        self.place = self.place + 1 if 0 <= self.place < len(self.words) - 1 else ERROR

    def is_error(self) -> bool:
        return self.place == ERROR

    def eos(self) -> None:
        self.place = MARK

    def output(self) -> str | None:
        if self.place < 0:
            return END if self.place == MARK else None
        return self.words[self.place]
