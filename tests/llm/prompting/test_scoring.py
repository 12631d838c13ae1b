import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from complab.llm.prompts import find_prompted_tasks
from complab.llm.replies import Message
from complab.llm.scoring import Chat, Transcript, score_transcript
from complab.shares import pooled_share, share
from complab.tasks.registry import TASKS

PEN = "do rl ax4pf gq6sn pf0at rl3ea gd6rs gq7sn do0fs ea0gq fs0gd rl5ea ep2ax ea7gq tp2ep ya0ki"
NATURAL = "cow hub raw0buy jar2ton cut4bow hub6jar buy2dew hub0jar pub5raw sad1law cow7cut jar5ton"
PERM = "adbb daca bbda aadc dcba baaa bdab | adbb"
PROBLEMS = {
    "pen": (PEN, "rl ea0gq rl5ea gq7sn"),
    "pen-natural": (NATURAL, "hub jar5ton hub6jar"),
    "perm": (PERM, "daca.2 bbda.0 adbb.0"),
}


def chat(body, answer, reply, status="ok"):
    said = () if reply is None else (Message("assistant", reply),)
    return Chat(body, answer, (Message("user", "prompt"), *said), status)


def scored(form, chats, strategy="few-shot"):
    return score_transcript(Transcript("m", {}, "t", {}, 0, form, strategy, 10, tuple(chats)))


def values(score):
    return [found and found.value for found in score.shares.values()]


@pytest.mark.parametrize("name", [*TASKS, "pen-no-twins", "pen-natural-words"])
def test_true_answers_score_one_and_those_of_other_questions_do_not(name):
    (prompted,) = find_prompted_tasks([name], TASKS, "laptop", {}, 0)
    questions = prompted.questions(12)
    score = scored(prompted.form, [chat(q.body, q.answer, f"**Answer:** {q.answer}.") for q in questions])
    assert values(score) == ([1, 1, 1] if prompted.description else [1, None, None])
    swapped = [chat(q.body, q.answer, f"Answer: {o.answer}") for q in questions for o in questions]
    grades = scored(prompted.form, swapped).grades
    assert [grade.outcome for grade in grades] == [
        "right" if q.answer == o.answer else "wrong" for q in questions for o in questions
    ]


@pytest.mark.parametrize(
    ("form", "written", "match", "termination"),
    [
        ("pen", "rl ea0gq rl5ea", 1, 0),
        ("pen", "rl rl5ea gq7sn", 1 / 2, 1),
        ("pen", "rl ea7gq rl5ea gq7sn", 1 / 3, 1),
        ("pen", "rl rl5ea ea0gq gq7sn", 0, 1),  # the decoy chain
        ("pen", "ya0ki ea7gq gq6sn rl3ea", 1, 1),  # the other chain, followed without a slip
        ("pen", "do do0fs fs0gd gd6rs", 0, 0),
        ("pen", "rl", None, 0),
        ("pen-natural", "hub jar2ton hub6jar", 0, 1),
        ("pen-natural", "hub jar5ton", 1, 0),
        ("pen-natural", "hub jar5ton ab6ae", 1 / 2, 0),
        ("perm", "daca.4 bbda.0 adbb.0", 1, 1),
        ("perm", "adbb.0 bbda.0 daca.2", 0, 0),
        ("perm", "aadc.2 bbda.0 adbb.0", 1 / 2, 1),
    ],
)
def test_damaged_answers_get_known_values(form, written, match, termination):
    assert values(scored(form, [chat(*PROBLEMS[form], f"Answer: {written}")])) == [0, match, termination]


def test_each_kind_of_mishap_is_counted_apart_and_only_replies_enter_the_accuracies():
    body, answer = PROBLEMS["pen"]
    replies = [
        (f"Answer: {answer}", "ok"),
        ("Answer: rl rl5ea", "ok"),
        ("No idea.", "ok"),
        (f"Answer: {answer}", "truncated"),
        (None, "too_long"),
        (None, "failed"),
    ]
    score = scored("pen", [chat(body, answer, *reply) for reply in replies])
    outcomes = ["right", "wrong", "unparsable", "truncated", "too_long", "failed"]
    assert [grade.outcome for grade in score.grades] == outcomes
    assert values(score) == [1 / 4, 3 / 4, 1 / 4]
    assert values(scored("pen", [chat(body, answer, None, "failed")])) == [None] * 3


def test_an_answer_before_invented_questions_counts_except_where_those_were_asked_for():
    asked = [chat("3+4", "7", "Answer: 7\nQuestion: 1+1\nAnswer: 2\nQues", "truncated")]
    assert scored("text", asked).counts == {"right": 1}
    assert scored("text", asked, "analogical").counts == {"truncated": 1}


@given(st.integers(0, 300), st.integers(0, 300))
def test_the_interval_is_wilsons(right, wrong):
    wrong += right == 0
    expected = binomtest(right, right + wrong).proportion_ci(method="wilson")
    assert share(right, right + wrong) == pytest.approx((right / (right + wrong), *expected))


@pytest.mark.parametrize(
    ("answers", "a", "b"), [(6, 0.5, 1), (20, 0.1, 0.3), (20, 50, 50), (100, 0.3, 5), (100, 0.1, 0.1)]
)
def test_the_match_interval_covers_the_truth_when_steps_go_together(answers, a, b):
    rng, covered = np.random.default_rng(0), 0
    for _ in range(1000):
        steps = rng.integers(1, 16, answers)
        found = pooled_share(list(zip(rng.binomial(steps, rng.beta(a, b, answers)), steps, strict=True)))
        covered += found.low <= a / (a + b) <= found.high
    assert 930 <= covered <= 990
