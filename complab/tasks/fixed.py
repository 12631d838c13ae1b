"""Tasks whose problems are the rows of files, and files of test problems for any task."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import cache
from pathlib import Path
from typing import ClassVar, NamedTuple, TypeVar

import numpy as np

from complab.errors import InputError, excerpt
from complab.tasks.base import ANSWER_CUE, Task
from complab.tasks.family_files import SampleFile
from complab.tasks.hashing import SPLITS, Split, split_numbers

AnyTask = TypeVar("AnyTask", bound=Task)

UNUSED = "unused"
"""In place of a split: for a training row that another file holds out, or one of a named test set alone."""


class Row(NamedTuple):
    """What a task's files say about one body. All but the answer may be empty."""

    answer: str
    """The label that is trained on."""
    steps: tuple[str, ...]
    split: str
    group: str
    repeats: int = 0
    """How often a benchmark's file repeats the row, which raises its sampling weight."""
    others: tuple[str, ...] = ()
    """Further right answers."""

    @property
    def answers(self) -> set[str]:
        return {self.answer, *self.others}


class Fixed(Task):
    """A task whose problems are the rows of data files."""

    rows: ClassVar[dict[str, Row]]
    """The rows by body, in sorted order."""
    bodies: ClassVar[list[str]]
    characters: ClassVar[list[str]]
    step_characters: ClassVar[list[str]]
    supply: ClassVar[Counter[str]]
    """The problems in each split. A repeated row counts once in training, and each time in the others."""
    shortfall: ClassVar[list[str]]
    """The reasons why the train split has fewer problems than the files have rows."""
    account: ClassVar[str]
    """The number of rows in each split, and of those dropped, for the terminal and the report."""
    has_odd_spacing: ClassVar[bool]
    """Whether any text has white space other than single spaces, which the `word` tokenizer drops."""
    named_tests: ClassVar[dict[str, list[str]]]
    """The bodies of each named test set."""
    named_words: ClassVar[list[str]]
    """The words that only the named test sets have."""
    is_benchmark: ClassVar[bool]
    """Whether the task has a file for each split, or one without a header. Repeated rows then count."""
    only_trains: ClassVar[bool]
    """Whether this is a sub-task whose rows are all training data."""
    is_capped: ClassVar[bool]
    """Whether `validation_size` and `test_size` are only upper limits, as they are beside a benchmark."""

    def draw(self, rng: np.random.Generator, count: int) -> tuple[list[str], list[str]]:
        drawn = [self.bodies[row] for row in rng.integers(len(self.bodies), size=count)]
        return drawn, [self.rows[body].answer for body in drawn]

    def test_sets(self) -> dict[str, list[tuple[str, str]]]:
        # Validation chooses the checkpoint, so its rows cannot also test it.
        return {
            name: [(body, row.answer) for body in bodies if (row := self.rows[body]).split != "validation"]
            for name, bodies in self.named_tests.items()
        }

    def capped(self, split: Split, count: int) -> int:
        """How many problems `split` gives when it is asked for `count`."""
        return min(count, self.supply[split] or count) if self.is_capped and split != "train" else count

    def space(self) -> int:
        return len(self.rows)

    def longest(self) -> tuple[str, str]:
        return self.longest_by(len)

    def longest_by(self, length: Callable[[str], int]) -> tuple[str, str]:
        body = max(self.rows, key=lambda body: length(body) + length(self.rows[body].answer))
        return body, self.rows[body].answer

    def pieces(self) -> list[str]:
        return self.characters

    @classmethod
    @cache
    def word_list(cls) -> list[str]:
        return sorted({word for text in texts_of(cls.rows) for word in text.split()})

    @classmethod
    def has_steps(cls) -> bool:
        return bool(cls.rows[cls.bodies[0]].steps)

    @classmethod
    def steps(cls, body: str) -> tuple[str, ...]:
        if body not in cls.rows:
            raise InputError(
                f"task {cls.name}: its file has no steps for {excerpt(body)}. Keep to the file's prompts."
            )
        return cls.rows[body].steps

    def step_pieces(self) -> list[str]:
        return self.step_characters


