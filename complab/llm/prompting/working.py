"""The lines that a worked demonstration shows before its answer."""

from itertools import pairwise

from complab.llm.prompting.ablations import plain_spelling, respell
from complab.tasks.base import Task
from complab.tasks.pen import follow_chain
from complab.tasks.perm import backward_hops, follow_matches
from complab.tasks.steps import MARKERS, trace_parts


def pen_hops(body: str) -> list[str]:
    (first, beside), *rest = pairs = _visited_pairs(body)
    lines = [f"Start at {first}. Its neighbour is {beside}."]
    lines += [f"{word[: len(first)]} leads to {word}. Its neighbour is {right}." for word, right in rest]
    return [*lines, f"{pairs[-1][0][-len(first) :]} leads to no chain word."]


def pen_subtasks(body: str) -> list[str]:
    pairs = _visited_pairs(body)
    return [
        f"The chain: {' '.join(word for word, _ in pairs)}",
        "The neighbours:",
        *(f"{word} is followed by {right}" for word, right in pairs),
    ]


def _visited_pairs(body: str) -> list[tuple[str, str]]:
    words = body.split(" ")
    return [(words[place], words[place + 1]) for place in follow_chain(respell(body, plain_spelling(body)))]


def perm_hops(body: str) -> list[str]:
    words, path = follow_matches(body)
    backward = backward_hops(path)
    lines = [f"Start at {words[path[0]]}, which gives {words[path[0]]}.0"]
    for hop, (before, after) in enumerate(pairwise(path), 1):
        lines.append(
            f"Hop {hop} goes {_direction(before, after)} to {words[after]}. With {backward[hop]} backward "
            f"so far, that gives {words[after]}.{hop * backward[hop]}"
        )
    return [*lines, f"No word begins with {words[path[-1]][2:]}."]


def perm_subtasks(body: str) -> list[str]:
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


def task_steps(task: Task, body: str, answer: str) -> list[str]:
    """The task's own steps, one a line. PENCIL's markers mean nothing to a model that never learned them."""
    lines = [part for part in trace_parts(task.steps(body), "") if part not in MARKERS]
    return lines[:-1] if lines[-1:] == [answer] else lines
