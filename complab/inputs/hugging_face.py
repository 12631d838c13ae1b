"""Loading a Hugging Face causal language model from a folder, without pickles and without its own code."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import safe_open

from complab.errors import InputError

_OTHER_ENCODERS = ("bert-generation", "cpmant", "xlnet")
"""Bidirectional models for which `transformers` lists no masked language model."""


@contextmanager
def _loading(folder: Path, part: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each format of file fails with a class of its own
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"{folder}: its {part} cannot be read ({cause}). Give a causal language model with a tokenizer, "
            "safetensors weights and no code of its own."
        ) from None


def load_config(folder: Path) -> Any:
    """The settings of the model's text part, which is all of it unless it also takes images."""
    from transformers import AutoConfig

    if not (folder / "config.json").is_file():
        raise InputError(f"{folder}: no config.json here. Give a folder that `save_pretrained` wrote.")
    with _loading(folder, "config.json"):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
    if not _is_causal(config):
        raise InputError(f"{folder} is not a causal language model. Choose one that is.")
    return config.get_text_config()


def _is_causal(config: Any) -> bool:
    from transformers.models.auto import modeling_auto as auto

    kind, text = config.model_type, config.get_text_config()
    if kind not in auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES or config.is_encoder_decoder:
        return False
    # BERT and its kin have a causal class too, but it attends both ways unless it is set up as a decoder.
    if kind in auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES or kind in _OTHER_ENCODERS:
        return getattr(config, "is_decoder", False)
    # Embedding models are decoders with the mask switched off.
    both_ways = getattr(text, "use_bidirectional_attention", False) in (True, "all")
    return getattr(text, "is_causal", True) and not both_ways


def weight_files(folder: Path) -> list[Path]:
    """The files that `transformers` would load. A folder may hold other copies of the weights beside them."""
    with _loading(folder, "list of weights"):
        names = ["model.safetensors", "model.safetensors.index.json"]
        if named := json.loads((folder / "config.json").read_bytes()).get("transformers_weights"):
            names = [named]
        files = [folder / name for name in names if (folder / name).is_file()][:1]
        if files and files[0].suffix == ".json":
            files = sorted(
                {folder / name for name in json.loads(files[0].read_bytes())["weight_map"].values()}
            )
    if not files or any(path.suffix != ".safetensors" for path in files):
        raise InputError(f"{folder} has no model.safetensors, and pickles are never loaded. Convert it.")
    return files


def count_parameters(folder: Path) -> int:
    """The number of parameters, from the files' headers and without loading the weights."""
    total = 0
    for path in weight_files(folder):
        with _loading(folder, path.name), safe_open(path, "numpy") as file:
            total += sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
    return total


def load_tokenizer(folder: Path) -> Any:
    from transformers import AutoTokenizer

    with _loading(folder, "tokenizer"):
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # Without its files, `transformers` makes one that holds only special tokens.
    if set(tokenizer("a", add_special_tokens=False)["input_ids"]) <= set(tokenizer.all_special_ids):
        raise InputError(f"{folder} has no tokenizer. Save one beside the weights.")
    return tokenizer


def load_model(folder: Path, dtype: str) -> Any:
    """The model in evaluation mode, on the CPU. `dtype` is a name, or `auto` for the stored one."""
    from transformers import AutoModelForCausalLM

    load_config(folder)
    weight_files(folder)
    with _loading(folder, "weights"):
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder, dtype=dtype, use_safetensors=True, trust_remote_code=False, output_loading_info=True
        )
    model, found = loaded
    if missing := sorted(found["missing_keys"]):
        raise InputError(
            f"{folder}: the weights lack {missing[0]}, which would be random. Use another model."
        )
    return model
