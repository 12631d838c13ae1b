"""What the releases computed and stored. Never regenerate these files.

Those beside this one are of version 0.1 (commit bae74bf), and those in `0.2/` of commit 42dd55a. Each
`results.csv` and `resumed.json` holds what that release reached when it was not interrupted.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import complab
from complab.files import load_arrays, save_arrays
from complab.storage.runs import RunFolder
from tests.specs import OLD_RECIPE, spec_of, train_ensemble, train_here

HERE = Path(__file__).parent
GOLDEN = json.loads((HERE / "losses.json").read_text())
ROUNDING = 2e-4


def golden_spec(name):
    settings = GOLDEN[name]["settings"]
    return spec_of(settings if "train.optimizer" in settings else OLD_RECIPE | settings)


def losses_of(folder, spec):
    return [[row["train_loss"], row[f"loss/{spec.sources[0].task}"]] for row in folder.read_history()]


@pytest.mark.parametrize("name", GOLDEN)
def test_the_released_ways_of_training_give_the_same_losses(name, tmp_path):
    spec = golden_spec(name)
    assert spec.id == GOLDEN[name]["run_id"]
    folders = [
        train_here(spec, tmp_path)[1],
        train_here(spec, tmp_path / "kernels", compile="on")[1],
        *(train_ensemble([spec], tmp_path / "s") if spec.ensemble_key else ()),
    ]
    for folder in folders:
        np.testing.assert_allclose(losses_of(folder, spec), GOLDEN[name]["losses"], rtol=ROUNDING)


@pytest.mark.parametrize(
    ("constant", "value"),
    [("training.optim.MUON_MOMENTUM", 0.94), ("training.optim.ADAM_BETAS", (0.9, 0.96))],
)
def test_those_losses_show_a_small_change_of_an_optimizer(constant, value, tmp_path, monkeypatch):
    monkeypatch.setattr(f"complab.{constant}", value)
    name = "muon direct" if "MUON" in constant else "adamw scratchpad"
    golden, spec = GOLDEN[name], golden_spec(name)
    assert not np.allclose(
        losses_of(train_here(spec, tmp_path)[1], spec), golden["losses"], rtol=2 * ROUNDING
    )


@pytest.mark.parametrize(("release", "finished_runs"), [(HERE, 3), (HERE / "0.2", 1)], ids=["0.1", "0.2"])
def test_a_released_sweep_is_reused_and_its_half_finished_runs_resume(release, finished_runs, tmp_path):
    out = shutil.copytree(release / "sweep", tmp_path / "sweep")
    finished = {path: path.read_bytes() for path in out.glob("runs/*/result.json")}
    expected = json.loads((release / "resumed.json").read_text())
    # A run that started again would log these rows anew, and without the mark.
    stored = {run_id: mark_history(RunFolder(out / "runs" / run_id)) for run_id in expected}

    complab.run(release / "experiment.yaml", out, settings=OLD_RECIPE, quiet=True, workers=1, compile="off")
    released, table = (pd.read_csv(folder / "results.csv") for folder in (release / "sweep", out))
    columns = released.columns.drop(["seconds", "samples_digest"], errors="ignore")
    pd.testing.assert_frame_equal(table[columns], released[columns])
    assert len(finished) == finished_runs and all(path.read_bytes() == was for path, was in finished.items())
    for run_id, history in expected.items():
        resumed = RunFolder(out / "runs" / run_id).read_history()
        assert resumed[: len(stored[run_id])] == stored[run_id]
        for row, reached in zip(resumed, history, strict=True):
            assert {key: row[key] for key in reached} == pytest.approx(reached, rel=ROUNDING)
    assert (out / "earlier/1/results.csv").read_bytes() == (release / "sweep/results.csv").read_bytes()


def mark_history(folder):
    """Add a key to the history in a run's checkpoint and in its `metrics.jsonl`. Returns that history."""
    arrays, notes = load_arrays(folder.checkpoint)
    history = notes["progress"]["history"] = [row | {"released": 1} for row in notes["progress"]["history"]]
    save_arrays(folder.checkpoint, arrays, notes)
    folder.write_history(history)
    return history


def test_released_weights_give_the_answers_that_they_gave():
    folders = [RunFolder(path.parent) for path in HERE.rglob("weights.safetensors")]
    assert len(folders) == 3
    for folder in folders:
        mistakes = folder.read_result().mistakes
        answers = complab.load(folder.path).predict([mistake.prompt for mistake in mistakes])
        for answer, mistake in zip(answers, mistakes, strict=True):
            assert answer == mistake.got or (
                answer[-1] == mistake.got[-1] == "…" and answer[:3] == mistake.got[:3]
            )
