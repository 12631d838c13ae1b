"""Scoring named test sets in a sweep, at once and afterwards."""

import json
import shutil
import threading
from pathlib import Path
from statistics import fmean

import pytest

import complab
from complab.climber.learner import judge
from complab.config.runtime import Runtime
from complab.data.leakage import Seen
from complab.data.named_tests import problems_of
from complab.sweep.executors.worker import Worker
from complab.sweep.folder import SweepFolder
from complab.sweep.plan import Planner
from complab.sweep.reuse import Reuse
from tests.cluster.sweeps import train
from tests.commands import call
from tests.specs import OLD_RECIPE, job_of, spec_of, study_of, train_here, untimed

RELEASED = Path(__file__).parents[1] / "released"
LONGER = {"longer": {"sizes": {"digits": [6, 7]}}}


def rows_of(out):
    sweep = SweepFolder(out)
    return sweep.table(sweep.read_manifest()).to_dict("records")


def by_decoding(folder, subset):
    """The accuracy through the public `predict`, which shares no shortcut with the sweep's scoring."""
    spec = folder.read_spec()
    bodies, answers = problems_of(spec, subset, Seen.by(spec, at_any_size=True))
    return sum(map(str.__eq__, complab.load(folder.path).predict(bodies), answers)) / len(bodies)


def in_a_worker(specs, root, **runtime):
    """Train and score runs as a worker does, in this process. Returns each run's folder and failure."""
    failures = {}
    worker = Worker(threading.Event(), lambda ended: failures.update({ended.run_id: ended.failure}))
    folders = [job_of(spec, root).folder for spec in specs]
    for folder in folders:
        worker.add(folder, Runtime(compile="off", **runtime))
    while worker.busy:
        worker.advance()
    return [(folder, failures[folder.path.name]) for folder in folders]


def test_a_released_sweep_gains_changes_and_loses_test_sets_without_training(tmp_path):
    out = shutil.copytree(RELEASED / "sweep", tmp_path / "sweep")
    released = json.loads((RELEASED / "experiment.yaml").read_text())
    released["train"] |= {path.removeprefix("train."): value for path, value in OLD_RECIPE.items()}
    released["arms"] = {name: released["arms"][name] for name in ("alone", "climber")}
    stored = {
        path: path.stat().st_mtime_ns
        for name in ("result.json", "w*.safetensors")
        for path in out.glob(f"*/*/{name}")
    }
    (file := tmp_path / "mine.csv").write_text(
        "prompt,answer\n" + "".join(f"{n} 0 9 1,{n + 9}\n" for n in range(10))
    )

    outcome, said = train(released | {"tests": LONGER | {"mine": {"file": str(file)}}}, out)
    assert outcome.failures == 0 and "3 finished runs were reused, and 0 trained" in said
    sse, hss, climber = first = rows_of(out)
    assert all(row["trained.digits"] == "4-5" and row["problems.longer"] == 100 for row in first)
    folder = SweepFolder(out).run(hss["run_id"])
    columns = ["accuracy.longer.digits=6", "accuracy.longer.digits=7", "accuracy.mine"]
    assert [hss[name] for name in columns] == [
        by_decoding(folder, p) for p in folder.read_spec().subsets.values()
    ]
    assert climber["problems.mine"] == 10 and sse["accuracy.mine"] != sse["accuracy.mine"]

    assert "scored on" not in train(released | {"tests": {"renamed": {"sizes": {"digits": 7}}}}, out)[1]
    assert [row["accuracy.renamed"] for row in rows_of(out)] == [row[columns[1]] for row in first]
    assert not any("longer" in name or "mine" in name for name in rows_of(out)[0])

    file.write_text("prompt,answer\n9 9 9 9 9 9,27\n")
    released["arms"].pop("alone")
    assert "scored on mine" in train(released | {"tests": {"mine": {"file": str(file)}}}, out)[1]
    assert rows_of(out)[-1]["problems.mine"] == 1
    assert {path: path.stat().st_mtime_ns for path in stored} == stored

    SweepFolder(out).run(climber["run_id"]).test_counts.write_text("{")
    assert f"not scored on mine: {climber['run_id']}" in call("status", out).stdout
    assert rows_of(out)[-1]["accuracy.mine"] is None


def test_runs_with_steps_in_an_ensemble_are_scored_by_what_they_write(tmp_path):
    settings = {
        "sizes.length": 1,
        "sizes.tables": 4,
        "data.split": "iid",
        "train.steps": 60,
        "train.eval_every": 30,
    }
    tests = {"new": {"combinations": 0.25}, "deeper": {"sizes": {"depth": 3}}}
    arms = {"steps": {"format": "scratchpad"}}
    specs = [spec_of(settings, seed=seed, family="lookup", arms=arms, tests=tests) for seed in (0, 1)]
    accuracies = []
    for folder, failure in in_a_worker(specs, tmp_path, stack=2):
        assert failure is None and folder.is_complete() and not folder.progress.exists()
        for key, subset in folder.read_spec().subsets.items():
            accuracies.append(folder.read_test_counts()[key].right / 50)
            assert accuracies[-1] == by_decoding(folder, subset)
    assert max(accuracies) > 0


