"""`steps: auto`."""

import threading

import pytest

from complab.config.settings import TrainSettings
from complab.training.schedule import ending, rate_factor
from tests.specs import attempt, spec_of, train_ensemble, train_here, untimed

AUTO = {"train.steps": "auto", "train.min_steps": 5, "train.max_steps": 17}


def test_the_rate_decays_towards_each_cycle_and_warms_up_again():
    settings = TrainSettings(steps="auto", min_steps=4, max_steps=12, warmup_steps=2, decay_share=0.25)
    assert settings.cycle_ends == [4, 8, 12]
    factors = [0.5, 1, 1, 1, 0.5, 1, 1, 0.5, 0.5, 1, 2 / 3, 1 / 3]
    assert [rate_factor(step, settings) for step in range(12)] == factors


def ends(accuracies, problems=500):
    """How, and at which cycle, a run with these validation accuracies at its cycle ends stops."""
    settings = TrainSettings(steps="auto", max_steps=500 * 2 ** len(accuracies), target=0.95)
    history = list(zip(settings.cycle_ends, accuracies, strict=True))
    endings = ((ending(dict(history[:n]), settings, problems), n) for n in range(1, len(history) + 1))
    return next((why, n) for why, n in endings if why)


@pytest.mark.parametrize(
    ("accuracies", "expected"),
    [
        ([0.5, 0.96, 0.98, 0.99], ("success", 3)),
        ([0.87, 0.87, 0.87, 0.87, 0.87, 0.99], ("success", 6)),
        ([0.3] * 7, ("limit", 7)),
        ([0, 0, 0, 0], ("limit", 4)),
    ],
)
def test_a_run_ends_when_it_is_clear_of_the_target_or_at_its_step_budget(accuracies, expected):
    assert ends(accuracies) == expected


def test_within_a_cycle_only_stop_at_ends_a_run():
    settings = TrainSettings(steps="auto", target=0.95)
    assert [ending({200: accuracy}, settings, 500) for accuracy in (0.99, 0.996)] == [None, "success"]


def test_a_small_validation_set_must_stay_perfect():
    assert ends([1, 1, 0.95, 1, 1, 1, 1], problems=20) == ("success", 6)


def test_each_cycle_records_the_accuracy_of_a_run_capped_there(tmp_path):
    easy = {
        "sizes.digits": [2, 3],
        "train": {"steps": "auto", "min_steps": 20, "max_steps": 70, "warmup_steps": 2},
        "train.learning_rate": 3e-3,  # slow enough that the second cycle still gains
    }
    whole = train_here(spec_of(easy), tmp_path)[0]
    assert (whole.stopped, whole.columns["steps"], whole.columns["max_steps"]) == ("limit", 70, 70)
    fixed, capped = (
        train_here(spec_of(easy | cap), tmp_path)[0] for cap in ({"train.steps": 20}, {"train.max_steps": 40})
    )
    assert (whole.columns["accuracy_at.20"], whole.columns["accuracy_at.40"]) == (
        fixed.accuracy,
        capped.accuracy,
    )
    assert whole.columns["train_accuracy_at.40"] == capped.columns["train_accuracy"]
    assert fixed.accuracy != capped.accuracy and "accuracy_at.70" not in whole.columns


def test_it_resumes_bit_for_bit_from_every_chunk_and_stacks(tmp_path):
    spec, stop = spec_of(AUTO), threading.Event()
    stop.set()
    while (result := attempt(spec, tmp_path / "broken", stop))[0] is None:
        pass
    (resumed, broken), (undisturbed, whole) = result, train_here(spec, tmp_path / "whole")
    assert broken.weights.read_bytes() == whole.weights.read_bytes()
    assert resumed.columns | {"seconds": 0} == undisturbed.columns | {"seconds": 0}
    assert [row["step"] for row in whole.read_history()] == [3, 5, 6, 9, 10, 12, 15, 17]
    stacked, _ = train_ensemble([spec, spec_of(seed=1)], tmp_path / "stack")
    assert untimed(stacked.read_history()) == [
        pytest.approx(row, rel=2e-4) for row in untimed(whole.read_history())
    ]


def test_its_keys_and_the_target_enter_only_the_ids_of_automatic_runs():
    assert spec_of({"train.max_steps": 9, "target": 0.9}).id == spec_of().id
    assert len({spec_of(AUTO | change).id for change in ({}, {"train.max_steps": 9}, {"target": 0.9})}) == 3
