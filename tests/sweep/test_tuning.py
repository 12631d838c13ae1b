"""Tuning: against made-up learners, and once with real workers."""

import json
import random

import pytest

import complab
from complab import InputError, api
from complab.config.tuning import ROUNDS, SHORTLIST
from complab.storage.runs import Result
from complab.sweep.folder import SweepFolder
from complab.sweep.plan import Planner
from tests.cluster.sweeps import ONE_RUN, assert_within_rounding, train
from tests.commands import call
from tests.models.test_own import own
from tests.specs import TINY, study_of, train_ensemble, train_here

DECAYS = {"train.weight_decay": [0.01, 0.2, 0.7]}
NEEDS = {"sse": {0.01: 900, 0.2: 400, 0.7: 3000}, "hss": {0.01: 20_000, 0.2: 9000, 0.7: 4000}}
SEARCH = {"low": 100, "high": 32_000, "max_runs": 3}


def play(study, luck=0, fails=lambda spec: False):
    """End runs in a random order, with random test accuracies. Validation accuracy follows `NEEDS`."""
    planner, rng, results, flying = Planner(study), random.Random(luck), {}, []
    while flying := flying + planner.advance(results):
        spec = flying.pop(rng.randrange(len(flying))).spec
        share = spec.budget / NEEDS[spec.sources[0].task].get(spec.train.weight_decay, 1000)
        row = {"train_accuracy": 1.0, "validation_accuracy": 1.0 if share >= 1 else 0.5 * share}
        accuracy = rng.choice([0.1, 1.0]) if spec.budget < 3000 else 1.0
        result = Result(run_id=spec.id, accuracy=accuracy, stopped="limit", columns=row)
        results[spec.id] = None if fails(spec) else result
    assert not planner.open
    return planner.manifest([])


def winners(manifest):
    return {(cell.task, cell.arm): json.loads(cell.columns.get("tuned", "null")) for cell in manifest.cells}


def test_each_curve_gets_its_own_winner_from_as_many_trials_near_its_requirement():
    manifest = play(study_of({"search": SEARCH, "tune": DECAYS}))
    assert winners(manifest) == {
        ("sse", "alone"): {"train.weight_decay": 0.2},
        ("hss", "alone"): {"train.weight_decay": 0.7},
    }
    for task, needs in NEEDS.items():
        budgets = [trial.budget for trial in manifest.trials if trial.task == task]
        assert len(budgets) == 3 * ROUNDS
        assert 1 / 1.5 < budgets[-1] / min(needs.values()) < 1.5
    assert not {trial.seed for trial in manifest.trials} & {cell.seed for cell in manifest.cells}


def test_the_reported_runs_are_those_of_an_experiment_that_sets_the_winner():
    arms = {"staged": {"subtasks": 500, "order": "subtasks-first"}}
    tuned = play(study_of(budgets=[1000, 16_000], tune=DECAYS, arms=arms))
    by_hand = play(study_of({"train.weight_decay": 0.7}, budgets=[1000, 16_000], arms=arms))
    ours, theirs = ([(c.run_id, c.recipe) for c in m.cells if c.task == "hss"] for m in (tuned, by_hand))
    assert ours == theirs != []


@pytest.mark.parametrize("tune_subtask", [DECAYS, False])
def test_neither_test_results_nor_their_order_change_a_trial_or_a_choice(tune_subtask):
    settings = {"search": SEARCH | {"max_runs": 6}, "tune": DECAYS, "tasks.sse.tune": tune_subtask}
    study = study_of(settings, arms={"alone": {}, "mixed": {"subtasks": "needed"}})
    first, *others = (play(study, luck) for luck in range(3))
    assert {trial.arm for trial in first.trials if trial.chosen} == {"alone", "mixed"}
    assert all(other.trials == first.trials for other in others)
    assert any(other.cells != first.cells for other in others)