def test_a_failure_in_scoring_keeps_the_training(tmp_path, monkeypatch):
    def out_of_memory(job):
        raise MemoryError

    spec = spec_of(tests=LONGER)
    with monkeypatch.context() as patched:
        patched.setattr("complab.network.judge", out_of_memory)
        ((folder, failure),) = in_a_worker([spec], tmp_path)
    assert failure.kind == "out of memory" and folder.read_result() and not folder.is_complete()
    weights = folder.weights.stat().st_mtime_ns
    assert in_a_worker([spec], tmp_path)[0][1] is None
    assert folder.is_complete() and folder.weights.stat().st_mtime_ns == weights


@pytest.mark.parametrize("stored", [True, False])
def test_the_climber_is_judged_by_the_program_that_it_found(stored, tmp_path):
    arms = {"climber": {"learner": "climber", "climber": {"max_evaluations": 3000}}}
    spec = spec_of(arms=arms, budget=2, tests={"usual": {"sizes": {"digits": 5}}}, sizes={"digits": 5})
    result, folder = train_here(spec, tmp_path)
    if not stored:
        (folder.path / "program.safetensors").unlink()
    (subset,) = spec.subsets.values()
    right = judge(job_of(spec, tmp_path))(subset, problems_of(spec, subset, None))
    assert 0 < sum(right) / 50 == result.accuracy


EASIER = {"shorter": {"sizes": {"digits": [2, 3]}}}


@pytest.mark.parametrize("stack", [1, 2])
def test_logging_the_test_sets_changes_no_bit_of_training(stack, tmp_path):
    settings = {"model.dropout": 0.1, "train.steps": 60, "train.eval_every": 20, "data.split": "iid"}
    folders = []
    for logged in (False, True):
        spec = spec_of(settings, tests=LONGER | EASIER, log_tests=logged, arms={"a": {"subtasks": 32}})
        ((folder, failure),) = in_a_worker([spec], tmp_path / str(logged), stack=stack)
        assert failure is None
        folders.append(folder)
    plain, logged = folders
    assert plain.path.name == logged.path.name and plain.weights.read_bytes() == logged.weights.read_bytes()
    metrics, history = {test.metric for test in spec.tests}, untimed(logged.read_history())
    assert untimed(plain.read_history()) == [{k: row[k] for k in row.keys() - metrics} for row in history]
    (best,) = (row for row in history if row["step"] == logged.read_result().columns["best_step"])
    decoded = {t.metric: fmean(by_decoding(logged, subset) for subset in t.subsets) for t in spec.tests}
    assert {metric: best[metric] for metric in metrics} == decoded and max(decoded.values()) > 0


def test_learning_curves_show_the_logged_test_sets_and_never_an_earlier_set_of_the_same_name(tmp_path):
    def planned(tests):
        experiment = {"tests": tests, "log_tests": True, "measure_subtasks": False}
        study, sweep = study_of({"arms.a.subtasks": 32}, **experiment), SweepFolder(tmp_path)
        reuse = Reuse(study, sweep, record=False)
        (run,) = (planner := Planner(study, reuse.resolve)).advance({})
        sweep.write_manifest(planner.manifest([]))
        return run.spec, reuse

    spec, reuse = planned(LONGER)
    ((folder, _),) = in_a_worker([spec], tmp_path)
    assert "lack" not in reuse.summary({spec.id}, None)
    analysis = complab.analyze(tmp_path)
    curve = analysis.to_frame("history").dropna(subset="accuracy.longer")
    logged = [row[spec.tests[0].metric] for row in folder.read_validations()]
    assert list(curve["accuracy.longer"]) == logged and list(curve["validated_task"]) == ["hss", "hss"]
    _, panel = complab.figure(analysis, "learning-curves").axes
    assert (panel.get_title("left"), panel.get_ylabel()) == ("hss (a), longer", "Test accuracy")
    assert list(panel.lines[0].get_ydata()) == logged

    changed, reuse = planned({"longer": {"sizes": {"digits": 9}}})
    assert changed.id == spec.id and "1 of those reused lack the curves" in reuse.summary({spec.id}, None)
    assert "accuracy.longer" not in complab.analyze(tmp_path).to_frame("history")
    with pytest.raises(complab.InputError, match="log_tests: no network has a named test set"):
        planned({})
