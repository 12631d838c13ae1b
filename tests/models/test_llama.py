import itertools
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional as F
from torch.testing import assert_close

import complab
from complab.config.model import ModelSettings
from complab.config.presets import MODELS
from complab.inputs.fields import parse_count
from complab.models.export import llama_config, llama_weights, save_llama
from complab.models.fused import fuse
from complab.models.layout import Groups
from complab.models.llama import Convolution, Llama
from complab.models.weights import load_tensors
from tests.specs import spec_of, train_here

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


def hugging_faces(model, **config):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = llama_config(model.settings, model.vocabulary, 1) | {"attn_implementation": "eager"} | config
    theirs = LlamaForCausalLM(LlamaConfig(**config)).eval()
    theirs.load_state_dict(llama_weights(model.settings, model.state_dict()))
    return theirs


@pytest.mark.parametrize("options", [{}, {"share_layers": True}, {"rope_base": 30, "dropout": 0.5}])
def test_logits_match_hugging_face(options):
    model = sharp_model(**options).eval()
    tokens = torch.randint(VOCABULARY, (2, 640), generator=torch.Generator().manual_seed(1))
    ours, theirs = model(tokens), hugging_faces(model)
    assert ours.std() > 1
    assert theirs.config.rope_parameters["rope_theta"] == options.get("rope_base", 10_000)
    assert_close(ours, theirs(tokens).logits, atol=2e-3, rtol=1e-3)


def test_export_takes_dropout_and_a_rotary_base_but_drops_no_weight(tmp_path):
    model = sharp_model(dropout=0.1, rope_base=100)
    save_llama(model, tmp_path, 1)
    assert '"rope_theta": 100' in (tmp_path / "config.json").read_text()
    model.blocks[1].mlp.down = torch.nn.Linear(48, 32)
    with pytest.raises(complab.InputError, match=r"no place for blocks\.1\.mlp\.down\.bias"):
        save_llama(model, tmp_path, 1)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    settings = {
        "model.qk_norm": False,
        "model.convolution": False,
        "model.rope_base": 50,
        "model.dropout": 0.2,
    }
    return complab.load(train_here(spec_of(settings), tmp_path_factory.mktemp("run"))[1].path)


def test_a_loaded_model_gives_hugging_faces_hidden_states_and_attention_maps(trained):
    theirs, tokens = hugging_faces(trained.model), trained.tokens("5 7 8 1")
    expected = theirs(torch.tensor([tokens]), output_hidden_states=True, output_attentions=True)
    states, maps = trained.hidden_states("5 7 8 1"), trained.attention_maps("5 7 8 1")
    assert list(states) == ["0", "1", "2"] and maps.shape == (2, 2, len(tokens), len(tokens))
    assert_close(maps, torch.cat(expected.attentions))
    ours = [states["0"], states["1"], trained.module.norm(states["2"])]
    assert_close(torch.stack(ours), torch.cat(expected.hidden_states))
    assert_close(trained.attention_maps(tokens[:3]), maps[..., :3, :3])


@pytest.mark.parametrize("text", [["5 7 8 1"], [], [[1, 2]], [10**6], [-1], [1.5], None])
def test_hidden_states_refuse_what_is_neither_a_prompt_nor_token_ids(trained, text):
    with pytest.raises(complab.InputError, match="give one prompt, or a list of token ids"):
        trained.hidden_states(text)


def test_a_hook_on_a_loaded_block_sees_batch_time_width_and_can_steer_predictions(trained):
    block, shapes, length = trained.module.blocks[-1], [], len(trained.tokens("5 7 8 1"))
    with block.register_forward_hook(lambda _, inputs, output: shapes.append(output.shape)):
        trained.module(torch.zeros(3, 5, dtype=torch.long))
        usual = trained.predict(["5 7 8 1"], max_tokens=2)
    assert shapes[:2] == [(3, 5, 16), (1, length, 16)] and set(shapes[2:]) <= {(1, 1, 16)}
    with block.register_forward_hook(lambda _, inputs, output: -output):
        assert trained.predict(["5 7 8 1"], max_tokens=2) != usual


