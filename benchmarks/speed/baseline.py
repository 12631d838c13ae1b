"""The baseline: Hugging Face's LLaMA with SDPA, fused AdamW, padded batches, and `generate` with its cache.

It is handed the same tokenised samples.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import LlamaConfig, LlamaForCausalLM

from complab.config.run import RunSpec
from complab.data.batches import SampleIds
from complab.data.corpus import Corpus
from complab.data.tokenizer import END, PAD
from complab.models.export import llama_config, llama_weights
from complab.models.llama import Llama
from complab.training.devices import autocast, resolve_precision
from complab.training.optim import ADAM_BETAS
from complab.training.schedule import rate_factor

_IGNORED = -100


class Baseline:
    def __init__(self, spec: RunSpec, ours: torch.nn.Module, device: str) -> None:
        assert isinstance(ours, Llama)
        self.settings, self.device = spec.train, torch.device(device)
        self.precision = resolve_precision(spec.train.precision, device)
        config = LlamaConfig(**llama_config(spec.model, ours.vocabulary, END))
        self.model: Any = LlamaForCausalLM._from_config(config, attn_implementation="sdpa")
        self.model.load_state_dict(llama_weights(spec.model, ours.state_dict()))
        self.model.to(device)
        assert isinstance(spec.train.learning_rate, float)
        self.peak_rate = spec.train.learning_rate
        self.optimizer = torch.optim.AdamW(self.model.parameters(), self.peak_rate, ADAM_BETAS, fused=True)

    def step(self, corpus: Corpus, number: int, samples: SampleIds) -> None:
        rows = [
            torch.from_numpy(corpus.tokens[corpus.starts[i] :][: corpus.lengths[i]].astype(np.int64))
            for i in samples
        ]
        tokens = pad_sequence(rows, batch_first=True, padding_value=PAD)
        labels = tokens.masked_fill(tokens == PAD, _IGNORED)
        if self.settings.loss == "answer":
            labels[
                torch.arange(tokens.shape[1]) < torch.from_numpy(corpus.prompt_lengths[samples])[:, None]
            ] = _IGNORED
        # Padding on the right needs no mask, which leaves SDPA its fast causal path.
        with autocast(self.device, self.precision):
            loss = self.model(tokens.to(self.device), labels=labels.to(self.device), use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip, foreach=True)
        self.optimizer.param_groups[0]["lr"] = self.peak_rate * rate_factor(number, self.settings)
        self.optimizer.step()
        self.optimizer.zero_grad()

    @torch.inference_mode()
    def generate(self, prompts: Sequence[list[int]], limit: int) -> list[list[int]]:
        rows = [torch.tensor(prompt) for prompt in prompts]
        tokens = pad_sequence(rows, batch_first=True, padding_value=PAD, padding_side="left").to(self.device)
        with autocast(self.device, self.precision):
            output = self.model.generate(
                tokens, attention_mask=tokens != PAD, max_new_tokens=limit, do_sample=False
            )
        written = output[:, tokens.shape[1] :].tolist()
        return [row[: row.index(END) + 1] if END in row else row for row in written]

    def exact_match(self, corpus: Corpus, batch_size: int) -> list[bool]:
        right = []
        for start in range(0, len(corpus), batch_size):
            samples = range(start, min(start + batch_size, len(corpus)))
            written = self.generate(
                [corpus.prompt(i) for i in samples], int(corpus.written_lengths[samples].max())
            )
            right += [got == corpus.written(i) for i, got in zip(samples, written, strict=True)]
        return right
