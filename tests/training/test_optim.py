"""The optimisers' kernels against their plain twins."""

import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from complab.training import optim
from tests.instructions import instructions  # noqa: F401

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="the kernels need a C++ compiler")
SIZES = st.sampled_from([1, 2, 5, 16, 24, 47, 64, 130, 300])


def randoms(*shapes, scale=1.0):
    generator = torch.Generator().manual_seed(0)
    return [(scale * torch.randn(shape, generator=generator)).requires_grad_() for shape in shapes]


def muon(native, weights, gradients, momenta):
    group = {"lr": 0.02, "weight_decay": 5, "muon_rows": momenta.shape[1]}
    optim.update(group, weights, gradients, [{"momentum": momenta}], native)


def adamw(native, *tensors):
    weights, gradients, *moments = zip(*tensors, strict=True)
    states = [{"exp_avg": mean, "exp_avg_sq": square.abs_()} for mean, square in zip(*moments, strict=True)]
    optim.update(
        {"lr": 0.03, "weight_decay": 3, "muon_rows": None, "step": 5}, weights, gradients, states, native
    )


def assert_same_update(update, shapes):
    results = []
    for native in (True, False):
        tensors = [tensor.detach() for tensor in randoms(*shapes)]
        results.append((update(native, *tensors), tensors))
    assert_close(*results, rtol=1e-5, atol=2e-5)


@given(SIZES | st.just(70_000), SIZES, st.sampled_from([0.5, 1e6]))
def test_clipping(first, second, most):
    assert_same_update(
        lambda native, *gradients: optim.clip_grad_norm(gradients, most, native), [(first,), (3, second)]
    )


@given(SIZES | st.just(70_000), SIZES)
def test_adamw(first, second):
    def update(native, *tensors):
        adamw(native, tensors[:4], tensors[4:])

    assert_same_update(update, [(first,)] * 4 + [(2, second)] * 4)


@given(SIZES, SIZES)
def test_muon(rows, columns):
    def update(native, momenta, *tensors):
        muon(native, tensors[:2], tensors[2:], momenta)

    assert_same_update(update, [(3, rows, columns), *[(2 * rows, columns), (rows, columns)] * 2])


def test_weights_that_lie_transposed_in_memory_are_updated_alike():
    def update(native, momenta, weight, gradient, mean, square):
        muon(native, [weight.T], [gradient], momenta)
        adamw(native, (weight, gradient.T, mean, square))

    assert_same_update(update, [(1, 5, 5), *[(5, 5)] * 4])


def test_a_nan_gradient_spreads_to_all_others():
    optim.clip_grad_norm([torch.full((3, 2), torch.nan), sound := torch.ones(2)], 1.0, True)
    assert sound.isnan().all()
