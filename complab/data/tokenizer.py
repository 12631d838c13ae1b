"""The `char`, `key` and `word` tokenizers, and a pretrained model's own."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from complab.config.pretrained import find_checkpoint
from complab.errors import InputError, excerpt
from complab.files import write_json
from complab.inputs.hugging_face import load_tokenizer
from complab.tasks.base import ANSWER_CUE, Task
from complab.tasks.fixed import Fixed, single_spaced
from complab.tasks.steps import ANSWER, MARKERS

PAD, END = 0, 1
SPECIALS = ("<pad>", "<end>")
_PATTERNS = {"char": r"(?s:.)", "word": r"\S+"}
_ANY_CHARACTER = r"[\s\S]"

Tokens = NDArray[np.int32]
Lengths = NDArray[np.int64]


class Tokenizer:
    """Text to token numbers and back. `pieces` is the vocabulary, the special tokens first."""

    end = END

    def __init__(self, kind: str, pieces: Sequence[str]) -> None:
        self.kind = kind
        self.pieces = list(pieces)
        self._numbers = {piece: number for number, piece in enumerate(self.pieces)}
        singles = {ord(piece): number for piece, number in self._numbers.items() if len(piece) == 1}
        self._by_code = np.full(max([255, *singles]) + 2, -1, np.int32)
        self._by_code[list(singles)] = list(singles.values())

    @classmethod
    def for_tasks(cls, kind: str, tasks: Sequence[Task], with_steps: Sequence[Task] = ()) -> "Tokenizer":
        """A tokenizer whose vocabulary covers `tasks`, and the steps of those `with_steps`."""
        # A marker is one token with every tokenizer.
        reserved = (*SPECIALS, *(MARKERS if with_steps else ()))
        pieces = {piece for task in tasks for piece in (_opening(task), ANSWER_CUE)}
        if kind == "word":
            pieces.update(word for task in tasks for word in _words(task, reserved))
        else:
            pieces.update(piece for task in tasks for piece in task.pieces())
            pieces.update(piece for task in with_steps for piece in task.step_pieces())
            # Steps are joined with spaces, which some tasks keep as tokens.
            pieces.update(space for task in with_steps for space in re.findall(task.piece_pattern, " "))
        return cls(kind, [*reserved, *sorted(set("".join(pieces)) if kind == "char" else pieces)])

    def __len__(self) -> int:
        return len(self.pieces)

    def pattern(self, task: Task) -> str:
        """The regular expression that matches one token of a body, an answer or a step."""
        return _PATTERNS.get(self.kind, task.piece_pattern)

    def longest(self, task: Task) -> tuple[str, str] | None:
        """A body and an answer with at least as many tokens as any of the task's, if one is known."""
        if self.kind == "word" and isinstance(task, Fixed):
            return task.longest_by(lambda text: len(text.split()))
        return task.longest()

    def opening(self, task: Task) -> list[str]:
        """The pieces that come before a body."""
        return list(_opening(task)) if self.kind == "char" else [_opening(task)]

    def encode(
        self, task: Task, bodies: Sequence[str], answers: Sequence[str]
    ) -> tuple[Tokens, Lengths, Lengths]:
        """Samples end to end, each as prompt, answer and END; their lengths; their prompts' lengths."""
        opening = _opening(task)
        if self.kind == "char":
            # Each sample gets one extra character, which becomes its END.
            rows: list[Sequence[str]] = [
                f"{opening}{body}{ANSWER_CUE}{answer} " for body, answer in zip(bodies, answers, strict=True)
            ]
            answer_lengths = [len(answer) for answer in answers]
            tokens = self._look_up_characters("".join(map(str, rows)))
        else:
            find = re.compile(self.pattern(task)).findall
            cut = [find(answer) for answer in answers]
            rows = [
                [opening, *find(body), ANSWER_CUE, *answer, SPECIALS[END]]
                for body, answer in zip(bodies, cut, strict=True)
            ]
            answer_lengths = [len(answer) for answer in cut]
            look_up = self._numbers.get
            tokens = np.array([look_up(piece, -1) for piece in chain.from_iterable(rows)], np.int32)
        if (tokens < 0).any():
            raise self._unknown(task, chain.from_iterable(rows))
        lengths = np.array([len(row) for row in rows], np.int64)
        tokens[np.cumsum(lengths) - 1] = END
        return tokens, lengths, lengths - np.array(answer_lengths, np.int64) - 1

    def encode_text(self, task: Task, text: str) -> list[int]:
        """The tokens of an answer or a step."""
        pieces = re.findall(self.pattern(task), text)
        try:
            return [self._numbers[piece] for piece in pieces]
        except KeyError:
            raise self._unknown(task, pieces) from None

    def encode_traces(self, task: Task, traces: Iterable[list[str]]) -> Iterator[list[int]]:
        """What a model should write for each trace of markers and texts, END included."""
        known = {marker: [self._numbers[marker]] for marker in MARKERS}
        space = self.encode_text(task, " ")
        for parts in traces:
            tokens: list[int] = []
            after_text = False
            for part in parts:
                if part not in known:
                    known[part] = self.encode_text(task, part)
                if after_text and part not in MARKERS:
                    tokens += space
                tokens += known[part]
                after_text = part not in MARKERS
            yield [*tokens, END]

    def answer_in(self, task: Task, written: Sequence[int], traced: bool) -> list[int] | None:
        """The answer's tokens: in a trace, those after the last marker. None if unfinished or missing."""
        if written[-1] != END or (traced and self._numbers[ANSWER] not in written):
            return None
        start = len(written) - list(reversed(written)).index(self._numbers[ANSWER]) if traced else 0
        return list(written[start:-1])

    def save_for_transformers(self, out: Path, tasks: Sequence[Task], context: int) -> None:
        """Write the files from which `AutoTokenizer` loads an equal tokenizer."""
        write_json(out / "tokenizer.json", _description(self, tasks))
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

    def _unknown(self, task: Task, pieces: Iterable[str]) -> InputError:
        piece = next(piece for piece in pieces if piece not in self._numbers)
        return InputError(
            f"task {task.name}: {excerpt(piece)} is not in the model's vocabulary. "
            "Keep to the words, keys and characters that it was built for."
        )

    def _look_up_characters(self, text: str) -> Tokens:
        if text.isascii():
            return self._by_code.take(np.frombuffer(text.encode(), np.uint8))
        return self._by_code.take(np.frombuffer(text.encode("utf-32-le"), "<u4"), mode="clip")

    def decode_answer(self, task: Task, tokens: Sequence[int]) -> str:
        """The text of an answer's tokens, with any spaces that tokenising dropped put back."""
        text = (" " if self.kind == "word" else "").join(self.pieces[token] for token in tokens)
        return task.respace(text) if self.kind == "key" else text


