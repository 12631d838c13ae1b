"""The `data`, `model` and `train` groups of an experiment.

Run ids leave out what is at its default here, so that a new setting keeps old ids. These defaults can
therefore never change. They are the `paper` scale; other scales are in `presets`.
"""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from complab.inputs.fields import Count, Natural, Real, Settings

Positive = Annotated[Real, Field(gt=0)]
Share = Annotated[Real, Field(ge=0, le=1)]

Format = Literal["direct", "scratchpad", "pencil"]

ALL_HEADS = "all"


class DataSettings(Settings):
    tokenizer: Literal["char", "key"] = "char"
    """`char`: a token per character. `key`: a key or tag is one token, and needless spaces are dropped."""
    split: Literal["disjoint", "iid"] = "disjoint"
    """`disjoint`: distinct problems, none in two splits. `iid`: independent draws, as in the paper."""
    validation_size: Annotated[Count, Field(le=1_000_000)] = 1000
    """Problems per task for choosing the checkpoint and for stopping."""
    test_size: Annotated[Count, Field(le=1_000_000)] = 2000
    """Problems per task for the reported accuracy."""
    relabel: StrictBool = False
    """Rename a training sample's interchangeable pieces, such as its keys, at random each time it is used."""


class AuxHead(Settings):
    depth: Annotated[Real, Field(gt=0, le=1)] | None = None
    """The share of the layers below the head, rounded down. The task gives the default."""
    weight: Positive = 1.0
    """Of the head's loss, against the main loss."""


def _expand_switch(value: object) -> object:
    if isinstance(value, bool):
        return {ALL_HEADS: {}} if value else {}
    if isinstance(value, list):
        return {str(name): {} for name in value}
    return value


class ModelSettings(Settings):
    pretrained: Annotated[str, Field(min_length=1)] | None = None
    """A Hugging Face causal language model to fine-tune, by name or folder. It decides the shape."""
    width: Count = 1024
    """Size of the residual stream."""
    layers: Annotated[Count, Field(le=1000)] = 12
    """Transformer blocks."""
    heads: Count = 16
    """Attention heads."""
    feed_forward: Count = 2752
    """Hidden size of the SwiGLU."""
    qk_norm: StrictBool = False
    """RMS-normalise each head's queries and keys."""
    convolution: StrictBool = False
    """A residual causal depthwise convolution of width 4 before attention and before the MLP."""
    init: Literal["llama", "fan-in"] = "llama"
    """Deviation of the first weights. `llama`: 0.02. `fan-in`: embeddings 1, matrices 1/sqrt(3 x inputs)."""
    share_layers: StrictBool = False
    """Use one block's weights in every layer."""
    aux_heads: Annotated[dict[str, AuxHead], BeforeValidator(_expand_switch)] = {}
    """`true` trains the task's auxiliary heads; or name some, each with its own `depth` and `weight`."""
    context: Count = 2048
    """Most tokens in a sample. A task that can exceed it is refused; nothing is cut."""

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % (2 * self.heads) and not self.pretrained:
            raise ValueError(
                f"width {self.width} does not divide into {self.heads} heads of even size. "
                f"Make `width` a multiple of {2 * self.heads}, or change `heads`"
            )
        return self


class TrainSettings(Settings):
    steps: Annotated[Count, Field(le=10**9)] = 100_000
    """The step limit."""
    batch_size: Annotated[Count, Field(le=1_000_000)] = 384
    """Samples per step, over all devices and micro-batches."""
    loss: Literal["all", "answer"] = "all"
    """The tokens that the loss covers."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """`muon` takes the blocks' matrices and leaves the rest to AdamW."""
    learning_rate: Positive = 1e-4
    """AdamW's peak rate."""
    muon_learning_rate: Positive = 0.02
    """Muon's peak rate."""
    weight_decay: Annotated[Real, Field(ge=0)] = 0.1
    """Decoupled decay of the blocks' matrices."""
    warmup_steps: Natural = 1000
    """Steps of linear warm-up."""
    decay_share: Share = 0.3
    """The last share of `steps`, over which the rate falls linearly to zero."""
    clip: Positive = 1.0
    """Largest gradient norm."""
    eval_every: Count = 1000
    """Steps between validations. The last step is always validated."""
    stop_at: Annotated[Real, Field(gt=0, le=1)] | None = 0.995
    """Stop once validation accuracy reaches this; `null` always trains to the limit."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """`auto` is bf16 mixed precision on a CUDA device that supports it, else fp32."""


GROUPS: dict[str, type[Settings]] = {"data": DataSettings, "model": ModelSettings, "train": TrainSettings}
