"""The fused model does whatever the plain one does, also after hooks, wrappers and edits."""

import contextlib
import copy
import functools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.optim.swa_utils import AveragedModel
from torch.testing import assert_close

import complab
from complab.models import fused, llama
from complab.models.layout import Groups
from complab.training.fast_paths import take_kernels
from tests.models.test_llama import VOCABULARY, sharp_model

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="the kernels need a C++ compiler")

GROUPS = ((9, 40), (2, 4), (1, 1))
LAYOUT = Groups(torch.cat([torch.arange(length).repeat(rows) for rows, length in GROUPS]), GROUPS)
TOKENS = torch.randint(VOCABULARY, LAYOUT.positions.shape, generator=torch.Generator().manual_seed(0))
KEEP = torch.tensor([1, 38, 39, 79, 200, 359, 360, 362, 368])
PROMPTS = [[3], [4, 5, 6, 2, 2, 9], [7, 3]]


def laptop_model(**options):
    return sharp_model(**{"qk_norm": True, "convolution": True} | options)


def fused_copy(model):
    fused.fuse(twin := copy.deepcopy(model))
    return twin


def logits_and_gradients(model, keep=KEEP):
    torch.manual_seed(0)
    logits = model.logits(TOKENS, LAYOUT, keep)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return logits, *torch.autograd.grad(logits.square().mean(), trained)


def assert_alike(twin, plain):
    for keep in (KEEP, None):
        assert_close(
            logits_and_gradients(twin, keep), logits_and_gradients(plain, keep), atol=2e-4, rtol=1e-3
        )
    assert twin.generate(PROMPTS, 6, -1, 99) == plain.generate(PROMPTS, 6, -1, 99)


def test_each_twin_was_written_for_the_plain_code_as_it_is():
    """After an edit to the plain code, make the twin match, and then copy the new digest from here."""
    code = fused.restated_code()
    assert {twin: fused.digest(*code[twin][1:]) for twin in code} == {twin: code[twin][0] for twin in code}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"qk_norm": False, "convolution": False},
        {"share_layers": True, "rope_base": 30},
        {"positions": "none"},
    ],
)
def test_fusing_keeps_the_parameters_and_the_numbers(options):
    model, plain = laptop_model(**options), laptop_model(**options)
    before = model.state_dict(keep_vars=True)
    assert fused.fuse(model) == []
    after = model.state_dict(keep_vars=True)
    assert list(after) == list(before) and all(after[name] is before[name] for name in before)
    assert isinstance(model.blocks[0], fused.FusedBlock)
    assert_alike(model, plain)
    assert_close(model.attention_maps(TOKENS[None, :9]), plain.attention_maps(TOKENS[None, :9]))


def test_dropout_acts_as_in_the_plain_model():
    plain = laptop_model(dropout=0.3)
    twin = fused_copy(plain)
    assert_close(logits_and_gradients(twin), logits_and_gradients(plain), atol=2e-4, rtol=1e-3)
    assert_alike(twin.eval(), laptop_model())


@pytest.mark.filterwarnings("ignore:Full backward hook is firing")
@pytest.mark.parametrize("options", [{}, {"qk_norm": False, "convolution": False}])
@pytest.mark.parametrize("kind", ["forward_hook", "forward_pre_hook", "full_backward_hook"])
def test_a_hook_fires_on_every_module(kind, options):
    model, fired = fused_copy(laptop_model(**options)), set()
    unwatched = logits_and_gradients(model)
    modules = {module for module in model.modules() if module is not model.blocks}
    for module in modules:
        getattr(module, f"register_{kind}")(lambda module, *_: fired.add(module))
    watched = logits_and_gradients(model)
    assert fired == modules
    assert_close(watched, unwatched, atol=2e-4, rtol=1e-3)


def test_a_hook_outside_the_blocks_parts_changes_no_bit():
    model = fused_copy(laptop_model())
    unwatched = logits_and_gradients(model)
    for module in (model, *model.children(), *model.blocks):
        module.register_forward_hook(lambda *_: None)
    assert_close(logits_and_gradients(model), unwatched, atol=0, rtol=0)


def test_a_global_hook_fires_on_every_module():
    model, fired = fused_copy(laptop_model()), set()
    with nn.modules.module.register_module_forward_hook(lambda module, *_: fired.add(module)):
        logits_and_gradients(model)
    assert fired == set(model.modules()) - {model.blocks}


def test_a_hook_can_change_any_modules_output():
    plain = laptop_model(layers=1)
    twin, usual = fused_copy(plain), logits_and_gradients(plain)[0]
    for name in dict(plain.named_modules()).keys() - {"blocks"}:
        with contextlib.ExitStack() as hooks:
            for model in (plain, twin):
                hooks.enter_context(
                    model.get_submodule(name).register_forward_hook(lambda *call: call[2].tanh())
                )
            assert not torch.allclose(logits_and_gradients(plain)[0], usual), name
            assert_alike(twin, plain)


