"""The prompts of a prompting study: strategies, questions, demonstrations, and PEN's input ablations.

All strategies but `scratchpad` are those of Thomm et al. 2024. Replies are stored under their prompt's text,
so a change of wording here makes users pay for them again.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from complab.data.splits import draw_split, stream
from complab.errors import InputError
from complab.llm.parsing import AnswerForm
from complab.tasks.base import Task
from complab.tasks.hashing import Split
from complab.tasks.pen import PointerExecutionNeighbour as Pen
from complab.tasks.pen import follow_chain
from complab.tasks.perm import ReversedMulticount as Perm
from complab.tasks.perm import backward_hops, follow_matches
from complab.tasks.registry import TASKS, find_task, sized
from complab.tasks.steps import MARKERS, trace_parts
from complab.tasks.text import ALL_KEYS, key_names

NO_TWINS, NATURAL_WORDS = "pen-no-twins", "pen-natural-words"
PEN_SIZES = {"pairs": (22, 33), "hops": (10, 15)}
"""PEN's sizes at `paper` scale: the paper prompts with shorter problems than it trains on."""
_ONE_WORD_ANSWERS = tuple(TASKS[name] for name in ("sat", "qbf", "puzzle", "turing"))
_MAX_DOUBLINGS = 6


Rationale = Literal["none", "hops", "subtasks", "steps"]
"""The kind of reasoning that a demonstration shows before its answer."""

ROUNDS = 10
"""The most replies in one chat of the `code` strategy."""

_LAST_LINE = 'End your reply with a line that starts with "Answer:" and holds only the answer.'
_REASON = "Think it through step by step before you answer."
_RECALL = (
    "First recall three different problems that are related to this one. State each, and solve it. "
    "Then solve the question above."
)
_WORK = "Write out the working in the same way as the examples do."
_WRITE_PROGRAM = (
    "Solve this with a program. Write it in a block that opens with ```python, put the question's words "
    "into it, and let it print the result. Then stop: I will run it and send you its output. You may send "
    f"up to {ROUNDS - 1} programs. Each runs on its own, with only the standard library. Once you know the "
    "answer, reply without a program."
)


@dataclass(frozen=True)
class Strategy:
    """A prompting strategy, with `shots` demonstrations."""

    name: str
    shots: int
    describes: bool = False
    """Whether the prompt states the task's rules."""
    rationale: Rationale = "none"
    request: str = ""
    """The instruction that follows the question."""
    runs_code: bool = False


STRATEGIES = {
    strategy.name: strategy
    for strategy in (
        Strategy("few-shot", 8),
        Strategy("many-shot", 32),
        Strategy("description", 8, describes=True),
        Strategy("cot", 8, describes=True, request=_REASON),
        Strategy("analogical", 0, describes=True, request=_RECALL),
        Strategy("few-shot-cot", 8, describes=True, rationale="hops", request=_WORK),
        Strategy("subtask-cot", 8, describes=True, rationale="subtasks", request=_WORK),
        Strategy("code", 1, describes=True, request=_WRITE_PROGRAM, runs_code=True),
        Strategy("scratchpad", 8, rationale="steps", request=_WORK),
    )
}


_PEN_RULES = """\
The question is a list of words. The 1st, 3rd, 5th and so on are chain words, and the word directly to the \
right of a chain word is its neighbour. A key is {key}. The first two words are just a key each. Every other \
word is a key, a digit and another key.

Start at the first word. Move to the chain word that begins with the key that your current word ends with. \
Repeat this until no chain word begins with that key. Never move to a neighbour.

The answer is the neighbour of each word that you visited, the first word included, in the order of your \
visits and separated by spaces."""

_PERM_RULES = """\
The question is a list of four-letter words, then a bar, then the start word, which is also in the list.

Begin at the start word's place in the list. Hop to the word whose first two letters are the last two \
letters of your current word. Repeat this until there is no such word. A hop is backward if it lands earlier \
in the list than it began.

Each word that you visit gets a number: the hops made so far, times the backward hops made so far. Both \
counts include the hop onto that word, and the start word gets 0. Write the word, a full stop and its \
number, like abcd.6.

The answer is these numbered words in reverse order, from the last one visited to the start word, separated \
by spaces."""


