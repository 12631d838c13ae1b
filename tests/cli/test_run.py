"""One real sweep with every kind of arm, and what the commands make of it."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import complab
from complab.report.wording import headline
from complab.sweep.folder import SweepFolder
from tests.commands import call, refusal, spawn
from tests.specs import TINY

HOSTILE = "=<b>$x_1$</b>"
ARMS = {
    "alone": {},
    HOSTILE: {},
    "mixed": {"subtasks": 16},
    "staged": {"subtasks": 16, "order": "subtasks-first"},
    "heads": {"model": {"aux_heads": True}},
    "tuned": {"task": "sse", "start_from": {"task": "hss", "budget": 64}},
    "climber": {"learner": "climber", "budgets": [16]},
}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    home = tmp_path_factory.mktemp("sweep")
    (home / "study.yaml").write_text(json.dumps({**TINY, "budgets": [8, 64], "arms": ARMS}))
    return home, home / "sweeps" / "study", spawn("run", "study.yaml", "--workers", 1, cwd=home)


def stamps(out):
    return {path: path.stat().st_mtime_ns for path in out.glob("runs/*/result.json")}


def test_a_sweep_ends_in_a_table_verdicts_and_a_report(sweep):
    _, out, called = sweep
    assert called.returncode == 0, called.stderr
    table = pd.read_csv(out / "results.csv")
    assert list(table.columns[:7]) == ["family", "task", "role", "arm", "budget", "seed", "accuracy"]
    assert len(table) == 2 + 6 * 2 + 1
    assert (table.status == "done").all()
    assert table[table.arm == "climber"].accuracy.item() == 1
    assert table[table.arm == "mixed"]["mixed.sse"].notna().all()
    verdicts = json.loads((out / "verdicts.json").read_text())["verdicts"]
    assert {verdict["arm"] for verdict in verdicts} == set(ARMS) - {"tuned"}
    assert "Verdicts" in called.stdout
    assert "runs]" in called.stderr or "left]" in called.stderr
    assert "<b>$x_1$" not in (out / "report.html").read_text()
    assert (out / "figures" / "sample-efficiency.pdf").stat().st_size


def test_equal_runs_and_first_stages_are_trained_once(sweep):
    _, out, _ = sweep
    # sse, alone, mixed, staged, heads and tuned at two budgets; one first stage; the climber.
    assert len(stamps(out)) == 6 * 2 + 1 + 1
    assert "14 done, 0 running, 0 failed, 0 waiting" in call("status", out).stdout


def test_running_it_again_trains_and_changes_nothing(sweep):
    home, out, _ = sweep
    before = stamps(out), (out / "results.csv").read_bytes()
    analysis = complab.run(home / "study.yaml", out, quiet=True)
    assert (stamps(out), (out / "results.csv").read_bytes()) == before
    assert not (out / "earlier").exists()
    assert analysis.to_json() == json.loads((out / "verdicts.json").read_text())


def test_a_changed_experiment_reuses_runs_and_keeps_the_earlier_table(sweep, tmp_path):
    home, original, _ = sweep
    out = shutil.copytree(original, tmp_path / "copy")
    before = stamps(out)
    analysis = complab.run(
        home / "study.yaml", out, settings={"budgets": [64], "arms": {"alone": {}}}, quiet=True
    )
    assert sorted(analysis.table.task) == ["hss", "sse"]
    assert stamps(out) == before
    assert (out / "earlier" / "1" / "results.csv").read_bytes() == (original / "results.csv").read_bytes()


def test_a_folder_its_table_and_both_together_give_one_analysis(sweep):
    _, out, _ = sweep
    stored = json.loads((out / "verdicts.json").read_text())
    for sources in ([out], [out / "results.csv"], [out, out / "results.csv"]):
        assert json.loads(call("analyze", *sources, "--json").stdout) == stored


def test_a_table_is_judged_by_its_sweeps_target_and_constant(sweep, tmp_path):
    out = shutil.copytree(sweep[1], tmp_path / "copy")
    settings = {"target": 0.5, "constant": 20, "arms": {"alone": {}}}
    table = complab.run(sweep[0] / "study.yaml", out, settings=settings, quiet=True).table
    table.to_csv(tmp_path / "excel.csv", sep=";", decimal=",", index=False)
    for path in (out / "results.csv", tmp_path / "excel.csv"):
        analysis = complab.analyze(path)
        assert (analysis.target, analysis.constant) == (0.5, 20)
    both = [out / "results.csv", sweep[1] / "results.csv"]
    assert "differ in `target` (0.5, 0.95)" in refusal(call("analyze", *both))
    assert complab.analyze(both, target=0.9, constant=10).target == 0.9


def test_runs_with_other_settings_are_not_pooled_into_one_curve(sweep):
    table = complab.analyze(sweep[1]).table
    other = table.assign(seed=5, run_id=table.run_id + "x", recipe="rother")
    assert len(complab.analyze([table, other.assign(recipe=table.recipe)]).table) == 2 * len(table)
    with pytest.raises(complab.InputError, match="has other settings in one source"):
        complab.analyze([table, other])


def test_an_analysis_of_a_folder_draws_its_learning_curves_also_once_it_is_gone(sweep, tmp_path):
    out = shutil.copytree(sweep[1], tmp_path / "copy")
    analysis = complab.analyze(out)
    row = analysis.table.query("arm == 'heads' and budget == 64").iloc[0]
    logged = map(json.loads, (out / "runs" / row.run_id / "metrics.jsonl").read_text().splitlines())
    shutil.rmtree(out)
    figure = complab.figure(analysis, "learning-curves")
    (line,) = figure.findobj(lambda artist: artist.get_label() == f"heads, budget 64, seed {row.seed}")
    assert line.get_xydata().tolist() == [[each["step"], each[f"accuracy/{row.task}"]] for each in logged]


def test_runs_that_learned_nothing_favour_no_hypothesis(sweep):
    table = complab.analyze(sweep[1]).table
    analysis = complab.analyze(table[table.arm == "alone"])
    assert "cannot tell" in headline(analysis)


def test_an_unfinished_sweep_is_analysed_with_a_warning(sweep, tmp_path):
    out = shutil.copytree(sweep[1], tmp_path / "copy")
    table = pd.read_csv(out / "results.csv")
    shutil.rmtree(out / "runs" / table[table.arm == "mixed"].run_id.iloc[0])
    (verdict,) = (v for v in complab.analyze(out).verdicts if v.arm == "mixed")
    assert any("unfinished" in warning for warning in verdict.warnings)


def test_a_dry_run_shows_the_cost_and_writes_nothing(tmp_path):
    called = call("run", "paper/pen", "--dry-run", "--out", tmp_path / "out", "--executor", "slurm")
    assert called.returncode == 0
    words = "78 distinct runs", "152M", "tokens", "GB", "FLOPs", "cannot be timed from here"
    assert all(word in called.stdout for word in words)
    assert not (tmp_path / "out").exists()


def test_a_dry_run_times_only_what_is_left(sweep, tmp_path):
    shutil.copytree(sweep[1], out := tmp_path / "copy")
    (path := tmp_path / "again.yaml").write_text(SweepFolder(out).read_manifest().config)
    done = complab.dry_run(path, out)
    assert done["finished"] == done["runs"] > 0 and done["seconds"] is None
    more = json.loads(call("run", path, "--out", out, "--set", "seeds=[99]", "--dry-run", "--json").stdout)
    assert more["finished"] == 0 and 0 < more["seconds"]["low"] < more["seconds"]["high"]


def test_mistakes_on_the_command_line_get_one_message(tmp_path):
    (tmp_path / "file").touch()
    assert "Did you mean 'quickstart'" in refusal(call("run", "quikstart"))
    assert "KEY=VALUE" in refusal(call("run", "quickstart", "--set", "seeds"))
    assert "(with --set): steps: unknown key" in refusal(call("run", "quickstart", "--set", "steps=5"))
    assert "not a sweep folder" in refusal(call("status", tmp_path))
    assert "cannot write to this folder" in refusal(
        spawn("run", "quickstart", "--out", tmp_path / "file" / "out")
    )


@pytest.mark.parametrize("job", ["help", "analyze"])
def test_help_and_analysis_import_no_torch(sweep, job):
    arguments = ["--help"] if job == "help" else ["analyze", str(sweep[1]), "--json"]
    traced = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "complab", *arguments], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in traced.stderr.splitlines()}
    assert traced.returncode == 0
    assert "complab.cli" in imported
    assert "torch" not in imported


@pytest.mark.parametrize(
    "name",
    [
        "sweep.json",
        "stop.json",
        "results.csv",
        "verdicts.json",
        "report.html",
        "figures/scaling.png",
        "tables/verdicts.tex",
    ],
)
def test_a_file_of_the_users_in_the_way_stops_a_sweep_before_it_trains(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text('{"method": "grid"}')
    with pytest.raises(complab.InputError, match=f"{name}: complab did not write"):
        complab.run(TINY, tmp_path)
    assert [path.read_text() for path in tmp_path.rglob("*") if path.is_file()] == ['{"method": "grid"}']
