"""The default recipe, and the script of its search."""

import json

import pandas as pd
import pytest

from benchmarks import recipes
from complab.config.document import load_document
from complab.config.study import expand
from complab.errors import InputError
from tests.specs import OLD_RECIPE, spec_of, train_ensemble, train_here


def test_auto_rate_and_weight_decay_follow_each_runs_budget_in_an_ensemble_too(tmp_path):
    recipes = {64: (0.02, 0.5), 2000: (0.005, 0.25), 6000: (0.003, 0.1)}
    folders = train_ensemble([spec_of(budget=budget) for budget in recipes], tmp_path / "auto")
    by_hand = [
        spec_of({"train.learning_rate": rate, "train.weight_decay": decay}, budget)
        for budget, (rate, decay) in recipes.items()
    ]
    for auto, fixed in zip(folders, train_ensemble(by_hand, tmp_path / "fixed"), strict=True):
        assert auto.read_history()[-1]["loss/hss"] == fixed.read_history()[-1]["loss/hss"]
    with pytest.raises(InputError, match=r"train.weight_decay: give a number of at least 0, or `auto`, not"):
        spec_of({"train.weight_decay": -1})
    with pytest.raises(InputError, match=r"train.learning_rate: give a number above 0, or `auto`, not"):
        spec_of({"train.learning_rate": 0})


def test_a_runs_id_holds_the_numbers_that_auto_gives_for_all_its_samples():
    numbers = {"train.learning_rate": 0.005, "train.weight_decay": 0.25}
    assert spec_of(budget=2000).id == spec_of(numbers, 2000).id
    assert json.loads(spec_of(budget=2000).model_dump_json())["train"]["weight_decay"] == 0.25
    alone = spec_of(budget=500)
    mixed = alone.changed(sources=(*alone.sources, spec_of(budget=1500).sources[0]))
    assert (mixed.resolved_train.learning_rate, mixed.resolved_train.weight_decay) == (0.005, 0.25)


def test_muons_recipe_reaches_neither_another_optimiser_nor_the_paper_scale():
    adamw = {"train.optimizer": "adamw"}
    assert spec_of(adamw).id == spec_of(adamw | OLD_RECIPE).id
    with pytest.raises(InputError, match="tuned for `optimizer: muon` only"):
        spec_of(adamw | {"train.learning_rate": "auto"})
    paper = {"train.optimizer": "muon", "scale": "paper"}
    assert spec_of(paper).id == spec_of(paper | OLD_RECIPE | {"train.learning_rate": 1e-4}).id


def test_only_missing_trials_are_trained_and_each_gets_its_runs_validation_accuracy(tmp_path):
    settings = {"train.warmup_steps": 2}
    trial = {"family": "hss", "task": "hss", "budget": 100, "seed": 7, "max_steps": 30}
    trial["settings"] = json.dumps(settings)
    pd.DataFrame([trial | {"validation_accuracy": 0.123}, trial]).to_csv(
        path := tmp_path / "t.csv", index=False
    )
    recipes.main(path)
    document = load_document({"family": "hss", "model": "50k", "budgets": [100], "train": {"max_steps": 30}})
    spec = expand(document.with_settings(settings)).curves[-1].spec(100, 7, 7, {})
    expected = train_here(spec, tmp_path, compile="auto")[0].columns["validation_accuracy"]
    assert expected > 0 and pd.read_csv(path)["validation_accuracy"].tolist() == [0.123, expected]
