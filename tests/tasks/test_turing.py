import itertools
from collections import Counter

import pytest

from complab.tasks.registry import TASKS
from complab.tasks.steps import MARKERS, Restate
from complab.tasks.turing import LETTERS, PRODUCT, RULES
from tests.tasks.traces import draw, reductions, trace_tokens

TURING = TASKS["turing"]


def replay(words, state="R", head=1):
    """Each step of the plain machine, from a tape given as cells and letters."""
    tape = {int(cell[1:]): letter for cell, letter in zip(words[::2], words[1::2], strict=True)}
    while state != "H":
        state, tape[head], move = RULES[state, tape.get(head, "_")]
        yield f"@{head} {state},{tape[head]},{move}"
        head += {"<": -1, ">": 1}[move]


@pytest.mark.parametrize("cells", [1, 2, 8, 32, 128])
def test_tokens_grow_with_time_and_context_with_space(cells):
    task = TURING(cells=cells)
    for body, answer in draw(task, 2):
        taken = list(replay(body.split()))
        time, space = len(taken), len({step.split()[0] for step in taken})
        assert (time, space) == (cells * (cells + 3) // 2, cells + 1)
        tokens = trace_tokens(task, body)
        assert tokens[-1] == answer
        assert set(tokens) <= {*task.pieces(), *task.step_pieces(), *MARKERS}
        assert len(tokens) <= 5 * time + 1
        assert max(len(context) for context, _ in reductions(tokens)) <= 6 * space + 4


def test_a_summary_is_enough_to_finish_the_run():
    for body, _ in draw(TURING(cells=(2, 9)), 20):
        (call,) = TURING.steps(body)
        assert [step for step in call.steps if isinstance(step, str)] == list(replay(body.split()))
        summaries = [place for place, step in enumerate(call.steps) if isinstance(step, Restate)]
        assert len(summaries) == body.count("@") - 1
        for place in summaries:
            *tape, head, state = call.steps[place].state.split()
            rest = [step for step in call.steps[place:] if isinstance(step, str)]
            assert list(replay(tape, state, int(head[1:]))) == rest


def test_answers_are_uniform_and_the_product_is_not_associative():
    triples = list(itertools.product(LETTERS, repeat=3))
    assert Counter(TURING.solve("@1 {} @2 {} @3 {}".format(*t)) for t in triples) == dict.fromkeys(
        LETTERS, 25
    )
    assert any(PRODUCT[PRODUCT[a, b], c] != PRODUCT[a, PRODUCT[b, c]] for a, b, c in triples)
