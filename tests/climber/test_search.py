import random
from collections import Counter
from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from complab.climber.machines import CLIMBABLE, MACHINES
from complab.climber.problems import draw_test, draw_train
from complab.climber.program import Program
from complab.climber.search import Mutator, Scorer, climb
from complab.config.settings import ClimberSettings
from complab.tasks.registry import TASKS, sized

DEFAULTS = ClimberSettings()
ONE_FIT = ClimberSettings(fits=1)


@cache
def train_set(name, count, scale="paper"):
    return draw_train(sized(TASKS[name], scale, {}), count, seed=0)


def accuracy(program, name, scale="paper"):
    test, _ = draw_test(sized(TASKS[name], scale, {}), 100, seed=0)
    return test.right(program) / len(test)


def test_pen_is_learned_from_one_sample_without_the_solver(monkeypatch):
    train = train_set("pen", 1)
    monkeypatch.delattr(TASKS["pen"].__base__, "solve")
    found = climb("pen", train.bodies, train.answers, 0, DEFAULTS)
    assert found.fitted
    assert found.restarts >= DEFAULTS.fits - 1
    assert accuracy(found.program, "pen") == 1


@pytest.mark.parametrize("name", CLIMBABLE)
def test_each_task_is_learned_from_ten_samples(name):
    train = train_set(name, 10)
    found = climb(name, train.bodies, train.answers, 0, ONE_FIT)
    assert found.fitted
    assert accuracy(found.program, name) == 1


def test_it_learns_the_labels_it_is_given():
    train = train_set("pen", 2)
    chains = [TASKS["pe"].solve(body) for body in train.bodies]
    assert accuracy(climb("pen", train.bodies, chains, 0, ONE_FIT).program, "pe") == 1


def test_the_seed_decides_the_search():
    train = train_set("hss", 3, "laptop")
    first, again, other = (climb("hss", train.bodies, train.answers, seed, ONE_FIT) for seed in (1, 1, 2))
    assert first == again
    assert first.program.table != other.program.table


def test_a_sample_beyond_the_working_set_still_counts():
    bodies = [f"{digit}*{number}" for digit in (3, 7) for number in range(100, 120)] + ["98765*4321"]
    found = climb("mul", bodies, [TASKS["mul"].solve(body) for body in bodies], 0, DEFAULTS)
    assert found.fitted
    assert found.program.answer("98765*4321") == str(98765 * 4321)


def test_a_large_budget_is_fitted():
    train = train_set("pen", 2000, "laptop")
    found = climb("pen", train.bodies, train.answers, 0, ONE_FIT)
    assert found.fitted
    assert accuracy(found.program, "pen", "laptop") == 1


def test_contradictory_labels_end_at_the_limit_with_the_best_program():
    train = train_set("hss", 20, "laptop")
    settings = ClimberSettings(max_evaluations=15_000, fits=1)
    found = climb("hss", [*train.bodies, train.bodies[0]], [*train.answers, "999"], 0, settings)
    assert (found.fitted, found.evaluations) == (False, 15_000)
    assert accuracy(found.program, "hss", "laptop") == 1


def test_the_limit_on_actions_ends_a_search_on_long_problems():
    found = climb("hss", [" ".join("7" * 5000)], ["1"], 0, ClimberSettings(max_actions=200_000))
    assert not found.fitted
    assert found.evaluations < 1000


def test_patience_sets_the_restarts():
    found = climb("hss", ["1 2"], ["nonsense"], 0, ClimberSettings(max_evaluations=1010, patience=100))
    assert found.restarts == 9


def test_the_penalty_holds_back_repeated_changes(monkeypatch):
    def tables_visited(penalty):
        visited, neighbour = set(), Mutator.neighbour

        def watched(self, table, read):
            visited.add(bytes(table))
            return neighbour(self, table, read)

        with monkeypatch.context() as patch:
            patch.setattr(Mutator, "neighbour", watched)
            climb("hss", ["1 2"], ["nonsense"], 0, ClimberSettings(max_evaluations=1000, penalty=penalty))
        return len(visited)

    # No table scores here, so every move is a tie.
    assert tables_visited(0) == 999
    assert tables_visited(10) < 200


def test_shortening_lowers_the_actions_run():
    train = train_set("perm", 1)

    def actions_run(shorten):
        found = climb("perm", train.bodies, train.answers, 0, ClimberSettings(fits=1, shorten=shorten))
        return len(found.program.trace(train.bodies[0])[1])

    assert actions_run(2000) < actions_run(0)


def test_the_described_entries_are_the_whole_program_on_its_training_samples():
    train = train_set("mul", 10)
    program = climb("mul", train.bodies, train.answers, 0, ONE_FIT).program
    stripped = tuple(action if entry in program.used else 0 for entry, action in enumerate(program.table))
    assert train.right(Program(program.kind, stripped)) == 10
    lines = program.describe().splitlines()
    assert len(lines) == len(program.used)
    assert lines[0].split()[:3] == ["BOS", "BOS", "->"]


@pytest.mark.parametrize(("bodies", "answers"), [([], []), (["1"], [])])
def test_samples_must_pair_up(bodies, answers):
    with pytest.raises(ValueError, match="one answer per body"):
        climb("hss", bodies, answers, 0, DEFAULTS)


@given(st.sampled_from(["pen", "perm", "sse", "hss", "mul"]), st.integers(0, 10**6))
def test_rescoring_agrees_with_scoring_afresh(name, seed):
    train, scorer = train_set(name, 3, "laptop"), Scorer(MACHINES[name])
    for body, answer in zip(train.bodies, train.answers, strict=True):
        scorer.add(body, answer)
    mutator = Mutator(MACHINES[name], random.Random(seed))
    current = scorer.score(mutator.table())
    for _ in range(150):
        table, changed = mutator.neighbour(current.table, sorted(set().union(*current.paths)))
        fast, plain = scorer.rescore(table, current, changed), scorer.score(table)
        assert fast == (plain if plain.score >= current.score else None)
        current = fast or current


@pytest.mark.parametrize("name", ["pen", "mul"])
def test_random_tables_are_uniform(name):
    mutator = Mutator(MACHINES[name], random.Random(0))
    counts = Counter(b"".join(mutator.table() for _ in range(10_000)))
    assert sorted(counts) == list(range(len(MACHINES[name].actions)))
    # Taking bytes modulo seven would favour some actions by 2.8%.
    assert max(counts.values()) / min(counts.values()) < 1.015
