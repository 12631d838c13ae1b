"""Users' families, starting from the example in the docs."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from complab.config.document import load_document
from complab.data.run_data import digests_of
from complab.errors import InputError
from complab.sweep.executors.resources import Resources
from complab.sweep.plan import make_plan
from tests.commands import call, refusal, spawn
from tests.specs import TINY, spec_of, train_here

PAGE = (Path(__file__).parents[2] / "docs" / "own-tasks.md").read_text()
SOURCE, EXPERIMENT = (
    re.search(f"```{language}\n(.*?)```", PAGE, re.DOTALL)[1] for language in ("python", "yaml")
)


def saved(folder, source=SOURCE):
    (folder / "sorting.py").write_text(source)
    return str(folder / "sorting.py")


def test_the_example_in_the_docs_runs_outside_the_checkout(tmp_path):
    assert len(SOURCE.splitlines()) < 40
    saved(tmp_path)
    (tmp_path / "sorting.yaml").write_text(EXPERIMENT)
    assert spawn("check", "sorting.py", cwd=tmp_path).stdout.count(": ok") == 3
    quick = [
        "--set",
        "train.steps=3",
        "--set",
        "budgets=[50]",
        "--set",
        "seeds=1",
        "--workers",
        1,
        "--stack",
        4,
    ]
    called = spawn("run", "sorting.yaml", *quick, cwd=tmp_path)
    assert called.returncode == 0, called.stderr
    table = pd.read_csv(tmp_path / "sweeps" / "sorting" / "results.csv")
    assert list(table.task) == ["increment", "sort", "increment-sort", "increment-sort"]
    assert table.accuracy.notna().all()


def test_an_edit_changes_run_ids_and_moving_the_file_does_not(tmp_path):
    (tmp_path / "moved").mkdir()
    before = spec_of(family=saved(tmp_path))
    assert spec_of(family=saved(tmp_path / "moved")).id == before.id
    assert spec_of(family=saved(tmp_path, SOURCE.replace("+ 1", "+ 2"))).id != before.id
    with pytest.raises(InputError, match="has been edited"):
        before.tasks()


def test_a_trained_run_still_opens_after_an_edit(tmp_path):
    spec = spec_of(family=saved(tmp_path))
    spec = spec.changed(sources=(spec.sources[0].model_copy(update={"digest": digests_of(spec)[0]}),))
    result, folder = train_here(spec, tmp_path)
    assert call("eval", folder.path).stderr == ""
    saved(tmp_path, SOURCE + "EDITED = True\n")
    called = call("eval", folder.path, "--json")
    assert called.stderr == ""
    scored = json.loads(called.stdout)
    assert (scored["run_id"], scored["rows"][0]["accuracy"]) == (spec.id, result.accuracy)


def test_a_run_is_not_tested_on_drawn_problems_once_its_samples_have_changed(tmp_path):
    _, folder = train_here(spec := spec_of(family=saved(tmp_path)), tmp_path)
    (body,), (answer,) = spec.tasks()[0].draw(np.random.default_rng(0), 1)
    (tmp_path / "own.jsonl").write_text(
        json.dumps({"prompt": spec.tasks()[0].prompt(body), "answer": answer})
    )
    saved(tmp_path, SOURCE.replace("0123456789", "9876543210"))
    for command in ("eval", "explain"):
        assert "could be ones that it has seen" in call(command, folder.path).stderr
    called = call("eval", folder.path, "--file", tmp_path / "own.jsonl", "--json")
    assert "its tasks have changed" in called.stderr
    assert json.loads(called.stdout)["rows"][0]["overlap"] is None


def test_an_edit_to_a_module_beside_it_changes_run_ids(tmp_path):
    source = "from sorting_step import STEP\n" + SOURCE.replace("+ 1", "+ STEP")
    (tmp_path / "sorting_step.py").write_text("STEP = 1\n")
    before = spec_of(family=saved(tmp_path, source))
    (tmp_path / "sorting_step.py").write_text("STEP = 2\n")
    after = spec_of(family=saved(tmp_path, source))
    assert after.id != before.id
    assert after.tasks()[0].solve("10") == "23"


INTERCHANGEABLE = "    def interchangeable(self):\n        return {}\n\n    def generate"


@pytest.mark.parametrize(
    ("old", "new", "finding"),
    [
        ("rng.choices", "__import__('random').choices", "the same seed gives different samples"),
        ('"0123456789"', 'list(set("0123456789"))', "another process draws other samples"),
        ("body, self.solve(body)", "body, self.solve(body)[::-1]", "but `solve` gives"),
        ("body, self.solve(body)", "body[:2], self.solve(body)", "gets both the answers"),
        ("    def generate", "    piece_pattern = '[1-9]'\n\n    def generate", "`piece_pattern` drops '0"),
        ('"0123456789"', '"0123456789\u0663"', "Add it to what `pieces` returns."),
        ("(5, 7)", "(2, 2)", "only about"),
        ("    def generate", INTERCHANGEABLE.format('[["1", "2"]]'), "does not just rename its answer"),
        ("    def generate", INTERCHANGEABLE.format('[["a", "b"], ["b"]]'), "repeats a piece"),
    ],
)
def test_check_finds_a_faulty_task(tmp_path, old, new, finding):
    source = SOURCE.replace(old, new).replace("subtasks=[Increment, Sort]", "subtasks=[]")
    called = call("check", saved(tmp_path, source))
    assert called.returncode == 1
    assert finding in called.stdout


def with_steps(steps):
    method = f"    @classmethod\n    def steps(cls, body):\n        return {steps}\n\n"
    return SOURCE.replace('    name = "sort"\n\n', f'    name = "sort"\n\n{method}')


@pytest.mark.parametrize(
    ("steps", "status", "finding"),
    [
        ("[complab.Call([body], min(body))]", 0, "ok: deterministic; labels agree with `solve`; PENCIL can"),
        ("[complab.Call([body], '')]", 1, "a PENCIL trace comes back to an earlier context"),
        ("[complab.Call([complab.Restate(body)] * 2, '1')]", 1, "a PENCIL trace comes back"),
        ("['é']", 1, "'é' is not in the model's vocabulary. Add it to what `step_pieces` returns."),
    ],
)
def test_check_tries_a_tasks_steps(tmp_path, steps, status, finding):
    called = call("check", saved(tmp_path, with_steps(steps)))
    assert called.returncode == status
    assert f"\nsort: {finding}" in called.stdout


def test_faulty_steps_do_not_stop_a_sweep_that_never_writes_them(tmp_path):
    saved(tmp_path, with_steps("[complab.Call([body], '')]"))
    (tmp_path / "sorting.yaml").write_text(EXPERIMENT)
    assert call("run", tmp_path / "sorting.yaml", "--dry-run", "--executor=slurm").returncode == 0


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("rng.randint", "rng.randomint", "sorting.py, line 8: AttributeError"),
        ("class Sort(", "class Sort((", "SyntaxError"),
        ('name = "sort"', "", "Sort has no name"),
        (
            'name = "sort"',
            'name = "sort"\n    depth = 1',
            "Sort.depth needs an annotation. Write `depth: int = 1`",
        ),
        ('name = "sort"', 'name = "sort"\n    length = (2, 3)', "Write `length: complab.Span = (2, 3)`"),
        ("family = ", "# ", "defines 0 families"),
        ("body, self.solve(body)", "body, 7", "Return two strings"),
        ("rng.choices", "__import__('random').choices", "the same seed gives different samples"),
    ],
)
def test_a_broken_file_stops_a_sweep_with_one_message(tmp_path, old, new, message):
    saved(tmp_path, SOURCE.replace(old, new))
    (tmp_path / "sorting.yaml").write_text(EXPERIMENT)
    assert message in refusal(call("run", tmp_path / "sorting.yaml", "--dry-run"))


def test_a_family_can_come_from_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "sorting_package.py").write_text(SOURCE)
    info = tmp_path / "sorting_package-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: sorting-package\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[complab.families]\nsorting = sorting_package:family\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert spec_of(family="sorting").tasks()[0].solve("59") == "06"


def test_a_family_can_be_data_files(tmp_path):
    rows = [{"prompt": f"größe {n}", "answer": f"{n % 7:02}"} for n in range(900)]
    (tmp_path / "whole.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    (tmp_path / "part.csv").write_text(
        "Prompt;Answer\n" + "".join(f"größe {n};{n % 2}\n" for n in range(900))
    )
    family = {
        "name": "rest",
        "composed": {"whole": str(tmp_path / "whole.jsonl")},
        "subtasks": {"part": str(tmp_path / "part.csv")},
    }
    spec = spec_of(family=family, arms={"mixed": {"subtasks": 600}})
    result, folder = train_here(spec, tmp_path)
    assert folder.read_spec().id == spec.id
    assert result.columns["overlap"] == 0
    assert {"prompt": result.mistakes[0].prompt[7:-9], "answer": result.mistakes[0].expected} in rows

    with pytest.raises(InputError, match="only about"):
        make_plan(load_document({**TINY, "family": family, "budgets": [850]}), Resources(device="cpu"))
    (tmp_path / "whole.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows[1:]))
    assert spec_of(family=family, arms={"mixed": {"subtasks": 600}}).id != spec.id
    (tmp_path / "part.csv").write_text("prompt,answer\na,1\nb,\n")
    with pytest.raises(InputError, match=r"part\.csv, line 3"):
        spec_of(family=family)
