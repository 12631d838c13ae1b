"""Other people's models and optimisers train as they do in plain PyTorch."""

import threading

import pytest
import torch
from torch.testing import assert_close

import complab
from complab.models.weights import load_tensors
from tests.models.test_own import own
from tests.specs import OLD_RECIPE, attempt, spec_of, train_here, untimed

ADAMW = {"class": "torch.optim:AdamW", "args": {"betas": [0.9, 0.95]}}


def weights_after(settings, root, **runtime):
    folder = train_here(spec_of(settings), root, **runtime)[1]
    return complab.load(folder.path).module.state_dict()


@pytest.mark.parametrize("optimizer", ["muon", "adamw", ADAMW, ADAMW | {"args": {"weight_decay": 0.5}}])
def test_weights_without_a_gradient_or_marked_as_exempt_are_not_decayed(optimizer, tmp_path):
    settings = {"model": own("Routed"), "train.optimizer": optimizer, "train.weight_decay": 0.5}
    weights = weights_after(settings, tmp_path)
    assert [bool((weights[name] == 3).all()) for name in ("idle.weight", "marked", "A_log")] == [True] * 3
    assert (weights["plain"] < 3).all()


def test_a_weight_that_is_used_now_and_then_moves_as_under_torchs_adamw(tmp_path):
    settings = {"model": own("Routed"), "train.weight_decay": 0.5, "train.steps": 12, "train.eval_every": 12}
    ours, torchs = (
        weights_after(settings | {"train.optimizer": each}, tmp_path) for each in ("adamw", ADAMW)
    )
    assert_close(ours, torchs, atol=2e-6, rtol=0)


def test_a_marked_matrix_is_left_to_adamw(tmp_path):
    (tmp_path / "m.py").write_text(
        "import torch\n"
        "class Table(torch.nn.Sequential):\n"
        "    def __init__(self, n):\n"
        "        super().__init__(torch.nn.Embedding(n, 4), torch.nn.Linear(4, 4), torch.nn.Linear(4, n))\n"
        "        self[1].weight._no_weight_decay = True\n"
    )
    model = {"class": f"{tmp_path}/m.py:Table"}
    assert_close(
        *(
            weights_after(OLD_RECIPE | {"model": model, "train.optimizer": o}, tmp_path)
            for o in ("muon", "adamw")
        )
    )


@pytest.mark.parametrize("training", [False, True])
def test_the_weights_of_eval_mode_are_validated_and_kept_and_those_of_train_mode_go_on(training, tmp_path):
    plain = {"train.optimizer": {"class": "torch.optim:SGD"}, "train.decay_share": 0, "train.eval_every": 6}
    spec = spec_of({"train.optimizer": own("Swapping", training=training), "train.learning_rate": 0.1})
    result, folder = train_here(spec, tmp_path)
    assert result.columns["best_step"] == 6
    trained, sgd = complab.load(folder.path), weights_after(plain | {"train.learning_rate": 0.1}, tmp_path)
    assert_close(trained.module.state_dict(), {name: weight / 2 for name, weight in sgd.items()})
    assert complab.explain(folder.path, probes=False).accuracy.value == result.accuracy
    plain_history = train_here(spec_of(plain | {"train.learning_rate": 0.1}), tmp_path)[1].read_history()
    ours, theirs = folder.read_history()[-1], plain_history[-1]
    assert ours["train_loss"] == theirs["train_loss"] and ours["loss/hss"] != theirs["loss/hss"]


@pytest.mark.parametrize(
    "settings",
    [
        {"train.optimizer": own("Swapping")},
        {"train.optimizer": own("Hoarding")},
        {"model": own("Routed")},
    ],
    ids=["modes", "any state", "skipped steps and a frozen part"],
)
def test_a_run_that_is_stopped_at_every_validation_ends_bit_for_bit_alike(settings, tmp_path):
    spec, stop, starts = spec_of(settings | {"train.steps": 9}), threading.Event(), 1
    stop.set()
    while (stopped := attempt(spec, tmp_path / "stopped", stop))[0] is None:
        starts += 1
    result, whole = train_here(spec, tmp_path / "whole")
    assert (starts, result.stopped) == (3, "limit")
    assert untimed(stopped[1].read_history()) == untimed(whole.read_history())
    assert_close(load_tensors(stopped[1].weights)[0], load_tensors(whole.weights)[0], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("optimizer", "given", "rate", "decay_share"),
    [
        ({"class": "torch.optim:SGD"}, {}, 3e-3, 0.3),
        ({"class": "torch.optim:Adadelta"}, {}, 1, 0.3),
        ({"class": "torch.optim:Adadelta", "args": {"lr": 0.5}}, {}, 0.5, 0.3),
        ({"class": "torch.optim:SGD", "args": {"lr": None}}, {}, None, 0.3),
        (own("Swapping"), {}, 3e-3, 0),
        (own("Swapping"), {"train.decay_share": 0.2}, 3e-3, 0.2),
    ],
)
def test_the_schedules_defaults_follow_the_optimizer(optimizer, given, rate, decay_share):
    train = spec_of({"train.optimizer": optimizer} | given).train
    assert (train.learning_rate, train.decay_share) == (rate, decay_share)


def test_an_optimizer_that_takes_no_rate_is_given_none(tmp_path):
    settings = {"model": own("Routed"), "train.optimizer": own("Rateless"), "train.eval_every": 6}
    assert torch.equal(weights_after(settings, tmp_path)["plain"], torch.full((6, 2), 3.0 + 6))
