"""The `model` group of an experiment, and what planning knows of each architecture without torch."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from complab.config.own_class import without_place
from complab.config.pretrained import find_checkpoint, version_of
from complab.inputs.fields import Count, Real, Settings

ALL_HEADS = "all"
NORM_EPSILON = 1e-6


class AuxHead(Settings):
    """One auxiliary head: a linear read-out of the residual stream, with a loss of its own."""

    depth: Annotated[Real, Field(gt=0, le=1)] | None = None
    """The share of the layers below the head, rounded down to at least one. The task gives the default."""
    weight: Annotated[Real, Field(gt=0)] = 1.0
    """The weight of the head's loss, relative to the next-token loss."""


def _expand_switch(value: object) -> object:
    if isinstance(value, bool):
        return {ALL_HEADS: {}} if value else {}
    if isinstance(value, list):
        return {str(name): {} for name in value}
    return value


class ModelSettings(Settings):
    """The model to train: a LLaMA, unless `architecture`, `class` or `pretrained` names another."""

    # Run ids leave out what is at its default here, so these defaults can never change.

    architecture: Literal["llama", "lstm"] = "llama"
    """The built-in model. `llama` has RMSNorm, rotary positions, SwiGLU and no biases. `lstm` has torch's
    initialisation, and takes only `preset`, `width`, `layers` and `context`."""
    pretrained: Annotated[str, Field(min_length=1)] | None = None
    """A Hugging Face causal language model to fine-tune, by its name on the hub or its folder. It brings its
    own shape and tokenizer, so of the other keys only `context` applies."""
    class_: str | None = Field(None, alias="class")
    """Your own causal `nn.Module` from tokens to logits, as `file.py:Class` or `package.module:Class`. Of the
    other keys only `args` and `context` apply."""
    args: dict[str, Any] = {}
    """Keyword arguments for `class`, which is built as `Class(vocabulary, **args)`."""
    width: Count = 1024
    """The size of the residual stream, or of an LSTM's hidden state."""
    layers: Annotated[Count, Field(le=1000)] = 12
    """The number of transformer blocks, or of LSTM layers."""
    heads: Count = 16
    """The number of attention heads. `width` must be a multiple of twice this."""
    feed_forward: Count = 2752
    """The hidden size of each block's SwiGLU MLP."""
    positions: Literal["rope", "none", "learned"] = "rope"
    """The positional encoding: rotary, none, or a learned embedding for each position of the `context`. With
    `learned`, lower `context` to fit, since unused positions count as parameters."""
    rope_base: Annotated[Real, Field(ge=1, allow_inf_nan=False)] = 10_000.0
    """The base of the rotary frequencies, which is `rope_theta` in Hugging Face's LLaMA. A lower base rotates
    more of a head's channels appreciably within a short sample. It applies only with `positions: rope`."""
    qk_norm: StrictBool = False
    """RMS-normalise each head's queries and keys."""
    convolution: StrictBool = False
    """Add a residual causal depthwise convolution of width 4 before attention and before the MLP: the Canon
    layers of Allen-Zhu (2025). With this and `qk_norm` off, the model is Hugging Face's LLaMA."""
    dropout: Annotated[Real, Field(ge=0, lt=1)] = 0.0
    """The dropout rate in training. As in Vaswani et al. (2017), it applies to the embeddings, and to the
    output of each attention and each MLP before that is added to the residual stream."""
    init: Literal["llama", "fan-in"] = "llama"
    """The standard deviation of the initial weights. `llama`: 0.02. `fan-in`: 1 for embeddings and
    1/sqrt(3 x inputs) for matrices, with which small models learn the pointer tasks much sooner."""
    share_layers: StrictBool = False
    """Use one block's weights in every layer: a looped transformer."""
    aux_heads: Annotated[dict[str, AuxHead], BeforeValidator(_expand_switch)] = {}
    """The task's auxiliary heads to train: `true` for all, a list of names, or settings by name, as in
    `{left: {depth: 0.5, weight: 0.3}}` or `{all: {weight: 0.3}}`. Their targets never enter the input, they
    play no part at test time, and they are not saved. Their validation accuracy is the column `aux.NAME`."""
    context: Count = 2048
    """The most tokens in a sample. A task with longer samples is refused, never truncated."""

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if "heads" in self.kind.keys and self.width % (2 * self.heads):
            raise ValueError(
                f"width {self.width} does not divide into {self.heads} heads of even size. "
                f"Make `width` a multiple of {2 * self.heads}, or change `heads`"
            )
        return self

    @property
    def kind(self) -> "Architecture":
        return ARCHITECTURES[
            "class" if self.class_ else "pretrained" if self.pretrained else self.architecture
        ]

    def identity(self, unbounded: bool = False) -> dict[str, Any]:
        """The values in a run's id.

        `context` counts only if it sizes an embedding, or cuts off what is `unbounded`: a trace or a call.
        """
        ignored = set() if unbounded or self.positions == "learned" else {"context"}
        ignored |= set() if self.positions == "rope" else {"rope_base"}
        values = self.model_dump(mode="json", exclude_defaults=True, exclude=ignored)
        # The same weights or source under another path give the same result.
        values |= {"pretrained": version_of(self.pretrained)} if self.pretrained else {}
        return values | ({"class": without_place(self.class_)} if self.class_ else {})


