"""Each kernel against its plain twin, at sizes that leave part of a vector, a tile or a block over."""

import copy
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from complab.config.model import ModelSettings
from complab.data.batches import forest_of
from complab.models import kernels
from complab.models.fused import fuse
from complab.models.layout import Cache, DecodingStep, Groups
from complab.models.llama import Block, Llama, rotary_angles, select_tokens
from complab.training.batching import trees_of
from tests.instructions import instructions  # noqa: F401

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="the kernels need a C++ compiler")
SIZES = st.sampled_from([1, 2, 5, 16, 24, 47, 64, 130, 300])
GROUPS = st.lists(
    st.tuples(st.integers(1, 3), st.sampled_from([1, 2, 15, 32, 33, 70, 150])), min_size=1, max_size=3
)
BLOCKS = st.builds(
    lambda heads, size, **others: {"heads": heads, "width": heads * size, **others},
    heads=st.integers(1, 3),
    size=st.sampled_from([2, 24, 32, 70]),
    feed_forward=SIZES,
    qk_norm=st.booleans(),
    convolution=st.booleans(),
)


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


@given(SIZES | st.just(800), SIZES, SIZES, st.sampled_from([(), (2,)]))
def test_linear(tokens, inputs, outputs, batch):
    assert_twins(kernels.Linear.run, F.linear, randoms((*batch, tokens, inputs), (outputs, inputs)))


@given(SIZES, SIZES, st.sampled_from([0.1, 1, 100]), st.sampled_from([(), (2,)]))
def test_norm(tokens, width, scale, heads):
    inputs = randoms((tokens, *heads, width + 1), (width + 1,), scale=scale)
    assert_twins(lambda x, weight: kernels.RmsNorm.run(x, weight, 1e-6), plain_norm, inputs)


@given(SIZES, SIZES, st.sampled_from([0.1, 1, 100]))
def test_cross_entropy(rows, classes, scale):
    labels = torch.randint(classes, (rows,), generator=torch.Generator().manual_seed(0))
    assert_twins(
        lambda logits: kernels.CrossEntropy.run(logits, labels, 7),
        lambda logits: F.cross_entropy(logits, labels, reduction="sum") / 7,
        randoms((rows, classes), scale=scale),
    )
    with pytest.raises(IndexError, match="A kernel needs"):
        kernels.CrossEntropy.run(torch.ones(rows, classes), labels + classes, 7)


def twin_blocks(options, scale=1.0):
    """A fused block that fails unless it runs the kernel, and its plain twin in double precision."""
    model, generator = Llama(ModelSettings(layers=1, **options), 2), torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in model.parameters():
            spread = 0.2 if weight.ndim == 1 else scale * weight.shape[-1] ** -0.5
            weight.normal_(weight.ndim == 1, spread, generator=generator)
    plain = copy.deepcopy(model.blocks[0]).double()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(kernels, "OWN_PRODUCTS", True)
        fuse(model)
    return model.blocks[0], plain


def run_block(block, x, layout, keep=None):
    dtype = block.mlp.down.weight.dtype
    rotary = [table.to(dtype) for table in rotary_angles(layout.positions, block.attention.head_size, 100)]
    if type(block) is Block:
        out = block(x.double(), layout, rotary).float()
        return out if keep is None else select_tokens(out, keep)
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(Block, "forward")
        return block(x, layout, rotary, keep)


def block_results(block, layout, keep=None):
    (x,) = randoms((len(layout.positions), block.mlp.down.out_features))
    results = outputs_and_gradients(lambda x, *_: run_block(block, x, layout, keep), [x, *block.parameters()])
    return [result.float() for result in results]


def assert_twin_blocks(options, layout, share, scale=1.0):
    """The kept places come in any order, and some of them twice."""
    count, generator = len(layout.positions), torch.Generator().manual_seed(0)
    keep = None if share is None else torch.randint(count, (int(share * count),), generator=generator)
    ours, plain = (block_results(block, layout, keep) for block in twin_blocks(options, scale))
    for found, expected in zip(ours, plain, strict=True):
        largest = float(expected.detach().abs().max()) if expected.numel() else 0
        assert_close(found, expected, rtol=0, atol=3e-4 * max(1, largest))


@given(BLOCKS, GROUPS, st.sampled_from([None, 0, 0.03, 0.5, 2]), st.sampled_from([1, 3]))
def test_block(options, groups, share, scale):
    assert_twin_blocks(options, layout_of(groups), share, scale)


