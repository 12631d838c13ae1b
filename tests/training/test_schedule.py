"""`steps: auto`."""

import threading

import pytest

from benchmarks.length import replays
from complab.config.settings import TrainSettings
from complab.data.run_data import build_data
from complab.training.schedule import StoppingRule, Validation, ending, rate_factor
from tests.specs import attempt, spec_of, train_ensemble, train_here, untimed

AUTO = {"train.steps": "auto", "train.min_steps": 5, "train.max_steps": 17}


def test_the_rate_decays_towards_each_cycle_and_warms_up_again():
    settings = TrainSettings(steps="auto", min_steps=4, max_steps=12, warmup_steps=2, decay_share=0.25)
    assert settings.cycle_ends == [4, 8, 12]
    factors = [0.5, 1, 1, 1, 0.5, 1, 1, 0.5, 0.5, 1, 2 / 3, 1 / 3]
    assert [rate_factor(step, settings) for step in range(12)] == factors


def ends(accuracies, fitted=True, problems=500, learning_others=0, chance=0, losses=(), **settings):
    """How, and at which cycle, a run with these validation accuracies at its cycles ends."""
    settings = TrainSettings(steps="auto", max_steps=500 * 2 ** len(accuracies), target=0.95, **settings)
    history = [
        Validation(*pair, 1.0 if fitted else 0.9, losses[cycle] if losses else 1.0, cycle < learning_others)
        for cycle, pair in enumerate(zip(settings.cycle_ends, accuracies, strict=True))
    ]
    endings = ((ending(history[:n], settings, problems, chance), n) for n in range(1, len(history) + 1))
    return next((why, n) for why, n in endings if why)


@pytest.mark.parametrize(
    ("accuracies", "fitted", "expected"),
    [
        ([0.5, 0.96, 0.98, 0.99], True, ("success", 3)),
        ([0.3] * 5, True, ("converged", 4)),
        ([0.58, 0.6, 0.6, 0.85, 0.98], True, ("success", 5)),
        ([0.87, 0.87, 0.87, 0.87, 0.87, 0.99], False, ("success", 6)),
        ([0.02, 0.02, 0.02, 0.02], False, ("limit", 4)),
        ([0.87] * 7, True, ("converged", 4)),
        ([0.5, 0.7, 0.8, 0.9], True, ("limit", 4)),
    ],
)
def test_only_a_fitted_run_that_cannot_reach_the_target_has_converged(accuracies, fitted, expected):
    assert ends(accuracies, fitted) == expected


def test_a_hopeless_run_goes_on_while_its_sub_tasks_are_being_learned_or_for_its_patience():
    assert ends([0.2] * 7, learning_others=4) == ("converged", 5)
    assert ends([0.3] * 7, patience=2) == ("converged", 6)
    assert ends([0.3] * 4 + [0.6, 0.8, 0.99], patience=1) == ("success", 7)


def test_a_run_that_fits_at_once_waits_as_long_as_one_that_fits_at_the_first_cycle():
    settings = TrainSettings(steps="auto", target=0.95)
    history = [Validation(step, 0.2, 1.0) for step in (200, 1000, 2000, 4000, 8000)]
    assert [ending(history[:n], settings, 500) for n in (3, 4, 5)] == [None, None, "converged"]


@pytest.mark.parametrize("chance", [0, 0.5])
def test_a_run_at_chance_trains_to_the_cap(chance):
    assert ends([chance + 0.01] * 5 + [1, 1], chance=chance) == ("success", 6)
    assert ends([chance + 0.01] * 7, chance=chance) == ("converged", 7)
    assert ends([chance + 0.15] * 7, chance=chance)[1] < 7


def test_a_flat_run_goes_on_while_its_validation_loss_falls():
    assert ends([0.4] * 4 + [0.9, 0.99], losses=[1, 1.4, 1.5, 1.2, 0.2, 0.1]) == ("success", 6)
    assert ends([0.4] * 7, losses=[1, 1.4, 1.5, 1.2, 1.19, 1, 1]) == ("converged", 5)
    assert ends([0.4] * 5, losses=[5, 4, 3, 2, 1]) == ("limit", 5)
    assert ends([0.02] * 5, losses=[5, 4, 3, 2, 1]) == ("converged", 5)


def test_chance_is_that_of_the_goal_which_is_easiest_to_guess():
    spec = spec_of(arms={"arm": {"subtasks": 64}})
    sse_first = spec.changed(sources=spec.sources[::-1])
    of_hss, of_sse, of_both = (
        StoppingRule(each, build_data(each)).chance
        for each in (spec, sse_first, sse_first.changed(goal="all"))
    )
    assert of_both == of_hss > of_sse


def test_a_small_validation_set_must_stay_perfect():
    assert ends([1, 1, 0.95, 1, 1, 1, 1], problems=20) == ("success", 6)
    assert ends([0.1] * 7, problems=20) == ("converged", 4)


@pytest.mark.parametrize(("subtasks", "expected"), [(None, ("converged", 400)), (2000, ("limit", 400))])
def test_a_run_that_has_memorised_its_samples_converges_unless_a_sub_task_is_unlearned(
    tmp_path, subtasks, expected
):
    train = {"min_steps": 40, "max_steps": 400, "warmup_steps": 2, "batch_size": 8, "learning_rate": 0.03}
    spec = spec_of(budget=1, train=train, arms={"arm": {"subtasks": subtasks} if subtasks else {}})
    result, _ = train_here(spec, tmp_path)
    assert (result.stopped, result.columns["steps"], result.columns["train_accuracy"]) == (*expected, 1)


def test_no_reference_run_that_passes_later_is_cut_short_and_a_hopeless_one_ends_early():
    runs = list(replays())
    assert {run.ending for run in runs if run.best_by(run.last_step) >= 0.97} == {"success"}
    long = [run for run in runs if run.last_step >= 32_000]
    hopeless = [run for run in long if run.best_by(run.last_step) < min(0.7, run.best_by(2000) + 0.1)]
    assert {(run.ending, run.step <= run.last_step / 4) for run in hopeless} == {("converged", True)}


def test_each_cycle_records_the_accuracy_of_a_run_capped_there(tmp_path):
    easy = {
        "sizes.digits": [2, 3],
        "train": {"steps": "auto", "min_steps": 20, "max_steps": 70, "warmup_steps": 2},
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
