"""Finding the Hugging Face model that `model.pretrained` names, and pinning it to one version."""

import hashlib
import importlib.util
import math
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from safetensors import SafetensorError, safe_open

from complab.errors import InputError

_FILES = ["*.json", "*.safetensors", "*.txt", "*.model"]
"""No pickles and no code."""


@dataclass(frozen=True)
class Checkpoint:
    reference: str
    """`NAME@VERSION`: a hub commit, or a digest of a folder's files."""
    folder: Path
    shape: dict[str, int]
    """As the keys of `model`."""
    context: int | None
    parameters: int
    vocabulary: int


def version_of(reference: str) -> str:
    return reference.rpartition("@")[2]


def find_checkpoint(reference: str, base: Path = Path()) -> Checkpoint:
    """From `NAME` or `NAME@VERSION`. A name is a folder, relative to `base`, or else a model on the hub."""
    if importlib.util.find_spec("transformers") is None:
        raise InputError("model.pretrained: needs the `llm` extra. Install it: pip install '.[llm]'")
    whole = "@" not in reference or (base / reference).expanduser().is_dir()
    name, version = (reference, None) if whole else reference.rsplit("@", 1)
    folder = (base / Path(name).expanduser()).resolve()
    if not folder.is_dir():
        if name.startswith((".", "/", "~")):
            raise InputError(f"model.pretrained: {folder} is not a folder. Check the path.")
        return _from_hub(name, version)
    files = sorted(path for pattern in _FILES for path in folder.glob(pattern))
    stamps = tuple((path, path.stat().st_mtime_ns, path.stat().st_size) for path in files)
    found = _from_folder(folder, stamps)
    if version not in (None, version_of(found.reference)):
        raise InputError(
            f"model.pretrained: {folder} has changed since this run was planned. "
            "Restore it, or run the experiment again."
        )
    return found


@cache
def _from_folder(folder: Path, stamps: tuple[tuple[Path, int, int], ...]) -> Checkpoint:
    digest = hashlib.sha256()
    for path, _, _ in stamps:
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return _described(str(folder), digest.hexdigest()[:16], folder)


@cache
def _from_hub(name: str, version: str | None) -> Checkpoint:
    from huggingface_hub import snapshot_download

    try:
        # A commit that is in the cache needs no network, which compute nodes often lack.
        folder = Path(snapshot_download(name, revision=version, allow_patterns=_FILES, ignore_patterns="*/*"))
    except (OSError, ValueError) as error:
        raise InputError(
            f"model.pretrained: {name} is no folder, and could not be fetched from Hugging Face "
            f"({type(error).__name__}). Check the name, the network and, for a gated model, HF_TOKEN."
        ) from None
    return _described(name, folder.name, folder)


def _described(name: str, version: str, folder: Path) -> Checkpoint:
    from transformers import AutoConfig
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES as CAUSAL

    try:
        whole = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        parameters = sum(_count_values(path) for path in folder.glob("*.safetensors"))
    except (OSError, ValueError, SafetensorError) as error:
        reason = str(error).strip().splitlines()[0]
        raise InputError(f"model.pretrained: {name} cannot be read ({reason}). Choose another.") from None
    # BERT has a causal class too, but its checkpoints attend both ways and would read the answer.
    if CAUSAL.get(whole.model_type) not in (whole.architectures or []):
        raise InputError(f"model.pretrained: {name} is not a causal language model. Choose one that is.")
    if not parameters:
        raise InputError(
            f"model.pretrained: {name} has no .safetensors weights, and pickles are never loaded. Convert it."
        )
    config = whole.get_text_config()
    shape = {
        "width": config.hidden_size,
        "layers": config.num_hidden_layers,
        "heads": getattr(config, "num_attention_heads", 1),
        "feed_forward": getattr(config, "intermediate_size", None) or 4 * config.hidden_size,
    }
    context = getattr(config, "max_position_embeddings", None)
    return Checkpoint(f"{name}@{version}", folder, shape, context, parameters, config.vocab_size)


def _count_values(path: Path) -> int:
    with safe_open(path, "numpy") as file:
        return sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118
