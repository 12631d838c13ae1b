import hashlib
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from complab.llm.prompts import STRATEGIES, WORDS, SolvedProblem, find_prompted_tasks, write_prompt
from complab.llm.study import plan
from complab.tasks.registry import TASKS
from tests.tasks.rules import chain_from, check_pen, check_perm

PENS = ("pen", "pen-no-twins", "pen-natural-words")


def prompted(name, scale="paper", seed=0, **sizes):
    (found,) = find_prompted_tasks([name], TASKS, scale, sizes, seed)
    return found


def examples(name, strategy, **options):
    """Each demonstration of a prompt as its body, its rationale and its answer."""
    asked = prompted(name, **options)
    text = write_prompt(asked, STRATEGIES[strategy], asked.questions(1)[0])
    found = re.findall(r"\n\nQuestion: ([^\n]*)\n(.*?)Answer: ([^\n]*)", text, re.DOTALL)
    return [(body, rationale.splitlines(), answer) for body, rationale, answer in found]


def solved(task, body):
    """By the plain solver. English keys go there and back as two-letter ones."""
    keys = sorted(set(re.findall("[a-z]+", body)))
    short = {key: chr(97 + number // 26) + chr(97 + number % 26) for number, key in enumerate(keys)}
    back = {value: key for key, value in short.items()}
    answer = TASKS[task].solve(re.sub("[a-z]+", lambda key: short[key[0]], body))
    return re.sub("[a-z]+", lambda key: back[key[0]], answer)


@pytest.mark.parametrize("name", ["pen", "perm"])
@pytest.mark.parametrize(
    ("strategy", "described", "shots", "worked"),
    [
        ("few-shot", False, 8, False),
        ("many-shot", False, 32, False),
        ("description", True, 8, False),
        ("cot", True, 8, False),
        ("analogical", True, 0, False),
        ("few-shot-cot", True, 8, True),
        ("subtask-cot", True, 8, True),
        ("code", True, 1, False),
        ("scratchpad", False, 8, True),
    ],
)
def test_each_strategy_has_the_published_parts(name, strategy, described, shots, worked):
    asked, shown = prompted(name), examples(name, strategy)
    (question,) = asked.questions(1)
    text = write_prompt(asked, STRATEGIES[strategy], question)
    assert (text.startswith("The question is"), len(shown)) == (described, shots)
    assert all(bool(lines) == worked and answer == TASKS[name].solve(body) for body, lines, answer in shown)
    assert text.count(question.body) == 1
    assert asked.task.tag not in text


def test_no_two_strategies_send_the_same_prompt():
    asked = prompted("pen")
    assert len({write_prompt(asked, one, asked.questions(1)[0]) for one in STRATEGIES.values()}) == 9


def test_questions_have_the_papers_sizes_and_more_of_them_only_adds():
    for question in prompted("pen").questions(50):
        check_pen(question.body, (22, 33), (10, 15))
    for question in prompted("perm").questions(50):
        check_perm(question.body, (10, 20), reverses=True)
    assert prompted("pen").questions(300)[:50] == prompted("pen").questions(50)
    assert not set(prompted("pen", seed=1).questions(50)) & set(prompted("pen").questions(50))


@pytest.mark.parametrize("name", PENS)
def test_pen_rationale_agrees_with_the_plain_solvers(name):
    def words(pattern, lines):
        return " ".join(" ".join(pair) for line in lines for pair in re.findall(pattern, line))

    for body, lines, answer in examples(name, "few-shot-cot"):
        assert words(r"(\w+)\. Its neighbour is (\w+)", lines) == solved("pev", body)
        keys = [re.split(r"\d", word)[-1] for word in solved("pe", body).split()]
        assert [line.split()[0] for line in lines[1:]] == keys
        assert answer == solved("pen", body)
    for body, lines, _ in examples(name, "subtask-cot"):
        assert lines[0] == f"The chain: {solved('pe', body)}"
        assert words(r"(\w+) is followed by (\w+)", lines) == solved("pev", body)
    for body, lines, _ in examples(name, "scratchpad"):
        assert lines == [solved("pev", body)]


def test_perm_rationale_agrees_with_the_plain_solvers_and_its_sums_are_right():
    for body, lines, _ in examples("perm", "few-shot-cot"):
        assert " ".join(re.findall(r"gives (\S+)", "\n".join(lines))) == TASKS["pem"].solve(body)
        for hop, line in enumerate(lines[1:-1], 1):
            assert f"With {sum('goes backward' in earlier for earlier in lines[: hop + 1])} backward" in line
    for body, lines, answer in examples("perm", "subtask-cot"):
        listed, counted = body.split()[:-2], [word.split(".") for word in TASKS["pem"].solve(body).split()]
        assert re.findall(r"(\d+)=(\w+)", lines[0]) == [(str(n + 1), word) for n, word in enumerate(listed)]
        hops = re.findall(
            r"to (\w+): position (\d+) to (\d+), (\w+)\. (\d+) \* (\d+) = (\d+)", "\n".join(lines)
        )
        for (word, start, end, way, a, b, product), before, after in zip(
            hops, counted[:-1], counted[1:], strict=True
        ):
            assert [listed[int(start) - 1], listed[int(end) - 1]] == [before[0], word]
            assert [word, product] == after == [word, str(int(a) * int(b))]
            assert (way == "backward") == (int(end) < int(start))
        assert lines[-2:] == [f"In order: {TASKS['pem'].solve(body)}", f"Reversed: {answer}"]


@pytest.mark.parametrize("name", [name for name, task in TASKS.items() if task.has_steps()])
def test_a_scratchpad_adds_only_steps_to_the_direct_demonstrations(name):
    direct, worked = (examples(name, strategy, scale="laptop") for strategy in ("few-shot", "scratchpad"))
    assert [(body, [], TASKS[name].solve(body)) for body, _, _ in worked] == direct
    assert len(worked) == 8
    assert all(lines and "[CALL]" not in "".join(lines) for _, lines, _ in worked)


@settings(max_examples=3)
@given(st.integers(0, 1000), st.sampled_from(["laptop", "paper"]))
def test_the_ablations_change_only_what_they_should(seed, scale):
    for plain, twinless, natural in zip(
        *(prompted(name, scale, seed).questions(10) for name in PENS), strict=True
    ):
        before, after = plain.body.split(), twinless.body.split()
        changed = [(old, new) for old, new in zip(before, after, strict=True) if old != new]
        keys = Counter(re.findall("[a-z]+", twinless.body))
        assert len(changed) == len(chain_from(after[1], after[3::2])) == len(plain.answer.split()) - 1
        assert all(old[2] == new[2] and keys[new[:2]] == keys[new[3:]] == 1 for old, new in changed)
        assert before[::2] == after[::2]
        assert TASKS["pen"].solve(twinless.body) == twinless.answer == plain.answer

        old, new = (re.findall("[a-z]+", f"{one.body} {one.answer}") for one in (plain, natural))
        assert len(set(zip(old, new, strict=True))) == len(set(old)) == len(set(new))
        assert set(new) <= set(WORDS)
        assert re.sub("[a-z]{3}", "", natural.body) == re.sub("[a-z]{2}", "", plain.body)


def test_the_english_words_are_distinct_and_have_three_letters():
    assert len({word for word in WORDS if re.fullmatch("[a-z]{3}", word)}) == len(WORDS) >= 120


def test_a_demonstration_whose_steps_hold_the_question_is_replaced():
    asked = prompted("mul", "laptop")
    usual = asked.demonstrations(8, asked.questions(1)[0])
    giveaway = next(shown for shown in usual if len(shown.steps) > 1)
    body = giveaway.steps[0].partition("=")[0]
    question = SolvedProblem(body, TASKS["mul"].solve(body), ())
    assert len(asked.demonstrations(8, question)) == 8
    assert (
        len(re.findall(rf"\b{re.escape(body)}\b", write_prompt(asked, STRATEGIES["scratchpad"], question)))
        == 1
    )


def test_a_tiny_task_never_demonstrates_a_question_in_either_order():
    asked = prompted("addition", "laptop", digits="1-2")
    for question in asked.questions(100):
        shown = [sorted(one.body.split("+")) for one in asked.demonstrations(32, question)]
        assert sorted(question.body.split("+")) not in shown


def test_prompts_are_those_that_released_replies_are_stored_under():
    names = ["pen", "perm", "pen-no-twins", "pen-natural-words", "mul"]
    planned = plan(find_prompted_tasks(names, TASKS, "laptop", {}, 0), [], 1, 9, with_code=True)
    text = "".join(each.chats[0].messages[0].content for each in planned)
    assert hashlib.sha256(text.encode()).hexdigest().startswith("83ba2dd3570b4da1")