def token_key(kind: str, task: Task) -> Callable[[str], str]:
    """A function of a task's texts whose values are equal exactly when their tokens are.

    `char` also stands for a pretrained tokenizer, since any text that it does not restore is refused.
    """
    return _key_for(_PATTERNS.get(kind, task.piece_pattern))


@cache
def _key_for(pattern: str) -> Callable[[str], str]:
    find = re.compile(pattern).findall
    quick: dict[str, Callable[[str], str]] = {
        r"(?s:.)": str,
        r"\S+": single_spaced,
        r"\S": lambda text: "".join(text.split()),
    }
    return quick.get(pattern, lambda text: "\0".join(find(text)))


def _words(task: Task, reserved: Sequence[str]) -> list[str]:
    if not (words := task.word_list()):
        raise InputError(
            f"data.tokenizer: task {task.name} does not list its words. "
            "Use `key`, or give a task of your own a `word_list`."
        )
    if taken := set(reserved).intersection(words):
        raise InputError(
            f"data.tokenizer: task {task.name} has the word {min(taken)}, which is a token of complab's own. "
            "Rename the word, or use `key`."
        )
    return words


def _opening(task: Task) -> str:
    return task.prompt("").removesuffix(ANSWER_CUE)


def _description(tokenizer: Tokenizer, tasks: Sequence[Task]) -> dict[str, Any]:
    """The content of a Hugging Face `tokenizer.json`."""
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
