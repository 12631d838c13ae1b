"""What commit bae74bf, the first release, computed and stored. Never regenerate the files beside this one."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import complab
from complab.storage.runs import RunFolder
from tests.specs import spec_of, train_here, train_stacked

HERE = Path(__file__).parent
GOLDEN = json.loads((HERE / "losses.json").read_text())
ROUNDING = 2e-4


def losses_of(folder, spec):
    return [[row["train_loss"], row[f"loss/{spec.sources[0].task}"]] for row in folder.read_history()]


@pytest.mark.parametrize("name", GOLDEN)
def test_the_released_ways_of_training_give_the_same_losses(name, tmp_path):
    spec = spec_of(GOLDEN[name]["settings"])
    assert spec.id == GOLDEN[name]["run_id"]
    folders = [
        train_here(spec, tmp_path)[1],
        train_here(spec, tmp_path / "kernels", compile="on")[1],
        *(train_stacked([spec], tmp_path / "s") if spec.stack_key else ()),
    ]
    for folder in folders:
        np.testing.assert_allclose(losses_of(folder, spec), GOLDEN[name]["losses"], rtol=ROUNDING)


@pytest.mark.parametrize(
    ("constant", "value"),
    [("training.updates.MUON_MOMENTUM", 0.94), ("training.updates.ADAM_BETAS", (0.9, 0.96))],
)
def test_those_losses_show_a_small_change_of_an_optimizer(constant, value, tmp_path, monkeypatch):
    monkeypatch.setattr(f"complab.{constant}", value)
    golden = GOLDEN["muon direct" if "MUON" in constant else "adamw scratchpad"]
    spec = spec_of(golden["settings"])
    assert not np.allclose(
        losses_of(train_here(spec, tmp_path)[1], spec), golden["losses"], rtol=2 * ROUNDING
    )


def test_a_released_sweep_is_reused_and_its_half_finished_runs_resume(tmp_path):
    out = shutil.copytree(HERE / "sweep", tmp_path / "sweep")
    finished = {path: path.read_bytes() for path in out.glob("runs/*/result.json")}
    released = complab.analyze(HERE / "sweep" / "results.csv").table
    expected = json.loads((HERE / "resumed.json").read_text())
    first_rows = {run_id: RunFolder(out / "runs" / run_id).read_history()[0] for run_id in expected}

    table = complab.run(HERE / "experiment.yaml", out, quiet=True, workers=1, compile="off").table
    columns = ["run_id", "recipe", "accuracy", "status"]
    assert table[columns].equals(released[columns])
    assert len(finished) == 3 and all(path.read_bytes() == stored for path, stored in finished.items())
    for run_id, history in expected.items():
        resumed = RunFolder(out / "runs" / run_id).read_history()
        assert resumed[0] == first_rows[run_id]
        assert resumed == [pytest.approx(row, rel=ROUNDING) for row in history]
    assert (out / "earlier/1/results.csv").read_bytes() == (HERE / "sweep/results.csv").read_bytes()


def test_released_weights_give_the_answers_that_they_gave():
    folders = [RunFolder(path.parent) for path in HERE.glob("sweep/runs/*/weights.safetensors")]
    assert len(folders) == 2
    for folder in folders:
        mistakes = folder.read_result().mistakes
        answers = complab.load(folder.path).predict([mistake.prompt for mistake in mistakes])
        for answer, mistake in zip(answers, mistakes, strict=True):
            assert answer == mistake.got or (
                answer[-1] == mistake.got[-1] == "…" and answer[:3] == mistake.got[:3]
            )
