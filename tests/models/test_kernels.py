"""Each kernel against its plain twin, at sizes that leave part of a vector, a tile or a block over."""

import platform
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.func import functional_call
from torch.nn import functional as F
from torch.testing import assert_close

from complab.data.batches import forest_of
from complab.models import kernels
from complab.models.layout import Cache, DecodingStep, Groups, Trees
from complab.models.llama import Convolution, rotary_angles, rotate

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


def outputs_and_gradients(operator, inputs):
    outputs = operator(*inputs)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    return *outputs, *torch.autograd.grad(outputs, inputs, randoms(*(out.shape for out in outputs)))


def assert_twins(native, plain, inputs):
    for ours, expected in zip(*(outputs_and_gradients(f, inputs) for f in (native, plain)), strict=True):
        assert_close(ours, expected, rtol=0, atol=3e-5 * max(1, float(expected.detach().abs().max())))


def layout_of(groups):
    return Groups(torch.cat([torch.arange(length).repeat(rows) for rows, length in groups]), groups)


def plain_norm(x, weight):
    return F.rms_norm(x, weight.shape, weight, 1e-6)


def plain_convolution(x, taps, layout):
    return functional_call(Convolution(x.shape[-1]), {"taps": taps}, (x, layout))


@given(SIZES | st.just(800), SIZES, SIZES, st.sampled_from([(), (2,)]))
def test_linear(tokens, inputs, outputs, batch):
    assert_twins(kernels.Linear.run, F.linear, randoms((*batch, tokens, inputs), (outputs, inputs)))


@given(SIZES, SIZES, st.sampled_from([0.1, 1, 100]), st.sampled_from([(), (2,)]))
def test_norm_and_swiglu(tokens, width, scale, heads):
    inputs = randoms((tokens, *heads, width + 1), (width + 1,), scale=scale)
    assert_twins(lambda x, weight: kernels.RmsNorm.run(x, weight, 1e-6), plain_norm, inputs)
    inputs = randoms((tokens, *heads, 2 * width), scale=scale)
    assert_twins(kernels.SwiGlu.run, lambda x: F.silu(x[..., :width]) * x[..., width:], inputs)


@given(SIZES, SIZES, SIZES)
def test_mlp(tokens, width, size):
    def plain(x, gate_up, down):
        return (F.silu(x @ gate_up[:size].T) * (x @ gate_up[size:].T)) @ down.T

    assert_twins(
        kernels.Mlp.run, plain, randoms((tokens, width), (2 * size, width), (width, size), scale=0.3)
    )


@given(SIZES, st.integers(1, 3), st.sampled_from([2, 24, 32, 70]), st.booleans())
def test_split_heads(tokens, heads, size, normed):
    rotary = rotary_angles(torch.arange(tokens), size, 100)

    def plain(projected, *norms):
        query, key, value = projected.view(tokens, 3, heads, size).unbind(1)
        query, key = map(plain_norm, (query, key), norms) if norms else (query, key)
        return rotate(query, rotary), rotate(key, rotary), value

    inputs = randoms((tokens, 3 * heads * size), *[(size,)] * 2 * normed)
    assert_twins(lambda x, *norms: kernels.SplitHeads.run(x, *rotary, 1e-6, *norms), plain, inputs)


@given(GROUPS, st.integers(1, 3), st.sampled_from([2, 24, 32, 130]), st.sampled_from([1, 4]))
def test_attention(groups, heads, size, scale):
    layout = layout_of(groups)
    inputs = randoms(*[(len(layout.positions), heads, size)] * 3, scale=scale)
    assert_twins(partial(kernels.Attend.run, layout.positions, None), layout.attend, inputs)


@given(GROUPS, st.sampled_from([0, 0.03, 0.5]))
def test_attention_for_only_some_tokens(groups, share):
    layout = layout_of(groups)
    needed = torch.rand(len(layout.positions), generator=torch.Generator().manual_seed(0)) < share
    assert_twins(
        lambda *heads: kernels.Attend.run(layout.positions, needed, *heads) * needed[:, None, None],
        lambda *heads: layout.attend(*heads) * needed[:, None, None],
        randoms(*[(len(needed), 2, 24)] * 3),
    )


