"""A Hugging Face causal language model, run in this process."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from complab.chat.messages import Deliver, Request
from complab.errors import InputError, excerpt

if TYPE_CHECKING:
    from complab.chat.decoding import Decoder

_MODEL_FILES = (".json", ".safetensors", ".jinja", ".txt", ".model")


class LocalModel:
    """It is known by its content or its commit, so that changed weights never get old replies."""

    def __init__(self, name: str) -> None:
        folder = Path(name).expanduser()
        if folder.is_dir():
            self._source, self._revision = str(folder), None
            self.identity = {"sha256": _digest(folder)}
        else:
            self._source, self._revision = name, _commit(name)
            self.identity = {"name": name, "revision": self._revision}
        self._decoder: Decoder | None = None

    def run(self, requests: Sequence[Request], deliver: Deliver) -> None:
        from complab.chat.decoding import Decoder

        self._decoder = self._decoder or Decoder(self._source, self._revision)
        self._decoder.run(requests, deliver)


def _digest(folder: Path) -> str:
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder}: no config.json here. Give a folder that `save_pretrained` wrote.")
    if not any(folder.glob("*.safetensors")):
        raise InputError(f"{folder}: no .safetensors file here. Pickled weights can run code; convert them.")
    digest = hashlib.sha256()
    for path in sorted(folder.iterdir()):
        if path.suffix in _MODEL_FILES and path.is_file():
            with path.open("rb") as file:
                digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _commit(name: str) -> str:
    """The cached version if there is one, so that a finished study can be scored again offline."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, "config.json")
        config = cached if isinstance(cached, str) else hf_hub_download(name, "config.json")
    except Exception as error:  # the Hub's errors and its HTTP library's have no common base
        raise InputError(
            f"--model: {excerpt(name, 100)} is not a folder, and Hugging Face did not supply it "
            f"({type(error).__name__}). Check the name and the network, or add `--base-url` for an endpoint."
        ) from None
    return Path(config).parent.name