@pytest.mark.parametrize(
    ("settings", "budgets"),
    [
        ({"search": {"low": 100, "high": 1600, "max_runs": 1}}, [400, 800, 1100, 6400]),
        (
            {"search": {"low": 10_000, "high": 40_000, "limit": 40_000, "max_runs": 1}},
            [20_000, 14_000, 12_000, 2500],
        ),
        ({"budgets": [100, 1600]}, [400, 800, 1100, 1600]),
        ({"budgets": [1234]}, [1234] * 4),
    ],
)
def test_trials_leave_the_range_of_a_search_but_not_of_a_grid(settings, budgets):
    manifest = play(study_of(settings, tune=DECAYS, measure_subtasks=False))
    assert [trial.budget for trial in manifest.trials[::3]] == budgets


def test_a_failed_trial_leaves_its_curve_without_a_winner():
    def fails(spec):
        return spec.sources[0].task == "hss" and spec.train.weight_decay == 0.7

    manifest = play(study_of(tune=DECAYS), fails=fails)
    assert {cell.task for cell in manifest.cells} == {"sse"}
    assert manifest.warnings() == ["task hss, arm alone: not run: a tuning trial failed."]


def test_an_arm_that_is_tuned_otherwise_gets_its_own_subtask_curves():
    arms = {
        "alone": {},
        "mixed": {"subtasks": 64},
        "untuned": {"tune": False},
        "climber": {"learner": "climber"},
    }
    curves = study_of(tune="auto", arms=arms).curves
    assert {(curve.task, curve.arm): bool(curve.candidates) for curve in curves} == {
        **dict.fromkeys([("sse", "alone"), ("hss", "alone"), ("hss", "mixed")], True),
        **dict.fromkeys([("sse", "untuned"), ("hss", "untuned"), ("hss", "climber")], False),
    }


SGD = {"class": "torch.optim:SGD", "args": {"lr": 0.1, "momentum": 0.9}}


@pytest.mark.parametrize(
    "arm",
    [
        {},
        {"model": "lstm"},
        {"model": own("Recurrent")},
        {"model": {"positions": "none"}, "train": {"optimizer": "adamw"}},
        {"train": {"optimizer": SGD}},
        {"model": "lstm", "train": dict.fromkeys({p[6:] for r in SHORTLIST for p in r if p[0] == "t"}, 0.25)},
    ],
)
def test_auto_gives_every_model_and_optimiser_as_many_distinct_candidates(arm):
    curve = study_of(tune="auto", arms={"a": arm}, measure_subtasks=False).curves[0]
    ids = [candidate.template.id for candidate in curve.candidates]
    assert ids[0] == curve.template.id and len(set(ids)) == len(SHORTLIST) <= 6
    if "weight_decay" in arm.get("train", {}):
        assert {candidate.template.train.weight_decay for candidate in curve.candidates} == {0.25}


def test_auto_gives_another_model_than_llama_a_wide_range_of_muon_rates():
    curve = study_of(tune="auto", arms={"a": {"model": "lstm"}}, measure_subtasks=False).curves[0]
    rates = [candidate.template.train.muon_learning_rate for candidate in curve.candidates]
    assert rates == [0.02, 0.06, 0.0067, 0.2, 0.002, 0.00067]


