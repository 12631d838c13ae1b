import itertools
import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

from complab.config.model import ModelSettings
from complab.config.presets import MODELS
from complab.inputs.counts import parse_count
from complab.models.export import llama_config, llama_weights
from complab.models.layout import Groups
from complab.models.llama import Convolution, Llama

VOCABULARY = 11
CPU = torch.device("cpu")
OPTIONS = [
    {},
    {"qk_norm": True, "convolution": True},
    {"share_layers": True, "convolution": True},
    {"positions": "learned"},
]


def sharp_model(**options):
    """Weights large enough that attention is far from uniform, so a wrong rotation shows."""
    model = Llama(
        ModelSettings(**{"width": 32, "layers": 2, "heads": 2, "feed_forward": 48} | options), VOCABULARY
    )
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(parameter.dim() == 1, 0.3, generator=generator)
    return model


def logits_of(model, tokens):
    return model(torch.tensor([tokens]))[0]


@pytest.mark.parametrize("share_layers", [False, True])
def test_logits_match_hugging_face(share_layers):
    from transformers import LlamaConfig, LlamaForCausalLM

    model = sharp_model(share_layers=share_layers)
    theirs = LlamaForCausalLM(LlamaConfig(**llama_config(model.settings, VOCABULARY, 1))).eval()
    theirs.load_state_dict(llama_weights(model.settings, model.state_dict()))
    tokens = torch.randint(VOCABULARY, (2, 640), generator=torch.Generator().manual_seed(1))
    ours = model(tokens).flatten(0, 1)
    assert ours.std() > 1
    assert_close(ours, theirs(tokens).logits.flatten(0, 1), atol=2e-3, rtol=1e-3)


def test_convolution_matches_conv1d():
    layer, hidden = Convolution(4), torch.randn(2, 9, 4)
    torch.nn.init.normal_(layer.taps)
    flat = hidden.flatten(0, 1)
    plain = hidden + F.conv1d(F.pad(hidden.mT, (3, 0)), layer.taps.T.flip(1)[:, None], groups=4).mT
    assert_close(layer(flat, Groups.rectangle(2, 9, CPU), 0), plain.flatten(0, 1))


@pytest.mark.parametrize("options", OPTIONS)
def test_samples_in_one_row_do_not_see_each_other(options):
    model, groups = sharp_model(**options), ((2, 7), (1, 4), (2, 1))
    lengths = [length for rows, length in groups for _ in range(rows)]
    samples = [torch.randint(VOCABULARY, (length,)).tolist() for length in lengths]
    layout = Groups(torch.cat([torch.arange(length) for length in lengths]), groups)
    tokens, keep = torch.tensor([*itertools.chain(*samples)]), torch.tensor([3, 8, 14, 19])
    apart = torch.cat([logits_of(model, sample) for sample in samples])
    assert_close(model.logits(tokens, layout), apart, atol=1e-4, rtol=1e-4)
    assert_close(model.logits(tokens, layout, keep), apart[keep], atol=1e-4, rtol=1e-4)
    assert_close(model.logits(tokens, layout, keep, {2: torch.empty(0)}), apart[keep], atol=1e-4, rtol=1e-4)


@given(
    st.sampled_from(OPTIONS),
    st.lists(st.lists(st.integers(0, VOCABULARY - 1), min_size=1, max_size=9), min_size=1, max_size=5),
    st.integers(0, VOCABULARY - 1),
    st.sampled_from([None, "kernels"] if shutil.which("c++") else [None]),
)
@torch.no_grad()
def test_cached_decoding_matches_uncached(options, prompts, end, fast_path):
    model, expected = sharp_model(**options), []
    for prompt in prompts:
        output = []
        while len(output) < 8 and output[-1:] != [end]:
            output.append(int(logits_of(model, prompt + output)[-1].argmax()))
        expected.append(output)
    model.fast_path = fast_path
    assert model.generate(prompts, 8, end, 99) == expected


def test_decoding_reads_nothing_that_the_cache_has_not_written():
    model, prompts = sharp_model(convolution=True), [[3], [4, 5, 6], [7, 3], [5], [6, 6]]
    end = model.generate(prompts, 30, -1, 99)[0][5]
    expected = model.generate(prompts, 30, end, 99)
    torch.use_deterministic_algorithms(True)  # fresh memory then holds NaN
    try:
        assert model.generate(prompts, 30, end, 99) == expected
    finally:
        torch.use_deterministic_algorithms(False)
    assert len({len(output) for output in expected}) > 1 and max(map(len, expected)) > 8


@pytest.mark.parametrize("options", OPTIONS)
def test_the_dry_run_counts_parameters_exactly(options):
    model = sharp_model(**options)
    assert model.settings.kind.size(model.settings, VOCABULARY, 1).parameters == sum(
        p.numel() for p in model.parameters()
    )


@pytest.mark.parametrize("name", MODELS)
def test_presets_have_the_size_in_their_name(name):
    size, settings = parse_count(name.replace("lstm", "130k")), ModelSettings(**MODELS[name])
    assert settings.kind.size(settings, 40, 1).parameters == pytest.approx(size, rel=0.05)


@pytest.mark.parametrize(("positions", "sees_order"), [("rope", True), ("learned", True), ("none", False)])
def test_one_layer_without_positions_cannot_tell_the_order_of_earlier_tokens(positions, sees_order):
    model = sharp_model(positions=positions, layers=1)
    one, other = (logits_of(model, tokens)[-1] for tokens in ([2, 3, 4, 5], [4, 2, 3, 5]))
    assert torch.allclose(one, other, atol=1e-5) != sees_order