@dataclass(frozen=True)
class Size:
    parameters: int
    width: int
    flops: float
    """FLOPs for one token, forward and backward."""
    activations: float
    """Numbers kept for the backward pass, for one token."""


class Architecture(ABC):
    """One kind of model. Its torch side is a `complab.models.base.Model`."""

    label: str
    implementation: str
    """The `Model` subclass, as `module:Class`."""
    keys: frozenset[str]
    """The keys of `model` that apply to this kind."""
    train: ClassVar[dict[str, Any]] = {}
    """Defaults of `train` that replace the scale's."""
    formats: tuple[str, ...] = ("direct", "scratchpad", "pencil")
    own_tokenizer = False
    ensembles = False
    """Whether its runs can be trained together as a vmapped ensemble."""

    def resolve(self, values: dict[str, Any], folder: Path) -> dict[str, Any]:
        """`values`, with whatever they name pinned to one version. Paths are relative to `folder`."""
        return values

    def most_positions(self, model: ModelSettings) -> float:
        """The longest context that trained weights can be used with."""
        return model.context if model.positions == "learned" else math.inf

    @abstractmethod
    def size(self, model: ModelSettings, vocabulary: int, length: float) -> Size:
        """The model's size and cost, for samples of `length` tokens."""


class Llama(Architecture):
    label, implementation, ensembles = "LLaMA", "complab.models.llama:Llama", True
    keys = frozenset(ModelSettings.model_fields) - {"pretrained", "class_", "args"} | {"preset"}

    def size(self, model: ModelSettings, vocabulary: int, length: float) -> Size:
        width = model.width
        block = 4 * width**2 + 3 * width * model.feed_forward + (2 + 8 * model.convolution) * width
        block += 2 * model.qk_norm * width // model.heads
        streams = 16 + 10 * model.convolution + 2 * bool(model.dropout)
        embedded = 2 * vocabulary + (model.context if model.positions == "learned" else 0)
        return Size(
            parameters=(1 if model.share_layers else model.layers) * block + (embedded + 1) * width,
            width=width,
            # 6 for each weight, and 6 for each layer, channel and earlier token in attention.
            flops=6 * (model.layers * (block + width * length) + width * vocabulary),
            activations=model.layers * (streams * width + 4 * model.feed_forward),
        )


class Lstm(Architecture):
    label, implementation = "the LSTM", "complab.models.lstm:Lstm"
    keys = frozenset({"architecture", "preset", "width", "layers", "context"})

    def size(self, model: ModelSettings, vocabulary: int, length: float) -> Size:
        width, cells = model.width, model.layers * 8 * model.width * (model.width + 1)
        return Size(
            cells + 2 * vocabulary * width, width, 6 * (cells + width * vocabulary), 16 * model.layers * width
        )


class Pretrained(Architecture):
    label, implementation = "a pretrained model", "complab.models.pretrained:Pretrained"
    keys = frozenset({"pretrained", "context"})
    train = {"optimizer": "adamw", "learning_rate": 1e-4, "loss": "answer"}
    formats = ("direct", "scratchpad")
    own_tokenizer = True

    def resolve(self, values: dict[str, Any], folder: Path) -> dict[str, Any]:
        checkpoint = find_checkpoint(values["pretrained"], folder)
        context = ModelSettings(**values).context
        context = min(context, checkpoint.context or context)
        return {**checkpoint.shape, "pretrained": checkpoint.reference, "context": context}

    def most_positions(self, model: ModelSettings) -> float:
        return find_checkpoint(str(model.pretrained)).context or math.inf

    def size(self, model: ModelSettings, vocabulary: int, length: float) -> Size:
        alike = Llama().size(model, vocabulary, length)
        return replace(alike, parameters=find_checkpoint(str(model.pretrained)).parameters)


class Own(Architecture):
    label, implementation = "a model given by `class`", "complab.models.own:Own"
    keys = frozenset({"class", "args", "context"})

    def size(self, model: ModelSettings, vocabulary: int, length: float) -> Size:
        size: Size = import_module("complab.models.own").measure(
            model.model_dump_json(), vocabulary, round(length)
        )
        return size


ARCHITECTURES: dict[str, Architecture] = {
    "llama": Llama(),
    "lstm": Lstm(),
    "pretrained": Pretrained(),
    "class": Own(),
}
