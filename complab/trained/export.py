"""A folder that `transformers` loads, tokenizer included."""

import re
from pathlib import Path
from typing import Any

import safetensors.torch

from complab.data.pretrained import PretrainedTokenizer
from complab.data.tokenizer import END, PAD, SPECIALS
from complab.errors import InputError
from complab.models.pretrained import Pretrained
from complab.storage.files import make_folder, write_atomically, write_json
from complab.tasks.base import ANSWER_CUE
from complab.tasks.steps import MARKERS
from complab.trained.hugging_face import llama_config, llama_weights
from complab.trained.loading import Trained

_ANY_CHARACTER = r"[\s\S]"


def export(trained: Trained, out: Path) -> None:
    settings = trained.spec.model
    if extras := [name for name in ("qk_norm", "convolution") if getattr(settings, name)]:
        raise InputError(
            f"this model has {' and '.join(extras)}, which Hugging Face's LLaMA lacks, so it would give "
            f"other answers there. Train with `model: {{{': false, '.join(extras)}: false}}`."
        )
    if trained.spec.sources[0].format == "pencil":
        raise InputError(
            "this model erases its context as it writes, which `transformers` cannot. Use `complab eval`."
        )
    make_folder(out)
    if any(out.iterdir()):
        raise InputError(f"{out}: is not empty. Choose another `--out`, or empty it.")
    if isinstance(trained.model, Pretrained):
        assert isinstance(trained.tokenizer, PretrainedTokenizer)
        trained.model.inner.generation_config.eos_token_id = trained.tokenizer.end
        trained.model.inner.save_pretrained(out)
        trained.tokenizer.inner.save_pretrained(out)
        return
    weights = llama_weights(settings, trained.model.state_dict())
    write_atomically(out / "model.safetensors", safetensors.torch.save(weights, {"format": "pt"}))
    write_json(out / "tokenizer.json", _tokenizer(trained))
    write_json(
        out / "tokenizer_config.json",
        {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "pad_token": SPECIALS[PAD],
            "eos_token": SPECIALS[END],
            "padding_side": "left",
            "model_max_length": settings.context,
            "model_input_names": ["input_ids", "attention_mask"],
            "clean_up_tokenization_spaces": False,
        },
    )
    write_json(out / "config.json", llama_config(settings, len(trained.tokenizer)))


def _tokenizer(trained: Trained) -> dict[str, Any]:
    tokenizer, pattern = trained.tokenizer, _ANY_CHARACTER
    if tokenizer.kind == "key":
        measured, *_ = tasks = trained.spec.tasks()
        # A task that cuts its text another way would be misread, so its tag is left to fail as unknown.
        alike = [task for task in tasks if task.piece_pattern == measured.piece_pattern]
        frames = [
            *(marker for marker in MARKERS if marker in tokenizer.pieces),
            ANSWER_CUE,
            *(tokenizer.opening(task)[0] for task in alike),
        ]
        pattern = "|".join(
            [*map(re.escape, frames), measured.piece_pattern.replace("(?s:.)", _ANY_CHARACTER)]
        )
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {
        "version": "1.0",
        "added_tokens": [
            {"id": i, "content": token, "special": True, **flags} for i, token in enumerate(SPECIALS)
        ],
        "pre_tokenizer": {
            "type": "Split",
            "pattern": {"Regex": pattern},
            "behavior": "Removed",
            "invert": True,
        },
        "decoder": {"type": "Fuse"},
        # No unknown token is in the vocabulary, so text outside it is an error and never misread.
        "model": {
            "type": "WordLevel",
            "vocab": {piece: i for i, piece in enumerate(tokenizer.pieces)},
            "unk_token": "<unk>",
        },
    }
