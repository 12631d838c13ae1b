"""A Hugging Face causal language model, run in this process."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from complab.config.pretrained import MODEL_FILES, folder_of, pin
from complab.errors import InputError
from complab.llm.chat.messages import Deliver, Request

if TYPE_CHECKING:
    from complab.llm.chat.decoding import Decoder

_CHAT_FILES = (*MODEL_FILES, ".jinja")
"""A chat template changes replies. Fine-tuning never reads it."""


class LocalModel:
    """It is known by its content or its commit, so that changed weights never get old replies."""

    names_its_weights = True

    def __init__(self, name: str) -> None:
        try:
            model = pin(name, _CHAT_FILES)
        except InputError as error:
            raise InputError(f"--model: {error} An endpoint's model needs `--base-url`.") from None
        self._pinned = model
        if model.is_folder:
            self.identity = {"sha256": model.version}
        else:
            self.identity = {"name": name, "revision": model.version}
        self._decoder: Decoder | None = None

    def run(self, requests: Sequence[Request], deliver: Deliver) -> None:
        from complab.llm.chat.decoding import Decoder

        self._decoder = self._decoder or Decoder(folder_of(self._pinned, _CHAT_FILES))
        self._decoder.run(requests, deliver)
