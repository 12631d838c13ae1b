"""The columns that an experiment gives the rows of its table."""

from pathlib import Path

import pytest

from complab import InputError
from complab.storage.runs import Result
from complab.sweep.description import supply_of
from complab.sweep.folder import SweepFolder
from complab.sweep.plan import Planner
from tests.specs import study_of

ARMS = {
    "auto": {"train": {"steps": "auto", "max_steps": "4k"}},
    "plain": {"model": {"convolution": False, "qk_norm": False}, "train": {"optimizer": "adamw"}},
    "lstm": {"model": "lstm", "train": {"optimizer": {"class": "torch.optim:SGD"}, "batch_size": 4}},
    "climber": {"learner": "climber"},
}


def test_each_row_says_what_was_trained_and_under_which_cap(tmp_path):
    planner, sweep = (
        Planner(study_of({"sizes.digits": 4}, arms=ARMS, compare_to="plain")),
        SweepFolder(tmp_path),
    )
    (reused,) = (run for run in planner.advance({}) if (run.curve.arm, run.curve.task) == ("auto", "hss"))
    sweep.run(reused.id).prepare(reused.spec)
    sweep.run(reused.id).finish(
        Result(run_id=reused.id, accuracy=1, stopped="success", columns={"max_steps": 9})
    )
    table = sweep.table(planner.manifest([])).query("task == 'hss'").fillna("")
    assert table[["max_steps", "model", "optimizer", "batch_size"]].to_numpy().tolist() == [
        [4000, "LLaMA with convolutions and QK-norm", "Muon", 8],
        [6, "LLaMA", "AdamW", 8],
        [6, "LSTM", "SGD", 4],
        ["", "climber", "", ""],
    ]
    assert list(table.arm[table.stopping_rule != ""]) == ["auto"]
    assert set(table.compare_to) == {"plain"} and set(table.supply) == {8000}
    assert list(table.validation_size) == [reused.spec.data.validation_size] * 3 + [""]


def test_the_supply_leaves_out_the_combinations_that_are_held_out():
    def supply(**experiment):
        return supply_of(study_of(family="lookup", **experiment).curves[-1].template)

    assert supply(tests={"new": {"combinations": 0.25}}) == pytest.approx(0.75 * supply(), rel=0.03)


def test_a_released_sweep_gains_its_supply_and_validation_size():
    sweep = SweepFolder(Path(__file__).parents[1] / "released/0.2/sweep")
    (row,) = sweep.table(sweep.read_manifest()).query("status == 'done'").itertuples()
    assert (row.supply, row.validation_size) == (0.8 * (10**4 + 10**5), 40)


def test_an_unknown_arm_to_compare_to_is_refused():
    with pytest.raises(InputError, match=r"compare_to: there is no arm 'plian'. Did you mean 'plain'"):
        study_of(arms=ARMS, compare_to="plian")
