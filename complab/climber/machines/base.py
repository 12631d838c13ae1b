"""What every machine provides: registers for one problem, and the actions that change them."""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

END = "\n"
"""The end-of-answer mark. Answers are split at white space, so it is never one of their words."""
ERROR, MARK = -1, -2
"""Where a pointer is while the error value or the end mark is loaded."""
ACTIONS_PER_WORD = 12


class Written(NamedTuple):
    """All that a pass can see of the answer so far."""

    words: int = 0
    last: str = ""
    before_last: str = ""

    def then(self, word: str) -> "Written":
        return Written(self.words + 1, word, self.last)


class Machine:
    """One problem, loaded. A pass depends only on the body and on what is `Written`.

    The action `IS-ERROR` is the method `is_error`, and so on. Those named `IS-` are tests and return a bool.
    """

    actions: ClassVar[tuple[str, ...]]
    """The last is OUTPUT, which ends the pass."""
    separator: ClassVar[str] = " "
    one_word: ClassVar[bool] = False
    """The answer is a single number, so it ends after one pass and needs no end mark."""

    action_limit: int = ACTIONS_PER_WORD
    word_limit: int = 1
    written: Written

    def __init__(self, body: str) -> None:
        raise NotImplementedError

    def begin(self, written: Written) -> None:
        """Reset the registers for a pass."""
        raise NotImplementedError

    def output(self) -> str | None:
        """The current word, or None if it is the error value."""
        raise NotImplementedError

    def is_start(self) -> bool:
        return not self.written.words

    @classmethod
    def split(cls, answer: str) -> Sequence[str]:
        """An answer's words."""
        return [answer] if cls.one_word else answer.split()
