"""Our LLaMA as Hugging Face's `LlamaForCausalLM`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from complab.config.model import ModelSettings
from complab.errors import InputError
from complab.models.llama import NORM_EPSILON, ROTARY_BASE, Llama
from complab.storage.files import write_atomically, write_json

_EXPORTABLE = {"width", "layers", "heads", "feed_forward", "init", "share_layers", "aux_heads", "context"}
"""The settings that may differ from their defaults. Hugging Face's model has no match for any other."""


def save_llama(model: Llama, out: Path, end: int) -> None:
    if extras := [name for name in model.settings.identity() if name not in _EXPORTABLE]:
        plain = ", ".join(
            f"{name}: {json.dumps(ModelSettings.model_fields[name].default)}" for name in extras
        )
        raise InputError(
            f"this model has {' and '.join(extras)}, which Hugging Face's LLaMA lacks, so it would give "
            f"other answers there. Train with `model: {{{plain}}}`."
        )
    weights = llama_weights(model.settings, model.state_dict())
    write_atomically(out / "model.safetensors", safetensors.torch.save(weights, {"format": "pt"}))
    write_json(out / "config.json", llama_config(model.settings, model.vocabulary, end))


def llama_config(settings: ModelSettings, vocabulary: int, end: int) -> dict[str, Any]:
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
        "eos_token_id": end,
        "pad_token_id": 0,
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
