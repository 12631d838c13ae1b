"""Native steps give the bits of ordinary ones, and stand aside for whatever they do not cover."""

import functools
import shutil

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from complab.models import kernels
from complab.models.fused import digest
from complab.training import native_step, optim, trainer
from complab.training.batching import Targets
from complab.training.module import TaskModule
from tests.specs import spec_of, start_run

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="the kernels need a C++ compiler")


@pytest.fixture
def trained(tmp_path, monkeypatch):
    """Takes six steps. Returns how many were native, and the weights, gradients and optimiser's state."""
    call, names = kernels.call, []
    monkeypatch.setattr(kernels, "call", lambda name, *rest: names.append(name) or call(name, *rest))

    def train(settings, chunk_size, change=lambda model: None, **runtime):
        run = start_run(spec_of(settings), tmp_path, **{"compile": "auto"} | runtime)
        trainer.prepare(run)
        torch.manual_seed(0)
        change(run.model)
        run.datamodule.chunk_size, names[:] = chunk_size, []
        trainer.take_steps(run, run.datamodule.draw(6))
        module = run.module
        assert module.global_step == 6
        gradients, state = [w.grad for w in module.parameters()], module.optimizer.state_dict()
        numbers = [(group["lr"], group["step"]) for group in state["param_groups"]]
        found = module.state_dict(), gradients, state["state"], numbers, module.grad_norm
        return names.count("llama_gradients"), found

    return train


def test_the_native_step_was_written_for_the_plain_code_as_it_is():
    """After an edit to the plain code, make the native step match, and then copy the new digest from here."""
    assert digest(*native_step.restated_code(TaskModule)) == native_step.RESTATED_DIGEST


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"model.qk_norm": False, "model.convolution": False, "train.optimizer": "adamw", "train.loss": "all"},
        {"model.dropout": 0.2, "train.other_weight_decay": 0.5, "train.clip": 0.01, "model.layers": 3},
        {"model.layers": 1, "model.positions": "none"},
        {"family": "qbf", "sizes.variables": 3, "arms.alone.format": "pencil", "data.split": "iid"},
    ],
)
def test_native_steps_change_no_bit(settings, trained):
    (none, ordinary), (native, fast) = trained(settings, 1), trained(settings, 3)
    assert (none, native) == (0, 4)
    assert_close(fast, ordinary, atol=0, rtol=0)


def hook(name):
    return lambda model: model.get_submodule(name).register_forward_hook(lambda *call: call[2] * 2)


@pytest.mark.parametrize(
    ("settings", "change"),
    [
        ({"model.share_layers": True}, None),
        ({"model.positions": "learned"}, None),
        ({"family": "pen", "model.aux_heads": True}, None),
        *[({}, hook(name)) for name in ("", "embedding", "blocks.0", "blocks.1.mlp", "head")],
        ({}, lambda model: model.head.weight.register_hook(torch.zeros_like)),
        ({}, lambda model: model.norm.requires_grad_(False)),
        ({}, lambda model: setattr(model.embedding, "padding_idx", 3)),
        ({}, lambda model: setattr(model.head, "weight", model.embedding.weight)),
        ({}, lambda model: setattr(model, "dropout", nn.Tanh())),
    ],
)
def test_a_model_that_they_do_not_cover_takes_ordinary_steps(settings, change, trained):
    assert trained(settings, 3, change or (lambda model: None))[0] == 0


def test_several_micro_batches_take_ordinary_steps(trained):
    assert trained({}, 3, micro_batch=4)[0] == 0


def test_an_edited_loss_runs_as_written(trained, monkeypatch):
    usual = trained({}, 3)[1]

    @functools.wraps(Targets.loss)
    def smoothed(self, logits):
        return F.cross_entropy(logits, self.labels, label_smoothing=0.5)

    monkeypatch.setattr(Targets, "loss", smoothed)
    (native, edited), (_, expected) = trained({}, 3), trained({}, 3, compile="off")
    assert native == 0 and not torch.isclose(edited[-1], usual[-1], rtol=0.01)
    assert_close(edited, expected, atol=1e-3, rtol=1e-3)


def test_an_edited_optimiser_runs_as_written(trained, monkeypatch):
    monkeypatch.setattr(optim, "orthogonalise", lambda matrices: matrices)
    (native, edited), (_, expected) = trained({}, 3), trained({}, 3, compile="off")
    assert_close(edited, expected, atol=1e-3, rtol=1e-3)
    assert native == 0
