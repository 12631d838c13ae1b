"""The composer's guide, run from its own code blocks, and what the sweep that it leaves can do."""

import contextlib
import io
import json
import re
import runpy
import shutil
from functools import partial
from pathlib import Path

import pytest
import wandb

import complab
from complab.sweep.folder import SweepFolder
from tests.commands import call, refusal
from tests.tracking.records import offline_runs, sealed
from tests.tracking.standin import serving

DOCS = Path(__file__).parents[2] / "docs"
SETTINGS = {f"arms.{arm}.composer.max_texts": 50_000 for arm in ("untrained", "none")}
SETTINGS |= {"data.test_size": 200, "tests.longer.sizes.length": 9}
PROGRAM = "sort(increment(prompt))"


def blocks(page):
    return re.findall(r"^```\w+\n(.*?)^```", (DOCS / page).read_text(), re.S | re.M)


@pytest.fixture(scope="module")
def guide(tmp_path_factory):
    """The guide's variables, with its sweep's folder as `out` and what it printed as `printed`."""
    home, printed = tmp_path_factory.mktemp("guide"), io.StringIO()
    experiment, script = blocks("composer.md")[:2]
    files = {"sorting.py": blocks("own-tasks.md")[0], "composing.yaml": experiment, "guide.py": script}
    for name, text in files.items():
        (home / name).write_text(text)
    flags = {"device": "cpu", "workers": 1, "quiet": True, "wandb": "offline"}
    with pytest.MonkeyPatch.context() as patch, serving() as service, contextlib.redirect_stdout(printed):
        for name, value in sealed(home, service.url).items():
            patch.setenv(name, value)
        patch.chdir(home)
        patch.setattr(complab, "run", partial(complab.run, settings=SETTINGS, **flags))
        names = runpy.run_path("guide.py")
        wandb.teardown()
    return names | {
        "out": home / "sweeps/composing",
        "run": home / names["run"],
        "printed": printed.getvalue(),
    }


def test_the_guide_prints_what_it_says(guide):
    promised = re.findall(r"^print.*  # (.+)", blocks("composer.md")[1], re.M)
    assert guide["printed"].splitlines()[:2] == promised == [PROGRAM, "['01289']"]
    assert f"Its program is {PROGRAM}." in guide["printed"]
    assert (guide["run"] / "program.txt").read_text() == f"{PROGRAM}\n"
    assert complab.Explanation.read(guide["run"] / "findings.json").calls.program == PROGRAM
    assert "Its program is" in (guide["out"] / "report.html").read_text()


def test_only_the_trained_network_gives_the_task(guide):
    runs = guide["runs"]
    assert runs.accuracy["composer"] >= 0.95 and runs.accuracy[["untrained", "none"]].max() < 0.05
    assert runs.stopped.to_dict() == {"composer": "success", "untrained": "limit", "none": "limit"}
    assert runs.search_tokens["untrained"] > runs.search_tokens["none"] == 0
    assert (runs.calls["composer"], runs.first_stage.nunique()) == (2, 1)


def test_the_report_lists_each_arms_program(guide):
    found = complab.analyze(guide["out"]).to_frame("programs").set_index("arm")
    assert found[["program", "accuracy"]].equals(guide["runs"].loc[found.index, ["program", "accuracy"]])
    assert len(found) == guide["runs"].model.nunique() == 3
    assert PROGRAM in (guide["out"] / "tables/programs.tex").read_text()


def test_a_miss_is_put_down_to_sub_tasks_that_the_network_has_not_learned(guide):
    runs = guide["runs"].loc[["composer"]].reset_index()
    stage = SweepFolder(guide["out"]).run(runs.first_stage[0]).read_result()
    assert [runs["mixed.increment"][0], runs["mixed.sort"][0]] == [
        stage.accuracy,
        stage.columns["mixed.sort"],
    ]
    missed = runs.assign(accuracy=0.1, train_accuracy=0.1, stopped="limit", **{"mixed.sort": 0.2})
    (need,) = complab.analyze(missed).requirements
    assert any("`subtasks` more samples" in text and "limits" not in text for text in need.warnings)