_DESCRIPTIONS = {
    "pen": _PEN_RULES.format(key="two letters"),
    "pen-natural": _PEN_RULES.format(key="three letters that spell something in English"),
    "perm": _PERM_RULES,
}


_ENGLISH = """
    ace act age aid aim air ant ape arm art ash axe bad bag bar bat bay bed bee beg bet big bin bit bow box
    boy bud bug bun bus buy cab cap car cat cod cow cry cub cup cut dad dam day den dew dig dim dip dog dot
    dry dye ear eat eel egg elf elk elm era eye fan far fat fee fig fin fit fix fly fog fox fry fun fur gap
    gas gem gum gut gym ham hat hay hen hip hit hog hot hub hug hut ice ill ink inn ivy jam jar jaw jet job
    jog joy jug kid kin kit lab lad lap law leg lid lip log low mad man map mat mix mob mop mud mug nap net
    new nod nun nut oak oar odd oil old owl pad pan paw pay pea peg pen pet pie pig pin pit pod pot pub pup
    rag ram rat raw ray red rib rim rob rod rot row rub rug run rye sad sap saw sea sew shy sip sit ski sky
    son spa spy sun tag tan tap tar tax tea tie tin tip toe ton top toy tub tug urn van vet vow war wax web
    wet wig win wit yak yam zip zoo
"""
WORDS = tuple(_ENGLISH.split())


class SolvedProblem(NamedTuple):
    """A problem that serves as a question or a demonstration."""

    body: str
    answer: str
    steps: tuple[str, ...]


@dataclass(frozen=True)
class PromptedTask:
    """A task at given sizes, perhaps ablated, with its questions and demonstrations."""

    name: str
    task: Task
    seed: int

    @property
    def form(self) -> AnswerForm:
        if type(self.task) is Pen:
            return "pen-natural" if self.name == NATURAL_WORDS else "pen"
        if type(self.task) is Perm:
            return "perm"
        return "word" if type(self.task) in _ONE_WORD_ANSWERS else "text"

    @property
    def description(self) -> str:
        """The task's rules in words. Empty for a task that the paper did not prompt."""
        return _DESCRIPTIONS.get(self.form, "")

    def supports(self, strategy: Strategy) -> bool:
        if strategy.describes:
            return bool(self.description)
        return strategy.rationale == "none" or self.task.has_steps()

    def questions(self, count: int) -> Sequence[SolvedProblem]:
        """Problems of the test split. A larger `count` only adds to them."""
        return _draw(self, "test", count)

    def demonstrations(self, count: int, question: SolvedProblem) -> Sequence[SolvedProblem]:
        """Training problems, shared by all questions but for any that would give `question` away.

        The splits keep whole problems apart, but `6*402` is also a step of `68*402`.
        """
        asked = re.compile(rf"(?<!\w){re.escape(question.body)}(?!\w)")
        for doubling in range(_MAX_DOUBLINGS):
            drawn = _draw(self, "train", count << doubling)
            safe = [shown for shown in drawn if not asked.search("\n".join([shown.body, *shown.steps]))]
            if len(safe) >= count:
                return safe[:count]
        raise InputError(
            f"task {self.name}: nearly every demonstration would contain the question {question.body!r}. "
            "Raise the task's smallest size with `--set`."
        )

    def rationale(self, example: SolvedProblem, kind: Rationale) -> Sequence[str]:
        if kind in ("none", "steps"):
            return example.steps if kind == "steps" else ()
        return _RATIONALES[type(self.task), kind](example.body)


