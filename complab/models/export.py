"""The built-in LLaMA as Hugging Face's `LlamaForCausalLM`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from complab.config.model import NORM_EPSILON, ModelSettings
from complab.errors import InputError
from complab.files import write_atomically, write_json
from complab.models.base import Model

_EXPORTABLE = {
    *("width", "layers", "heads", "feed_forward", "rope_base", "share_layers", "context"),
    *("init", "dropout", "aux_heads"),  # these matter only in training
}
"""The settings that may differ from their defaults. Hugging Face's model has no match for any other."""
_BLOCK_MODULES = {
    "attention_norm": ["input_layernorm"],
    "attention.query_key_value": ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"],
    "attention.out": ["self_attn.o_proj"],
    "mlp_norm": ["post_attention_layernorm"],
    "mlp.gate_up": ["mlp.gate_proj", "mlp.up_proj"],
    "mlp.down": ["mlp.down_proj"],
}
"""Each module of a block, with those of Hugging Face's that are stacked in it."""


def save_llama(model: Model, out: Path, end: int) -> None:
    if extras := [name for name in model.settings.identity() if name not in _EXPORTABLE]:
        plain = ", ".join(
            f"{name}: {json.dumps(ModelSettings.model_fields[name].default)}" for name in extras
        )
        raise InputError(
            f"this model has {' and '.join(extras)}, which the exported LLaMA lacks, so it would give "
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
        "rope_theta": settings.rope_base,
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "eos_token_id": end,
        "pad_token_id": 0,
    }


def llama_weights(settings: ModelSettings, ours: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A `state_dict` under Hugging Face's names. Shared layers are written out once for each layer."""
    names = {
        "embedding.weight": [["model.embed_tokens.weight"]],
        "norm.weight": [["model.norm.weight"]],
        "head.weight": [["lm_head.weight"]],
    }
    for layer in range(settings.layers):
        for module, parts in _BLOCK_MODULES.items():
            copies = names.setdefault(f"blocks.{0 if settings.share_layers else layer}.{module}.weight", [])
            copies.append([f"model.layers.{layer}.{part}.weight" for part in parts])
    if unmatched := ours.keys() - names.keys():
        raise InputError(f"Hugging Face's LLaMA has no place for {min(unmatched)}. Use `complab.load`.")
    return {
        name: part.clone()
        for key, copies in names.items()
        for parts in copies
        for name, part in zip(parts, ours[key].chunk(len(parts)), strict=True)
    }
