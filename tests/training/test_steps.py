"""One optimiser step, and each of its fast paths against a plain twin."""

import shutil

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from complab.config.placement import Placement
from complab.config.settings import TrainSettings
from complab.data.batches import by_length
from complab.data.run_data import build_data
from complab.models.layout import Groups
from complab.models.llama import EAGER
from complab.training.compiling import compile_blocks
from complab.training.optimizer import Muon, rate_factor
from complab.training.run import build_learner
from tests.specs import spec_of

SAMPLES = np.arange(0, 100, 7)


def learner_of(settings):
    spec = spec_of(settings, family="pen", arms={"mixed": {"subtasks": 10}})
    return build_learner(spec, build_data(spec), None, Placement(compile="off"))


def gradients(loss, learner):
    return torch.autograd.grad(loss, list(learner.parameters()))


@pytest.mark.parametrize("loss", ["all", "answer"])
def test_the_batched_loss_equals_one_sample_at_a_time(loss):
    learner, terms = learner_of({"train.loss": loss}), []
    for sample in SAMPLES:
        prompt = learner.corpus.prompt(sample)
        tokens = torch.tensor([*prompt, *learner.corpus.written(sample)])
        logits = learner.model(tokens[:-1], Groups.rectangle(1, len(tokens) - 1, tokens.device))
        terms.append(
            F.cross_entropy(logits, tokens[1:], reduction="none")[
                len(prompt) - 1 if loss == "answer" else 0 :
            ]
        )
    plain, ours = torch.cat(terms).mean(), learner.loss(SAMPLES, SAMPLES)
    assert_close(ours, plain)
    assert_close(gradients(ours, learner), gradients(plain, learner), atol=1e-5, rtol=1e-3)


def test_micro_batches_add_up_to_the_whole_batch_with_auxiliary_heads():
    learner = learner_of({"model.aux_heads": True})
    whole = learner.loss(SAMPLES, SAMPLES)
    parts = sum(learner.loss(part, SAMPLES) for part in by_length(learner.corpus, SAMPLES, 4))
    assert_close(parts, whole)
    assert_close(gradients(parts, learner), gradients(whole, learner), atol=1e-5, rtol=1e-3)


def test_a_heads_loss_has_its_weight_and_reaches_only_the_layers_below_it():
    losses = {}
    for weight in (None, 1, 3):
        learner = learner_of(
            {"model.aux_heads": {"left": {"depth": 0.5, "weight": weight}} if weight else False}
        )
        losses[weight] = learner.loss(SAMPLES, SAMPLES)
        losses[weight].backward()
        losses[weight, "grads"] = [block.down.weight.grad for block in learner.model.blocks]
    assert_close(losses[3] - losses[None], 3 * (losses[1] - losses[None]))
    assert not torch.allclose(losses[1, "grads"][0], losses[None, "grads"][0])
    assert_close(losses[1, "grads"][1], losses[None, "grads"][1])


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_compiled_blocks_match_eager_ones_and_keep_their_names():
    learner = learner_of({"model.layers": 1})
    names, plain = list(learner.state_dict()), learner.loss(SAMPLES, SAMPLES)
    assert compile_blocks(learner.model, "fp32")
    ours = learner.loss(SAMPLES, SAMPLES)
    assert list(learner.state_dict()) == names
    assert_close(ours, plain)
    assert_close(gradients(ours, learner), gradients(plain, learner), atol=1e-5, rtol=1e-3)


def test_training_stays_eager_where_there_is_no_compiler(capsys):
    learner = learner_of({"model.width": 12})
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",), "force_disable_caches": True}):
        assert not compile_blocks(learner.model, "fp32")
    assert learner.model.training_halves is EAGER
    assert "without torch.compile" in capsys.readouterr().err


def test_muon_follows_torchs_muon_for_each_stacked_projection():
    torch.manual_seed(0)
    shapes = [((48, 16), 3), ((16, 16), 1), ((64, 16), 2), ((16, 32), 1)]
    ours = [(torch.nn.Parameter(torch.randn(shape)), parts) for shape, parts in shapes]
    theirs = [
        torch.nn.Parameter(part.detach().clone()) for matrix, parts in ours for part in matrix.chunk(parts)
    ]
    before = [matrix.detach().clone() for matrix in theirs]
    optimizers = Muon(ours, 0.02, 0.1), torch.optim.Muon(theirs, 0.02, 0.1)
    for _ in range(3):
        for matrix, _ in ours:
            matrix.grad = torch.randn_like(matrix)
        for matrix, grad in zip(theirs, [g for m, parts in ours for g in m.grad.chunk(parts)], strict=True):
            matrix.grad = grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for start, mine, other in zip(
        before, [p for m, parts in ours for p in m.chunk(parts)], theirs, strict=True
    ):
        # torch works in bf16.
        assert (mine - other).norm() < 0.05 * (other - start).norm()


def test_the_schedule_warms_up_holds_and_decays():
    settings = TrainSettings(steps=10, warmup_steps=2, decay_share=0.4)
    assert [rate_factor(step, settings) for step in range(10)] == [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]
