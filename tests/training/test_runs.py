"""Whole runs, in this process."""

import time

import numpy as np
import pytest
import torch

from complab.data.run_data import build_data
from complab.evaluation.loading import load_trained
from complab.models.weights import load_tensors
from complab.training.scoring import generate, score
from tests.specs import spec_of, train_here, untimed

EASY = {
    "sizes.digits": [2, 3],
    "model.width": 32,
    "data.validation_size": 100,
    "train": {"steps": 120, "batch_size": 32, "eval_every": 20, "warmup_steps": 5},
}


@pytest.fixture(scope="module")
def half_learned(tmp_path_factory):
    spec = spec_of(EASY, budget=300, arms={"mixed": {"subtasks": 300}})
    return spec, *train_here(spec, tmp_path_factory.mktemp("run"))


def test_one_pass_exact_match_equals_greedy_decoding(half_learned):
    spec, result, folder = half_learned
    trained, accuracies = load_trained(folder.path), []
    for problems in build_data(spec).test:
        written = generate(trained.model, trained.tokenizer, problems, np.arange(50), rows=16)
        by_decoding = [got.answer == answer for got, answer in zip(written, problems.answers, strict=True)]
        assert score(trained.model, problems, 7).right.tolist() == by_decoding
        accuracies.append(np.mean(by_decoding))
    assert 0 < accuracies[0] < 1
    assert accuracies == [result.accuracy, result.columns["mixed.sse"]]
    assert result.mistakes
    assert all(mistake.got != mistake.expected for mistake in result.mistakes)


def test_the_kept_weights_are_those_of_the_best_validation(tmp_path):
    # A tiny budget overfits, so the best step is not the last.
    spec = spec_of({**EASY, "train.eval_every": 7, "train.steps": 60}, budget=8)
    result, folder = train_here(spec, tmp_path)
    history = folder.read_history()
    assert [row["step"] for row in history] == [*range(7, 60, 7), 60]
    best = max(history, key=lambda row: (row["accuracy/hss"], -row["loss/hss"]))
    assert result.columns["best_step"] == best["step"] < 60
    kept = score(load_trained(folder.path).model, build_data(spec).validation[0], 64)
    assert kept.loss == pytest.approx(best["loss/hss"], rel=1e-4)
    assert result.stopped == "limit"
    assert not result.columns["improving"]
    assert result.columns["fitted_step"] == next(row["step"] for row in history if row["train_accuracy"] == 1)


def test_taking_steps_in_chunks_changes_nothing(tmp_path, monkeypatch):
    spec, outcomes = spec_of({"train.steps": 27, "train.eval_every": 12}), []
    for most in (10, 1):
        monkeypatch.setattr("complab.training.trainer._MAX_CHUNK_SIZE", most)
        (tmp_path / str(most)).mkdir()
        result, folder = train_here(spec, tmp_path / str(most))
        history = untimed(folder.read_history())
        outcomes.append((folder.weights.read_bytes(), history, result.columns["supervised_tokens"]))
    assert outcomes[0] == outcomes[1]
    assert len(history) == 3


def test_a_run_stops_on_success(half_learned, tmp_path):
    spec, _, folder = half_learned
    history = folder.read_history()
    wanted = max(row["accuracy/hss"] for row in history[:-1])
    stopping = spec.changed(train=spec.train.model_copy(update={"stop_at": wanted}))
    early, _ = train_here(stopping, tmp_path)
    assert early.stopped == "success"
    assert early.columns["steps"] == next(row["step"] for row in history if row["accuracy/hss"] >= wanted)


def test_a_diverged_run_is_a_failure_with_no_weights(tmp_path):
    result, folder = train_here(spec_of({"train.learning_rate": 1e30}), tmp_path)
    assert (result.stopped, result.accuracy) == ("diverged", 0)
    assert not folder.weights.exists()


def test_auxiliary_heads_are_logged_and_left_out_of_the_model(tmp_path):
    (_, plain), (result, folder) = (
        train_here(spec_of({"model.aux_heads": on}), tmp_path) for on in (False, True)
    )
    assert load_tensors(folder.weights)[0].keys() == load_tensors(plain.weights)[0].keys()
    assert {"aux/best", "aux/taken"} <= folder.read_history()[0].keys()
    assert 0 < result.columns["aux.taken"] <= 1


def test_fine_tuning_starts_from_the_other_runs_weights(tmp_path):
    frozen = {"learning_rate": 1e-20, "muon_learning_rate": 1e-20}
    spec = spec_of(
        arms={"tuned": {"task": "sse", "start_from": {"task": "hss", "budget": 32}, "train": frozen}}
    )
    first, second = (load_trained(train_here(run, tmp_path)[1].path) for run in (spec.start_from, spec))
    assert torch.equal(first.model.blocks[0].mlp.down.weight, second.model.blocks[0].mlp.down.weight)
    assert set(first.tokenizer.pieces) < set(second.tokenizer.pieces)
    for row, piece in enumerate(first.tokenizer.pieces):
        assert torch.allclose(
            first.model.head.weight[row], second.model.head.weight[second.tokenizer.pieces.index(piece)]
        )


def test_bf16_stays_near_fp32(tmp_path):
    losses = [
        train_here(spec_of({"train.precision": precision}), tmp_path)[1].read_history()[-1]["loss/hss"]
        for precision in ("fp32", "bf16")
    ]
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.05)


def test_the_history_has_the_last_steps_learning_rate_and_the_throughput(tmp_path):
    settings = {"train.learning_rate": 0.01, "train.warmup_steps": 6, "train.decay_share": 0}
    began = time.monotonic()
    history = train_here(spec_of(settings), tmp_path)[1].read_history()
    assert [row["learning_rate"] for row in history] == [0.005, 0.01]
    assert 0 < sum(3 * 8 / row["samples_per_second"] for row in history) < time.monotonic() - began


@pytest.mark.parametrize(("steps", "is_cut"), [(3, 1), (150, 0)])
def test_a_first_stage_is_cut_short_only_if_it_has_not_fitted(steps, is_cut, tmp_path):
    train = {"steps": "auto", "max_steps": steps, "eval_every": 50, "learning_rate": 0.02}
    spec = spec_of(arms={"tuned": {"start_from": {"task": "sse", "budget": 1, "train": train}}})
    first, second = (train_here(run, tmp_path)[0] for run in (spec.start_from, spec))
    assert (first.stopped, second.columns["first_stage_cut"]) == ("limit", is_cut)