class LoRA(nn.Module):
    def __init__(self, base):
        super().__init__()
        self.base = base.requires_grad_(False)
        self.update = nn.Sequential(nn.Linear(base.in_features, 2), nn.Linear(2, base.out_features))

    def forward(self, x):
        return self.base(x) + self.update(x)


class Halved(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *arguments):
        return self.inner(*arguments) / 2


def patched(module):
    forward = type(module).forward
    module.forward = lambda *arguments: forward(module, *arguments) / 2
    return module


@pytest.mark.parametrize("after_fusing", [False, True])
@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("blocks.1.attention.out", lambda old: nn.Linear(32, 32, bias=True)),
        ("blocks.1.attention.query_key_value", LoRA),
        ("blocks.1.mlp.down", nn.utils.parametrizations.weight_norm),
        ("blocks.1.attention.key_norm", lambda old: nn.LayerNorm(16)),
        ("blocks.1.attention.key_norm", lambda old: nn.RMSNorm(16, 0.5)),
        ("blocks.1.mlp_norm", lambda old: nn.RMSNorm(32, elementwise_affine=False)),
        ("blocks.1", Halved),
        ("blocks.1.attention", Halved),
        ("blocks.1.mlp_conv", Halved),
        ("blocks.1.attention", patched),
        ("blocks.1.attention.query_norm", patched),
    ],
)
def test_a_replaced_or_wrapped_module_acts_as_in_the_plain_model(name, change, after_fusing):
    plain, twin = laptop_model(), laptop_model()
    if after_fusing:
        fused.fuse(twin)
    for model in (plain, twin):
        torch.manual_seed(0)
        model.set_submodule(name, change(model.get_submodule(name)))
    if not after_fusing:
        fused.fuse(twin)
    assert_alike(twin, plain)
    assert plain.matrices().keys() - dict(plain.named_parameters()).keys() == set()


def test_an_edited_forward_runs_as_written_and_the_user_is_told(monkeypatch):
    @functools.wraps(llama.FeedForward.forward)
    def geglu(self, x):
        gate, up = self.gate_up(x).chunk(2, dim=-1)
        return self.down(F.gelu(gate) * up)

    monkeypatch.setattr(llama.FeedForward, "forward", geglu)
    take_kernels(twin := laptop_model(), (warnings := []).append)
    assert len(warnings) == 1 and "FeedForward has been edited" in warnings[0]
    assert_alike(twin, laptop_model())


def test_a_deep_copy_is_fused_and_has_its_own_weights():
    model = fused_copy(laptop_model())
    average = AveragedModel(model)
    with torch.no_grad():
        for weight in model.parameters():
            weight.zero_()
    assert type(average.module) is fused.FusedLlama
    assert_alike(average.module, laptop_model())


def test_a_fused_model_in_another_dtype_runs_in_plain_torch():
    plain = laptop_model()
    assert_alike(fused_copy(plain).double(), plain.double())


GROUPED_QUERIES_AND_A_BIAS = {
    "config/model.py": {"    qk_norm: StrictBool": "    kv_heads: Count = 1\n    qk_norm: StrictBool"},
    "models/llama.py": {
        "self.query_key_value = stacked_linear(3, width, width)": (
            "self.heads = [settings.heads, settings.kv_heads, settings.kv_heads]; "
            "self.query_key_value = nn.Linear(width, sum(self.heads) * self.head_size, bias=False)"
        ),
        "(3, -1, self.head_size)).unbind(-3)": (
            "(-1, self.head_size)).split(self.heads, -2); "
            "key, value = (t.repeat_interleave(self.heads[0] // self.heads[1], -2) for t in (key, value))"
        ),
        "settings.width, bias=False)": "settings.width, bias=True)",
    },
}
TRAIN_BOTH_WAYS = """
from pathlib import Path
from torch.testing import assert_close
import complab
from tests.specs import spec_of, train_here

spec = spec_of({"model.heads": 4, "model.kv_heads": 2})
plain, fused = (complab.load(train_here(spec, Path(way), compile=way)[1].path) for way in ("off", "auto"))
assert_close(fused.module.state_dict(), plain.module.state_dict(), atol=1e-3, rtol=0)
assert fused.predict(["5 7 8 1"]) == plain.predict(["5 7 8 1"])
block = fused.module.blocks[0]
assert block.attention.query_key_value.weight.shape == (32, 16) and block.mlp.down.bias.any()
"""


def test_grouped_query_attention_and_a_bias_take_edits_to_the_model_and_its_settings_only(tmp_path):
    package = Path(complab.__file__).parent
    shutil.copytree(package, tmp_path / "complab")
    for name, edits in GROUPED_QUERIES_AND_A_BIAS.items():
        source = (package / name).read_text()
        for old, new in edits.items():
            assert source.count(old) == 1
            source = source.replace(old, new)
        (tmp_path / "complab" / name).write_text(source)
    script = f"import sys; sys.path[:0] = ['.', {str(Path(__file__).parents[2])!r}]{TRAIN_BOTH_WAYS}"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
