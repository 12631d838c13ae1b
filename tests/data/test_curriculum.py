"""A curriculum's samples, their order, and what is refused."""

import re
from collections import Counter
from itertools import islice

import pytest

from complab.data.batches import training_order
from complab.data.leakage import Seen
from complab.data.run_data import build_data
from complab.errors import InputError
from complab.sweep.checks import check_study
from tests.specs import spec_of, study_of, train_here

LOOKUP = {"family": "lookup", "sizes": {"depth": 3}}


def with_curriculum(curriculum, budget=64, arm=None, **changes):
    return spec_of(budget=budget, arms={"easy": {"curriculum": curriculum, **(arm or {})}}, **changes)


def trained_bodies(spec):
    return [body for _, _, (bodies, _) in Seen().draw_training(spec) for body in bodies]


def depth(body):
    return body.count(" ")


def test_the_budget_counts_the_easy_samples_and_the_scored_problems_are_those_of_direct_training():
    spec, direct = with_curriculum({"size": "depth", "steps": 1}, **LOOKUP), spec_of(**LOOKUP)
    bodies, data, plain = trained_bodies(spec), build_data(spec), build_data(direct)
    assert len(set(bodies)) == len(data.train) == 64
    assert Counter(map(depth, bodies)) == {1: 21, 2: 21, 3: 22}
    assert data.train_probes[0].bodies == trained_bodies(direct)[:22]
    assert (data.test[0].bodies, data.validation[0].bodies) == (
        plain.test[0].bodies,
        plain.validation[0].bodies,
    )


def test_pens_easy_samples_are_shorter_if_the_pairs_follow_the_hops():
    spec = with_curriculum({"size": "hops", "steps": 1}, family="pen", sizes={"pairs": None, "hops": 3})
    assert Counter(len(body.split()) // 2 for body in trained_bodies(spec)) == {4: 21, 6: 21, 8: 22}


def test_no_easy_sample_is_the_start_of_a_hard_one():
    bodies = trained_bodies(with_curriculum({"size": "depth", "steps": 1}, **LOOKUP))
    assert len({body.split(" ")[0] for body in bodies}) >= 63


@pytest.mark.parametrize(("steps", "expected"), [(2, [1, 1, 2, 2, 3, 3, 3]), (0, [3] * 7)])
def test_levels_join_in_turn_and_stay(steps, expected):
    train = {"steps": 9, "batch_size": 128}
    spec = with_curriculum({"size": "depth", "steps": steps}, arm={"subtasks": 10}, train=train, **LOOKUP)
    bodies = trained_bodies(spec)
    for batch, hardest in zip(islice(training_order(spec), 7), expected, strict=True):
        assert {depth(bodies[n]) for n in batch if n < 64} == set(range(1, hardest + 1))
        assert set(batch[batch >= 64]) == set(range(64, 74))


def test_a_size_with_few_problems_leaves_its_share_to_the_task():
    bodies = trained_bodies(with_curriculum({"size": "digits", "steps": 1}, 1000))
    assert Counter(min(4, len(body.split(" "))) for body in bodies) == {1: 5, 2: 50, 3: 200, 4: 745}


@pytest.mark.parametrize(("family", "size", "levels"), [("pen", "hops", 2), ("perm", "words", 4)])
def test_a_task_with_a_size_named_keys_can_grow(family, size, levels):
    spec = with_curriculum({"size": size, "steps": 1}, family=family)
    assert len(spec.curriculum.levels(spec.tasks()[0], 64)) == levels
    assert len(set(trained_bodies(spec))) == 64


@pytest.mark.parametrize("budget", [1, 64])
def test_it_trains_and_reports_no_other_samples(tmp_path, budget):
    result, _ = train_here(with_curriculum({"size": "depth", "steps": 2}, budget, **LOOKUP), tmp_path)
    assert (result.columns["other_samples"], result.columns["budget_tokens"]) == (0, 6 * budget)


def test_no_test_problem_is_a_renaming_of_an_easy_sample_with_fewer_keys():
    spec = with_curriculum(
        {"size": "keys", "start": 9, "steps": 0},
        800,
        family="perm",
        sizes={"words": 6, "keys": 16},
        data={"relabel": True, "tokenizer": "key", "validation_size": 40, "test_size": 200},
    )

    def shape(body):
        keys = re.findall("[a-z]{2}", body)
        return tuple(map(keys.index, keys))

    assert not set(map(shape, trained_bodies(spec))) & set(map(shape, build_data(spec).test[0].bodies))


def test_the_easy_values_count_as_trained_on():
    spec = with_curriculum({"size": "depth", "steps": 0}, tests={"more": {"sizes": {"depth": 4}}}, **LOOKUP)
    assert spec.tests[0].facts == {"trained.depth": "1-3"}


UNCOUNTED = """
import complab

class Reverse(complab.Task):
    name = "reverse"
    digits: int = 5

    def generate(self, rng):
        body = "".join(rng.choices("0123456789", k=self.digits))
        return body, body[::-1]

family = complab.Family("reversing", Reverse, [])
"""


def test_a_value_with_too_few_problems_for_its_share_is_named(tmp_path):
    (path := tmp_path / "reversing.py").write_text(UNCOUNTED)
    arms = {"easy": {"curriculum": {"size": "digits", "steps": 0}}}
    with pytest.raises(InputError, match=r"with digits 1, .* share of 100. Raise `curriculum.start`"):
        check_study(study_of(family=str(path), arms=arms, budgets=[500]))


def test_on_an_axis_the_first_value_is_direct_training():
    arms = {"alone": {}, "easy": {"curriculum": "depth"}}
    changes = {"family": "lookup", "train": {}, "arms": arms, "axes": {"sizes.depth": [1, 2]}}
    ids = {(c.arm, c.axes.get("sizes.depth")): c.template.id for c in study_of(**changes).curves}
    assert ids["easy", 1] == ids["alone", 1] and ids["easy", 2] != ids["alone", 2]


@pytest.mark.parametrize(
    ("arm", "changes", "message"),
    [
        ({"curriculum": "dept"}, LOOKUP, "curriculum: task lookup has no size 'dept'.*depth"),
        ({"curriculum": "depth"}, LOOKUP, "curriculum.steps: .* at step 1,000, after the run's end"),
        ({"curriculum": {"size": "depth", "start": 3}}, LOOKUP, "no value of depth is left"),
        (
            {"curriculum": {"size": "depth", "start": 3}},
            LOOKUP | {"axes": {"train.weight_decay": [0.1, 0.5]}},
            "no value of depth is left",
        ),
        ({"curriculum": "variables"}, {"family": "sat"}, "raise `curriculum.start`: .*variables"),
        ({"curriculum": "depth", "learner": "climber"}, LOOKUP, "curriculum: the climber has no use"),
        ({"curriculum": "depth", "start_from": {"task": "lookup"}}, LOOKUP, "curriculum: `start_from`"),
    ],
)
def test_a_curriculum_that_cannot_work_is_refused(arm, changes, message):
    with pytest.raises(InputError, match=message):
        check_study(study_of(arms={"easy": arm}, **changes))
