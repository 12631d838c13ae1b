"""A pretrained model's own tokenizer. Markers are plain text to it, so it needs no new embeddings."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from complab.config.pretrained import find_checkpoint
from complab.data.tokenizer import Lengths, Tokenizer, Tokens
from complab.errors import InputError, excerpt
from complab.inputs.hugging_face import load_tokenizer
from complab.tasks.base import Task
from complab.tasks.steps import ANSWER


class PretrainedTokenizer(Tokenizer):
    """A pretrained model's own tokenizer. Markers are plain text to it, so it needs no new embeddings."""

    def __init__(self, reference: str) -> None:
        super().__init__("pretrained", [])
        checkpoint = find_checkpoint(reference)
        self.inner, self._size = _load(reference), checkpoint.vocabulary
        self.end = self.inner.eos_token_id
        opens = self.inner("a")["input_ids"][0] == self.inner.bos_token_id
        self._opening = [self.inner.bos_token_id] if opens else []

    def __len__(self) -> int:
        return self._size

    def encode(
        self, task: Task, bodies: Sequence[str], answers: Sequence[str]
    ) -> tuple[Tokens, Lengths, Lengths]:
        prompts = self._faithful(task, [task.prompt(body).rstrip() for body in bodies])
        written = self._faithful(task, [f" {answer}" for answer in answers])
        rows = [[*self._opening, *p, *w, self.end] for p, w in zip(prompts, written, strict=True)]
        return (
            np.fromiter(chain.from_iterable(rows), np.int32),
            np.array([len(row) for row in rows], np.int64),
            np.array([len(self._opening) + len(prompt) for prompt in prompts], np.int64),
        )

    def encode_traces(self, task: Task, traces: Iterable[list[str]]) -> Iterator[list[int]]:
        texts = [f" {' '.join(parts)}" for parts in traces]
        return ([*tokens, self.end] for tokens in self._faithful(task, texts))

    def encode_text(self, task: Task, text: str) -> list[int]:
        # A space belongs to the word after it, as in the text that the model was trained on.
        return self._cut([f" {text.strip()}"])[0]

    def answer_in(self, task: Task, written: Sequence[int], traced: bool) -> list[int] | None:
        """The answer, tokenised afresh, since other tokens can spell the same text."""
        if written[-1] != self.end:
            return None
        text = self.decode_answer(task, written[:-1])
        if traced and ANSWER not in text:
            return None
        return self.encode_text(task, text.rpartition(ANSWER)[2] if traced else text)

    def decode_answer(self, task: Task, tokens: Sequence[int]) -> str:
        return self.inner.decode(list(tokens), clean_up_tokenization_spaces=False).strip()

    def save_for_transformers(self, out: Path, tasks: Sequence[Task], context: int) -> None:
        self.inner.save_pretrained(out)

    def _cut(self, texts: list[str]) -> list[list[int]]:
        # A task's text is never a special token, even where it spells one.
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        return self.inner(texts, **options)["input_ids"]

    def _faithful(self, task: Task, texts: list[str]) -> list[list[int]]:
        """The tokens of `texts`, which are refused unless decoding restores them."""
        rows = self._cut(texts)
        for text, row in zip(texts, rows, strict=True):
            if (read := self.decode_answer(task, row)) != text.strip():
                raise InputError(
                    f"task {task.name}: the model's tokenizer reads {excerpt(text.strip())} as "
                    f"{excerpt(read)}. Choose a `model.pretrained` that keeps every character."
                )
        return rows


@cache
def _load(reference: str) -> Any:
    tokenizer = load_tokenizer(find_checkpoint(reference).folder)
    if tokenizer.eos_token_id is None:
        raise InputError(f"model.pretrained: the tokenizer of {reference} has no end token. Give it one.")
    return tokenizer
