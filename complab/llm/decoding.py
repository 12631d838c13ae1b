"""Batched decoding with `transformers`, in which a reply does not depend on the rest of its batch."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby, takewhile
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import torch
import transformers
from transformers.cache_utils import DynamicCache, DynamicLayer

from complab.errors import InputError
from complab.inputs.hugging_face import load_model, load_tokenizer
from complab.llm.replies import Deliver, Reply, Request

MAX_BATCH_SIZE = 16
MAX_CACHE_BYTES = 4 * 2**30
"""The memory for a batch's KV cache."""
MIN_SHARED_PREFIX = 32


@dataclass(frozen=True)
class _Prompt:
    request: Request
    tokens: list[int]
    cap: int
    """The most new tokens: the request's cap, or the room left in the context."""


class _GumbelSampling(transformers.LogitsProcessor):
    """Gumbel noise turns the greedy choice into a sample, and lets each row have a stream of its own."""

    def __init__(self, rows: Sequence[_Prompt]) -> None:
        self._rows = [
            (row.request.temperature, np.random.default_rng([row.request.seed, *row.tokens])) for row in rows
        ]

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        for logits, (temperature, rng) in zip(scores, self._rows, strict=True):
            if temperature:
                logits += temperature * torch.from_numpy(rng.gumbel(size=len(logits))).to(logits)
        return scores


class Decoder:
    """A loaded causal language model that answers requests in batches."""

    def __init__(self, folder: Path) -> None:
        transformers.logging.disable_progress_bar()
        transformers.logging.set_verbosity_error()
        # Half precision is slow on most CPUs.
        device, dtype = ("cuda", "auto") if torch.cuda.is_available() else ("cpu", "float32")
        self._folder, self._model = folder, load_model(folder, dtype).to(device)
        self._tokenizer = load_tokenizer(folder)
        config = self._model.config.get_text_config()
        self._context: int | None = getattr(config, "max_position_embeddings", None)
        token_bytes = 2 * config.num_hidden_layers * config.hidden_size * self._model.dtype.itemsize
        self._batch_tokens = MAX_CACHE_BYTES // token_bytes
        eos_ids = self._model.generation_config.eos_token_id
        self._eos_ids = {
            *(eos_ids if isinstance(eos_ids, list) else [eos_ids]),
            self._tokenizer.eos_token_id,
        } - {None}
        self._pad = min(self._eos_ids, default=0)
        # A model's own settings, such as a repetition penalty, would change what a temperature means.
        self._model.generation_config = transformers.GenerationConfig(
            do_sample=False, eos_token_id=sorted(self._eos_ids) or None, pad_token_id=self._pad
        )

    def run(self, requests: Sequence[Request], deliver: Deliver) -> None:
        rows = []
        for request in requests:
            tokens = self._encode(request)
            room = self._context - len(tokens) if self._context else request.max_tokens
            if room > 0:
                rows.append(_Prompt(request, tokens, min(room, request.max_tokens)))
            else:
                reason = f"the prompt has {len(tokens):,} tokens, and the context holds {self._context:,}"
                deliver(request, Reply("too_long", prompt_tokens=len(tokens), reason=reason))
        for batch in self._batches(rows):
            for row, reply in zip(batch, self._decode(batch), strict=True):
                deliver(row.request, reply)

    def _encode(self, request: Request) -> list[int]:
        if not self._tokenizer.chat_template:
            text = "\n\n".join(message.content for message in request.messages) + "\n"
            return self._tokenizer(text, verbose=False)["input_ids"]
        try:
            text = self._tokenizer.apply_chat_template(
                [asdict(message) for message in request.messages], add_generation_prompt=True, tokenize=False
            )
        except jinja2.TemplateError as error:
            raise InputError(f"{self._folder}: its chat template fails ({error}). Use another.") from None
        return self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]

    def _batches(self, rows: list[_Prompt]) -> Iterator[list[_Prompt]]:
        for cap, alike in groupby(sorted(rows, key=lambda row: (row.cap, row.tokens)), lambda row: row.cap):
            group = list(alike)
            longest = cap + max(len(row.tokens) for row in group)
            size = max(1, min(MAX_BATCH_SIZE, self._batch_tokens // longest))
            yield from (group[start : start + size] for start in range(0, len(group), size))

    @torch.inference_mode()
    def _decode(self, rows: list[_Prompt]) -> list[Reply]:
        width, device = max(len(row.tokens) for row in rows), self._model.device
        pads = [width - len(row.tokens) for row in rows]
        padded = [[self._pad] * pad + row.tokens for pad, row in zip(pads, rows, strict=True)]
        try:
            written = self._model.generate(
                torch.tensor(padded, device=device),
                attention_mask=(torch.arange(width) >= torch.tensor(pads)[:, None]).long().to(device),
                max_new_tokens=rows[0].cap,
                logits_processor=transformers.LogitsProcessorList([_GumbelSampling(rows)]),
                **self._prefix_cache(rows, pads),
            )[:, width:].tolist()
            return [self._reply(row, tokens) for row, tokens in zip(rows, written, strict=True)]
        except torch.OutOfMemoryError:
            if len(rows) == 1:
                return [Reply("failed", reason="the GPU ran out of memory")]
        # Outside the `except`, whose traceback holds on to the batch's memory.
        half = len(rows) // 2
        return self._decode(rows[:half]) + self._decode(rows[half:])

    def _prefix_cache(self, rows: list[_Prompt], pads: list[int]) -> dict[str, Any]:
        """The KV cache of the prefix that all prompts share, such as demonstrations, computed once."""
        columns = zip(*(row.tokens[:-1] for row in rows), strict=False)
        shared = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
        if len(rows) == 1 or len(shared) < MIN_SHARED_PREFIX:
            return {}
        output = self._model.base_model(torch.tensor([shared], device=self._model.device), use_cache=True)
        # Its name differs between versions of `transformers`.
        named = {name: value for name, value in output.items() if type(value) is DynamicCache}
        layers: list[Any] = [layer for cache in named.values() for layer in cache.layers]
        # Sliding windows and recurrent states cannot be shifted.
        if any(type(layer) is not DynamicLayer for layer in layers):
            return {}
        # Each row's copy moves right by its padding. What wraps round is masked, and is read again later.
        for layer in layers:
            layer.keys = torch.cat([layer.keys.roll(pad, -2) for pad in pads])
            layer.values = torch.cat([layer.values.roll(pad, -2) for pad in pads])
        return named

    def _reply(self, row: _Prompt, tokens: list[int]) -> Reply:
        end = next((place for place, token in enumerate(tokens) if token in self._eos_ids), None)
        text = self._tokenizer.decode(tokens[:end], skip_special_tokens=True)
        if end is None:
            return Reply("truncated", text, len(row.tokens), len(tokens))
        return Reply("ok", text, len(row.tokens), end + 1)
