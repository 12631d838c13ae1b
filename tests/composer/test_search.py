"""The composer's operators and search, with exact solvers in the place of a network."""

import random
from functools import cache

import numpy as np
import pytest

from complab.composer.domain import Domain
from complab.composer.program import BINARY, CALL, FOLD, UNARY, Operator, Program
from complab.composer.search import Search
from complab.tasks.registry import FAMILIES, TASKS, sized

PROMPT = Program()
MULTIPLYING = "fold(add, dmul(characters(first(numbers(prompt))), last(numbers(prompt))), suffix='0')"


def drawn(name, count, seed=0, **sizes):
    return sized(TASKS[name], "laptop", sizes).draw(np.random.default_rng(seed), count)


@cache
def domain(name):
    return Domain(drawn(name, 500)[0], TASKS[name].piece_pattern)


def solved(name, body):
    try:
        # The solver of `dmul` would also do all of MUL, which no network trained on it does.
        return None if name == "dmul" and body[1] != "*" else TASKS[name].solve(body)
    except ValueError:
        return None


def exact(name, bodies):
    return [solved(name, body) for body in bodies]


def found(samples, subtasks, texts=100_000, ask=exact):
    search = Search(*samples, {name: domain(name) for name in subtasks}, ask)
    return search.run(lambda: search.texts >= texts), search


def accuracy(program, samples):
    return np.mean(np.array(program.answers(samples[0], exact)) == samples[1])


def applied(name, *arguments, task="", separator="", suffix=""):
    return Program(Operator(name, task, separator, suffix), arguments)


RESULTS = {
    "words": ("ab", "12,c", "d3"),
    "numbers": ("12", "3"),
    "fields": ("ab 12", "c", "d3"),
    "characters": tuple("ab12,cd3"),
    "first": ("ab 12",),
    "last": ("d3",),
    "but_first": (",c", "d3"),
    "but_last": ("ab 12", ",c"),
    "odd": ("ab 12", "d3"),
    "even": (",c",),
    "spaced": ("ab 12 ,c d3",),
    "joined": ("ab 12,cd3",),
}


@pytest.mark.parametrize("name", UNARY)
def test_a_unary_operator_gives_its_result_and_passes_a_failure_on(name):
    texts = ("ab 12,c", "d3") if name == "words" else ("ab 12", ",c", "d3")
    assert UNARY[name](texts) == RESULTS[name]
    assert UNARY[name](()) == ()


def test_select_takes_the_first_text_that_starts_with_each_key():
    assert BINARY["select"](("b", "z", "a"), ("a1", "b2", "a3")) == ("b2", "a1")


def test_a_call_pairs_lists_or_repeats_a_single_text_and_fails_as_a_whole():
    rows = [(("1", "2"), ("3", "4")), (("1",), ("3", "4")), (("1", "2"), ("3",))]
    rows += [(("1", "2"), ("3", "4", "5")), (("1", "x"), ("3",))]
    assert Operator(CALL, "add", "+").apply(rows, exact) == [("4", "6"), ("4", "5"), ("4", "5"), (), ()]


def test_a_program_of_two_sub_tasks_multiplies_and_lists_its_calls():
    operands = applied("numbers", PROMPT)
    digits, second = applied("characters", applied("first", operands)), applied("last", operands)
    products = applied(CALL, digits, second, task="dmul", separator="*")
    program = applied(FOLD, products, task="add", separator="+", suffix="0")
    assert str(program) == MULTIPLYING
    assert accuracy(program, drawn("mul", 50, first_digits=(1, 5))) == 1
    calls = [("dmul", "6*402", "2412"), ("dmul", "8*402", "3216"), ("add", "24120+3216", "27336")]
    assert program.calls("68*402", exact) == calls


