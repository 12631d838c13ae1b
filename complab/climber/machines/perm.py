"""A machine for PERM: a pointer on the trail of matches, which can count and turn round."""

from complab.climber.machines.base import END, ERROR, MARK, Machine, Written


class PermMachine(Machine):
    actions = ("LAST-OUTPUT", "MATCH", "MULTICOUNT", "REVERSE", "IS-START", "IS-ERROR", "EOS", "OUTPUT")

    def __init__(self, body: str) -> None:
        *words, _, start = body.split(" ")
        self.word_limit = len(words)
        starting_with = {word[:2]: place for place, word in enumerate(words)}
        # Every action stays on the trail from the start word, so the pointer is a number of hops along it.
        self.hop_of: dict[str, int] = {}
        self.multicounts: list[int] = []
        place, backward = words.index(start), 0
        while words[place] not in self.hop_of:
            hop = self.hop_of[words[place]] = len(self.hop_of)
            self.multicounts.append(hop * backward)
            following = starting_with.get(words[place][2:], place)
            backward += following < place
            place = following
        self.trail = list(self.hop_of)

    def begin(self, written: Written) -> None:
        self.written = written
        self.hop = ERROR
        self.reversed = self.counted = False

    def last_output(self) -> None:
        self.counted = False
        if self.written.words:
            self.hop = self.hop_of.get(self.written.last.partition(".")[0], ERROR)
        else:
            self.hop = len(self.trail) - 1 if self.reversed else 0

    def match(self) -> None:
        self.counted = False
        hop = self.hop - 1 if self.reversed else self.hop + 1
        self.hop = hop if self.hop >= 0 and 0 <= hop < len(self.trail) else ERROR

    def multicount(self) -> None:
        self.counted = True

    def reverse(self) -> None:
        self.reversed = not self.reversed

    def is_error(self) -> bool:
        return self.hop == ERROR

    def eos(self) -> None:
        self.hop = MARK

    def output(self) -> str | None:
        if self.hop < 0:
            return END if self.hop == MARK else None
        word = self.trail[self.hop]
        return f"{word}.{self.multicounts[self.hop]}" if self.counted else word
