"""Our weights under Hugging Face's names."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from complab.config.settings import ModelSettings
from complab.data.tokenizer import END, PAD
from complab.models.llama import NORM_EPSILON, ROTARY_BASE


def llama_config(settings: ModelSettings, vocabulary: int) -> dict[str, Any]:
    return {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": settings.width,
        "intermediate_size": settings.feed_forward,
        "num_hidden_layers": settings.layers,
        "num_attention_heads": settings.heads,
        "num_key_value_heads": settings.heads,
        "max_position_embeddings": settings.context,
        "rms_norm_eps": NORM_EPSILON,
        "rope_theta": ROTARY_BASE,
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "eos_token_id": END,
        "pad_token_id": PAD,
    }


def llama_weights(settings: ModelSettings, ours: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """For a model without QK-norm and convolutions. Shared layers are written out once for each layer."""
    theirs = {
        "model.embed_tokens.weight": ours["embedding.weight"],
        "model.norm.weight": ours["norm.weight"],
        "lm_head.weight": ours["head.weight"],
    }
    parts = {
        "attention_norm": ["input_layernorm"],
        "query_key_value": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
        "attention_out": ["self_attn.o_proj"],
        "mlp_norm": ["post_attention_layernorm"],
        "gate_up": ["mlp.gate_proj", "mlp.up_proj"],
        "down": ["mlp.down_proj"],
    }
    for layer in range(settings.layers):
        for stacked, names in parts.items():
            weight = ours[f"blocks.{0 if settings.share_layers else layer}.{stacked}.weight"]
            for name, part in zip(names, weight.chunk(len(names)), strict=True):
                theirs[f"model.layers.{layer}.{name}.weight"] = part.clone()
    return theirs
