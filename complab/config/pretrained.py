"""Finding a Hugging Face model, to fine-tune or to prompt, and pinning it to one version."""

import hashlib
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from complab.errors import InputError, excerpt
from complab.inputs.hugging_face import count_parameters, load_config

MODEL_FILES = (".json", ".safetensors", ".txt", ".model")
"""The files that are used: no pickles or code. Run ids and reply keys hash them, so this cannot change."""


@dataclass(frozen=True)
class Pinned:
    name: str
    """A folder's absolute path, or a name on the hub."""
    version: str
    """The SHA-256 of a folder's files, or a commit on the hub."""
    is_folder: bool


@dataclass(frozen=True)
class Checkpoint:
    reference: str
    """`NAME@VERSION`: a hub commit, or a digest of a folder's files."""
    folder: Path
    shape: dict[str, int]
    """The model's width, layers, heads and MLP size, under the keys of `model`."""
    context: int | None
    parameters: int
    vocabulary: int


def pin(name: str, suffixes: tuple[str, ...], revision: str | None = None, base: Path = Path()) -> Pinned:
    """A folder, relative to `base`, or else a model on the hub. No weights are downloaded.

    A folder's version covers the files that end in `suffixes`.
    """
    folder = (base / Path(name).expanduser()).resolve()
    if folder.is_dir():
        files = sorted(path for path in folder.iterdir() if path.suffix in suffixes and path.is_file())
        stamps = tuple((path, path.stat().st_mtime_ns, path.stat().st_size) for path in files)
        return Pinned(str(folder), _digest(stamps), is_folder=True)
    if name.startswith((".", "/", "~")):
        raise InputError(f"{folder} is not a folder. Check the path.")
    return Pinned(name, _commit(name, revision), is_folder=False)


@cache
def _digest(stamps: tuple[tuple[Path, int, int], ...]) -> str:
    digest = hashlib.sha256()
    for path, _, _ in stamps:
        with path.open("rb") as file:
            digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _commit(name: str, revision: str | None) -> str:
    """A hub model's commit. A cached one wins, so that work resumes offline and after a push to the hub."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with _asking_hub(name):
        cached = try_to_load_from_cache(name, "config.json", revision=revision)
        path = cached if isinstance(cached, str) else hf_hub_download(name, "config.json", revision=revision)
    return Path(path).parent.name


@contextmanager
def _asking_hub(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub's errors and its HTTP library's have no common base
        raise InputError(
            f"{excerpt(name, 100)} is not a folder, and Hugging Face did not supply it "
            f"({type(error).__name__}). Check the name, the network and, for a gated model, HF_TOKEN."
        ) from None


def version_of(reference: str) -> str:
    return reference.rpartition("@")[2]


def find_checkpoint(reference: str, base: Path = Path()) -> Checkpoint:
    """The model that `model.pretrained` names, as `NAME` or `NAME@VERSION`."""
    if importlib.util.find_spec("transformers") is None:
        raise InputError("model.pretrained: needs the `llm` extra. Install it: pip install '.[llm]'")
    whole = "@" not in reference or (base / reference).expanduser().is_dir()
    name, version = (reference, None) if whole else reference.rsplit("@", 1)
    try:
        model = pin(name, MODEL_FILES, version, base)
        if not model.is_folder:
            return _described(name, model.version, folder_of(model, MODEL_FILES))
        digest = model.version[:16]
        if version not in (None, digest):
            raise InputError(
                f"{model.name} has changed since this run was planned. "
                "Restore it, or run the experiment again."
            )
        return _described(model.name, digest, Path(model.name))
    except InputError as error:
        raise InputError(f"model.pretrained: {error}") from None


@cache
def folder_of(model: Pinned, suffixes: tuple[str, ...]) -> Path:
    """Where the model's files are. Those of a model on the hub are downloaded, if they end in `suffixes`."""
    if model.is_folder:
        return Path(model.name)
    from huggingface_hub import snapshot_download

    wanted = [f"*{suffix}" for suffix in suffixes]
    unused = ["*/*", "consolidated*"]  # Mistral's models hold a second copy of their weights under this name
    with _asking_hub(model.name):
        # A commit that is in the cache needs no network, which compute nodes often lack.
        return Path(
            snapshot_download(
                model.name, revision=model.version, allow_patterns=wanted, ignore_patterns=unused
            )
        )


@cache
def _described(name: str, version: str, folder: Path) -> Checkpoint:
    config = load_config(folder)
    shape = {
        "width": config.hidden_size,
        "layers": config.num_hidden_layers,
        "heads": getattr(config, "num_attention_heads", 1),
        "feed_forward": getattr(config, "intermediate_size", None) or 4 * config.hidden_size,
    }
    context = getattr(config, "max_position_embeddings", None)
    return Checkpoint(
        f"{name}@{version}", folder, shape, context, count_parameters(folder), config.vocab_size
    )
