"""One optimiser step."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from complab.config.settings import TrainSettings
from complab.training.optim import make_optimizer
from complab.training.schedule import rate_factor
from tests.specs import loss_on

SAMPLES = np.arange(0, 100, 7)


def loss_of(run):
    return loss_on(run, SAMPLES)


def assert_same_loss_and_gradients(ours, plain, run):
    assert_close(ours, plain)
    gradients = (torch.autograd.grad(loss, list(run.module.parameters())) for loss in (ours, plain))
    assert_close(*gradients, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("loss", ["all", "answer"])
def test_the_batched_loss_equals_one_sample_at_a_time(run_of, loss):
    run, terms = run_of({"train.loss": loss}), []
    for sample in SAMPLES:
        prompt = run.data.train.prompt(sample)
        tokens = torch.tensor([*prompt, *run.data.train.written(sample)])
        each = F.cross_entropy(run.model(tokens[None, :-1])[0], tokens[1:], reduction="none")
        terms.append(each[len(prompt) - 1 if loss == "answer" else 0 :])
    assert_same_loss_and_gradients(loss_of(run), torch.cat(terms).mean(), run)


def test_micro_batches_add_up_to_the_whole_batch_with_auxiliary_heads(run_of):
    run = run_of({"model.aux_heads": True})
    whole = loss_of(run)
    run.datamodule.runtime = run.job.runtime.model_copy(update={"micro_batch": 4})
    assert_same_loss_and_gradients(loss_of(run), whole, run)


def test_a_heads_loss_has_its_weight_and_reaches_only_the_layers_below_it(run_of):
    losses = {}
    for weight in (None, 1, 3):
        run = run_of({"model.aux_heads": {"left": {"depth": 0.5, "weight": weight}} if weight else False})
        losses[weight] = loss_of(run)
        losses[weight].backward()
        losses[weight, "grads"] = [block.mlp.down.weight.grad for block in run.model.blocks]
    assert_close(losses[3] - losses[None], 3 * (losses[1] - losses[None]))
    assert not torch.allclose(losses[1, "grads"][0], losses[None, "grads"][0])
    assert_close(losses[1, "grads"][1], losses[None, "grads"][1])


def test_muon_follows_torchs_muon_for_each_stacked_projection():
    torch.manual_seed(0)
    shapes = [((48, 16), 3), ((16, 16), 1), ((64, 16), 2), ((16, 32), 1)]
    ours = [(torch.nn.Parameter(torch.randn(shape)), parts) for shape, parts in shapes]
    theirs = [
        torch.nn.Parameter(part.detach().clone()) for matrix, parts in ours for part in matrix.chunk(parts)
    ]
    before = [matrix.detach().clone() for matrix in theirs]
    weights = {str(number): matrix for number, (matrix, _) in enumerate(ours)}
    projections = {str(number): parts for number, (_, parts) in enumerate(ours)}
    muon = make_optimizer(weights, projections, TrainSettings(optimizer="muon"))
    torchs = torch.optim.Muon(theirs, 0.02, 0.1)
    for _ in range(3):
        for matrix, _ in ours:
            matrix.grad = torch.randn_like(matrix)
        for matrix, grad in zip(theirs, [g for m, parts in ours for g in m.grad.chunk(parts)], strict=True):
            matrix.grad = grad.clone()
        muon.step()
        torchs.step()
    for start, mine, other in zip(
        before, [p for m, parts in ours for p in m.chunk(parts)], theirs, strict=True
    ):
        # torch works in bf16.
        assert (mine - other).norm() < 0.05 * (other - start).norm()


def test_the_schedule_warms_up_holds_and_decays():
    settings = TrainSettings(steps=10, warmup_steps=2, decay_share=0.4)
    assert [rate_factor(step, settings) for step in range(10)] == [0.5, 1, 1, 1, 1, 1, 1, 0.75, 0.5, 0.25]
