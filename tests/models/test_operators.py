"""Each kernel against its plain twin, at sizes that leave part of a vector, a tile or a block over."""

import platform
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from complab.data.batches import forest_of
from complab.models import kernels, operators
from complab.models.llama import rotary_angles

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="the kernels need a C++ compiler")
SIZES = st.sampled_from([1, 2, 5, 16, 24, 47, 64, 130, 300])
GROUPS = st.lists(
    st.tuples(st.integers(1, 3), st.sampled_from([1, 2, 15, 32, 33, 70, 150])), min_size=1, max_size=3
)


@pytest.fixture(autouse=True, scope="module", params=["native", "x86-64"])
def instructions(request):
    """The oldest x86 has the narrowest vectors, and so other tiles than most processors."""
    if request.param != "native" and platform.machine() != "x86_64":
        pytest.skip("this is no x86")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "library", partial(kernels.library, request.param))
        yield


def randoms(*shapes, scale=1.0):
    generator = torch.Generator().manual_seed(0)
    return [(scale * torch.randn(shape, generator=generator)).requires_grad_() for shape in shapes]


def outputs_and_gradients(operator, inputs, native):
    with operators.using_kernels(native):
        outputs = operator(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    return *outputs, *torch.autograd.grad(outputs, inputs, randoms(*(out.shape for out in outputs)))


def assert_twins(operator, inputs):
    ours, plain = (outputs_and_gradients(operator, inputs, native) for native in (True, False))
    assert ours[0].grad_fn.name() != plain[0].grad_fn.name()
    for mine, other in zip(ours, plain, strict=True):
        assert_close(mine, other, rtol=0, atol=3e-5 * max(1, float(other.detach().abs().max())))


def positions_in(groups):
    return torch.cat([torch.arange(length).repeat(rows) for rows, length in groups])


@given(SIZES | st.just(800), SIZES, SIZES, st.booleans())
def test_linear(tokens, inputs, outputs, residual):
    shapes = [(tokens, inputs), (outputs, inputs), (tokens, outputs)]
    assert_twins(operators.linear, randoms(*shapes[: 2 + residual]))


@given(SIZES, SIZES, st.sampled_from([0.1, 1, 100]))
def test_norm_and_swiglu(tokens, width, scale):
    assert_twins(operators.rms_norm, randoms((tokens, width + 1), (width + 1,), scale=scale))
    assert_twins(operators.swiglu, randoms((tokens, 2 * width), scale=scale))


@given(SIZES, st.integers(1, 3), st.sampled_from([2, 24, 32, 70]), st.booleans())
def test_split_heads(tokens, heads, size, normed):
    def split(projected, query_norm=None, key_norm=None):
        return operators.split_heads(
            projected, query_norm, key_norm, *rotary_angles(torch.arange(tokens), size)
        )

    assert_twins(split, randoms((tokens, 3 * heads * size), *[(size,)] * 2 * normed))


@given(GROUPS, st.integers(1, 3), st.sampled_from([2, 24, 32, 130]), st.sampled_from([1, 4]))
def test_attention(groups, heads, size, scale):
    positions = positions_in(groups)
    inputs = randoms(*[(len(positions), heads, size)] * 3, scale=scale)
    assert_twins(partial(operators.attend, positions=positions, groups=groups), inputs)


@given(GROUPS, st.sampled_from([0, 0.03, 0.5]))
def test_attention_for_only_some_tokens(groups, share):
    positions = positions_in(groups)
    needed = torch.rand(len(positions), generator=torch.Generator().manual_seed(0)) < share

    def attend(*heads):
        return operators.attend(*heads, positions, groups, needed) * needed[:, None, None]

    inputs = randoms(*[(len(positions), 2, 24)] * 3)
    ours, plain = (outputs_and_gradients(attend, inputs, native) for native in (True, False))
    assert_close(ours, plain, rtol=0, atol=1e-4)


@given(GROUPS, SIZES)
def test_convolution_in_rows_and_in_trees(groups, width):
    positions, depths = positions_in(groups), np.tile([0, 1, 2, 3, 4, 2, 3, 1], 8)
    tree = {"positions": torch.from_numpy(depths), "parents": torch.from_numpy(forest_of(depths).parents)}
    for layout in ({"positions": positions}, tree):
        assert_twins(
            partial(operators.convolve, **layout), randoms((len(layout["positions"]), width), (4, width))
        )


@given(st.integers(1, 3), st.sampled_from([2, 24, 32, 70]), st.sampled_from([1, 4]))
@torch.no_grad()
def test_decoding_with_a_cache(heads, size, scale):
    positions, results = torch.tensor([0, 1, 2, 3, 36, 39]), []
    for native in (True, False):
        *new, keys, values = randoms(*[(6, heads, size)] * 3, *[(6, heads, 45, size)] * 2, scale=scale)
        hidden, taps, earlier = randoms((6, size), (4, size), (6, 45, size))
        with operators.using_kernels(native):
            attended = operators.attend_cached(*new, keys, values, positions, 40)
            mixed = operators.convolve_cached(hidden, taps, earlier, positions)
        results.append((attended, mixed, keys, values, earlier))
    assert_close(*results, rtol=0, atol=1e-4 * scale)


@torch.no_grad()
def test_a_diverged_model_gives_no_finite_output():
    broken = torch.full((3, 1, 2), torch.nan)
    with operators.using_kernels(True):
        attended = operators.attend(broken, broken, torch.ones(3, 1, 2), torch.arange(3), [(1, 3)])
        assert attended.isnan().all() and operators.swiglu(torch.tensor([[torch.nan, 1]])).isnan().all()


def test_threads_change_no_bit():
    def layer(hidden, weight, norm):
        projected = operators.linear(operators.rms_norm(hidden, norm), weight)
        return operators.attend(*projected.view(-1, 3, 2, 16).unbind(1), positions_in([(20, 45)]), [(20, 45)])

    results, before = [], torch.get_num_threads()
    for threads in (3, 1):
        torch.set_num_threads(threads)
        results.append(outputs_and_gradients(layer, randoms((900, 32), (96, 32), (32,)), True))
    torch.set_num_threads(before)
    assert_close(*results, rtol=0, atol=0)