class Arranged(Fixed):
    """A task from files with splits or groups. Its rows are sampled by group, not one by one."""

    @classmethod
    def problem(cls, body: str) -> str:
        return cls.rows[body].group or body

    @classmethod
    def group_columns(cls, bodies: Sequence[str], right: Sequence[bool]) -> dict[str, float]:
        """The number of groups that `bodies` hold whole, and the share with no mistake."""
        sizes = Counter(row.group for row in cls.rows.values() if row.split != UNUSED)
        tested = Counter(cls.rows[body].group for body in set(bodies))
        whole = {group for group, count in tested.items() if group and count == sizes[group]}
        failed = {cls.rows[body].group for body, is_right in zip(bodies, right, strict=True) if not is_right}
        return {"group_accuracy": len(whole - failed) / len(whole), "groups": len(whole)} if whole else {}


def is_all_training(task: Task) -> bool:
    return isinstance(task, Fixed) and task.only_trains


def splits_of(rows: dict[str, Row]) -> dict[str, str]:
    """Each body's split: the one that its file gives it, or else by the hash of its group or of itself."""
    hashed = split_numbers(row.group or body for body, row in rows.items())
    return {body: row.split or SPLITS[n] for (body, row), n in zip(rows.items(), hashed, strict=True)}


def texts_of(rows: dict[str, Row]) -> Iterator[str]:
    return (text for body, row in rows.items() for text in (body, row.answer, *row.others, *row.steps))


def single_spaced(text: str) -> str:
    return " ".join(text.split())


def times_listed(pairs: Iterable[tuple[str, str]]) -> Counter[str]:
    """How often a file lists each prompt. A row that gives it another answer is not a repeat."""
    counts = Counter[str]()
    for (prompt, _), times in Counter(pairs).items():
        counts[prompt] = max(times, counts[prompt])
    return counts


def accepting(
    kind: type[AnyTask], answers: Mapping[str, Set[str]], key: Callable[[str], str]
) -> type[AnyTask]:
    """`kind`, with each of a body's `answers` counted as right. Texts with the same `key` are equal."""
    accepted = {key(body): set(map(key, own)) for body, own in answers.items()}

    class Accepting(kind):  # type: ignore[valid-type, misc]
        def is_right(self, body: str, answer: str, written: str) -> bool:
            return key(written) in accepted.get(key(body), ()) or super().is_right(body, answer, written)

    return Accepting if accepted else kind


def problems_in(read: SampleFile, path: Path, task: Task) -> list[tuple[str, str, str]]:
    """Each row's place, body and answer, checked by the task's solver. A prompt may be whole or bare."""
    opening, cue, problems = task.prompt("").removesuffix(ANSWER_CUE), ANSWER_CUE.rstrip(), []
    for line, prompt, answer, *_ in read.samples:
        place, body = f"{path}, {line}", prompt.strip()
        # A file task's own prompts may end in the cue.
        if body.endswith(cue) and (body.startswith(opening) or not isinstance(task, Fixed)):
            if not body.startswith(opening):
                raise InputError(
                    f"{place}: this is no `{task.tag}` prompt. Keep to problems of task {task.name}."
                )
            body = body.removeprefix(opening).removesuffix(cue)
        try:
            solved = task.solve(body)
        except NotImplementedError:
            solved = answer
        except (ValueError, LookupError) as error:
            raise InputError(f"{place}: malformed `{task.tag}` prompt: {error}.") from None
        if solved != answer and not task.is_right(body, solved, answer):
            raise InputError(f"{place}: the answer is {excerpt(solved)}, not {excerpt(answer)}. Correct it.")
        problems.append((line, body, answer))
    return problems