def find_prompted_tasks(
    names: Sequence[str], known: Mapping[str, type[Task]], scale: str, sizes: Mapping[str, Any], seed: int
) -> list[PromptedTask]:
    """The tasks with these names. Each of `sizes` applies to the tasks that have it."""
    if known.get("pen") is Pen:
        known = {**known, NO_TWINS: Pen, NATURAL_WORDS: Pen}
    kinds = {
        name if name in known else name.lower(): find_task(name, known, " Your own needs `--family FILE`.")
        for name in names
    }
    taken = {size for kind in kinds.values() for size in kind.model_fields}
    prompted_tasks = []
    for name, kind in kinds.items():
        if kind.has_own_scoring():
            raise InputError(
                f"task {name}: replies are compared with one answer, so its `is_right` would be ignored. "
                "Choose a task without it."
            )
        # A size that no task has stays in, so that it is refused.
        own = {size: value for size, value in sizes.items() if size in kind.model_fields or size not in taken}
        defaults = PEN_SIZES if kind is Pen and scale == "paper" else {}
        prompted_tasks.append(PromptedTask(name, sized(kind, scale, {**defaults, **own}), seed))
    return prompted_tasks


def write_prompt(prompted: PromptedTask, strategy: Strategy, question: SolvedProblem) -> str:
    """One question's prompt. As in the paper it is a single message, demonstrations included."""
    examples = [
        "\n".join(
            [
                f"Question: {shown.body}",
                *prompted.rationale(shown, strategy.rationale),
                f"Answer: {shown.answer}",
            ]
        )
        for shown in prompted.demonstrations(strategy.shots, question)
    ]
    parts = [
        prompted.description if strategy.describes else "",
        {0: "", 1: "Here is a solved example."}.get(len(examples), "Here are solved examples."),
        *examples,
        f"Now solve this one.\nQuestion: {question.body}",
        f"{strategy.request} {_LAST_LINE}".lstrip(),
    ]
    return "\n\n".join(filter(None, parts))


@cache
def _draw(prompted: PromptedTask, split: Split, count: int) -> tuple[SolvedProblem, ...]:
    try:
        chunks = list(draw_split(prompted.task, split, count, prompted.seed, budget=0))
    except InputError as error:
        # The advice of a short split names settings that only experiments have.
        fix = "Lower `-n`" if split == "test" else "Choose a strategy with fewer demonstrations"
        raise InputError(re.sub(r"Lower (the budget|`data\.\w+`)", fix, str(error))) from None
    return tuple(_example(prompted, *pair) for chunk in chunks for pair in zip(*chunk, strict=True))


def _example(prompted: PromptedTask, body: str, answer: str) -> SolvedProblem:
    """An ablation rewrites a plain problem, so that all three versions of PEN ask the same questions."""
    task = prompted.task
    steps = tuple(_task_steps(task, body, answer)) if task.has_steps() else ()
    if isinstance(task, Pen) and prompted.name == NO_TWINS:
        body = without_twins(body, task.keys, stream(prompted.seed, 0, NO_TWINS, body))
    if isinstance(task, Pen) and prompted.name == NATURAL_WORDS:
        spelling = natural_spelling(body, stream(prompted.seed, 0, NATURAL_WORDS, body))
        body, answer, *lines = (respell(text, spelling) for text in (body, answer, *steps))
        steps = tuple(lines)
    return SolvedProblem(body, answer, steps)


def without_twins(body: str, keys: int, rng: np.random.Generator) -> str:
    """The `pen-no-twins` ablation: each twin keeps its position and digit, and gets two fresh keys."""
    words, chain = body.split(" "), follow_chain(body)
    decoys = {(words[place + 1][:2], words[place + 1][-2:]) for place in chain[1:]}
    twins = [
        place
        for place in range(3, len(words), 2)
        if place - 1 not in chain and (words[place][:2], words[place][-2:]) in decoys
    ]
    unused = sorted(set(key_names(keys)) - set(_keys_in(body)))
    if len(unused) < 2 * len(twins):
        raise InputError(
            f"task pen-no-twins: {keys} keys leave too few fresh ones for the twins. "
            f"Raise `keys` (up to {ALL_KEYS}) or lower `pairs` with `--set`."
        )
    fresh = iter(rng.permutation(unused))
    for place in twins:
        words[place] = f"{next(fresh)}{words[place][2]}{next(fresh)}"
    return " ".join(words)


