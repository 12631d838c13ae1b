"""A task's `is_right`, against the same rule applied to what the model predicts."""

import json

import pytest

import complab
from complab.data.faults import all_faults, quick_faults
from complab.data.run_data import build_data
from tests.commands import call, refusal
from tests.specs import spec_of, train_here

SOURCE = """
import complab

class Absent(complab.Task):
    name = "absent"

    def generate(self, rng):
        body = f"{rng.randrange(10_000):04}"
        return body, rng.choice([digit for digit in "0123456789" if digit not in body])

    def pieces(self):
        return list("0123456789")

    @classmethod
    def steps(cls, body):
        return [body[0]]

    def is_right(self, body, answer, written):
        return RULE

family = complab.Family("digits", composed=Absent, subtasks=[])
"""
RULE = "written in set('0123456789') - set(body)"


def saved(folder, rule=RULE, first=""):
    (folder / "absent.py").write_text(first + SOURCE.replace("RULE", rule))
    return str(folder / "absent.py")


@pytest.mark.parametrize("form", ["direct", "scratchpad"])
def test_it_decides_validation_the_test_the_mistakes_and_eval(tmp_path, form):
    settings = {"train.steps": 40, "train.eval_every": 40, "train.learning_rate": 0.02, "arms.a.format": form}
    spec = spec_of(settings, family=saved(tmp_path))
    result, folder = train_here(spec, tmp_path)
    data, model = build_data(spec), complab.load(folder.path)

    def wrong(problems):
        pairs = zip(problems.bodies, model.predict(problems.bodies), strict=True)
        return [(body, got) for body, got in pairs if len(got) != 1 or not got.isdigit() or got in body]

    test = data.test[0]
    exact = sum(map(str.__eq__, model.predict(test.bodies), test.answers)) / 50
    assert exact + 0.2 < result.accuracy == pytest.approx(1 - len(wrong(test)) / 50)
    assert result.columns["validation_accuracy"] == pytest.approx(1 - len(wrong(data.validation[0])) / 40)
    assert result.columns.get("trace_accuracy", 0) <= exact
    stored = [(mistake.prompt.split()[1], mistake.got) for mistake in result.mistakes]
    assert stored and stored == wrong(test)[: len(stored)]
    assert json.loads(call("eval", folder.path, "--json").stdout)["rows"][0]["accuracy"] == result.accuracy


@pytest.mark.parametrize(
    ("rule", "fault"),
    [
        ("1.0 if written == answer else 0.01", "gives 1.0. Return True or False"),
        ("str(int(written)) not in body", "when the model writes ''"),
        ("written in body", "rejects"),
        ("answer not in body", "accepts even an empty answer"),
    ],
)
def test_a_faulty_rule_is_found_before_training(tmp_path, rule, fault):
    (found,) = quick_faults(spec_of(family=saved(tmp_path, rule)).tasks()[0])
    assert fault in found


def test_several_labels_for_one_body_are_no_fault(tmp_path):
    assert all_faults(spec_of(family=saved(tmp_path)).tasks()[0]) == []


def test_an_edit_to_an_imported_scorer_changes_run_ids(tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "lib")
    ids = set()
    for rule in (RULE, "written == answer"):
        (tmp_path / "lib" / "absent_rule.py").write_text(f"judge = lambda body, answer, written: {rule}\n")
        family = saved(tmp_path, "judge(body, answer, written)", "from absent_rule import judge\n")
        ids.add(spec_of(family=family).id)
    assert len(ids) == 2


def test_prompting_refuses_it(tmp_path):
    called = call("prompt", "--task", "absent", "--family", saved(tmp_path), "--dry-run")
    assert "its `is_right` would be ignored" in refusal(called)
