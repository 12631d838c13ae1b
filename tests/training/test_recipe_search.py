"""The script of the recipe search."""

import json

import pandas as pd

from benchmarks import recipes
from complab.config.document import load_document
from complab.config.study import expand
from tests.specs import train_here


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
