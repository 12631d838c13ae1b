"""No run is validated or tested on a problem that it has trained on, unless its split is `iid`."""

import csv
import re

import pytest

from complab import InputError, api
from complab.data.leakage import draw_for
from complab.data.run_data import build_data
from tests.specs import TINY, spec_of

ARMS = {
    "together": {"subtasks": 150},
    "staged": {"subtasks": 150, "order": "subtasks-first"},
    "tuned": {"start_from": {"task": "part", "budget": 150}},
}
SMALL = {"data.validation_size": 10, "data.test_size": 10}


def trained_on(spec):
    return {
        body
        for stage in spec.stages
        for task, source in zip(stage.tasks(), stage.sources, strict=True)
        for bodies, _ in draw_for(stage, task, "train", source.budget)
        for body in bodies
    }


def held_out(data):
    return {body for problems in (*data.validation, *data.test) for body in problems.bodies}


def files(folder, **columns):
    """A family whose two files have the same prompts, and each its own further column."""
    for name, (header, cell) in columns.items():
        with (folder / f"{name}.csv").open("w") as file:
            rows = [(f"n{n}", n % 7, cell(n)) for n in range(500)]
            csv.writer(file).writerows([("prompt", "answer", header), *rows])
    whole, part = ({name: str(folder / f"{name}.csv")} for name in ("whole", "part"))
    return {"name": "f", "composed": whole, "subtasks": part}


COLUMNS = {
    "none": ("note", lambda n: "none"),
    "split": ("split", lambda n: ["test", "validation", *["train"] * 6][n % 8]),
    "other split": ("split", lambda n: ["test", "validation", *["train"] * 7][n % 9]),
    "group": ("group", lambda n: n // 3),
}


@pytest.mark.parametrize("part", COLUMNS)
@pytest.mark.parametrize("whole", ["none", "split", "group"])
def test_a_prompt_that_one_file_holds_out_is_trained_on_through_no_other(tmp_path, whole, part):
    family = files(tmp_path, whole=COLUMNS[whole], part=COLUMNS[part])
    alone = build_data(spec_of(SMALL, family=family))
    for name, arm in ARMS.items():
        spec = spec_of(SMALL, family=family, arms={name: arm})
        data, trained = build_data(spec), trained_on(spec)
        assert not trained & held_out(data) and data.overlap == 0
        assert data.test[0].bodies == alone.test[0].bodies
        if whole == "split":
            assert all(int(body[1:]) % 8 > 1 for body in trained)


FAMILY = """
import complab

class Part(complab.Task):
    name = "part"

    def generate(self, rng):
        body = f"{rng.randrange(1000):03}"
        return body, body[::-1]

class Whole(Part):
    name = "whole"

    @classmethod
    def problem(cls, body):
        return "".join(sorted(body))

family = complab.Family("f", composed=Whole, subtasks=[Part])
"""


@pytest.mark.parametrize("arm", ARMS)
def test_tasks_that_hash_a_body_differently_do_not_leak(tmp_path, arm):
    (tmp_path / "f.py").write_text(FAMILY)
    changes = {"family": str(tmp_path / "f.py"), "arms": {arm: ARMS[arm]}}
    spec = spec_of(**changes)
    data, trained = build_data(spec), trained_on(spec)
    assert not trained & held_out(data) and data.overlap == 0
    assert trained & {body for bodies, _ in draw_for(spec, spec.tasks()[0], "test", 50) for body in bodies}

    spec = spec_of({"data.split": "iid"}, **changes)
    data, trained = build_data(spec), trained_on(spec)
    assert data.overlap == sum(body in trained for body in data.test[0].bodies) / 50 > 0


def test_no_held_out_product_is_spelled_out_in_a_training_trace():
    settings = {"sizes.digits": [1, 3], "sizes.first_digits": [1, 3], "arms.s.format": "scratchpad"}
    spec = spec_of(settings, budget=2000, family="mul")
    (task,) = spec.tasks()
    steps = " ".join(str(task.steps(body)) for body in trained_on(spec))
    worked = {frozenset(pair) for pair in re.findall(r"(\d+)\*(\d+)=", steps)}
    assert not worked & {frozenset(body.split("*")) for body in held_out(build_data(spec))}
    direct = spec.with_format("direct")
    assert worked & {frozenset(body.split("*")) for body in held_out(build_data(direct))}


def test_no_short_held_out_sum_is_among_the_running_sums_of_training():
    spec = spec_of({"sizes.digits": [2, 5], "arms.mixed.subtasks": 500})
    running = [body for bodies, _ in draw_for(spec, spec.tasks()[1], "train", 500) for body in bodies]
    assert not any(long.startswith(body) for body in held_out(build_data(spec)) for long in running)


def test_too_few_unseen_problems_are_refused_before_training(tmp_path):
    settings = {"data.relabel": True, "sizes.words": 3, "budgets": [500], "measure_subtasks": False}
    with pytest.raises(InputError, match="problems that training would not give away"):
        api.prepare(TINY | {"family": "perm"}, tmp_path, settings, {})


def test_a_budget_that_only_held_out_rows_could_fill_is_refused_with_the_cause(tmp_path):
    family = files(tmp_path, whole=COLUMNS["split"], part=COLUMNS["none"])
    with pytest.raises(
        InputError, match=r"only 374 distinct .* another task holds out \d+ of its train prompts"
    ):
        api.prepare(TINY | {"family": family, "arms": {"a": {"subtasks": 380}}}, tmp_path, SMALL, {})
