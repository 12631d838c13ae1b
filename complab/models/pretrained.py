"""A Hugging Face causal language model, to fine-tune."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from complab.config.model import ModelSettings
from complab.config.pretrained import find_checkpoint
from complab.inputs.hugging_face import load_model
from complab.models.base import Model, Streams
from complab.models.decoding import Perturb, unchanged
from complab.models.fused import unfused
from complab.models.layout import Batched
from complab.tasks.steps import Reduction


class Pretrained(Model):
    fast_paths = ("kernels",)
    uses_every_parameter = False  # text reaches neither Gemma 3's vision tower nor every expert of a mixture

    def __init__(self, settings: ModelSettings, vocabulary: int, seed: int = 0) -> None:
        from transformers import GenerationConfig

        super().__init__(settings, vocabulary)
        assert settings.pretrained
        self.inner: Any = load_model(find_checkpoint(settings.pretrained).folder, "float32")
        # The checkpoint's own settings may hold a repetition penalty, or other end tokens.
        self.inner.generation_config = GenerationConfig()

    def train(self, mode: bool = True) -> Self:
        """Dropout stays off, so that a run resumes bit for bit and scores as it decodes."""
        self.training = mode
        return self

    def forward(self, tokens: Tensor) -> Tensor:
        return self.inner(tokens, use_cache=False).logits

    def logits(self, tokens: Tensor, layout: Batched, keep: Tensor, streams: Streams | None = None) -> Tensor:
        rows, places = layout.as_rows(keep)
        # Narrowing the head's input leaves in place whatever the model does to its logits.
        with self.inner.get_output_embeddings().register_forward_pre_hook(
            lambda _, inputs: inputs[0].flatten(0, 1)[places][None]
        ):
            return self(tokens[rows])[0]

    def hidden_states(self, tokens: Tensor) -> dict[str, Tensor]:
        """The `hidden_states` of `transformers`, where the last is usually after the final norm."""
        states = self.inner(tokens, use_cache=False, output_hidden_states=True).hidden_states
        return {str(layer): state for layer, state in enumerate(states)}

    def attention_maps(self, tokens: Tensor) -> Tensor:
        usual = self.inner.config._attn_implementation
        self.inner.set_attn_implementation("eager")  # the others never form the weights
        try:
            maps = self.inner(tokens, use_cache=False, output_attentions=True).get("attentions")
        finally:
            self.inner.set_attn_implementation(usual)
        return torch.stack(maps) if maps else super().attention_maps(tokens)

    def matrices(self) -> dict[str, int]:
        by_token = [module for module in self.modules() if isinstance(module, nn.Embedding)]
        others = {module.weight for module in (*by_token, self.inner.get_output_embeddings())}
        return {
            name: 1 for name, weight in self.named_parameters() if weight.ndim == 2 and weight not in others
        }

    def save_for_transformers(self, out: Path, end: int) -> None:
        self.inner.generation_config.eos_token_id = end
        self.inner.save_pretrained(out)

    @cached_property
    def _reads_padding(self) -> bool:
        """Whether masked tokens change the logits, as in RWKV. Prompts are then batched by length."""
        tokens = torch.tensor([[0, 2], [1, 2]], device=self.device)
        logits = [self.inner(row, attention_mask=(row == 2).long()).logits[:, -1] for row in tokens.split(1)]
        return not torch.equal(*logits)

    @torch.inference_mode()
    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        limit: int,
        end: int,
        context: int,
        reduction: Reduction | None = None,
        perturb: Perturb = unchanged,
    ) -> list[list[int]]:
        batches = defaultdict(list)
        for number, prompt in enumerate(prompts):
            length = len(prompt) if self._reads_padding else None
            batches[min(limit, context - len(prompt)), length].append(number)
        outputs: dict[int, list[int]] = {}
        for (room, _), numbers in batches.items():
            rows = [torch.tensor(prompts[number], device=self.device) for number in numbers]
            tokens, mask = (
                pad_sequence(values, batch_first=True, padding_side="left")
                for values in (rows, [torch.ones_like(row) for row in rows])
            )
            with unfused(self):  # the kernels are slow for a few rows and a large matrix
                whole = self.inner.generate(
                    tokens,
                    attention_mask=mask,
                    max_new_tokens=room,
                    eos_token_id=end,
                    pad_token_id=end,
                    logits_processor=[lambda _, logits: perturb(logits)],
                )
            for number, row in zip(numbers, whole[:, tokens.shape[1] :].tolist(), strict=True):
                outputs[number] = row[: row.index(end) + 1] if end in row else row
        return [outputs[number] for number in range(len(prompts))]