@pytest.mark.parametrize("layer", ["", "arms.a."])
@pytest.mark.parametrize("rate", ["train.learning_rate", "train.optimizer.args.lr"])
def test_the_arguments_of_an_optimiser_can_be_tuned(layer, rate):
    settings = {f"{layer}train.optimizer": SGD, "arms.a.tune": {rate: [1, 2]}}
    curve = study_of(settings | {"arms.a.tune.train.optimizer.args.momentum": [0.5]}).curves[-1]
    tried = [(c.template.train.learning_rate, c.template.train.optimizer.args) for c in curve.candidates]
    assert tried == [(1, {"momentum": 0.5}), (2, {"momentum": 0.5})]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tune": True}, "tune: must be `auto`, `false` or like"),
        ({"tune": {"weight_decay": [1, 2]}}, "'weight_decay' is not a path in `model` or `train`"),
        ({"tune": {"sizes.digits": [3, 4]}}, "is not a path in"),
        ({"tune": {"train.weight_decay": []}}, "is empty"),
        ({"tune": {"train.weight_decy": [1, 2]}}, "tune: train.weight_decy: unknown key. Did you mean"),
        ({"tasks.sse.tune": {"model.dropout": [0, 2]}}, "tasks.sse.tune: model.dropout: must be less than 1"),
        ({"tune": {"train.max_steps": [1, 2]}}, "one step budget"),
        ({"tune": {"model.preset": ["lstm", "130k"]}}, "Give each kind an arm"),
        ({"tune": {"train.clip": [0.5]}}, "nothing to choose"),
        ({"tune": {"train.clip": [1, 1.0]}}, "give the same runs"),
        ({"tune": {"train.muon_learning_rate": [1, 2]}, "train.optimizer": "adamw"}, "give the same runs"),
        ({"tune": {"train.clip": list(range(1, 66))}}, "over the limit of 64"),
        ({"tune": {"model.dropout": [0, 0.1]}, "arms.a.model": "lstm"}, "does not apply to the LSTM"),
        (
            {"tune": {"model.context": [2048, 4]}, "model.positions": "learned"},
            r'tune \{"model.context": 4\}',
        ),
        ({"tune": DECAYS, "arms.a.train.weight_decay": 1}, "arms.a.train.weight_decay sets it"),
        ({"tune": DECAYS, "axes": DECAYS}, "Sweep it or tune it"),
        ({"axes": {"tune": ["auto", False]}}, "axes.tune: cannot be an axis"),
        ({"arms.a": {"learner": "climber", "tune": "auto"}}, "arms.a.tune: it chooses settings of a network"),
        ({"tune": "auto", "train": {"optimizer": SGD | {"args": {}}, "learning_rate": None}}, "has none"),
    ],
)
def test_bad_tuning_is_refused_before_training(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        api.prepare(TINY, tmp_path, settings, {"device": "cpu"})


def test_a_tuned_sweep_is_counted_trained_in_ensembles_and_resumed(tmp_path):
    rates = {"train.muon_learning_rate": [1e-6, 0.025]}
    experiment = ONE_RUN | {"arms": {"alone": {}}, "measure_subtasks": False, "tune": rates}
    counted = complab.dry_run(experiment, tmp_path, executor="slurm")
    assert (counted["runs"], counted["trials"]) == (2 * ROUNDS + 1, 2 * ROUNDS)
    outcome, said = train(experiment, tmp_path, stack=2)
    assert not outcome.failures and said.count("validation accuracy") == 2 * ROUNDS
    assert len(list(tmp_path.glob("runs/*"))) == counted["runs"]

    sweep = SweepFolder(tmp_path)
    manifest = sweep.read_manifest()
    trials = sweep.detail(manifest).tuning
    best = trials.groupby("settings", sort=False).validation_accuracy.sum().idxmax()
    assert list(sweep.table(manifest).tuned) == [best] == list(trials.settings[trials.chosen].unique())
    assert f"8 of 8 tuning trials done, which chose {best}" in call("status", tmp_path).stdout

    sweep.run(manifest.trials[3].run_id).result.unlink()
    assert "8 finished runs were reused, and 1 trained" in train(experiment, tmp_path, stack=2)[1]
    assert sweep.read_manifest().trials == manifest.trials

    # No run has the untuned rate, which is not why they are set aside.
    said = complab.dry_run(experiment, tmp_path, settings={"train.clip": 0.5}, executor="slurm")["reuse"]
    assert said.endswith("9 because they differ in `train.clip`.")


def test_each_recipe_of_auto_trains_in_an_ensemble_as_it_does_alone(tmp_path):
    # Dropout draws other masks in an ensemble.
    study = study_of({"model.dropout": 0}, tune="auto", measure_subtasks=False)
    trials = [run.spec for run in Planner(study).advance({})]
    assert len({spec.ensemble_key for spec in trials}) < len(trials) == len(SHORTLIST)
    for spec, folder in zip(trials, train_ensemble(trials, tmp_path / "together"), strict=True):
        train_here(spec, tmp_path / "alone")
        assert_within_rounding(folder, tmp_path / "alone", tolerance=2e-3)
