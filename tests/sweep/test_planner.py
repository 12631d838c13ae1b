"""The planner against made-up learners, so that no model is trained."""

import random

import pytest

from complab.storage.runs import Result
from complab.sweep.plan import Planner
from tests.specs import study_of

NEEDS = {"sse": 700, "hss": 9000}
SEARCH = {"low": 100, "high": 2000}


def play(study, shuffle_seed=0, needs=NEEDS, **columns):
    """End the runs in flight in a random order. Returns the planner and the most runs in flight."""
    planner, rng, results, flying, most = Planner(study), random.Random(shuffle_seed), {}, [], 0
    while flying := flying + planner.advance(results):
        most = max(most, len(flying))
        spec = flying.pop(rng.randrange(len(flying))).spec
        luck = random.Random(spec.id).uniform(0.8, 1.25)
        accuracy = 1.0 if spec.budget * luck > needs[spec.sources[0].task] else 0.2
        row = {"train_accuracy": 1.0, **columns}
        results[spec.id] = Result(run_id=spec.id, accuracy=accuracy, stopped="limit", columns=row)
    assert not planner.open
    return planner, most


def placed(planner):
    return [(cell.curve.task, cell.spec.budget, cell.spec.seed) for cell in planner.cells]


@pytest.mark.parametrize("stop", ["precision", "verdict"])
def test_a_search_does_not_depend_on_which_runs_finish_first(stop):
    study = study_of({"search": {**SEARCH, "stop": stop, "parallel": 3}})
    (first, most), (second, _) = play(study, 1), play(study, 2)
    assert placed(first) == placed(second)
    assert len(set(placed(first))) == len(placed(first))
    assert most == 6


def test_a_search_widens_its_range_and_crowds_around_the_requirement():
    planner, _ = play(study_of({"search": SEARCH}))
    last = [budget for task, budget, _ in placed(planner) if task == "hss"][-4:]
    assert all(4000 < budget < 20_000 for budget in last)


def test_stopping_at_the_verdict_takes_fewer_runs():
    search = {**SEARCH, "precision": 1.2}
    precise, quick = (
        play(study_of({"search": {**search, "stop": stop}}))[0] for stop in ("precision", "verdict")
    )
    assert len(quick.cells) < 0.7 * len(precise.cells)
    assert set(quick.endings.values()) == {"the verdict is conclusive"}


@pytest.mark.parametrize("columns", [{"overlap": 1.0}, {"train_accuracy": 0.5}])
def test_a_search_does_not_stop_at_a_verdict_that_leaks_or_the_cap_could_undo(columns):
    planner, _ = play(study_of({"search": {**SEARCH, "stop": "verdict", "max_runs": 14}}), **columns)
    assert "the verdict is conclusive" not in planner.endings.values()


def test_a_search_never_asks_for_more_than_the_task_has():
    planner, _ = play(study_of({"search": SEARCH, "sizes.digits": 4}), needs={"sse": 700, "hss": 10**9})
    assert 7000 < max(cell.spec.budget for cell in planner.cells) < 7900
    assert any("above the largest" in ending for ending in planner.endings.values())


def test_needed_budgets_come_from_the_subtasks_own_runs():
    study = study_of(budgets=[250, 500, 1000, 2000], seeds=3, arms={"mixed": {"subtasks": "needed"}})
    assert {cell.curve.task for cell in Planner(study).advance({})} == {"sse"}
    (budget,) = {cell.spec.sources[1].budget for cell in play(study)[0].cells if cell.curve.task == "hss"}
    assert 500 < budget < 1000

    planner, _ = play(study, needs={"sse": 10**9})
    assert [curve.arm for curve in planner.blocked] == ["mixed"]
    assert {cell.curve.task for cell in planner.cells} == {"sse"}


def test_the_subtasks_of_alone_are_trained_only_if_an_arm_is_judged_against_them():
    arms = {"light": {"train": {"weight_decay": 0.01}}, "heavy": {"train": {"weight_decay": 0.6}}}
    assert [run.curve.arm for run in Planner(study_of(arms=arms)).advance({})] == ["light", "heavy"] * 2
    for user in ({"subtasks": 64}, {"task": "sse", "model": "lstm"}):
        assert "task sse, arm alone" in {curve.label for curve in study_of(arms=arms | {"user": user}).curves}


def test_stages_are_shared_between_budgets_and_with_equal_runs():
    arms = {"alone": {}, "tuned": {"task": "sse", "start_from": {"task": "hss", "budget": 64}}}
    cells = Planner(study_of(budgets=[8, 64], seeds=2, arms=arms)).advance({})
    stages = {cell.spec.start_from.id for cell in cells if cell.curve.arm == "tuned"}
    assert stages == {cell.spec.id for cell in cells if cell.curve.task == "hss" and cell.spec.budget == 64}
    assert len(stages) == 2