def natural_spelling(body: str, rng: np.random.Generator) -> dict[str, str]:
    """The `pen-natural-words` ablation: a different English word for each key of `body`."""
    keys = _keys_in(body)
    if len(keys) > len(WORDS):
        raise InputError(
            f"task pen-natural-words: a problem has {len(keys)} keys, and there are {len(WORDS)} words. "
            "Lower `pairs` with `--set`."
        )
    return dict(zip(keys, map(str, rng.permutation(WORDS)), strict=False))


def plain_spelling(body: str) -> dict[str, str]:
    """A two-letter key for each key of `body`, so that PEN's own solver and scorer can read it."""
    return dict(zip(_keys_in(body), key_names(ALL_KEYS), strict=False))


def respell(text: str, spelling: dict[str, str]) -> str:
    """Rename the keys in `text`. One that `spelling` lacks becomes `?`, so that it matches nothing."""
    return re.sub("[a-z]+", lambda key: spelling.get(key[0], "?"), text)


def _keys_in(body: str) -> list[str]:
    return list(dict.fromkeys(re.findall("[a-z]+", body)))


def _pen_hops(body: str) -> list[str]:
    (first, beside), *rest = pairs = _visited_pairs(body)
    lines = [f"Start at {first}. Its neighbour is {beside}."]
    lines += [f"{word[: len(first)]} leads to {word}. Its neighbour is {right}." for word, right in rest]
    return [*lines, f"{pairs[-1][0][-len(first) :]} leads to no chain word."]


def _pen_subtasks(body: str) -> list[str]:
    pairs = _visited_pairs(body)
    return [
        f"The chain: {' '.join(word for word, _ in pairs)}",
        "The neighbours:",
        *(f"{word} is followed by {right}" for word, right in pairs),
    ]


def _visited_pairs(body: str) -> list[tuple[str, str]]:
    words = body.split(" ")
    return [(words[place], words[place + 1]) for place in follow_chain(respell(body, plain_spelling(body)))]


def _perm_hops(body: str) -> list[str]:
    words, path = follow_matches(body)
    backward = backward_hops(path)
    lines = [f"Start at {words[path[0]]}, which gives {words[path[0]]}.0"]
    for hop, (before, after) in enumerate(pairwise(path), 1):
        lines.append(
            f"Hop {hop} goes {_direction(before, after)} to {words[after]}. With {backward[hop]} backward "
            f"so far, that gives {words[after]}.{hop * backward[hop]}"
        )
    return [*lines, f"No word begins with {words[path[-1]][2:]}."]


def _perm_subtasks(body: str) -> list[str]:
    words, path = follow_matches(body)
    backward = backward_hops(path)
    lines = [
        f"Positions: {' '.join(f'{place}={word}' for place, word in enumerate(words, 1))}",
        f"Start at {words[path[0]]}, position {path[0] + 1}.",
    ]
    for hop, (before, after) in enumerate(pairwise(path), 1):
        lines.append(
            f"Hop {hop} to {words[after]}: position {before + 1} to {after + 1}, "
            f"{_direction(before, after)}. {hop} * {backward[hop]} = {hop * backward[hop]}"
        )
    numbered = [f"{words[place]}.{hop * backward[hop]}" for hop, place in enumerate(path)]
    return [
        *lines,
        f"No word begins with {words[path[-1]][2:]}.",
        f"In order: {' '.join(numbered)}",
        f"Reversed: {' '.join(reversed(numbered))}",
    ]


def _direction(before: int, after: int) -> str:
    return "backward" if after < before else "forward"


def _task_steps(task: Task, body: str, answer: str) -> list[str]:
    """The task's own steps, one a line. PENCIL's markers mean nothing to a model that never learned them."""
    lines = [part for part in trace_parts(task.steps(body), "") if part not in MARKERS]
    return lines[:-1] if lines[-1:] == [answer] else lines


_RATIONALES = {
    (Pen, "hops"): _pen_hops,
    (Pen, "subtasks"): _pen_subtasks,
    (Perm, "hops"): _perm_hops,
    (Perm, "subtasks"): _perm_subtasks,
}