@given(GROUPS, SIZES)
def test_convolution_in_rows_and_in_trees(groups, width):
    depths = np.tile([0, 1, 2, 3, 4, 2, 3, 1], 8)
    trees = Trees(*map(torch.from_numpy, (depths, *vars(forest_of(depths)).values())))
    for layout, parents in ((layout_of(groups), None), (trees, trees.parents)):
        assert_twins(
            lambda x, taps, tree=(layout.positions, parents): kernels.Convolve.run(x, taps, *tree),
            partial(plain_convolution, layout=layout),
            randoms((len(layout.positions), width), (4, width)),
        )


@given(st.integers(1, 3), st.sampled_from([2, 24, 32, 70]), st.sampled_from([1, 4]))
@torch.no_grad()
def test_decoding_with_a_cache(heads, size, scale):
    positions, cache = torch.tensor([0, 1, 2, 3, 36, 39])[:, None], Cache(45, 45)
    *new, keys, values = randoms(*[(6, 1, heads, size)] * 3, *[(6, heads, 45, size)] * 2, scale=scale)
    x, taps, earlier = randoms((6, 1, size), (4, size), (6, 1, 45, size))
    cache.states = [state.clone() for state in (keys, values, earlier)]
    step = DecodingStep(cache, positions, 40)
    plain = step.attend(*new), plain_convolution(x, taps, step), *cache.states
    attended = kernels.attend_cached(*new, keys, values, positions)
    mixed = kernels.convolve_cached(x, taps, earlier, positions)
    assert_close((attended, mixed, keys, values, earlier), plain, rtol=0, atol=1e-4 * scale)


def test_each_tensor_of_another_shape_dtype_or_device_is_refused():
    positions, heads, ones = torch.arange(6), torch.ones(6, 2, 4), torch.ones
    step = positions[:, None], heads[:, None]
    calls = [
        (kernels.Linear.run, ones(6, 4), ones(3, 4)),
        (kernels.RmsNorm.run, ones(6, 4), ones(4), 1e-6),
        (kernels.SwiGlu.run, ones(6, 4)),
        (kernels.Mlp.run, ones(6, 4), ones(10, 4), ones(4, 5)),
        (kernels.Convolve.run, ones(6, 4), ones(4, 4), positions, positions - 1),
        (kernels.SplitHeads.run, ones(6, 24), ones(6, 1, 4), ones(6, 1, 4), 1e-6, ones(4), ones(4)),
        (kernels.Attend.run, positions, positions > 2, heads, heads, heads),
        (kernels.attend_cached, *[step[1]] * 3, ones(6, 2, 9, 4), ones(6, 2, 9, 4), step[0]),
        (kernels.convolve_cached, ones(6, 1, 4), ones(4, 4), ones(6, 1, 9, 4), step[0]),
        (lambda *tensors: kernels.listed(*zip(tensors)), ones(4), ones(4)),
    ]
    for operator, *arguments in calls:
        operator(*arguments)
        for place, good in enumerate(arguments):
            if isinstance(good, torch.Tensor):
                for bad in (good[..., :-1], good.half(), good.to("meta")):
                    with pytest.raises(ValueError, match="A kernel needs"):
                        operator(*arguments[:place], bad, *arguments[place + 1 :])


def test_a_second_derivative_is_refused_and_not_taken_for_zero():
    (x,) = randoms((2, 4))
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(kernels.SwiGlu.run(x).sum(), x, create_graph=True)


@torch.no_grad()
def test_a_diverged_model_gives_no_finite_output():
    broken = torch.full((3, 1, 2), torch.nan)
    assert kernels.Attend.run(torch.arange(3), None, broken, broken, torch.ones(3, 1, 2)).isnan().all()
    assert kernels.SwiGlu.run(torch.tensor([[torch.nan, 1]])).isnan().all()


def test_threads_change_no_bit():
    def layer(x, weight, norm):
        projected = kernels.Linear.run(kernels.RmsNorm.run(x, norm, 1e-6), weight)
        positions = torch.arange(45).repeat(20)
        return kernels.Attend.run(positions, None, *projected.view(-1, 3, 2, 16).unbind(1))

    results, before = [], torch.get_num_threads()
    for threads in (3, 1):
        torch.set_num_threads(threads)
        results.append(outputs_and_gradients(layer, randoms((900, 32), (96, 32), (32,))))
    torch.set_num_threads(before)
    assert_close(*results, rtol=0, atol=0)