def test_parameters_keep_the_order_by_which_released_checkpoints_number_optimizer_states():
    model = sharp_model(qk_norm=True, convolution=True, positions="learned", layers=1)
    matrices = ["attention.query_key_value", "attention.out", "mlp.gate_up", "mlp.down"]
    block = ["attention_norm", *matrices[:2], "mlp_norm", *matrices[2:]]
    block += ["attention.query_norm", "attention.key_norm", "attention_conv", "mlp_conv"]
    names = [name.rpartition(".")[0].removeprefix("blocks.0.") for name, _ in model.named_parameters()]
    assert names == ["embedding", *block, "norm", "head", "positions"]
    assert [*model.matrices().items()] == [
        (f"blocks.0.{name}.weight", parts) for name, parts in zip(matrices, (3, 1, 2, 1), strict=True)
    ]


def test_released_keys_load_under_any_prefix():
    path = min(Path(__file__).parents[1].glob("released/sweep/runs/*/weights.safetensors"))
    stored, model = load_tensors(path)[0], complab.load(path.parent).module
    torch.nn.init.zeros_(model.blocks[0].mlp.down.weight)
    torch.nn.ModuleDict({"model": model}).load_state_dict({f"model.{k}": v for k, v in stored.items()})
    assert torch.equal(model.blocks[0].mlp.down.weight, stored["blocks.0.down.weight"])


def test_neutral_values_of_dropout_and_the_rotary_base_keep_run_ids():
    usual = spec_of().id
    assert spec_of({"model.dropout": 0, "model.rope_base": 10_000}).id == usual
    assert usual not in (spec_of({"model.dropout": 0.1}).id, spec_of({"model.rope_base": 100}).id)
    unrotated = {"model.positions": "none"}
    assert spec_of(unrotated | {"model.rope_base": 100}).id == spec_of(unrotated).id


def test_dropout_follows_the_global_generator_and_acts_only_in_training():
    model, tokens = sharp_model(dropout=0.3), torch.arange(8)[None]
    torch.manual_seed(0)

    def logits(seed):
        torch.manual_seed(seed)
        return model(tokens)

    assert (model.hidden_states(tokens.repeat(9, 1))["0"] == 0).float().mean() == pytest.approx(0.3, abs=0.05)
    assert torch.equal(logits(0), logits(0)) and not torch.equal(logits(0), logits(1))
    model.dropout.p = 0  # the blocks have their own
    assert not torch.equal(logits(0), logits(1))
    with model.evaluating():
        assert torch.equal(model(tokens), sharp_model()(tokens))


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize("dropout", [0, 0.3])
def test_vmap_gives_each_model_of_an_ensemble_its_own_dropout(dropout):
    model, tokens = sharp_model(qk_norm=True, convolution=True, dropout=dropout), torch.arange(8)[None]
    weights, _ = torch.func.stack_module_state([model, model])
    one, other = torch.vmap(
        lambda own: torch.func.functional_call(model, own, tokens), randomness="different"
    )(weights)
    assert torch.allclose(one, other, atol=1e-5) == (dropout == 0)


def test_convolution_matches_conv1d():
    layer, hidden = Convolution(4), torch.randn(2, 9, 4)
    torch.nn.init.normal_(layer.taps)
    flat = hidden.flatten(0, 1)
    plain = hidden + F.conv1d(F.pad(hidden.mT, (3, 0)), layer.taps.T.flip(1)[:, None], groups=4).mT
    assert_close(layer(flat, Groups.rectangle(2, 9, CPU)), plain.flatten(0, 1))
    assert_close(layer(hidden, Groups.padded(hidden[..., 0])), plain)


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
    st.booleans() if shutil.which("c++") else st.just(False),
)
@torch.no_grad()
def test_cached_decoding_matches_uncached(options, prompts, end, fused):
    model, expected = sharp_model(**options), []
    for prompt in prompts:
        output = []
        while len(output) < 8 and output[-1:] != [end]:
            output.append(int(logits_of(model, prompt + output)[-1].argmax()))
        expected.append(output)
    if fused:
        fuse(model)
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