@pytest.mark.parametrize(
    ("name", "text", "larger"),
    [
        ("pen", "even(words(pev(prompt)))", {"pairs": 20, "hops": 6, "keys": 200}),
        ("hss", "last(numbers(sse(prompt)))", {"digits": 20}),
        ("lookup", "fold(single-lookup, words(prompt))", {"depth": 8}),
        ("mul", MULTIPLYING, {"first_digits": 5}),
        ("perm", "select(words(per(prompt)), words(pem(prompt)))", {"words": 12}),
    ],
)
def test_five_samples_give_a_program_that_holds_at_larger_sizes(name, text, larger):
    program, _ = found(drawn(name, 5), [task.name for task in FAMILIES[name].subtasks], texts=10**6)
    assert str(program) == text
    assert accuracy(program, drawn(name, 50, 1, **larger)) == 1


@pytest.mark.parametrize(
    "name", ["rcpy", "pe", "pev", "sse", "single-lookup", "perm-pe", "pem", "per", "dmul", "add"]
)
def test_the_operators_alone_do_not_do_a_sub_task(name):
    program, _ = found(drawn(name, 10), [], texts=30_000)
    assert accuracy(program, drawn(name, 100, 1)) < 0.5


def test_parts_that_do_not_give_the_whole_end_the_search_at_its_limit_with_a_poor_program():
    program, search = found(drawn("pen", 10), ["cpy", "rcpy"])
    assert 100_000 <= search.texts < 200_000
    assert accuracy(program, drawn("pen", 100, 1)) < 0.2


def test_a_long_program_that_mends_one_wrong_call_does_not_replace_the_right_one():
    bodies, answers = drawn("hss", 5)
    mended = applied(CALL, applied("spaced", applied("but_last", applied("words", PROMPT))), task="sse")

    def erring(name, asked):
        """Wrong on one sample, and by chance right on all of them without their last digits."""
        outputs = {body.rpartition(" ")[0]: solved(name, body) for body in bodies} | {bodies[0]: "y99"}
        return [outputs.get(body) or solved(name, body) for body in asked]

    assert applied("last", applied("numbers", mended)).answers(bodies, erring) == answers
    program, search = found((bodies, answers), ["sse"], ask=erring, texts=10**7)
    assert str(program) == "last(numbers(sse(prompt)))"
    assert search.texts < 10**6


def test_a_program_without_calls_that_is_mostly_right_by_chance_does_not_end_the_search():
    bodies = ["19 52", "48 31", "27 90", "66 73", "81 15"]
    answers = [max(body.split(), key=lambda number: number[::-1]) for body in bodies]
    assert sum(map(str.startswith, bodies, answers)) == 4

    def ask(name, asked):
        return [body[::-1] if name == "mirror" else " ".join(sorted(body.split())) for body in asked]

    search = Search(bodies, answers, {"mirror": Domain(["12"], r"\S"), "order": Domain(bodies, r"\S")}, ask)
    assert search.run(lambda: search.texts >= 10**6).answers(bodies, ask) == answers


def test_a_wrong_call_among_the_probes_does_not_hide_the_program():
    bodies, answers = drawn("hss", 10)

    def erring(name, asked):
        return ["y99" if bodies[0] in body else solved(name, body) for body in asked]

    assert str(found((bodies, answers), ["sse"], ask=erring)[0]) == "last(numbers(sse(prompt)))"


def test_samples_beyond_the_probes_overrule_a_shorter_program():
    bodies = [" ".join(random.Random(n).sample("abcdefgh", 2 if n < 6 else 5)) for n in range(10)]
    program, _ = found((bodies, [" ".join(body.split()[1::2]) for body in bodies]), [])
    assert str(program) == "even(words(prompt))"


def test_a_domain_knows_its_separator_and_tells_chains_from_cycles():
    assert [domain(name).separator for name in ("add", "pem", "sse")] == ["+", " | ", " "]
    assert not any(map(domain("pem").is_outside, drawn("pem", 50, 1)[0]))
    assert np.mean([domain("pem").is_outside(body) for body in drawn("perm", 50)[0]]) > 0.9
    assert [domain("add").is_near(body) for body in ("12+345", "12*345", "1" * 20 + "+1")] == [1, 0, 0]