def test_the_experiment_for_a_verdict_is_valid(guide):
    (file := guide["out"].parents[1] / "verdict.yaml").write_text(blocks("composer.md")[2])
    called = call("run", file, "--dry-run")
    assert called.returncode == 0 and "composer" in called.stdout, called.stderr


def test_the_total_counts_the_sub_tasks_and_the_step_budget_is_the_first_stages(guide):
    needs = {part.arm: part for part in complab.analyze(guide["out"] / "results.csv").requirements}
    composer, stage = needs["composer"], SweepFolder(guide["out"]).run(guide["runs"].first_stage["composer"])
    assert composer.total.high == pytest.approx(composer.high + 8000)
    assert composer.max_steps == stage.read_spec().train.max_steps
    assert needs["none"].total.low == needs["none"].low
    assert any("found no program" in text and "max_steps" not in text for text in needs["none"].warnings)


def test_eval_runs_the_program_as_the_sweep_did(guide):
    row = guide["runs"].loc["composer"]
    for flags, column in (([], "accuracy"), (["--test", "longer"], "accuracy.longer")):
        called = call("eval", guide["run"], "--json", *flags)
        assert called.returncode == 0, called.stderr
        assert re.search(rf'"accuracy": {row[column]}\b', called.stdout)
    assert "first_stage" in refusal(call("export", guide["run"], "--out", guide["out"] / "exported"))


def test_explain_blames_the_first_call_that_a_solver_finds_wrong(guide, tmp_path):
    explanation = complab.explain(guide["run"], test="longer")
    call("eval", guide["run"], "--test", "longer", "--predictions", file := tmp_path / "outputs.jsonl")
    rows = [json.loads(line) for line in file.read_text().splitlines()]
    bodies = [row["prompt"].split()[1] for row in rows if not row["right"]]
    stage = complab.load(guide["run"].parent / guide["runs"].first_stage["composer"])
    shifted = str.maketrans("0123456789", "1234567890")
    early = sum(map(str.__ne__, stage.predict(bodies), (body.translate(shifted) for body in bodies)))
    expected = {"call 1, of increment,": early, "call 2, of sort,": len(bodies) - early}
    found = {
        kind.name.removesuffix(" is the first wrong one"): kind.count for kind in explanation.calls.failures
    }
    assert found == {name: count for name, count in expected.items() if count} and len(bodies) > 20
    assert explanation.calls.outside["increment"].value == 1 > guide["runs"].calls_outside["composer"]


def test_a_loaded_composer_answers_sub_tasks_and_follows_hooks(guide):
    composed = complab.load(guide["run"])
    assert composed.predict(["sort: 90817 answer: ", "90817"]) == ["01789", "01289"]
    assert call("eval", guide["run"], "--task", "sort").returncode == 0
    composed.module.blocks[0].register_forward_hook(lambda module, inputs, output: output * 0)
    assert composed.predict(["90817"]) != ["01289"]


def test_wandb_gets_the_program_and_the_first_stages_recipe(guide):
    (mirror,) = offline_runs(guide["run"])
    assert {"learner": "composer", "model.width": 48, "budget": 10}.items() <= mirror.config.items()
    row = guide["runs"].loc["composer"]
    assert [mirror.summary[name] for name in ("program", "accuracy", "accuracy.longer")] == [
        row[name] for name in ("program", "accuracy", "accuracy.longer")
    ]


def test_a_run_without_its_program_or_its_first_stage_is_refused(guide, tmp_path):
    run = shutil.copytree(guide["run"], tmp_path / "runs" / guide["run"].name)
    assert guide["runs"].first_stage["composer"] in refusal(call("eval", run))
    (run / "program.json").write_text("{")
    assert "has no program" in refusal(call("eval", run))
