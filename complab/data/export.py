"""Our tokenizers as files that Hugging Face's `AutoTokenizer` loads."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from complab.data.tokenizer import END, PAD, SPECIALS, Tokenizer
from complab.storage.files import write_json
from complab.tasks.base import ANSWER_CUE, Task
from complab.tasks.steps import MARKERS

_ANY_CHARACTER = r"[\s\S]"


def save_tokenizer(tokenizer: Tokenizer, out: Path, tasks: Sequence[Task], context: int) -> None:
    write_json(out / "tokenizer.json", _description(tokenizer, tasks))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "pad_token": SPECIALS[PAD],
        "eos_token": SPECIALS[END],
        "padding_side": "left",
        "model_max_length": context,
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
    }
    write_json(out / "tokenizer_config.json", config)


def _description(tokenizer: Tokenizer, tasks: Sequence[Task]) -> dict[str, Any]:
    pattern = _ANY_CHARACTER
    if tokenizer.kind != "char":
        own = tokenizer.pattern(tasks[0])
        # A task that cuts its text another way would be misread, so its tag is left to fail as unknown.
        alike = [task for task in tasks if tokenizer.pattern(task) == own]
        frames = [
            *(marker for marker in MARKERS if marker in tokenizer.pieces),
            ANSWER_CUE,
            *(tokenizer.opening(task)[0] for task in alike),
        ]
        pattern = "|".join([*map(re.escape, frames), own.replace("(?s:.)", _ANY_CHARACTER)])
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
        # Without a decoder, tokens are joined with spaces.
        "decoder": None if tokenizer.kind == "word" else {"type": "Fuse"},
        # No unknown token is in the vocabulary, so text outside it is an error and never misread.
        "model": {
            "type": "WordLevel",
            "vocab": {piece: i for i, piece in enumerate(tokenizer.pieces)},
            "unk_token": "<unk>",
        },
    }
