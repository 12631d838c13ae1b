"""Which Hugging Face checkpoints fine-tuning and prompting take, and how large they are."""

import pytest
import torch
import transformers
from safetensors.torch import save_file

from complab.config.pretrained import find_checkpoint
from complab.errors import InputError
from complab.inputs.hugging_face import load_model
from complab.llm.client import open_model
from complab.llm.replies import Message, Request
from tests.llm.chat.tiny import save_model

TOKENS = torch.tensor([[5, 6, 7], [5, 6, 8]])


@pytest.mark.parametrize(
    ("kind", "settings", "looks_ahead"),
    [
        ("bert", {}, True),
        ("bert", {"is_decoder": True}, False),
        ("bert-generation", {}, True),
        ("llama", {"is_causal": False}, True),
        ("gemma3_text", {"use_bidirectional_attention": True}, True),
        ("gpt_neox", {}, False),
    ],
)
def test_a_model_is_refused_if_and_only_if_it_looks_ahead(kind, settings, looks_ahead, tmp_path):
    model, _ = save_model(tmp_path, kind, **settings)
    first, second = model(TOKENS).logits[:, 0]
    assert torch.allclose(first, second, atol=1e-5) != looks_ahead
    chat, request = open_model(str(tmp_path)), Request((Message("user", "q"),), 1)
    if looks_ahead:
        for use in (lambda: find_checkpoint(str(tmp_path)), lambda: chat.answer([request])):
            with pytest.raises(InputError, match="not a causal language model"):
                use()
    else:
        assert find_checkpoint(str(tmp_path)).shape["width"] == 32
        assert chat.answer([request])[0].reply_tokens == 1


def test_an_encoder_with_a_decoder_is_refused(tmp_path):
    transformers.PegasusConfig().save_pretrained(tmp_path)
    with pytest.raises(InputError, match="not a causal language model"):
        find_checkpoint(str(tmp_path))


def test_the_text_part_of_a_model_that_also_takes_images_is_loaded(tmp_path):
    small = {"hidden_size": 32, "intermediate_size": 32}
    text = {**small, "vocab_size": 16, "num_hidden_layers": 1, "layer_types": ["full_attention"]}
    vision = {**small, "depth": 1, "num_heads": 2, "out_hidden_size": 32}
    config = transformers.AutoConfig.for_model("qwen3_5", text_config=text, vision_config=vision)
    whole = transformers.AutoModelForImageTextToText.from_config(config).eval()
    whole.save_pretrained(tmp_path)
    checkpoint = find_checkpoint(str(tmp_path))
    assert (checkpoint.shape["layers"], checkpoint.vocabulary) == (1, 16)
    torch.testing.assert_close(load_model(checkpoint.folder, "float32")(TOKENS).logits, whole(TOKENS).logits)


@pytest.mark.parametrize("shard_size", ["20KB", "1GB"])
def test_a_second_copy_of_the_weights_is_not_counted(shard_size, tmp_path):
    model, _ = save_model(tmp_path / "first")
    model.save_pretrained(tmp_path, max_shard_size=shard_size)
    save_file(model.state_dict(), tmp_path / "consolidated.safetensors")
    assert find_checkpoint(str(tmp_path)).parameters == sum(weight.numel() for weight in model.parameters())