@given(BLOCKS, st.integers(1, 4), st.integers(0, 99), st.sampled_from([None, 0.03, 0.5]))
def test_block_on_trees(options, blocks, seed, share):
    rng, depths = np.random.default_rng(seed), [0]
    while len(depths) < 64 * blocks:
        depths.append(depths[-1] + 1 if rng.random() < 0.9 else int(rng.integers(depths[-1] + 1)))
    assert_twin_blocks(options, trees_of(torch.tensor(depths), forest_of(np.array(depths))), share)


@given(BLOCKS, st.sampled_from([1, 3]))
@torch.no_grad()
def test_block_with_a_cache(options, scale):
    prompts, *steps = randoms((6, 40, options["width"]), *[(6, 1, options["width"])] * 2)
    positions, results = torch.tensor([0, 1, 2, 3, 36, 40])[:, None], []
    for block in twin_blocks(options, scale):
        cache = Cache(45, 40)
        outs = [run_block(block, prompts, Groups.padded(prompts[..., 0], cache))]
        outs += [run_block(block, x, DecodingStep(cache, positions + n, 42)) for n, x in enumerate(steps)]
        results.append(outs + [state[:, :, :42].float() for state in cache.states])
    assert_close(*results, rtol=1e-3, atol=1e-3 * scale**3)


def test_each_tensor_of_another_shape_dtype_or_device_is_refused():
    def block(x, positions, cos, keep, factors, keys):
        ours = twin_blocks({"width": 8, "heads": 2, "feed_forward": 4})[0]
        weights, epsilon, sizes = ours.checked(8, 4)
        tensors = positions, (cos, cos), keep, (factors, factors), (keys, keys)
        inputs = kernels.BlockInputs(epsilon, sizes, *tensors, is_step=False)
        return kernels.Block.run(x, inputs, False, *weights)

    ones, positions = torch.ones, torch.arange(3).repeat(2, 1)
    arguments = ones(2, 3, 8), positions, ones(2, 3, 1, 4), torch.tensor([5]), ones(2, 3, 8), ones(2, 2, 3, 4)
    calls = [
        (kernels.Linear.run, ones(6, 4), ones(3, 4)),
        (kernels.RmsNorm.run, ones(6, 4), ones(4), 1e-6),
        (kernels.CrossEntropy.run, ones(3, 4), torch.arange(3), 3),
        (block, *arguments),
        (lambda *tensors: kernels.listed(*zip(tensors)), ones(4), ones(4)),
    ]
    for operator, *given_ in calls:
        operator(*given_)
        for place, good in enumerate(given_):
            if isinstance(good, torch.Tensor):
                for bad in (torch.stack([good, good], -1), good.half(), good.to("meta")):
                    with pytest.raises(ValueError, match="A kernel needs"):
                        operator(*given_[:place], bad, *given_[place + 1 :])
    for place in (1, 3):
        with pytest.raises(IndexError, match="A kernel needs"):
            block(*arguments[:place], arguments[place] + 1, *arguments[place + 1 :])


def test_a_second_derivative_is_refused_and_not_taken_for_zero():
    x, weight = randoms((2, 4), (4,))
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(kernels.RmsNorm.run(x, weight, 1e-6).sum(), x, create_graph=True)


@pytest.mark.parametrize("name", ["attention.query_key_value.weight", "mlp.gate_up.weight"])
@torch.no_grad()
def test_a_diverged_block_gives_no_finite_output(name):
    block = twin_blocks({"width": 8, "heads": 2, "feed_forward": 4})[0]
    block.get_parameter(name)[0] = torch.nan
    assert run_block(block, torch.ones(3, 8), layout_of([(1, 3)])).isnan().all()


@pytest.mark.parametrize("width", [32, 288])
def test_threads_change_no_bit(width):
    """Threads share out the chunks of a narrow block, and each operator of a wide one."""
    options = {"width": width, "heads": 2, "feed_forward": 40, "qk_norm": True, "convolution": True}
    block, results, before = twin_blocks(options)[0], [], torch.get_num_threads()
    for threads in (3, 1):
        torch.set_num_threads(threads)
        results.append(block_results(block, layout_of([(20, 45)])))
    torch.set_num_threads(before)
    assert_close(*results, rtol=0, atol=0)
